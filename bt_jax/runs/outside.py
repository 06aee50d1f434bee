"""Scoring a model on outside data, with the images that it has in effect seen kept apart."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bt_jax import progress
from bt_jax.data import grouping
from bt_jax.data.dataset import Dataset, map_images
from bt_jax.data.names import class_names
from bt_jax.data.sketches import has_copy
from bt_jax.errors import UserError
from bt_jax.evaluation.metrics import detection
from bt_jax.evaluation.schema import Metrics
from bt_jax.inference.predictor import SLICES_AT_ONCE, Predictor
from bt_jax.reports.report import write_report
from bt_jax.runs.files import write_predictions
from bt_jax.runs.results import score_rows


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


def training_overlap(dataset: Dataset, sketches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which rows copy a training image, and which share a group or Figshare patient with one."""
    copies, related = has_copy(dataset.heads, sketches), np.zeros(len(dataset.rows), bool)
    if any(dataset.rows["figshare_patient"]):
        table = grouping.load_figshare_table()
        trained_on = set(map(grouping.person, table.patients[has_copy(table.heads, sketches)]))
        related = dataset.rows["figshare_patient"].map(grouping.person).isin(trained_on).to_numpy()
    return copies, np.isin(dataset.groups, dataset.groups[copies | related])


def evaluate_outside(
    predictor: Predictor, dataset: Dataset, name: str, folder: Path
) -> dict[str, Any]:
    model, rows = predictor.model, dataset.rows
    labels, parts = model_labels(dataset, model.classes), []
    for start in progress.bar(
        "Predicting", range(0, len(rows), SLICES_AT_ONCE), unit_scale=SLICES_AT_ONCE
    ):
        images = dict(map_images(np.asarray, rows[start : start + SLICES_AT_ONCE], "Reading"))
        parts.append(predictor.assess([images[position] for position in sorted(images)])[:2])
    probabilities, unfamiliar = map(np.concatenate, zip(*parts, strict=True))
    copies, seen = training_overlap(dataset, model.sketches)
    rows = rows.assign(label=np.array(model.classes)[labels])
    write_predictions(
        folder, rows, probabilities, model.classes, overlaps_training=seen, unfamiliar=unfamiliar
    )

    def scores(chosen: np.ndarray) -> dict[str, Any]:
        sets = model.calibration.sets(probabilities[chosen])
        answers = probabilities[chosen], labels[chosen]
        found = score_rows(rows[chosen], *answers, model.classes, sets, model.calibration.coverage)
        if (nothing := predictor.nothing_found) is not None:
            found["tumour_or_none"] = detection(*answers, dataset.groups[chosen], nothing)
        return found

    def with_map(image: np.ndarray, _: int) -> np.ndarray:
        return predictor.outlined(image)

    headline = seen if seen.all() else ~seen
    notes = [
        *dataset.notes,
        f"{unfamiliar.sum():,} images are flagged as unlike the training data.",
    ]
    subsets = {}
    if seen.any() and not seen.all():
        subsets = {"Overlapping slices": scores(seen), "All slices": scores(seen | ~seen)}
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
        overlap={
            "test_images": len(rows),
            "with_copy": int(copies.sum()),
            "with_relative": int(seen.sum()),
        },
        notes=notes,
        skipped=dataset.unreadable,
    )
    scored = rows[headline], probabilities[headline], labels[headline]
    draw = with_map if predictor.locates else None
    write_report(folder, vars(metrics), *scored, model.about["versions"], draw)
    metrics.save(folder)
    return vars(metrics)
