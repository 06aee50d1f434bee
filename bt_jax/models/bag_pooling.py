"""One answer for a bag of slices, from the few that speak most for each class."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np

TOP_SHARE = 0.1


def top_k(logits: Any) -> Any:
    """(..., slices, classes) → (..., classes), in NumPy or JAX: the mean of each top tenth."""
    xp = np if isinstance(logits, np.ndarray) else jnp
    centred = logits - logits.mean(-1, keepdims=True)  # only differences mean anything in a softmax
    count = math.ceil(TOP_SHARE * logits.shape[-2])
    return xp.sort(centred, -2)[..., -count:, :].mean(-2)


def bag_logits(logits: np.ndarray, bags: np.ndarray) -> np.ndarray:
    """(rows, classes): for each row, the answer for its whole bag."""
    pooled = np.zeros_like(logits)
    for bag in np.unique(bags):
        pooled[bags == bag] = top_k(logits[bags == bag])
    return pooled
