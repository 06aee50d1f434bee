"""Global-best particle swarm optimisation (Kennedy and Eberhart, 1995).

    v ← inertia · v + cognitive · r₁ · (own best − x) + social · r₂ · (swarm's best − x)
    x ← project(clip(x + v))

with r₁ and r₂ uniform on [0, 1), drawn anew for every coordinate.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jax.tree_util import Partial
from jax.typing import ArrayLike

from bt_jax.errors import UserError
from bt_jax.host import is_concrete

PointFunction = Callable[[jax.Array], jax.Array]


class Coefficients(NamedTuple):
    """These are traced, so a sweep over them can be vmapped."""

    inertia: ArrayLike = 0.7
    cognitive: ArrayLike = 1.5
    social: ArrayLike = 1.5
    speed_limit: ArrayLike = 1.0  # in each coordinate, as a share of the box's side


class Space(NamedTuple):
    lower: jax.Array
    upper: jax.Array
    project: PointFunction | None = None  # takes a point of the box to a feasible one

    def confine(self, positions: jax.Array) -> jax.Array:
        positions = jnp.clip(positions, self.lower, self.upper)
        return positions if self.project is None else jax.vmap(self.project)(positions)


class Swarm(NamedTuple):
    positions: jax.Array  # (particles, dimensions)
    velocities: jax.Array
    best_positions: jax.Array  # each particle's own best
    best_costs: jax.Array

    def leader(self) -> jax.Array:
        return self.best_positions[self.best_costs.argmin()]


class Minimum(NamedTuple):
    position: jax.Array
    cost: jax.Array
    history: jax.Array  # the best cost after each iteration; level after an early stop
    iterations: jax.Array  # how many were run


def scatter(key: jax.Array, space: Space, particles: int, start: jax.Array | None = None) -> Swarm:
    """A swarm that has not been evaluated. `start` gives the first particles' positions."""
    shape = 2, particles, len(space.lower)
    positions, goals = jax.random.uniform(key, shape, space.lower.dtype, space.lower, space.upper)
    if start is not None:
        positions = positions.at[: len(start)].set(start[:particles])
    positions = space.confine(positions)
    velocities = (space.confine(goals) - positions) / 2
    return Swarm(positions, velocities, positions, jnp.full(particles, jnp.inf, positions.dtype))


def remember(swarm: Swarm, costs: jax.Array) -> Swarm:
    """Take in the costs of the present positions. NaN compares false, so it is never a best."""
    improved = costs < swarm.best_costs
    return swarm._replace(
        best_positions=jnp.where(improved[:, None], swarm.positions, swarm.best_positions),
        best_costs=jnp.where(improved, costs, swarm.best_costs),
    )


def move(swarm: Swarm, key: jax.Array, space: Space, coefficients: Coefficients) -> Swarm:
    own, shared = jax.random.uniform(key, (2, *swarm.positions.shape), swarm.positions.dtype)
    velocities = (
        coefficients.inertia * swarm.velocities
        + coefficients.cognitive * own * (swarm.best_positions - swarm.positions)
        + coefficients.social * shared * (swarm.leader() - swarm.positions)
    )
    limit = coefficients.speed_limit * (space.upper - space.lower)
    velocities = jnp.clip(velocities, -limit, limit)
    positions = space.confine(swarm.positions + velocities)
    # A particle that meets a wall turns back; one that kept pushing would stick to it.
    stopped = (positions <= space.lower) | (positions >= space.upper)
    return swarm._replace(
        positions=positions, velocities=jnp.where(stopped, -velocities / 2, velocities)
    )


@jax.jit(static_argnames=("particles", "iterations", "mesh"))
def fly(
    cost: PointFunction,
    key: jax.Array,
    space: Space,
    coefficients: Coefficients,
    start: jax.Array | None,
    target: ArrayLike,
    particles: int,
    iterations: int,
    mesh: Mesh | None,
) -> Minimum:
    def evaluate(swarm: Swarm) -> Swarm:
        if mesh is not None:
            swarm = jax.lax.with_sharding_constraint(
                swarm, NamedSharding(mesh, PartitionSpec(mesh.axis_names))
            )
        costs = jax.vmap(cost)(swarm.positions)
        if costs.shape != (particles,):
            raise UserError(f"The cost must return one number, not the shape {costs.shape[1:]}.")
        return remember(swarm, costs)

    def unfinished(carry: tuple[Swarm, jax.Array, jax.Array]) -> jax.Array:
        swarm, _, count = carry
        return (count < iterations) & (swarm.best_costs.min() > target)

    def iterate(carry: tuple[Swarm, jax.Array, jax.Array]) -> tuple[Swarm, jax.Array, jax.Array]:
        swarm, history, count = carry
        swarm = evaluate(move(swarm, jax.random.fold_in(move_key, count), space, coefficients))
        return swarm, history.at[count].set(swarm.best_costs.min()), count + 1

    start_key, move_key = jax.random.split(key)
    swarm = evaluate(scatter(start_key, space, particles, start))
    carry = swarm, jnp.zeros(iterations, swarm.best_costs.dtype), jnp.zeros((), int)
    swarm, history, count = jax.lax.while_loop(unfinished, iterate, carry)
    best = swarm.best_costs.min()
    return Minimum(
        swarm.leader(), best, jnp.where(jnp.arange(iterations) < count, history, best), count
    )


def minimize(
    cost: PointFunction,
    key: jax.Array,
    lower: ArrayLike,
    upper: ArrayLike,
    particles: int = 100,
    iterations: int = 1000,
    *,
    coefficients: Coefficients = Coefficients(),  # noqa: B008 (immutable)
    project: PointFunction | None = None,
    start: jax.Array | None = None,
    target: ArrayLike = -np.inf,
    mesh: Mesh | None = None,
) -> Minimum:
    """Minimise `cost`, a JAX function of one point, over a box.

    `project` keeps particles on a feasible set, `start` holds points to begin from, and the run
    ends early once the cost is at most `target`. A cost of NaN counts as infinite. Pass the cost's
    data through `jax.tree_util.Partial`, and other data of the same shape needs no new compilation.
    With a `mesh`, its devices share the particles.
    """
    if particles < 1 or iterations < 1:
        raise UserError("A swarm needs at least one particle and one iteration.")
    if is_concrete(lower, upper):
        sides = np.subtract(upper, lower)
        if not (np.isfinite(sides).all() and (sides >= 0).all()):
            raise UserError("The bounds must be finite, with lower at most upper.")
    bounds = jnp.broadcast_arrays(*(jnp.atleast_1d(jnp.asarray(x, float)) for x in (lower, upper)))
    if bounds[0].ndim != 1:
        raise UserError(f"The bounds must be vectors, not of shape {bounds[0].shape}.")

    def as_pytree(function: PointFunction) -> Partial:
        return function if isinstance(function, Partial) else Partial(function)

    space = Space(bounds[0], bounds[1], project and as_pytree(project))
    return fly(
        as_pytree(cost), key, space, coefficients, start, target, particles, iterations, mesh
    )
