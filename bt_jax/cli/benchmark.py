"""Time bt_jax beside its peers, on the same work, each in a process of its own.

  pso       the swarm, beside evosax and pyswarms; without sizes, a sweep over all of them
  features  a generation of the feature search, beside scikit-learn's libsvm
  train     an epoch of each family of backbones, beside timm and Keras
  predict   prediction, beside the same
  data      reading, cropping and resizing, beside an OpenCV loop

`ratio` is each row's median time over ours. `compile` is what its first call took beyond that.
"""

import argparse
import itertools
import os
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bt_jax.benchmarks.objectives import FUNCTIONS
from bt_jax.cli import common
from bt_jax.config import load_settings
from bt_jax.errors import UserError, install_line

NETWORK_PEERS = ("timm", "compiled", "keras")
PLOT_SUFFIXES = (".png", ".pdf", ".svg")


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = common.new_parser("benchmark", __doc__)
    parser.add_argument("what", choices=[*SUITES, "all"])
    parser.add_argument("--json", type=Path, metavar="FILE", help="write every figure here")
    parser.add_argument("--plot", type=Path, metavar="FILE.png", help="or .pdf or .svg")
    parser.add_argument("--data", help="features, data: real images in place of synthetic ones")
    several: dict[str, Any] = {"type": common.positive, "nargs": "+", "metavar": "N"}
    parser.add_argument("--rows", help="pso, features: rows of the problem", **several)
    parser.add_argument("--particles", help="pso, features: size of the swarm", **several)
    parser.add_argument("--models", "--dimensions", dest="dimensions", help="pso", **several)
    parser.add_argument("--swarms", help="pso: independent swarms at once", **several)
    parser.add_argument("--iterations", help="pso", **several)
    parser.add_argument("--objective", choices=["ensemble", *FUNCTIONS], nargs="+", help="pso")
    parser.add_argument(
        "--predictions",
        type=Path,
        metavar="FILE.npz",
        help="pso: your own `probabilities` (models, rows, classes) and `labels`",
    )
    parser.add_argument("--backbones", nargs="+", metavar="NAME", help="train, predict")
    parser.add_argument("--batch-size", default=[16], help="train, predict", **several)
    parser.add_argument("--size", type=common.positive, default=224, help="side of the images")
    parser.add_argument("--images", type=common.positive, help="train, predict, data: how many")
    parser.add_argument("--precision", choices=("auto", "float32", "bfloat16"), default="auto")
    parser.add_argument(
        "--peers",
        choices=NETWORK_PEERS,
        nargs="*",
        default=NETWORK_PEERS,
        help="train, predict: `compiled` is timm under torch.compile, which takes minutes",
    )
    options = parser.parse_args(arguments)
    if options.plot and options.plot.suffix not in PLOT_SUFFIXES:
        raise UserError(f"--plot must end in one of {', '.join(PLOT_SUFFIXES)}.")
    for path in filter(None, (options.json, options.plot)):
        if path.is_dir() or not path.parent.is_dir():
            raise UserError(f"{path} is not a file in a folder that exists.")
    return options


def load_predictions(path: Path) -> tuple[Any, Any]:
    import numpy as np

    from bt_jax.pso.ensemble import checked

    try:
        with np.load(path) as arrays:
            found = arrays["probabilities"], arrays["labels"]
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise UserError(f"{path} is not an .npz file with `probabilities` and `labels`.") from error
    return checked(*found)


def swarms(options: argparse.Namespace) -> Iterator[Any]:
    from bt_jax.benchmarks.swarms import SWEEP, Case, swarm_work

    own = options.predictions and load_predictions(options.predictions)
    axes = {name: values for name in Case._fields if (values := getattr(options, name))}
    cases = [Case(**dict(zip(axes, row, strict=True))) for row in itertools.product(*axes.values())]
    return (swarm_work(case, own) for case in (cases if axes or own else SWEEP))


def features(options: argparse.Namespace) -> Iterator[Any]:
    from bt_jax.benchmarks.feature_masks import feature_work, real_table, synthetic_table
    from bt_jax.benchmarks.timing import in_own_process

    for rows in options.rows or [3264]:
        if options.data:
            settings = load_settings("fusion_svm:quick", {"data.path": options.data})
            table = in_own_process(real_table, settings, rows)
        else:
            table = synthetic_table(rows)
        for particles in options.particles or [30]:
            yield feature_work(table, "real" if options.data else "synthetic", particles)


def networks(options: argparse.Namespace, training: bool) -> Iterator[Any]:
    from bt_jax.benchmarks.network_task import Task
    from bt_jax.benchmarks.networks import FAMILIES, network_work
    from bt_jax.benchmarks.timing import probe
    from bt_jax.models.registry import canonical_name, find_spec

    names = [canonical_name(name) for name in options.backbones or FAMILIES]
    if options.size < (smallest := max(find_spec(name).smallest_input for name in names)):
        raise UserError(f"These backbones need a --size of at least {smallest}.")
    _, is_cpu, dtype = probe(options.precision)
    for name, batch_size in itertools.product(names, options.batch_size):
        batches = -(-(options.images or (32 if is_cpu else 4096)) // batch_size)
        task = Task(name, options.size, batch_size, batches * batch_size, dtype, is_cpu)
        yield network_work(task, training, options.peers)


def data(options: argparse.Namespace) -> Iterator[Any]:
    from bt_jax.benchmarks.reading import reading_work, write_synthetic
    from bt_jax.data.sources import list_source

    if options.data:
        files = [entry.file for entry in list_source(options.data).entries]
        yield reading_work(files[: options.images], "real", options.size)
    else:
        with tempfile.TemporaryDirectory() as folder:
            files = write_synthetic(Path(folder), options.images or 2000)
            yield reading_work(files, "synthetic", options.size)


SUITES: dict[str, Any] = {
    "pso": swarms,
    "features": features,
    "train": lambda options: networks(options, training=True),
    "predict": lambda options: networks(options, training=False),
    "data": data,
}


def main(arguments: list[str]) -> None:
    options = parse(arguments)
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"  # so that first calls compare

    from bt_jax import store
    from bt_jax.benchmarks import display
    from bt_jax.benchmarks.timing import probe, race
    from bt_jax.runs.run_folder import versions

    peers = "evosax", "pyswarms", "timm", "torch", "keras"
    device, together, _ = probe(options.precision)
    about, results = {"device": device, "versions": versions(*peers)}, []
    if options.what == "pso":  # elsewhere, each row's title says what its data is
        own = options.predictions
        about["data"] = own.name if own else "synthetic probabilities"
    print(device)
    for suite in SUITES if options.what == "all" else [options.what]:
        for work in SUITES[suite](options):
            results += (rows := race(work, together))
            print(display.as_text(work, rows), flush=True)
            if options.json:  # as it goes, since a whole run is long
                store.write_json(options.json, about | {"results": results})
    if options.plot and any("ratio" in row for row in results):
        display.plot(results, device, options.plot)
    if any("not installed" in row.get("skipped", "") for row in results):
        print(f"\nFor the missing peers: {install_line('peers')}")
