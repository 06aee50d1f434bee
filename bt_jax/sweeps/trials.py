"""The trials of a sweep, and their leaderboard."""

import contextlib
import itertools
import math
import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from bt_jax.errors import UserError
from bt_jax.evaluation.schema import Metrics
from bt_jax.runs import run_folder
from bt_jax.settings import Settings

MAX_TRIALS = 10_000
SEEDS = "seed", "split.seed"


class Trial(NamedTuple):
    values: dict[str, Any]  # of the swept settings
    settings: Settings
    folder: Path
    command: tuple[str, ...]

    @property
    def log(self) -> Path:
        return self.folder.parent / "logs" / f"{self.folder.name}.log"

    def describe(self) -> str:
        return " ".join(
            [self.folder.name, *(f"{name}={spell(value)}" for name, value in self.values.items())]
        )


def spell(value: Any) -> str:
    """A setting's value as the command line takes it."""
    return ",".join(map(str, value)) if isinstance(value, tuple | list) else str(value)


def combinations(space: dict[str, Sequence[Any]], samples: int) -> list[dict[str, Any]]:
    """The whole grid, or a random sample of it that a larger sample would begin with."""
    axes = [list(dict.fromkeys(values)) for values in space.values()]
    size = math.prod(map(len, axes))
    if min(samples or size, size) > MAX_TRIALS:
        raise UserError(
            f"The grid has {size:,} trials, past the limit of {MAX_TRIALS:,}. Use --samples."
        )
    points: dict[tuple, None] = {} if samples else dict.fromkeys(itertools.product(*axes))
    generator = random.Random(0)
    while len(points) < min(samples, size):
        points[tuple(map(generator.choice, axes))] = None
    return [dict(zip(space, point, strict=True)) for point in points]


def check_weights(trials: Sequence[Trial]) -> None:
    """Get each member's weights once, so that no trial starts only to find them missing."""
    from bt_jax.stages.members import require_weights, resolve_members  # slow to import

    starts = {}
    for trial in trials:
        with contextlib.suppress(UserError):  # other faults end their own trial alone
            for start in resolve_members(trial.settings):
                if start.random_seed is None:
                    starts[start.name, start.spec.weights] = start
    require_weights(list(starts.values()))


def unfinished(trials: Sequence[Trial]) -> list[Trial]:
    """Raises if a finished trial was made with other data, weights or code."""
    from bt_jax.runs import planning  # slow to import, and a dry run does without

    known: planning.Datasets = {}
    for trial in trials:
        if run_folder.is_finished(trial.folder):
            inputs = planning.plan(trial.settings, known).inputs
            run_folder.check_free(trial.folder, trial.settings, inputs)
    return [trial for trial in trials if not run_folder.is_finished(trial.folder)]


def leaderboard(trials: Sequence[Trial]) -> pd.DataFrame:
    """Finished trials by validation loss: each seed's mean over folds, then the seeds' mean."""
    rows = [
        {"config": trial.settings.name}
        | {n: spell(v) for n, v in trial.values.items() if n not in (*SEEDS, "split.test_fold")}
        | {"seed": (trial.settings.seed, trial.settings.split_seed), "run": trial.folder.name}
        | Metrics.load(trial.folder).validation
        for trial in trials
        if run_folder.is_finished(trial.folder)
    ]
    if not rows:
        return pd.DataFrame()
    table, merged = pd.DataFrame(rows), {"accuracy": "mean", "log_loss": "mean", "run": " ".join}
    recipe = [column for column in table if column not in (*merged, "seed")]
    seeds = table.groupby([*recipe, "seed"]).agg(merged)
    board = seeds.groupby(recipe).agg(
        validation_loss=("log_loss", "mean"),
        validation_loss_std=("log_loss", "std"),
        validation_accuracy=("accuracy", "mean"),
        validation_accuracy_std=("accuracy", "std"),
        seeds=("run", "size"),
        runs=("run", " ".join),
    )
    return board.sort_values("validation_loss").round(4).reset_index()
