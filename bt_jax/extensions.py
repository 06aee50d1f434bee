"""What a config file or a notebook can add to, and the parts that a new pipeline is made of."""

from bt_jax.inference.combiners import COMBINERS, Rule
from bt_jax.pipelines import PIPELINES
from bt_jax.pipelines.ensemble import train_members, weighted_outcome
from bt_jax.pso.fitness import FITNESSES
from bt_jax.training.losses import LOSSES
from bt_jax.training.optimizers import OPTIMIZERS

__all__ = [
    "COMBINERS",
    "FITNESSES",
    "LOSSES",
    "OPTIMIZERS",
    "PIPELINES",
    "Rule",
    "train_members",
    "weighted_outcome",
]
