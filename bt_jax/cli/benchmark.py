"""Time the ensemble swarm beside evosax and pyswarms, in evaluations a second.

`ratio` is each row's time over ours, `first_call` includes compilation, and `quality` is the log
loss reached. The peers come with: pip install -e ".[peers]"
"""

import itertools
import zipfile
from pathlib import Path
from typing import Any

from bt_jax.cli import flags
from bt_jax.errors import UserError


def load_predictions(path: Path) -> tuple[Any, Any]:
    import numpy as np

    try:
        with np.load(path) as arrays:
            return arrays["probabilities"], arrays["labels"]
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise UserError(f"{path} is not an .npz file with `probabilities` and `labels`.") from error


def main(arguments: list[str]) -> None:
    parser = flags.new_parser("benchmark", __doc__)
    parser.add_argument("what", choices=["pso"])
    parser.add_argument("--particles", type=flags.positive, nargs="+", default=[100])
    parser.add_argument("--iterations", type=flags.positive, default=1000)
    parser.add_argument("--models", type=flags.positive, nargs="+", default=[5])
    parser.add_argument("--rows", type=flags.positive, nargs="+", default=[1405])
    parser.add_argument(
        "--predictions",
        type=Path,
        metavar="FILE.npz",
        help="your own `probabilities` (models, rows, classes) and `labels`",
    )
    parser.add_argument("--json", type=Path, metavar="FILE")
    options = parser.parse_args(arguments)

    import jax
    import pandas as pd

    from bt_jax import store
    from bt_jax.benchmarks.swarms import race_swarms, synthetic_predictions
    from bt_jax.experiments.run_folder import versions
    from bt_jax.host import usable_cores

    jax.config.update("jax_enable_compilation_cache", False)  # so that first calls compare
    sizes = itertools.product(options.models, options.rows)
    problems = (
        [load_predictions(options.predictions)]
        if options.predictions
        else itertools.starmap(synthetic_predictions, sizes)
    )
    about = {
        "device": f"{jax.devices()[0].device_kind}, {usable_cores()} CPU cores",
        "data": options.predictions.name if options.predictions else "synthetic probabilities",
    }
    print("; ".join(about.values()))
    results = []
    for (probabilities, labels), particles in itertools.product(problems, options.particles):
        results += (rows := race_swarms(probabilities, labels, particles, options.iterations))
        table = pd.DataFrame(rows).drop(columns="work")
        formats = {"quality": "{:.6f}".format}
        text = table.to_string(
            index=False, na_rep="", float_format="{:.3g}".format, formatters=formats
        )
        print(f"\n{rows[0]['work']}\n{text}")
    if options.json:
        store.write_json(options.json, about | {"versions": versions(), "results": results})
