"""Ensemble weights for any measure of the mixed probabilities, smooth or not."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.tree_util import Partial

from bt_jax.pso.ensemble import FLOOR, on_simplex, prior_penalty
from bt_jax.pso.loop import Minimum
from bt_jax.registry import Registry

# (rows, classes) probabilities and (rows,) labels → one number, which the swarm minimises.
Fitness = Callable[[jax.Array, jax.Array], jax.Array]


def log_loss(probabilities: jax.Array, labels: jax.Array) -> jax.Array:
    return -jnp.log(jnp.maximum(probabilities[jnp.arange(len(labels)), labels], FLOOR)).mean()


def macro_f1(probabilities: jax.Array, labels: jax.Array) -> jax.Array:
    """One less the mean F1 of the classes that occur in `labels`."""
    classes = probabilities.shape[1]
    truth, called = (jax.nn.one_hot(x, classes) for x in (labels, probabilities.argmax(1)))
    scores = 2 * (truth * called).sum(0) / jnp.maximum((truth + called).sum(0), 1)
    return 1 - scores.mean(where=truth.any(0))


FITNESSES = Registry[Fitness]("pso.fitness", log_loss=log_loss, macro_f1=macro_f1)


def fit_weights(
    fitness: Fitness, probabilities: Any, labels: Any, shrinkage: float, **swarm: Any
) -> Minimum:
    """For (models, rows, classes) probabilities. `swarm` holds the arguments of `minimize`."""

    def cost(probabilities: jax.Array, labels: jax.Array, weights: jax.Array) -> jax.Array:
        mixed = jnp.tensordot(weights, probabilities, 1, precision="highest")
        return fitness(mixed, labels) + prior_penalty(shrinkage, weights)

    return on_simplex(Partial(cost, probabilities, labels), len(probabilities), **swarm)
