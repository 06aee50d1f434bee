"""A swarm over feature masks and the SVM's C, scored by cross-validated accuracy.

A particle has one coordinate for each feature, which is kept above 0.5, and a last one for log C.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from bt_jax.classical import svm
from bt_jax.data.stratify import assign_groups
from bt_jax.errors import UserError
from bt_jax.pso import swarm as swarms
from bt_jax.pso.swarm import Coefficients, Space, Swarm

C_RANGE = (1e-3, 10.0)
SPEED_LIMIT = 0.25


class Search(NamedTuple):
    """All that is needed to go on with a search."""

    swarm: Swarm
    history: jax.Array  # the best accuracy after each generation; NaN where not reached
    generation: jax.Array
    unconverged: jax.Array


class Selection(NamedTuple):
    mask: jax.Array  # (features,) booleans
    C: jax.Array  # ()
    accuracy: jax.Array  # the best of many on these folds, so optimistic: score it on other rows
    history: jax.Array  # (generations run,): the best accuracy after each
    unconverged: int  # solves that stopped at the limit; those particles could not win


def unit_box(dimensions: int) -> Space:
    return Space(jnp.zeros((dimensions, 1)), jnp.ones((dimensions, 1)))


def decode(positions: jax.Array) -> tuple[jax.Array, jax.Array]:
    return positions[..., :-1] > 0.5, C_RANGE[0] * (C_RANGE[1] / C_RANGE[0]) ** positions[..., -1]


def make_folds(
    labels: np.ndarray, groups: ArrayLike | None, folds: int, key: jax.Array
) -> np.ndarray:
    """Stratified folds that keep each group whole."""
    units = np.arange(len(labels)) if groups is None else np.asarray(groups)
    if units.shape != labels.shape or labels.ndim != 1:
        raise UserError(f"Labels and groups must be (rows,), not {labels.shape} and {units.shape}.")
    if not 2 <= folds <= len(np.unique(units)):
        raise UserError(f"{len(np.unique(units))} groups cannot be cut into {folds} folds.")
    return assign_groups(labels, units, [1 / folds] * folds, int(jax.random.bits(key)))


def search_folds(
    labels: np.ndarray, groups: ArrayLike | None, folds: int, key: jax.Array
) -> np.ndarray:
    """The folds on which `select_features` scores masks when it is given this key."""
    return make_folds(labels, groups, folds, jax.random.split(key, 3)[0])


@jax.jit(static_argnames="guided")
def propose(search: Search, key: jax.Array, coefficients: Coefficients, guided: bool) -> Swarm:
    swarm, key = search.swarm, jax.random.fold_in(key, search.generation)
    dimensions, particles = swarm.positions.shape
    if guided:
        pulls, box = jax.random.uniform(key, (2, particles, dimensions)).mT, unit_box(dimensions)
        moved = swarms.move(swarms.steer(swarm, pulls, box, coefficients), box)
    else:
        moved = swarm._replace(
            positions=swarms.scatter(key, unit_box(dimensions), particles).positions
        )
    return jax.tree.map(lambda new, old: jnp.where(search.generation > 0, new, old), moved, swarm)


@jax.jit
def absorb(search: Search, swarm: Swarm, solution: svm.Solution) -> Search:
    masks, rows = decode(swarm.positions.T)[0], solution.predictions.shape[1]
    # Whole errors, and less than one more for the mask's size: ties go to fewer features.
    costs = jnp.round((1 - solution.accuracy) * rows) + masks.mean(1) / 2
    swarm = swarms.remember(swarm, jnp.where(masks.any(1) & solution.converged, costs, jnp.inf))
    history = search.history.at[search.generation].set(1 - jnp.floor(swarm.best_costs.min()) / rows)
    return Search(
        swarm, history, search.generation + 1, search.unconverged + (~solution.converged).sum()
    )


def select_features(
    features: ArrayLike,
    labels: ArrayLike,
    key: jax.Array,
    groups: ArrayLike | None = None,
    particles: int = 30,
    generations: int = 50,
    folds: int = 10,
    *,
    patience: int = 10,
    coefficients: Coefficients = Coefficients(speed_limit=SPEED_LIMIT),  # noqa: B008 (immutable)
    guided: bool = True,
    resume: Search | None = None,
    after_generation: Callable[[Search], object] | None = None,
) -> Selection:
    """The mask and C with the best cross-validated accuracy of a linear SVM.

    The search ends after `patience` generations without a better accuracy; 0 runs them all.
    `guided=False` draws every generation at random, as a baseline at the same budget. A state that
    was given to `after_generation` goes on, through `resume`, to the unbroken result.
    """
    if particles < 1 or generations < 1:
        raise UserError("A search needs at least one particle and one generation.")
    _, start_key, move_key = jax.random.split(key, 3)
    problem = svm.prepare(features, labels, search_folds(np.asarray(labels), groups, folds, key))
    dimensions = problem.features.shape[1] + 1
    swarm = swarms.scatter(start_key, unit_box(dimensions), particles)
    # One sure feature, so that with very few features some mask is not empty.
    swarm = swarm._replace(positions=swarm.positions.at[0, 0].set(1))
    search = resume or Search(
        swarm, jnp.full(generations, jnp.nan), jnp.zeros((), int), jnp.zeros((), int)
    )

    def has_stalled(history: np.ndarray) -> bool:
        return 0 < patience < len(history) and history[-1] == history[-1 - patience]

    while (done := int(search.generation)) < generations and not has_stalled(
        np.asarray(search.history)[:done]
    ):
        swarm = propose(search, move_key, coefficients, guided)
        search = absorb(search, swarm, svm.evaluate(problem, *decode(swarm.positions.T)))
        if after_generation is not None:
            after_generation(search)
    if not jnp.isfinite(search.history[done - 1]):
        raise UserError("The SVM converged for no particle. Scale the features.")
    svm.warn_unconverged(search.unconverged)
    mask, C = decode(search.swarm.leader())
    return Selection(
        mask, C, search.history[done - 1], search.history[:done], int(search.unconverged)
    )
