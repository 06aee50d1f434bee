"""The trials of a sweep, and their leaderboard."""

import contextlib
import itertools
import math
import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from bt_jax import store
from bt_jax.errors import UserError
from bt_jax.experiments import run_folder
from bt_jax.settings import Settings

MAX_TRIALS = 10_000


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
    from bt_jax.experiments.members import require_weights, resolve_members  # slow to import

    starts = {}
    for trial in trials:
        with contextlib.suppress(UserError):  # other faults end their own trial alone
            for start in resolve_members(trial.settings):
                if start.random_seed is None:
                    starts[start.name, start.spec.weights] = start
    require_weights(list(starts.values()))


def unfinished(trials: Sequence[Trial]) -> list[Trial]:
    """Raises if a finished trial was made with other data."""
    from bt_jax.experiments import planning  # slow to import, and a dry run does without

    known: planning.Datasets = {}
    for trial in trials:
        if run_folder.is_finished(trial.folder):
            inputs = planning.plan(trial.settings, known).inputs
            run_folder.check_free(trial.folder, trial.settings, inputs)
    return [trial for trial in trials if not run_folder.is_finished(trial.folder)]


def leaderboard(trials: Sequence[Trial]) -> pd.DataFrame:
    """Finished trials by validation loss. Seeds and folds are repeats, so they are averaged."""
    rows = []
    for trial in trials:
        if run_folder.is_finished(trial.folder):
            metrics = store.read_json(trial.folder / "metrics.json")
            values = {
                n: spell(v) for n, v in trial.values.items() if n not in ("seed", "split.test_fold")
            }
            rows.append(
                {
                    "config": trial.settings.name,
                    **values,
                    **metrics["validation"],
                    "run": trial.folder.name,
                }
            )
    if not rows:
        return pd.DataFrame()
    table = pd.DataFrame(rows)
    board = table.groupby([c for c in table if c not in ("accuracy", "log_loss", "run")]).agg(
        validation_loss=("log_loss", "mean"),
        validation_accuracy=("accuracy", "mean"),
        runs=("run", " ".join),
    )
    return board.sort_values("validation_loss").round(4).reset_index()
