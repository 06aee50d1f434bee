"""How a model's networks become one set of class probabilities. Each combiner is only arrays."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from bt_jax.models.head import HeadOutput


class WeightedMean(NamedTuple):
    weights: np.ndarray

    def probabilities(self, outputs: Sequence[HeadOutput]) -> np.ndarray:
        return np.tensordot(self.weights, [member_probabilities(output) for output in outputs], 1)


def member_probabilities(output: HeadOutput) -> np.ndarray:
    return softmax(np.asarray(output.logits, float), 1)


Combiner = WeightedMean
COMBINERS = {"weighted_mean": WeightedMean}
