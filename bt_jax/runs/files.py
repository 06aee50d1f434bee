"""The tables and arrays of a run folder."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bt_jax import store
from bt_jax.data.csv_files import write_csv
from bt_jax.data.dataset import Dataset
from bt_jax.data.splits import Split
from bt_jax.evaluation.answers import Answers
from bt_jax.runs.record import MEMBERS_FILE, PARTS
from bt_jax.runs.results import Fold


def write_split(folder: Path, dataset: Dataset, splits: Sequence[Split]) -> None:
    """`split.csv`, and `left_out.csv` if some rows are in no part. Folds each list every row."""
    tables = []
    for split in splits:
        table = dataset.rows[["path", "label", "group"]].assign(part="")
        for part, rows in split.parts().items():
            table.loc[rows, "part"] = part
        if split.fold:
            table["fold"] = split.fold
        for number, rows in enumerate(split.inner_folds, 1):
            table.loc[rows, "inner_fold"] = str(number)
        tables.append(table)
    table = pd.concat(tables)
    write_csv(folder / "split.csv", table[table["part"] != ""])
    if len(left_out := table[table["part"] == ""]):
        write_csv(folder / "left_out.csv", left_out.drop(columns="part"))


def write_predictions(
    folder: Path, dataset: Dataset, answers: Answers, classes: tuple[str, ...], **more: Any
) -> None:
    names, probabilities = np.array(classes), answers.probabilities
    table = dataset.rows.iloc[answers.rows][["path"]]
    table = table.assign(label=names[answers.labels], prediction=names[answers.called])
    columns = {f"p_{name}": probabilities[:, index] for index, name in enumerate(classes)}
    write_csv(folder / "predictions.csv", table.assign(**columns, **more))


def write_members(folder: Path, dataset: Dataset, folds: Sequence[Fold]) -> None:
    """Each member's answers and features for the held-out rows, fold after fold."""
    by_name = [{member.name: member for member in fold.outcome.members} for fold in folds]
    names = [name for name in by_name[0] if all(name in members for members in by_name)]
    arrays: dict[str, Any] = {"members": np.array(names, str)}
    for part in PARTS:
        splits = [fold.job.split for fold in folds]
        pieces = [split.test if part == "test" else split.held_out for split in splits]
        rows = np.concatenate(pieces)
        columns = {
            "rows": rows,
            "labels": dataset.labels[rows],
            "groups": dataset.groups[rows],
            "patients": np.array(dataset.rows["known_patient"].iloc[rows].tolist(), str),
            "folds": np.repeat([split.fold for split in splits], list(map(len, pieces))),
            "probabilities": [
                np.vstack([getattr(members[name].probabilities, part) for members in by_name])
                for name in names
            ],
        }
        for number, name in enumerate(names):
            features = [getattr(members[name].features, part) for members in by_name]
            columns[f"features_{number}"] = np.vstack(features)
        arrays |= {f"{part}_{name}": values for name, values in columns.items()}
    with store.replacing(folder / MEMBERS_FILE) as scratch:
        np.savez(scratch, **arrays)
