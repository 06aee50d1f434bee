"""Run a grid, or a random sample of one, over any settings. The same command again resumes it.

    bt-jax sweep --config=ds3 --workdir=DIR --grid seed 0 1 2 --grid train.learning_rate 1e-4 3e-4

A config file can give its grid as `get_sweep()`, a dict from settings' names to lists of values.
"""

import argparse
import signal
import sys
from pathlib import Path
from typing import Any

from bt_jax.cli import common, flags
from bt_jax.config import import_config, load_settings, split_variant
from bt_jax.errors import UserError

LOG_LINES = 8


def parse(arguments: list[str]) -> tuple[argparse.Namespace, dict[str, Any]]:
    parser = common.new_parser(
        "sweep", __doc__, epilog="--config.NAME=VALUE holds for every trial."
    )
    parser.add_argument("--config", required=True, metavar="FILE[:VARIANT,...]")
    parser.add_argument(
        "--workdir", type=Path, required=True, help="a run folder for each trial goes here"
    )
    parser.add_argument("--grid", nargs="+", action="append", default=[], metavar=("NAME", "VALUE"))
    parser.add_argument(
        "--samples", type=common.natural, default=0, help="run this many, drawn at random"
    )
    parser.add_argument("--dry-run", action="store_true", help="only list the trials")
    parser.add_argument("--workers", type=common.natural, default=0, help="most trials at once")
    where = parser.add_mutually_exclusive_group()
    where.add_argument(
        "--pmap", action="store_true", help="train in this program, a network on each device"
    )
    where.add_argument(
        "--slurm",
        nargs="*",
        metavar="OPTION=VALUE",
        help="submit a job array with these sbatch options",
    )
    parser.add_argument(
        "--minutes",
        type=common.natural,
        default=240,
        help="Slurm's time limit, after which a job requeues",
    )
    options, rest = parser.parse_known_args(arguments)
    return options, flags.parse_overrides(rest)


def make_trials(options: argparse.Namespace, fixed: dict[str, Any]) -> list:
    from bt_jax.runs.run_folder import default_folder
    from bt_jax.sweeps.trials import Trial, combinations, spell

    config = import_config(split_variant(options.config)[0])
    space = {
        name: values
        for name, values in getattr(config, "get_sweep", dict)().items()
        if name not in fixed
    }
    space |= {name: values for name, *values in options.grid}
    if not space or not all(space.values()):
        raise UserError("Give each setting to sweep as --grid NAME VALUE VALUE ...")
    space = {
        name: [flags.parse_value(name, spell(v)) for v in values] for name, values in space.items()
    }
    trials = {}
    for values in combinations(space, options.samples):
        settings = load_settings(options.config, fixed | values)
        folder = default_folder(settings, options.workdir.resolve())
        changes = (f"--config.{name}={spell(value)}" for name, value in (fixed | values).items())
        command: tuple[str, ...] = (
            sys.executable,
            "-m",
            "bt_jax",
            "train",
            f"--config={options.config}",
            f"--workdir={folder}",
        )
        if options.workers > 1 and options.slurm is None:
            command += ("--workers=1",)  # the trials already share the cores and the memory
        trials[folder] = Trial(values, settings, folder, (*command, *changes))
    return list(trials.values())


def main(arguments: list[str]) -> None:
    options, fixed = parse(arguments)
    trials = make_trials(options, fixed)
    if options.dry_run:
        print("\n".join(trial.describe() for trial in trials))
        return

    import jax

    from bt_jax import cache
    from bt_jax.data.csv_files import write_csv
    from bt_jax.host import keep_freed_memory
    from bt_jax.runs import run_folder
    from bt_jax.stages.members import MissingWeights
    from bt_jax.sweeps import launchers
    from bt_jax.sweeps.side_by_side import run_in_this_program
    from bt_jax.sweeps.trials import check_weights, leaderboard, unfinished

    keep_freed_memory()
    if not options.pmap:
        jax.config.update("jax_platforms", "cpu")  # the accelerators are the trials'
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    try:
        check_weights(trials)
    except MissingWeights as error:
        runs = [trial.settings for trial in trials]
        raise common.with_way_out(error, "sweep", arguments, runs) from error
    folder = common.output_folder(options.workdir, "sweep").resolve()
    with run_folder.exclusive(folder):
        waiting = unfinished(trials)
        print(
            f"{len(trials)} trials, of which {len(trials) - len(waiting)} are finished.",
            file=sys.stderr,
        )
        if options.pmap:
            with cache.in_use():
                run_in_this_program(waiting)
        elif options.slurm is None:
            launchers.run_locally(waiting, options.workers)
        elif waiting:
            sbatch = {
                name: value or True
                for name, _, value in (option.partition("=") for option in options.slurm)
            }
            launchers.run_on_slurm(waiting, folder, options.workers, options.minutes, sbatch)
        write_csv(folder / "leaderboard.csv", board := leaderboard(trials))
    if len(board):
        warning = "Synthetic data. " if trials[0].settings.is_synthetic else ""
        print(f"{warning}Ranked on validation:")
        print(board.to_string(index=False, na_rep=""))
    if failed := [trial for trial in trials if not run_folder.is_finished(trial.folder)]:
        raise UserError(
            f"{len(failed)} of {len(trials)} trials failed." + "".join(map(failure, failed))
        )


def failure(trial: Any) -> str:
    lines = (
        trial.log.read_text("utf-8", "replace").splitlines()
        if trial.log.exists()
        else ["It never started."]
    )
    return "\n    ".join([f"\n  {trial.describe()}, from {trial.log}:", *lines[-LOG_LINES:]])
