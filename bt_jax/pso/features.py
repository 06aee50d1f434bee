"""A swarm over feature masks and the SVM's C, scored by cross-validated accuracy.

A particle has one coordinate for each feature, which is kept above 0.5, and a last one for log C.
"""

from collections.abc import Callable
from numbers import Integral
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from bt_jax.classical import svm
from bt_jax.data.stratify import assign_groups
from bt_jax.errors import UserError
from bt_jax.pso import swarm as swarms
from bt_jax.pso.swarm import Coefficients, State, Swarm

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


def decode(points: jax.Array, most: int | None) -> tuple[jax.Array, jax.Array]:
    """(particles, features) masks that keep at most the `most` highest coordinates, and each C."""
    scores, C = points[:, :-1], C_RANGE[0] * (C_RANGE[1] / C_RANGE[0]) ** points[:, -1]
    masks = scores > 0.5
    if most is not None:
        # Many coordinates tie at the wall, where the first columns must have no advantage.
        order = np.random.default_rng(0).permutation(scores.shape[1])
        masks &= (-scores[:, order]).argsort().argsort()[:, order.argsort()] < most
    return masks, C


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


@jax.jit(static_argnames=("guided", "most"))
def propose(state: State, guided: bool, most: int | None) -> tuple[State, jax.Array, jax.Array]:
    """With the masks and C to evaluate."""
    points, state = swarms.ask(state)
    if not guided:
        key = jax.random.fold_in(state.key, state.iteration)
        drawn = swarms.scatter(key, state.setup.space, len(points)).positions.T
        points = jnp.where(state.iteration > 0, drawn, points)
        state = state._replace(swarm=state.swarm._replace(positions=points.T))
    return state, *decode(points, most)


@jax.jit
def absorb(search: Search, state: State, masks: jax.Array, solution: svm.Solution) -> Search:
    rows = solution.predictions.shape[1]
    # Whole errors, and less than one more for the mask's size: ties go to fewer features.
    costs = jnp.round((1 - solution.accuracy) * rows) + masks.mean(1) / 2
    costs = jnp.where(masks.any(1) & solution.converged, costs, jnp.inf)
    key, shape = jax.random.fold_in(state.key, state.iteration + 1), state.swarm.positions.T.shape
    swarm = swarms.tell(state, costs, jax.random.uniform(key, (2, *shape))).swarm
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
    max_features: int | None = None,
    patience: int = 10,
    coefficients: Coefficients = Coefficients(speed_limit=SPEED_LIMIT),  # noqa: B008 (immutable)
    guided: bool = True,
    resume: Search | None = None,
    after_generation: Callable[[Search], object] | None = None,
) -> Selection:
    """The mask and C with the best cross-validated accuracy of a linear SVM.

    A mask keeps at most `max_features`, and ties go to the smaller one.
    The search ends after `patience` generations without a better accuracy; 0 runs them all.
    `guided=False` draws every generation at random, as a baseline at the same budget. A state that
    was given to `after_generation` goes on, through `resume`, to the unbroken result.
    """
    if particles < 1 or generations < 1:
        raise UserError("A search needs at least one particle and one generation.")
    if max_features is not None and not (isinstance(max_features, Integral) and max_features > 0):
        raise UserError(f"max_features must be a positive whole number, not {max_features!r}.")
    problem = svm.prepare(features, labels, search_folds(np.asarray(labels), groups, folds, key))
    corner = np.ones(problem.features.shape[1] + 1)
    state = swarms.init(key, 0, corner, particles, coefficients=coefficients)
    # The state's own key is the third of these, and the folds have the first.
    swarm = swarms.scatter(jax.random.split(key, 3)[1], state.setup.space, particles)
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
        state = state._replace(swarm=search.swarm, iteration=search.generation)
        state, masks, C = propose(state, guided, max_features)
        search = absorb(search, state, masks, svm.evaluate(problem, masks, C))
        if after_generation is not None:
            after_generation(search)
    if not jnp.isfinite(search.history[done - 1]):
        raise UserError("The SVM converged for no particle. Scale the features.")
    svm.warn_unconverged(search.unconverged)
    (mask,), (C,) = decode(search.swarm.leader()[None], max_features)
    return Selection(
        mask, C, search.history[done - 1], search.history[:done], int(search.unconverged)
    )
