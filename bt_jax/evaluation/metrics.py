"""Metrics as functions of row weights, so that one definition serves a score and its jackknife.

A metric that the data cannot define, such as the sensitivity for an absent class, is NaN here and
`null` in JSON. Averages are over the classes for which it is defined.
"""

from typing import Any

import numpy as np

from bt_jax.evaluation import intervals

CALIBRATION_BINS = 15
PER_CLASS = ("precision", "sensitivity", "specificity", "f1", "auc", "one_vs_rest_accuracy")
# The others are rates. Calibration error is biased upward, so no interval would cover the truth.
INTERVALS = {
    "auc": intervals.area_interval,
    "log_loss": intervals.loss_interval,
    "brier_score": intervals.loss_interval,
    "calibration_error": lambda *_: None,
}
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


def precision_recall_points(scores: np.ndarray, positive: np.ndarray) -> np.ndarray:
    """(2, thresholds) recall and precision, from the strictest threshold down."""
    false_rate, recall = roc_points(scores, positive)[:, 1:]
    hits = recall * positive.sum()
    return np.stack([recall, hits / (hits + false_rate * (~positive).sum())])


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
    total = np.where(total > 0, total, np.nan)  # the only group was left out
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


def jackknifed(
    probabilities: np.ndarray,
    called: np.ndarray,
    labels: np.ndarray,
    blocks: np.ndarray,
    count: int,
) -> dict[str, np.ndarray]:
    """`weighted_metrics` for each of `intervals.jackknife_weights`."""
    weights = intervals.jackknife_weights(blocks, count)
    chunks = [weighted_metrics(probabilities, labels, chunk, called) for chunk in weights]
    return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}


def number(value: Any) -> float | None:
    return None if np.isnan(value) else float(value)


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
    blocks = intervals.blocks_of(groups)
    metrics = jackknifed(probabilities, called, labels, blocks, blocks.max() + 1)
    balancing = 1 / np.bincount(labels)[labels]

    def report(values: dict[str, np.ndarray], basis: dict[str, np.ndarray]) -> dict[str, Any]:
        """`basis` holds the rows' weights in a metric, where those are unequal."""
        found: dict[str, Any] = {name: number(samples[0]) for name, samples in values.items()}
        for name, samples in values.items():
            method = INTERVALS.get(name, intervals.rate_interval)
            count = intervals.effective_groups(groups, basis.get(name))
            found[f"{name}_interval"] = method(samples, count)
        return found

    def class_report(index: int) -> dict[str, Any]:
        is_own, is_called = labels == index, called == index
        basis = {
            "sensitivity": is_own,
            "specificity": ~is_own,
            "precision": is_called,
            "f1": is_own + 1.0 * is_called,
            "auc": 1 / np.bincount(is_own)[1 * is_own],
        }
        return report({metric: metrics[metric][:, index] for metric in PER_CLASS}, basis)

    confusion = np.zeros((len(classes),) * 2, int)
    np.add.at(confusion, (labels, called), 1)
    averages = {name: defined_mean(metrics[name]) for name in PER_CLASS}
    means = "balanced_accuracy", "precision", "sensitivity", "f1", "auc"
    scores = report(metrics | averages, dict.fromkeys(means, balancing))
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
