"""A model's table of answers for files, folders, label tables and arrays."""

import dataclasses
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from bt_jax import progress
from bt_jax.data import bags
from bt_jax.data.dataset import Dataset, build_dataset, map_images
from bt_jax.data.formats.scan import NotAScan
from bt_jax.data.layouts.companions import with_masks
from bt_jax.data.layouts.tables import SUFFIXES, list_table
from bt_jax.data.reading import list_problems
from bt_jax.errors import UserError
from bt_jax.inference.assessor import Assessment, Assessor
from bt_jax.inference.inputs import Inputs, Slice, expand, in_series_order, read_slices
from bt_jax.inference.model import OWN_CODE, load_model
from bt_jax.settings import DataSettings
from bt_jax.training import devices

SLICES_AT_ONCE = 64

OnError = Callable[[UserError], object]
OnSlice = Callable[[Slice, Assessment, int], object]


class Findings(NamedTuple):
    """Arrays with a row for each slice."""

    paths: np.ndarray
    volumes: np.ndarray
    patients: np.ndarray
    warnings: np.ndarray
    probabilities: np.ndarray  # (slices, classes)
    logits: np.ndarray  # (slices, networks, classes), if the model pools bags


def raise_error(error: UserError) -> None:
    raise error


def dataset_slices(dataset: Dataset) -> Iterator[Slice]:
    """Row for row. A few are in memory at a time."""
    rows = dataset.rows
    volumes = bags.volumes(rows).where(rows["is_volume"] | (rows["series"] != ""), "")
    patients = bags.people(rows)
    for start in progress.bar("Predicting", range(0, len(rows), 256), unit_scale=256, leave=False):
        images = dict(map_images(np.asarray, rows[start : start + 256], "Reading"))
        for at in range(start, start + len(images)):
            path, image = rows["path"][at], images[at - start]
            yield Slice(path, volumes[at], at, image, rows["warning"][at], patients[at])


class Predictor(Assessor):
    """A trained model. It keeps no state between calls, so threads can share it."""

    @classmethod
    def load(cls, folder: str | os.PathLike) -> Self:
        """From `RUN/model`. A backbone or combiner of the user's own must be registered first."""
        model = load_model(Path(folder).expanduser())
        members = (m._replace(variables=devices.replicate(m.variables)) for m in model.members)
        predictor = cls(model._replace(members=tuple(members)))
        if fault := predictor.departure_from_probe():
            raise UserError(
                f"The model in {folder} was trained with other code than is registered now: "
                f"{fault}. Restore that code, or train again. {OWN_CODE}"
            )
        return predictor

    def reading(self, given: DataSettings) -> DataSettings:
        """Unless another sequence is chosen, data is read with the one that training had."""
        return dataclasses.replace(given, sequence=given.sequence or self.model.sequence)

    def findings(self, slices: Sequence[Slice], assessment: Assessment) -> Findings:
        texts = ([getattr(s, name) for s in slices] for name in ("path", "volume", "patient"))
        paths, volumes, patients = (np.array(column, object) for column in texts)
        logits = np.zeros((len(slices), 0, 0))
        if self.model.bags and slices:
            logits = np.stack([output.logits for output in assessment.outputs], 1)
        warnings = np.array(assessment.warnings, object)
        return Findings(paths, volumes, patients, warnings, assessment.probabilities, logits)

    def examine(self, slices: Iterable[Slice], on_slice: OnSlice | None = None) -> Findings:
        """For any number of slices, of which it holds only a few at a time."""
        parts, remaining = [], iter(slices)
        while chunk := list(itertools.islice(remaining, SLICES_AT_ONCE)):
            assessment = self.assess([s.image for s in chunk], [s.warning for s in chunk])
            parts.append(self.findings(chunk, assessment))
            for index, piece in enumerate(chunk if on_slice else ()):
                on_slice(piece, assessment, index)  # type: ignore[misc]
        nothing = Assessment(np.zeros((0, len(self.classes))), np.zeros(0, bool), [], [])
        parts = parts or [self.findings([], nothing)]
        return Findings(*map(np.concatenate, zip(*parts, strict=True)))

    def rows(self, kind: str, probabilities: np.ndarray, **columns: object) -> pd.DataFrame:
        names, calibration = np.array(self.classes, object), self.model.calibration
        # The sets' coverage was fitted for bags in a model that pools them, and else for slices.
        has_sets = (kind != "slice") == bool(self.model.bags)
        sets = ["|".join(names[x]) if has_sets else "" for x in calibration.sets(probabilities)]
        table = pd.DataFrame(probabilities, columns=[f"p_{name}" for name in names])
        called = names[calibration.margins(probabilities).argmax(1)]
        return table.assign(prediction=called, prediction_set=sets, kind=kind, **columns)

    def summaries(self, kind: str, owners: np.ndarray, found: Findings) -> pd.DataFrame:
        """A row for each owner of slices. It is doubted if most of its slices are."""
        is_owned = owners != ""
        numbers, names = pd.factorize(owners[is_owned])
        if self.model.bags:
            probabilities = self.pooled(found.logits[is_owned], numbers)
        else:
            probabilities = pd.DataFrame(found.probabilities[is_owned]).groupby(numbers).mean()
        warnings = pd.Series(found.warnings[is_owned]).groupby(numbers)
        doubts = warnings.agg(
            lambda own: own[own != ""].mode()[0] if (own != "").mean() > 0.5 else ""
        )
        patients = pd.Series(found.patients[is_owned]).groupby(numbers).first()
        own = {"volume": names if kind == "volume" else "", "patient": patients, "warning": doubts}
        return self.rows(kind, np.asarray(probabilities), path=names, **own)

    def table(self, found: Findings) -> pd.DataFrame:
        """A row for each slice, then one for each volume, then for each patient of a table."""
        own = {"volume": found.volumes, "patient": found.patients, "warning": found.warnings}
        parts = [self.rows("slice", found.probabilities, path=found.paths, **own)]
        volumes = np.where(pd.Series(found.volumes).duplicated(keep=False), found.volumes, "")
        for kind, owners in (("volume", volumes), ("patient", found.patients)):
            parts += [self.summaries(kind, owners, found)] if any(owners) else []
        table = pd.concat(parts, ignore_index=True)
        table["unfamiliar"] = table["warning"] != ""
        answers = ["path", "prediction", *(f"p_{name}" for name in self.classes), "prediction_set"]
        return table[[*answers, "unfamiliar", "kind", "volume", "patient", "warning"]]

    def predict(
        self,
        paths: Inputs,
        on_error: OnError = raise_error,
        on_slice: OnSlice | None = None,
        reading: DataSettings = DataSettings(),  # noqa: B008 (immutable)
    ) -> pd.DataFrame:
        """The answers for files, folders and label tables, or for (n, h, w) images of any dtype.

        An array's `path` is its number. With `on_error`, unreadable files are passed over.
        `reading` says which of a table's columns and sequences to use.
        """
        no_scans: list[NotAScan] = []

        def from_table(table: Path) -> Iterator[Slice]:
            settings = dataclasses.replace(self.reading(reading), skip_unreadable=True)
            listing = with_masks(list_table(table, settings, labelled=False))
            if not listing.entries:
                raise UserError(f"{table} names no images.")
            dataset = build_dataset(listing, settings, every=True, labelled=False)
            for path, cause in dataset.unreadable.items():
                on_error(UserError(f"{path}: {cause}"))
            if dataset.passed_over:
                progress.say(f"Passed over:{list_problems(dataset.passed_over)}")
            return dataset_slices(dataset)

        def slices() -> Iterator[Slice]:
            for item in progress.bar("Predicting", expand(paths), leave=False):
                if isinstance(item, str) and item.lower().endswith(SUFFIXES):
                    try:
                        yield from from_table(Path(item))
                    except UserError as error:
                        on_error(error)
                elif isinstance(found := read_slices(item), NotAScan):
                    no_scans.append(found)
                elif isinstance(found, UserError):
                    on_error(found)
                else:
                    yield from found

        found = self.examine(in_series_order(slices()), on_slice)
        for error in no_scans:
            if len(found.paths):
                progress.say(f"Passed over {error}")
            else:
                on_error(error)
        return self.table(found)
