"""Temperature scaling (Guo et al., 2017) and conformal prediction sets (Sadinle et al., 2019)."""

import math
from typing import Any, NamedTuple

import numpy as np


class Calibration(NamedTuple):
    temperature: float
    threshold: float  # a class is in the prediction set from this probability up
    coverage: float  # the aim for how often that set holds the true class
    positive: int | None = None  # of two classes, the one that sensitivity is about
    cutoff: float = 0.5  # its probability above which it is the answer

    def apply(self, probabilities: np.ndarray) -> np.ndarray:
        return namespace(probabilities).exp(tempered_logs(probabilities, self.temperature))

    def margins(self, calibrated: np.ndarray) -> np.ndarray:
        """(rows, classes), whose largest is the answer. Like probabilities, they average."""
        if self.positive is None:
            return calibrated
        return calibrated - np.where(np.arange(2) == self.positive, self.cutoff, 1 - self.cutoff)

    def sets(self, calibrated: np.ndarray) -> np.ndarray:
        """(rows, classes) booleans. The predicted class is always in."""
        is_answer = np.arange(calibrated.shape[1]) == self.margins(calibrated).argmax(1)[:, None]
        return (calibrated >= self.threshold) | is_answer


def namespace(values: Any) -> Any:
    """NumPy, or for the arrays that an export traces, `jax.numpy`."""
    return values.__array_namespace__()


def log_softmax(logits: np.ndarray) -> np.ndarray:
    xp, shifted = namespace(logits), logits - logits.max(-1, keepdims=True)
    return shifted - xp.log(xp.exp(shifted).sum(-1, keepdims=True))


def softmax(logits: np.ndarray) -> np.ndarray:
    return namespace(logits).exp(log_softmax(logits.astype(float)))


def tempered_logs(probabilities: np.ndarray, temperature: float) -> np.ndarray:
    logs = namespace(probabilities).log(probabilities.astype(float).clip(1e-30))
    return log_softmax(logs / temperature)


def cutoff_for(scores: np.ndarray, is_own: np.ndarray, share: float) -> float:
    """A threshold on one class's (rows,) probabilities that `share` of its own rows just pass.

    It lies halfway to the next lower row, so that rounding changes no answer.
    """
    last = np.sort(scores[is_own])[-math.ceil(round(share * is_own.sum(), 9))]
    return float(last + scores.max(initial=0, where=scores < last)) / 2


def calibrate(
    probabilities: np.ndarray, labels: np.ndarray, groups: np.ndarray, coverage: float
) -> Calibration:
    """Fit on rows that the model was not trained on."""
    from scipy.optimize import minimize_scalar

    rows, classes = probabilities.shape
    # Platt's softened targets: a faultless validation set must not drive the temperature to zero.
    targets = (np.eye(classes)[labels] * rows + 1 / classes) / (rows + 1)
    best = minimize_scalar(
        lambda log: -(targets * tempered_logs(probabilities, math.exp(log))).sum(), bounds=(-3, 3)
    )
    temperature = math.exp(best.x)
    scores = np.exp(tempered_logs(probabilities, temperature))[np.arange(rows), labels]
    # The small-sample correction counts groups, because only those are independent.
    level = min(coverage * (1 + 1 / len(set(groups))), 1)
    threshold = np.quantile(scores, 1 - level, method="lower")
    return Calibration(temperature, float(threshold), coverage)
