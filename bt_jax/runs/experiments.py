"""Runs gathered into experiments, which repeat one recipe on one data set with other seeds."""

import dataclasses
import functools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bt_jax import progress, store
from bt_jax.data.csv_files import as_text
from bt_jax.errors import UserError
from bt_jax.evaluation.differences import Scored
from bt_jax.reports.prose import data_name
from bt_jax.runs import run_folder
from bt_jax.runs.record import Run

MARKS = {"synthetic": "synthetic data", "development": "development split"}


@dataclasses.dataclass
class Experiment:
    name: str  # the same for both protocols of a recipe
    runs: list[Run]

    @property
    def protocol(self) -> str:
        return self.runs[0].settings.protocol

    @property
    def title(self) -> str:
        return f"{self.name}, paper protocol" if self.protocol == "paper" else self.name

    @functools.cached_property
    def splits(self) -> dict[str, list[Scored]]:
        """The runs' answers, by a hash of their data and test rows."""
        found: dict[str, list[Scored]] = {}
        for run in self.runs:
            try:
                rows, answers = read_answers(run)
            except UserError as error:  # its scores can still be listed
                progress.say(f"{error} It is left out of the paired tests.")
                continue
            found.setdefault(store.digest(images_digest(run), rows), []).append(answers)
        return found


def images_digest(run: Run) -> str:
    inputs = run.config["inputs"]
    return inputs.get("images", inputs["data"])  # formats 1 and 2 have only the second


def read_answers(run: Run) -> tuple[list[str], Scored]:
    """The test rows' paths and answers, in one order for all runs."""
    try:
        table, split = (
            pd.read_csv(run.folder / name, dtype=str, keep_default_na=False)
            for name in ("predictions.csv", "split.csv")
        )
        groups = dict(zip(split["path"], split["group"], strict=True))
        table["group"] = table["path"].map(groups).astype(int)
        table = table.sort_values(["path", "label"], kind="stable")
        probabilities = table[[f"p_{name}" for name in run.classes]].to_numpy(float)
    except (OSError, ValueError, KeyError) as error:
        raise UserError(f"{run.folder} has no whole predictions.csv and split.csv.") from error
    numbers = pd.Index(list(map(as_text, run.classes))).get_indexer
    called, labels = numbers(table["prediction"]), numbers(table["label"])
    return table["path"].tolist(), Scored(probabilities, called, labels, np.array(table["group"]))


def shared_splits(first: Experiment, second: Experiment) -> list[tuple[list[Scored], list[Scored]]]:
    return [(own, second.splits[key]) for key, own in first.splits.items() if key in second.splits]


def find_runs(folder: Path) -> list[Path]:
    """The folder itself, or the finished runs in it if it is a sweep's."""
    inside = sorted(config.parent for config in folder.glob("*/config.json"))
    if (folder / "config.json").exists() or not inside:
        return [folder]
    finished = list(filter(run_folder.is_finished, inside))
    if finished and len(finished) < len(inside):
        progress.say(f"{len(inside) - len(finished)} unfinished runs in {folder} are left out.")
    return finished or inside


def recipe(run: Run) -> dict[str, Any]:
    """All that decides a run, apart from its seeds."""
    settings = run_folder.decisive(run.settings) | {"seed": None, "split.seed": None}
    inputs = {name: run.config["inputs"].get(name, "") for name in ("weights", "code")}
    if run.settings.random_weights:  # those follow the seed
        inputs["weights"] = ""
    return settings | inputs | {"data": images_digest(run)}


def base_name(run: Run) -> str:
    return re.sub(r"(?<=[:,])paper(,|$)", "", run.settings.name).rstrip(":,")


def name_of(run: Run, runs: Sequence[Run], recipes: Sequence[dict[str, Any]]) -> str:
    """The config's name without `paper`, and in brackets what sets the run apart."""
    own, base = recipe(run), base_name(run)
    kin = [r for other, r in zip(runs, recipes, strict=True) if base_name(other) == base]
    by_protocol = pd.DataFrame(kin, dtype=object).map(repr).groupby("protocol")
    varied = [key for key, counts in by_protocol.nunique().items() if counts.max() > 1]
    settings = [key for key in varied if key not in ("data", "weights", "code")]

    def version(key: str, among: Sequence[dict[str, Any]]) -> int:
        return list(dict.fromkeys(other[key] for other in among)).index(own[key]) + 1

    details = [f"{words(key)} {spelt(own[key])}" for key in settings]
    if len({other["data"] for other in recipes}) > 1:
        data = data_name(run.settings)
        pairs = zip(runs, recipes, strict=True)
        namesakes = [r for other, r in pairs if data_name(other.settings) == data]
        is_unique = len({other["data"] for other in namesakes}) == 1
        details.append(
            f"on {data}" if is_unique else f"on {data}, version {version('data', namesakes)}"
        )
    # Other settings often name other weights or code, and say more than a number does.
    twins = [r for r in kin if all(r[key] == own[key] for key in (*settings, "data", "protocol"))]
    for key in ("weights", "code"):
        if len({other[key] for other in twins}) > 1:
            details.append(f"{key} {version(key, twins)}")
    details += [mark for key, mark in MARKS.items() if run.metrics[key]]
    return f"{base} ({', '.join(details)})" if details else base


def words(setting: str) -> str:
    return re.sub(r"[._]", " ", setting.removeprefix("train.").removeprefix("data."))


def spelt(value: Any) -> str:
    if isinstance(value, tuple):
        return " + ".join(map(str, value)) or "none"
    return ("off", "on")[value] if isinstance(value, bool) else str(value)


def gather(runs: Sequence[Run]) -> list[Experiment]:
    """In the order given. A run that comes twice, or a copy of it, counts once."""
    recipes = list(map(recipe, runs))
    found: dict[str, dict[str, Run]] = {}
    for run, own in zip(runs, recipes, strict=True):
        repeat = store.digest(run.settings.seed, run.settings.split_seed, run.config["inputs"])
        found.setdefault(store.digest(own), {})[repeat] = run
    experiments = (list(by_seed.values()) for by_seed in found.values())
    return [Experiment(name_of(repeats[0], runs, recipes), repeats) for repeats in experiments]
