"""A particle swarm that runs as one compiled loop, and the problems that the papers give it."""

from bt_jax.pso.ensemble import EnsembleFit, fit_ensemble_weights
from bt_jax.pso.features import Selection, select_features
from bt_jax.pso.loop import Minimum, minimize
from bt_jax.pso.swarm import Coefficients, State, ask, constriction, init, tell

__all__ = [
    "Coefficients",
    "EnsembleFit",
    "Minimum",
    "Selection",
    "State",
    "ask",
    "constriction",
    "fit_ensemble_weights",
    "init",
    "minimize",
    "select_features",
    "tell",
]
