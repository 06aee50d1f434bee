"""Scoring a model on outside data, with the images that it has in effect seen kept apart."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bt_jax.data import grouping
from bt_jax.data.bags import bag_numbers
from bt_jax.data.dataset import Dataset
from bt_jax.data.names import class_names
from bt_jax.data.sketches import has_copy
from bt_jax.errors import UserError
from bt_jax.evaluation.answers import Answers, answer, score, score_subgroups
from bt_jax.evaluation.metrics import detection
from bt_jax.evaluation.schema import Metrics
from bt_jax.inference.predictor import Predictor, dataset_slices
from bt_jax.reports.pages import jpeg_uri
from bt_jax.reports.report import write_report
from bt_jax.runs.files import write_predictions


def model_labels(dataset: Dataset, classes: tuple[str, ...]) -> np.ndarray:
    spelt = class_names([*classes, *dataset.classes])  # so that both sides spell alike
    numbers = pd.Index(spelt[: len(classes)]).get_indexer(spelt[len(classes) :])
    if unknown := [
        name for name, number in zip(dataset.classes, numbers, strict=True) if number < 0
    ]:
        raise UserError(
            f"The model does not know {', '.join(unknown)}. Its classes: {', '.join(classes)}."
        )
    return numbers[dataset.labels]


def training_overlap(
    dataset: Dataset, seen: dict[str, np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Which rows copy a training image, and which share a group or Figshare patient with one."""
    table = grouping.load_figshare_table()
    if "sketches" in seen:  # model formats 1 and 2, which cannot find copies at an angle
        copies, in_table = (has_copy(x.heads, seen["sketches"]) for x in (dataset, table))
        trained_on = table.patients[in_table]
    else:
        copies = (
            grouping.copies_among(dataset.heads, dataset.discs, seen["heads"], seen["discs"]) >= 0
        )
        trained_on = table.patients[seen["figshare_rows"]]
    people = dataset.rows["figshare_patient"].map(grouping.person)
    related = people.isin(set(map(grouping.person, trained_on))).to_numpy()
    return copies, np.isin(dataset.groups, dataset.groups[copies | related])


def evaluate_outside(
    predictor: Predictor, dataset: Dataset, name: str, folder: Path, subgroups: tuple[str, ...] = ()
) -> dict[str, Any]:
    model, rows = predictor.model, dataset.rows
    labels, found = model_labels(dataset, model.classes), predictor.examine(dataset_slices(dataset))
    probabilities = found.probabilities
    if (bags := bag_numbers(rows, model.bags)) is not None:
        probabilities = predictor.pooled(found.logits, bags)[bags]
    answers = answer(np.arange(len(rows)), labels, probabilities, model.calibration)
    copies, seen = training_overlap(dataset, model.seen)
    unfamiliar = found.warnings != ""
    flags = {"overlaps_training": seen, "unfamiliar": unfamiliar}
    write_predictions(folder, dataset, answers, model.classes, **flags)

    def scores(some: Answers) -> dict[str, Any]:
        result = score(dataset, model.classes, model.calibration, some)
        if (nothing := predictor.nothing_found) is not None:
            groups = dataset.groups[some.rows]
            result["tumour_or_none"] = detection(some.called, some.labels, groups, nothing)
        return result

    def with_maps(images: Sequence[np.ndarray], _: Sequence[int]) -> list[str]:
        return list(map(jpeg_uri, predictor.overlays(images)))

    headline, subsets = answers.take(seen if seen.all() else ~seen), {}
    flagged = f"{unfamiliar.sum():,} images are flagged as unlike the training data."
    notes = [*dataset.notes, flagged]
    if seen.any() and not seen.all():
        subsets = {"Overlapping slices": scores(answers.take(seen)), "All slices": scores(answers)}
        notes.insert(
            0, f"The headline leaves those {seen.sum():,} out. They are scored apart below."
        )
    metrics = Metrics(
        name=f"{model.about['name']} on {name}",
        protocol="seen" if seen.all() else "outside",
        synthetic=model.about["synthetic"],
        method=model.about["method"],
        classes=list(model.classes),
        test=scores(headline),
        subsets=subsets,
        subgroups=score_subgroups(dataset, subgroups, headline, scores),
        overlap={
            "test_images": len(rows),
            "with_copy": int(copies.sum()),
            "with_relative": int(seen.sum()),
        },
        notes=notes,
        skipped=dataset.unreadable,
        passed_over=dataset.passed_over,
    )
    write_report(
        folder,
        vars(metrics),
        dataset,
        headline,
        data=name,
        facts=model.about["versions"],
        draw=with_maps if predictor.has_maps else None,
        locates=predictor.locates,
    )
    metrics.save(folder)
    return vars(metrics)
