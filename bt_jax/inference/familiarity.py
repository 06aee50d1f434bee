"""Telling input that is unlike the training data, by probabilistic PCA of a network's features."""

from typing import NamedTuple

import numpy as np

COMPONENTS = 32
QUANTILE, MARGIN = 0.99, 1.25


class Familiar(NamedTuple):
    mean: np.ndarray  # (features,)
    directions: np.ndarray  # (components, features), orthonormal
    variances: np.ndarray  # along each direction, and last of what is left over
    limit: np.ndarray  # (): the distance past which an input is unfamiliar

    def distances(self, features: np.ndarray) -> np.ndarray:
        """Squared Mahalanobis distances from the training features."""
        centred = features - self.mean
        along = centred @ self.directions.T
        left_over = np.square(centred - along @ self.directions).sum(1)
        return np.column_stack([np.square(along), left_over]) @ (1 / self.variances)


def fit_familiar(train: np.ndarray, validation: np.ndarray) -> Familiar:
    """The limit lies a margin beyond nearly all validation rows."""
    mean = train.mean(0, dtype=float)
    _, singular, directions = np.linalg.svd(train - mean, full_matrices=False)
    count, variances = min(COMPONENTS, min(train.shape) // 2), singular**2 / len(train)
    variances = np.append(variances[:count], variances[count:].sum() / (len(mean) - count))
    found = Familiar(
        mean, directions[:count], variances + 1e-6 * variances.max() + 1e-12, np.array(np.inf)
    )
    return found._replace(
        limit=np.array(MARGIN * np.quantile(found.distances(validation), QUANTILE))
    )
