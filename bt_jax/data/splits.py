"""Dividing rows into training, validation and test parts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bt_jax.data.dataset import Dataset
from bt_jax.data.names import natural_order
from bt_jax.data.stratify import assign_groups
from bt_jax.errors import UserError
from bt_jax.settings import SplitSettings


class Split(NamedTuple):
    """Row numbers. `left_out` are relatives of held-out rows, which nothing uses."""

    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray
    left_out: np.ndarray
    fold: str = ""
    # With inner folds: the rows that each holds out. The first of them is `validation`.
    inner_folds: tuple[np.ndarray, ...] = ()

    @property
    def known(self) -> np.ndarray:
        """The rows whose labels a model may learn from."""
        return np.union1d(self.train, self.validation)

    @property
    def held_out(self) -> np.ndarray:
        """The validation rows, or with inner folds all known rows, fold by fold."""
        return np.concatenate(self.inner_folds or [self.validation])

    def parts(self) -> dict[str, np.ndarray]:
        return {"train": self.train, "validation": self.validation, "test": self.test}


def indivisible(dataset: Dataset, grouped: bool) -> np.ndarray:
    """What no split may divide: groups, or single images under the paper protocol."""
    return dataset.groups if grouped else np.arange(len(dataset.rows))


def given_parts(dataset: Dataset, settings: SplitSettings) -> np.ndarray:
    """The part that the data itself names for each row, where that is to be kept, or ""."""
    rows = dataset.rows
    use_folders = settings.keep_test_folder and not any(rows["split"])
    if use_folders and not any(rows["published"] == "test"):
        raise UserError(
            "split.keep_test_folder is set, but the data has no folder named Testing or test. Add "
            "one, or give --config.split.keep_test_folder=False for a split of our own."
        )
    return rows["published" if use_folders else "split"].to_numpy(str)


def held_out_masks(
    dataset: Dataset, settings: SplitSettings, units: np.ndarray, seed: int
) -> dict[str, np.ndarray]:
    """Each test set, by the name of its fold."""
    given, folds = given_parts(dataset, settings), dataset.rows["fold"].to_numpy(str)
    if settings.hold_out:
        folds = dataset.column(settings.hold_out)
        if not all(folds) or len(set(folds)) < 2:
            raise UserError(
                f"split.hold_out needs a {settings.hold_out} in every row, and two in all."
            )
    elif (given == "test").any():
        if settings.folds or settings.test_fold:
            raise UserError("The data names its own test rows, so it cannot be cut into folds.")
        return {"": given == "test"}
    elif not (settings.use_fold_column and all(folds)):
        if not settings.folds:
            if settings.test_fold:
                raise UserError("split.test_fold needs a `fold` column, or split.folds.")
            shares = [settings.test_fraction, 1 - settings.test_fraction]
            return {"": assign_groups(dataset.labels, units, shares, seed) == 0}
        if len(set(units)) < settings.folds:
            raise UserError(f"{len(set(units))} groups cannot be cut into {settings.folds} folds.")
        numbers = assign_groups(dataset.labels, units, [1 / settings.folds] * settings.folds, seed)
        folds = (numbers + 1).astype(str)
    names = sorted(map(str, set(folds)), key=natural_order)
    if settings.test_fold and settings.test_fold not in names:
        raise UserError(f"There is no fold {settings.test_fold}. The folds are {', '.join(names)}.")
    return {name: folds == name for name in names if settings.test_fold in ("", name)}


def make_splits(dataset: Dataset, settings: SplitSettings, grouped: bool, seed: int) -> list[Split]:
    """One split, or one for each fold. The test rows' labels decide only which rows they are."""
    if len(dataset.classes) < 2:
        raise UserError(
            f"There is only one class, {dataset.classes[0]!r}. Give a folder that holds a folder "
            "for each class, or a table with the columns `path` and `label`."
        )
    labels, units = dataset.labels, indivisible(dataset, grouped)
    given, splits = given_parts(dataset, settings), []

    def divide(rows: np.ndarray, shares: Sequence[float]) -> list[np.ndarray]:
        parts = assign_groups(labels[rows], units[rows], shares, seed + 1)
        return [rows[parts == part] for part in range(len(shares))]

    def unrelated(rows: np.ndarray, held_out: np.ndarray) -> np.ndarray:
        return rows[~np.isin(units[rows], units[held_out])]

    for fold, is_test in held_out_masks(dataset, settings, units, seed).items():
        test, rest = np.flatnonzero(is_test), np.flatnonzero(~is_test)
        usable = rest if fold and settings.folds_as_published else unrelated(rest, test)
        if settings.develop:
            test, usable = divide(usable, [settings.test_fraction, 1 - settings.test_fraction])
            rest = np.setdiff1d(np.arange(len(labels)), test)
        inner_folds: tuple[np.ndarray, ...] = ()
        if settings.inner_folds:
            inner_folds = tuple(divide(usable, [1 / settings.inner_folds] * settings.inner_folds))
            validation = inner_folds[0]
        elif (given[usable] == "validation").any():
            validation = usable[given[usable] == "validation"]
        elif settings.validate_on_half_of_test:
            validation, test = divide(test, [0.5, 0.5])
        else:
            share = settings.validation_fraction
            validation = divide(usable, [share, 1 - share])[0]
        train = unrelated(usable, validation)
        left_out = np.setdiff1d(rest, np.concatenate([train, validation]))
        splits.append(Split(train, validation, test, left_out, fold, inner_folds))
        check(splits[-1], dataset, units)
        if settings.develop:  # a second fold would score on the first one's test rows
            break
    return splits


def check(split: Split, dataset: Dataset, units: np.ndarray) -> None:
    labels = dataset.labels
    parts = split.parts() | {f"inner fold {n}": rows for n, rows in enumerate(split.inner_folds, 1)}
    faults = [f"the {name} part would be empty" for name, rows in parts.items() if not len(rows)]
    untrained = np.setdiff1d(labels, labels[split.train])
    faults += [f"class {dataset.classes[label]!r} would not be trained on" for label in untrained]
    if faults:
        counts = (f"{n}: {len(set(units[labels == i]))}" for i, n in enumerate(dataset.classes))
        raise UserError(
            f"There are too few independent groups for this split: {faults[0]}. Copies of an "
            "image, slices of a patient and files of a subfolder form one group, and training may "
            f"not use a held-out group. Groups by class: {', '.join(counts)}. "
            "`bt-jax audit` shows them."
        )


def describe_splits(
    dataset: Dataset, splits: Sequence[Split], settings: SplitSettings
) -> list[str]:
    """What a reader must know about how the given parts or folds were treated."""
    if settings.develop:
        return [
            "This is a development run. The test rows are left out (see left_out.csv), and what "
            "is shown as the test is a share of the other rows."
        ]
    rows, notes = dataset.rows, []
    if any(rows["published"] == "test") and not any(given_parts(dataset, settings) == "test"):
        notes.append(
            "The test folder is not used as the test set; the split is our own "
            "(split.keep_test_folder=True keeps it)."
        )
    if splits[0].fold and settings.folds_as_published:
        notes.append(
            "The folds are used as published, though they may separate our groups. So the slices "
            "without a relative in training are also scored apart."
        )
    for split in splits:
        if len(split.left_out):
            notes.append(
                f"{f'Fold {split.fold}' if split.fold else 'The given split'} separates groups. "
                f"Its {len(split.test):,} test rows are kept, and {len(split.left_out):,} "
                "relatives of held-out rows are left out of training (see left_out.csv)."
            )
    return notes


def is_shared(dataset: Dataset, column: str, train: np.ndarray, test: np.ndarray) -> np.ndarray:
    """For each test row, whether a training row is of its "family" or "group"."""
    values = dataset.rows[column].to_numpy()
    return np.isin(values[test], values[train])


def overlap(dataset: Dataset, train: np.ndarray, test: np.ndarray) -> dict[str, int]:
    """How many test rows have a near-copy, or any member of their group, among training rows."""
    copies, relatives = (int(is_shared(dataset, c, train, test).sum()) for c in ("family", "group"))
    return {"test_images": len(test), "with_copy": copies, "with_relative": relatives}
