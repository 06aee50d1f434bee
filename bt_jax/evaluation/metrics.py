"""Metrics as functions of row weights, so that one definition serves a score and its bootstrap.

A metric that the data cannot define, such as the sensitivity for an absent class, is NaN here and
`null` in JSON. Averages are over the classes for which it is defined.
"""

from typing import Any

import numpy as np

RESAMPLES, RESAMPLES_AT_ONCE = 1000, 100
CALIBRATION_BINS = 15
PER_CLASS = ("precision", "sensitivity", "specificity", "f1", "auc", "one_vs_rest_accuracy")
RATES = ("accuracy", "balanced_accuracy", *PER_CLASS)
TAIL = 0.025
SET_ASIDE = 0.0, 0.1, 0.2, 0.3, 0.5


def ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return numerator / np.where(denominator > 0, denominator, np.nan)


def defined_mean(values: np.ndarray) -> np.ndarray:
    return ratio(np.nansum(values, -1), (~np.isnan(values)).sum(-1))


def area_under_roc(scores: np.ndarray, positive: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The chance that a positive row outscores a negative one, with ties counted as half."""
    order = np.argsort(scores)
    starts = np.unique(scores[order], return_index=True)[1]
    ordered = weights[:, order]
    positives = np.add.reduceat(ordered * positive[order], starts, 1)
    negatives = np.add.reduceat(ordered, starts, 1) - positives
    wins = (positives * (negatives.cumsum(1) - negatives / 2)).sum(1)
    return ratio(wins, positives.sum(1) * negatives.sum(1))


def roc_points(scores: np.ndarray, positive: np.ndarray) -> np.ndarray:
    """(2, thresholds) false and true positive rates. Importing scikit-learn's takes a second."""
    ranks = np.unique(-scores, return_inverse=True)[1]
    counts = np.array([np.bincount(ranks, side) for side in (~positive, positive)]).cumsum(1)
    return np.pad(counts / counts[:, -1:], ((0, 0), (1, 0)))


def confidence_bins(probabilities: np.ndarray) -> np.ndarray:
    """(rows, bins), one-hot by the top probability."""
    bins = np.minimum((probabilities.max(1) * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    return np.eye(CALIBRATION_BINS)[bins]


def row_log_losses(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return -np.log(np.maximum(probabilities[np.arange(len(labels)), labels], np.finfo(float).eps))


def weighted_metrics(
    probabilities: np.ndarray, labels: np.ndarray, weights: np.ndarray, answers: np.ndarray
) -> dict[str, np.ndarray]:
    """Every metric for each row of (samples, rows) weights: (samples,) or (samples, classes)."""
    classes = np.eye(probabilities.shape[1])
    truth, predicted = classes[labels], classes[answers]
    correct, total = (truth * predicted).sum(1), weights.sum(1)
    hits, actual, called = weights @ (truth * predicted), weights @ truth, weights @ predicted
    others = total[:, None] - actual
    rejected = others - (called - hits)
    overconfidence = (
        confidence_bins(probabilities)
        * (probabilities.max(1) - (probabilities.argmax(1) == labels))[:, None]
    )
    areas = [area_under_roc(*pair, weights) for pair in zip(probabilities.T, truth.T, strict=True)]
    return {
        "accuracy": weights @ correct / total,
        "balanced_accuracy": defined_mean(ratio(hits, actual)),
        "precision": np.where(actual > 0, np.nan_to_num(ratio(hits, called)), np.nan),
        "sensitivity": ratio(hits, actual),
        "specificity": ratio(rejected, others),
        "f1": np.where(actual > 0, ratio(2 * hits, actual + called), np.nan),
        "auc": np.stack(areas, 1),
        "one_vs_rest_accuracy": (hits + rejected) / total[:, None],
        "log_loss": weights @ row_log_losses(probabilities, labels) / total,
        # scikit-learn halves the two-class score, to agree with the usual binary one.
        "brier_score": weights
        @ np.square(probabilities - truth).sum(1)
        / total
        / (1 + (len(classes) == 2)),
        "calibration_error": np.abs(weights @ overconfidence).sum(1) / total,
    }


def resample_groups(groups: np.ndarray) -> list[np.ndarray]:
    """Bootstrap weights for the rows, in chunks. Slices of one patient are not independent."""
    names, group_of_row = np.unique(groups, return_inverse=True)
    draws = np.random.default_rng(0).multinomial(
        len(names), np.ones(len(names)) / len(names), RESAMPLES
    )
    return np.split(draws.astype(np.uint8)[:, group_of_row], RESAMPLES // RESAMPLES_AT_ONCE)


def number(value: Any) -> float | None:
    return None if np.isnan(value) else float(value)


def interval(samples: np.ndarray) -> list[float] | None:
    defined = samples[~np.isnan(samples)]
    return np.quantile(defined, [TAIL, 1 - TAIL]).tolist() if len(defined) else None


def rate_interval(samples: np.ndarray, groups: np.ndarray) -> list[float] | None:
    """Resampling cannot draw an error that it never saw, so a perfect score would seem certain.

    No interval claims more than the exact binomial one does when all `groups` are right, or wrong.
    """
    ends, bound = interval(samples), TAIL ** (1 / max(len(set(groups)), 1))
    return ends and [min(ends[0], bound), max(ends[1], 1 - bound)]


def summarize(
    probabilities: np.ndarray,
    labels: np.ndarray,
    groups: np.ndarray,
    classes: tuple[str, ...],
    answers: np.ndarray | None = None,
    positive: int | None = None,
) -> dict[str, Any]:
    """Every metric, each with a 95% interval under `NAME_interval`.

    `answers` are the (rows,) classes called, by default the likeliest. With the `positive` one of
    two classes, sensitivity and specificity are its own, and not means.
    """
    called = probabilities.argmax(1) if answers is None else answers
    samples = [np.ones((1, len(labels))), *resample_groups(groups)]
    chunks = [weighted_metrics(probabilities, labels, w.astype(float), called) for w in samples]
    metrics = {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}

    def report(values: dict[str, np.ndarray], basis: dict[str, np.ndarray]) -> dict[str, Any]:
        """`basis` holds the groups on which a rate rests, where those are not all of them."""
        points = {name: number(value[0]) for name, value in values.items()}
        return points | {
            f"{name}_interval": rate_interval(value[1:], basis.get(name, groups))
            if name in RATES
            else interval(value[1:])
            for name, value in values.items()
        }

    def class_report(index: int) -> dict[str, Any]:
        basis = dict.fromkeys(("sensitivity", "f1", "auc"), groups[labels == index]) | {
            "precision": groups[called == index],
            "specificity": groups[labels != index],
        }
        return report({metric: metrics[metric][:, index] for metric in PER_CLASS}, basis)

    confusion = np.zeros((len(classes),) * 2, int)
    np.add.at(confusion, (labels, called), 1)
    averages = {name: defined_mean(metrics[name]) for name in PER_CLASS}
    scores = report(metrics | averages, {})
    if positive is not None:
        own, other = class_report(positive), class_report(1 - positive)
        scores["positive_class"] = classes[positive]
        for end in ("", "_interval"):
            scores |= {name + end: own[name + end] for name in ("sensitivity", "specificity")}
            scores["positive_predictive_value" + end] = own["precision" + end]
            scores["negative_predictive_value" + end] = other["precision" + end]
    return scores | {
        "count": len(labels),
        "groups": len(set(groups)),
        "confusion": confusion.tolist(),
        "per_class": {
            name: {"count": int(confusion[index].sum())} | class_report(index)
            for index, name in enumerate(classes)
        },
    }


def per_patient(
    probabilities: np.ndarray, labels: np.ndarray, groups: np.ndarray, patients: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Mean probabilities, label and group of each patient. One with two labels counts twice."""
    keys = np.stack([groups, np.unique(patients, return_inverse=True)[1], labels], 1)
    cases, case_of_row, counts = np.unique(keys, axis=0, return_inverse=True, return_counts=True)
    sums = np.zeros((len(cases), probabilities.shape[1]))
    np.add.at(sums, case_of_row, probabilities)
    return sums / counts[:, None], cases[:, 2], cases[:, 0]


def brief(probabilities: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    return {
        "accuracy": float(np.mean(probabilities.argmax(1) == labels)),
        "log_loss": float(row_log_losses(probabilities, labels).mean()),
    }


def accuracy_without_doubtful(probabilities: np.ndarray, labels: np.ndarray) -> list[dict]:
    """The accuracy on the rest, as growing shares of the least confident rows are set aside."""
    confidence = probabilities.max(1)
    order = np.argsort(confidence, kind="stable")
    kept = {share: order[int(share * len(order)) :] for share in SET_ASIDE}
    return [
        {"share": share, "least_confidence": float(confidence[rows[0]])}
        | brief(probabilities[rows], labels[rows])
        for share, rows in kept.items()
    ]


def detection(
    answers: np.ndarray, labels: np.ndarray, groups: np.ndarray, nothing: int
) -> dict[str, Any]:
    """Sensitivity and specificity for any tumour, against the class number `nothing`."""
    called = np.eye(2)[(answers != nothing).astype(int)]
    truth = (labels != nothing).astype(int)
    scores = summarize(called, truth, groups, ("none", "tumour"), positive=1)
    return {k: x for k, x in scores.items() if k.startswith(("sensitivity", "specificity"))}


def compare(
    method: str,
    own: np.ndarray,
    baselines: dict[str, np.ndarray],
    labels: np.ndarray,
    groups: np.ndarray,
) -> list[dict[str, Any]]:
    """The scores of `method` and then of each baseline, with its lead on the same resamples."""
    methods = {method: own} | baselines
    correct = np.stack([scores.argmax(1) == labels for scores in methods.values()], 1).astype(float)
    samples = np.vstack([w @ correct / w.sum(1, keepdims=True) for w in resample_groups(groups)])
    return [
        {
            "name": name,
            **brief(probabilities, labels),
            "accuracy_interval": rate_interval(samples[:, index], groups),
            "lead": float(np.mean(correct[:, 0] - correct[:, index])),
            "lead_interval": interval(samples[:, 0] - samples[:, index]),
        }
        for index, (name, probabilities) in enumerate(methods.items())
    ]
