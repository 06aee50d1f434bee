"""A particle swarm that runs as one compiled loop, and the problems that the papers give it."""

from bt_jax.pso.ensemble import EnsembleFit, fit_ensemble_weights
from bt_jax.pso.features import Selection, select_features
from bt_jax.pso.swarm import Coefficients, Minimum, minimize

__all__ = [
    "Coefficients",
    "EnsembleFit",
    "Minimum",
    "Selection",
    "fit_ensemble_weights",
    "minimize",
    "select_features",
]
