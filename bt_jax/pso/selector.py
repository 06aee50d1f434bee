"""The feature swarm as a scikit-learn selector."""

from typing import Any, Self

import jax
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from bt_jax.pso.features import select_features


class SwarmSelector(SelectorMixin, BaseEstimator):
    """Keeps what `select_features` picks. Fitting sets `mask_`, `C_` and `accuracy_`."""

    def __init__(
        self,
        particles: int = 30,
        generations: int = 50,
        folds: int = 10,
        patience: int = 10,
        random_state: int = 0,
        max_features: int | None = None,
    ) -> None:
        self.particles = particles
        self.generations = generations
        self.folds = folds
        self.patience = patience
        self.random_state = random_state
        self.max_features = max_features

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        X, y = validate_data(self, X, y)
        check_classification_targets(y)
        key, sizes = (
            jax.random.key(self.random_state),
            (self.particles, self.generations, self.folds),
        )
        found = select_features(
            X, y, key, groups, *sizes, patience=self.patience, max_features=self.max_features
        )
        self.mask_, self.C_, self.accuracy_ = (
            np.asarray(found.mask),
            float(found.C),
            float(found.accuracy),
        )
        return self

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self)
        return self.mask_
