"""Train a config and score it. The same command again resumes the run."""

import argparse
import functools
import shlex
from pathlib import Path
from typing import Any

from bt_jax.cli import common, flags
from bt_jax.config import load_settings
from bt_jax.errors import UserError, first_line


def summary(metrics: dict[str, Any], folder: Path) -> str:
    from bt_jax.evaluation.schema import PROTOCOL_LABELS
    from bt_jax.reports.pages import caveats, detection_lines, subset_lines
    from bt_jax.reports.tables import shown

    test, width = metrics["test"], max(len(method["name"]) for method in metrics["methods"])
    lines = [
        f"\n{metrics['name']}. {PROTOCOL_LABELS[metrics['protocol']]}.",
        *caveats(metrics),
        f"Test accuracy in % (95% interval), {test['count']:,} images, {test['groups']} groups:",
        *(f"  {m['name']:{width}}  {shown(m, 'accuracy')}" for m in metrics["methods"]),
        *subset_lines(metrics["subsets"]),
        *detection_lines(test),
        f"\nResults are in {folder}. Open {folder / 'report.html'}",
    ]
    if metrics["synthetic"]:
        train = f"{common.invocation('train')} --config=configs/ds3.py:quick"
        lines += [
            "Next, on real MRI:",
            f"  {train}                            # downloads DS3",
            f"  {train} --config.data.path=FOLDER  # your own class folders",
        ]
    else:
        model = shlex.quote(str(folder / "model"))
        lines.append(f"Predict with: {common.invocation('predict')} --model={model} IMAGE...")
    return "\n".join(lines)


def join_cluster(options: argparse.Namespace) -> None:
    import jax

    from bt_jax.training.cluster import own_gpus

    by_hand = {
        "cluster_detection_method": "deactivate",
        "coordinator_bind_address": options.coordinator,
    }
    try:
        jax.distributed.initialize(
            options.coordinator,
            options.processes,
            options.process_id,
            own_gpus(),
            **by_hand if options.coordinator else {},
        )
    except (ValueError, RuntimeError) as error:
        raise UserError(
            f"Cannot join the other processes: {first_line(error)}\n"
            "Use --distributed under srun or on a TPU pod. Elsewhere, give each process "
            "--coordinator=HOST:PORT, --processes=N and --process-id=I."
        ) from error


def main(arguments: list[str]) -> None:
    parser = common.new_parser("train", __doc__, epilog=flags.settings_help())
    parser.add_argument(
        "--config", required=True, metavar="FILE[:VARIANT,...]", help="such as configs/ds3.py:quick"
    )
    parser.add_argument("--workdir", type=Path, help="the run folder (default: runs/NAME-HASH)")
    parser.add_argument(
        "--workers",
        type=common.natural,
        default=0,
        help="on a CPU, the networks trained at once (default: as cores and memory allow)",
    )
    parser.add_argument(
        "--distributed",
        action="store_true",
        help="join the other processes of a Slurm job or TPU pod",
    )
    parser.add_argument(
        "--coordinator", metavar="HOST:PORT", help="join by hand; process 0 listens here"
    )
    parser.add_argument(
        "--processes", type=common.natural, help="with --coordinator: how many there are"
    )
    parser.add_argument(
        "--process-id", type=common.natural, help="with --coordinator: this one's number"
    )
    options, rest = parser.parse_known_args(arguments)
    load = functools.partial(load_settings, options.config, flags.parse_overrides(rest))
    settings = load()

    from bt_jax.host import collect_garbage_seldom, keep_freed_memory

    keep_freed_memory()
    collect_garbage_seldom()
    if options.distributed or options.coordinator:
        join_cluster(options)

    from bt_jax.runs.parallel import Workers
    from bt_jax.runs.run import run
    from bt_jax.stages.members import MissingWeights

    try:
        finished = run(settings, options.workdir, Workers(load, options.workers))
    except MissingWeights as error:
        raise common.with_way_out(error, "train", arguments, [settings]) from error
    print(summary(finished.metrics, finished.folder))
