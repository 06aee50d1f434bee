"""From the pipelines' outcomes to a run's metrics. Only here do test labels meet the answers."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bt_jax.data.dataset import Dataset
from bt_jax.data.splits import is_shared, overlap
from bt_jax.errors import UserError
from bt_jax.evaluation import metrics
from bt_jax.evaluation.calibration import Calibration, calibrate
from bt_jax.evaluation.schema import Metrics
from bt_jax.pipelines.outcome import Outcome
from bt_jax.stages.candidates import Candidate, Scores
from bt_jax.stages.job import Job


class Fold(NamedTuple):
    job: Job
    outcome: Outcome
    calibration: Calibration
    probabilities: np.ndarray  # (test rows, classes), calibrated
    baselines: dict[str, np.ndarray]  # likewise, for the other methods and each member


def calibrated(job: Job, outcome: Outcome) -> Fold:
    labels, groups = job.validation_labels, job.dataset.groups[job.split.held_out]

    def fit(scores: Scores) -> tuple[Calibration, np.ndarray]:
        calibration = calibrate(scores.validation, labels, groups, job.settings.coverage)
        return calibration, calibration.apply(scores.test)

    others = outcome.baselines | {member.name: member.probabilities for member in outcome.members}
    baselines = {name: fit(scores)[1] for name, scores in others.items() if name != outcome.method}
    return Fold(job, outcome, *fit(outcome.probabilities), baselines)


def untrained_notes(job: Job, outcome: Outcome) -> list[str]:
    """A note for each member that learned nothing. A model of such members alone is an error."""
    idle = [member.name for member in outcome.members if member.network.learned_nothing()]
    where, train = f" in fold {job.split.fold}" if job.split.fold else "", job.settings.train
    cause = "no epoch had a lower validation loss than the untrained network"
    if all(member.name in idle for member in outcome.used):
        raise UserError(
            f"{', '.join(idle)} learned nothing{where}: {cause}. Change train.head_learning_rate "
            f"({train.head_learning_rate:g}) or train.learning_rate ({train.learning_rate:g}), "
            "raise train.patience, or check that the labels fit the images."
        )
    return [f"{name} learned nothing{where}: {cause}." for name in idle]


def pool(folds: Sequence[Fold]) -> tuple[np.ndarray, np.ndarray]:
    """All folds' test rows, and their probabilities."""
    rows = np.concatenate([fold.job.split.test for fold in folds])
    return rows, np.concatenate([fold.probabilities for fold in folds])


def score_rows(
    rows: pd.DataFrame,
    probabilities: np.ndarray,
    labels: np.ndarray,
    classes: tuple[str, ...],
    sets: np.ndarray,
    aim: float,
) -> dict[str, Any]:
    """The "test" part of metrics.json. `sets` are the conformal ones, which `aim` at a coverage."""
    groups, patients = rows["group"].to_numpy(), rows["known_patient"].to_numpy(str)
    by_patient = metrics.per_patient(probabilities, labels, groups, patients)
    return metrics.summarize(probabilities, labels, groups, classes) | {
        "per_patient": metrics.summarize(*by_patient, classes),
        "conformal": {
            "aim": aim,
            "coverage": float(sets[np.arange(len(labels)), labels].mean()),
            "mean_size": float(sets.sum(1).mean()),
        },
        "set_aside": metrics.accuracy_without_doubtful(probabilities, labels),
    }


def member_facts(dataset: Dataset, fold: Fold, member: Candidate) -> dict[str, Any]:
    split, weights = fold.job.split, fold.outcome.weights
    scores = {"train": member.train_scores} if member.train_scores else {}
    scores["validation"] = metrics.brief(
        member.probabilities.validation, fold.job.validation_labels
    )
    scores["test"] = metrics.brief(member.probabilities.test, dataset.labels[split.test])
    return {
        "name": member.name,
        "start": member.network.start.description,
        "scores": scores,
        "stages": member.trial.stages(),
    } | ({"weight": weights[member.name]} if member.name in weights else {})


def fold_facts(dataset: Dataset, fold: Fold) -> dict[str, Any]:
    labels, outcome, split = dataset.labels, fold.outcome, fold.job.split
    validation = fold.calibration.apply(outcome.probabilities.validation)
    counts = {
        part: {
            "images": len(rows),
            "groups": len(set(dataset.groups[rows])),
            "classes": {
                name: int((labels[rows] == i).sum()) for i, name in enumerate(dataset.classes)
            },
        }
        for part, rows in split.parts().items()
    }
    return {
        "fold": split.fold,
        "counts": counts,
        "left_out": len(split.left_out),
        "validation": metrics.brief(validation, labels[split.held_out]),
        "test": metrics.brief(fold.probabilities, labels[split.test]),
        "calibration": fold.calibration._asdict(),
        "members": [member_facts(dataset, fold, member) for member in outcome.members],
        "tables": outcome.tables,
    } | ({"swarm": dataclasses.asdict(outcome.swarm)} if outcome.swarm else {})


def run_metrics(dataset: Dataset, folds: Sequence[Fold], notes: list[str]) -> Metrics:
    """`dataset` has every label, which the folds' jobs do not."""
    settings, method = folds[0].job.settings, folds[0].outcome.method
    splits, (rows, probabilities) = [fold.job.split for fold in folds], pool(folds)
    labels = dataset.labels[rows]
    sets = np.concatenate([fold.calibration.sets(fold.probabilities) for fold in folds])

    def scores(chosen: np.ndarray | slice) -> dict[str, Any]:
        scored = dataset.rows.iloc[rows[chosen]], probabilities[chosen], labels[chosen]
        return score_rows(*scored, dataset.classes, sets[chosen], settings.coverage)

    test, subsets = scores(slice(None)), {}
    related = np.concatenate([is_shared(dataset, "group", s.known, s.test) for s in splits])
    if settings.protocol == "grouped" and related.any() and not related.all():  # DS1's own folds
        subsets["Slices without a relative in training"] = scores(~related)
    facts = [fold_facts(dataset, fold) for fold in folds]
    if len(folds) > 1:
        accuracies = [fold["test"]["accuracy"] for fold in facts]
        test |= {"fold_mean": np.mean(accuracies), "fold_deviation": np.std(accuracies, ddof=1)}
    baselines = {
        name: np.concatenate([fold.baselines[name] for fold in folds])
        for name in folds[0].baselines
        if all(name in fold.baselines for fold in folds)
    }
    return Metrics(
        name=settings.name,
        protocol=settings.protocol,
        synthetic=settings.is_synthetic,
        development=settings.split.develop,
        method=method,
        classes=list(dataset.classes),
        test=test,
        subsets=subsets,
        validation=pd.DataFrame(fold["validation"] for fold in facts).mean().to_dict(),
        overlap=pd.DataFrame(overlap(dataset, s.known, s.test) for s in splits).sum().to_dict(),
        methods=metrics.compare(method, probabilities, baselines, labels, dataset.groups[rows]),
        notes=notes,
        skipped=dataset.unreadable,
        folds=facts,
    )
