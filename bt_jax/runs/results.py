"""From the pipelines' outcomes to a run's metrics. Only here do test labels meet the answers."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bt_jax.data.dataset import Dataset
from bt_jax.data.names import positive_class
from bt_jax.data.splits import is_shared, overlap
from bt_jax.errors import UserError
from bt_jax.evaluation import differences, metrics
from bt_jax.evaluation.answers import Answers, answer, score, score_subgroups
from bt_jax.evaluation.calibration import Calibration, calibrate, cutoff_for
from bt_jax.evaluation.schema import Metrics
from bt_jax.pipelines.outcome import Outcome
from bt_jax.stages.candidates import Candidate, Scores
from bt_jax.stages.job import Job

NO_MODEL = "Always the commonest class"


class Fold(NamedTuple):
    job: Job
    outcome: Outcome
    calibration: Calibration
    probabilities: np.ndarray  # (test rows, classes), calibrated
    baselines: dict[str, np.ndarray]  # likewise, for the other methods and each member


def with_cutoff(job: Job, calibration: Calibration, validation: np.ndarray) -> Calibration:
    """For two classes: with the positive one, and the threshold that the settings aim at."""
    settings = job.settings
    if (positive := positive_class(job.dataset.classes, settings.positive_class)) is None:
        return calibration
    calibration = calibration._replace(positive=positive)
    if not (target := settings.target_sensitivity or settings.target_specificity):
        return calibration
    label = positive if settings.target_sensitivity else 1 - positive
    if not (is_own := job.validation_labels == label).any():
        raise UserError(f"No validation row is {job.dataset.classes[label]}, so no threshold fits.")
    cutoff = cutoff_for(validation[:, label], is_own, target)
    return calibration._replace(cutoff=cutoff if label == positive else 1 - cutoff)


def calibrated(job: Job, outcome: Outcome) -> Fold:
    labels, groups = job.validation_labels, job.dataset.groups[job.split.held_out]

    def fit(scores: Scores) -> tuple[Calibration, np.ndarray]:
        calibration = calibrate(scores.validation, labels, groups, job.settings.coverage)
        return calibration, calibration.apply(scores.test)

    others = outcome.baselines | {member.name: member.probabilities for member in outcome.members}
    if len(outcome.members) == 1:  # however it is weighted, one member gives the same answers
        own = outcome.probabilities.test
        others = {name: x for name, x in others.items() if not np.allclose(x.test, own)}
    baselines = {name: fit(scores)[1] for name, scores in others.items() if name != outcome.method}
    shares = np.bincount(job.dataset.labels[job.split.train], minlength=len(job.dataset.classes))
    baselines[NO_MODEL] = np.tile(shares / shares.sum(), (len(job.split.test), 1))
    calibration, probabilities = fit(outcome.probabilities)
    validation = calibration.apply(outcome.probabilities.validation)
    return Fold(job, outcome, with_cutoff(job, calibration, validation), probabilities, baselines)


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


def pool(dataset: Dataset, folds: Sequence[Fold]) -> Answers:
    """The answers for all folds' test rows. `dataset` has every label, which their jobs do not."""
    parts = [
        answer(fold.job.split.test, dataset.labels, fold.probabilities, fold.calibration)
        for fold in folds
    ]
    return Answers(*map(np.concatenate, zip(*parts, strict=True)))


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
    settings, method = folds[0].job.settings, folds[0].outcome.method
    splits, answers = [fold.job.split for fold in folds], pool(dataset, folds)
    scores = functools.partial(score, dataset, dataset.classes, folds[0].calibration)
    test, subsets = scores(answers), {}
    related = np.concatenate([is_shared(dataset, "group", s.known, s.test) for s in splits])
    if settings.protocol == "grouped" and related.any() and not related.all():  # folds as published
        subsets["Slices without a relative in training"] = scores(answers.take(~related))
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
        subgroups=score_subgroups(dataset, settings.subgroups, answers, scores),
        methods=differences.compare(
            {method: answers.probabilities} | baselines,
            answers.labels,
            dataset.groups[answers.rows],
        ),
        notes=notes,
        skipped=dataset.unreadable,
        passed_over=dataset.passed_over,
        folds=facts,
    )
