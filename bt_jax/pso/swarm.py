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
from jax.typing import ArrayLike

from bt_jax.compiling import tuned_jit
from bt_jax.errors import UserError
from bt_jax.host import is_concrete
from bt_jax.programs import snapshot

PointFunction = Callable[[jax.Array], jax.Array]


class Coefficients(NamedTuple):
    """These are traced, so a sweep over them can be vmapped."""

    inertia: ArrayLike = 0.7
    cognitive: ArrayLike = 1.5
    social: ArrayLike = 1.5
    speed_limit: ArrayLike = 1.0  # in each coordinate, as a share of the box's side


class Space(NamedTuple):
    lower: jax.Array  # (dimensions, 1)
    upper: jax.Array
    project: PointFunction | None = None  # takes a point of the box to a feasible one

    def confine(self, positions: jax.Array) -> jax.Array:
        positions = jnp.clip(positions, self.lower, self.upper)
        return positions if self.project is None else jax.vmap(self.project, 1, 1)(positions)


class Swarm(NamedTuple):
    # (dimensions, particles), because a few dimensions would not fill a vector register.
    positions: jax.Array
    velocities: jax.Array
    best_positions: jax.Array  # each particle's own best
    best_costs: jax.Array  # (particles,)

    def leader(self) -> jax.Array:
        return self.best_positions[:, self.best_costs.argmin()]


class Flight(NamedTuple):
    swarm: Swarm
    best: jax.Array  # (): the lowest cost so far
    history: jax.Array  # from the starting points on
    iterations: jax.Array


class Minimum(NamedTuple):
    position: jax.Array  # (dimensions,)
    cost: jax.Array  # ()
    history: jax.Array  # (iterations,): the best cost after each; level after an early stop
    iterations: jax.Array  # (): how many were run


def scatter(key: jax.Array, space: Space, particles: int, start: jax.Array | None = None) -> Swarm:
    """A swarm that has not been evaluated. `start` gives the first particles' positions."""
    shape = 2, particles, len(space.lower)
    positions, goals = jax.random.uniform(
        key, shape, space.lower.dtype, space.lower.T, space.upper.T
    ).mT
    if start is not None:
        positions = positions.at[:, : len(start)].set(start[:particles].T)
    positions = space.confine(positions)
    velocities = (space.confine(goals) - positions) / 2
    return Swarm(positions, velocities, positions, jnp.full(particles, jnp.inf, positions.dtype))


def remember(swarm: Swarm, costs: jax.Array) -> Swarm:
    """Take in the costs of the present positions. NaN compares false, so it is never a best."""
    improved = costs < swarm.best_costs
    return swarm._replace(
        best_positions=jnp.where(improved, swarm.positions, swarm.best_positions),
        best_costs=jnp.where(improved, costs, swarm.best_costs),
    )


def scramble(bits: jax.Array) -> jax.Array:
    """Uniform numbers on [0, 1), by MurmurHash3's finaliser."""
    bits = (bits ^ bits >> 16) * np.uint32(0x85EBCA6B)
    bits = (bits ^ bits >> 13) * np.uint32(0xC2B2AE35)
    return (bits >> 8).astype(jnp.int32) * 2.0**-24


def steer(swarm: Swarm, pulls: jax.Array, space: Space, coefficients: Coefficients) -> Swarm:
    """New velocities. `pulls` holds r₁ and r₂: (2, dimensions, particles)."""
    velocities = (
        coefficients.inertia * swarm.velocities
        + coefficients.cognitive * pulls[0] * (swarm.best_positions - swarm.positions)
        + coefficients.social * pulls[1] * (swarm.leader()[:, None] - swarm.positions)
    )
    limit = coefficients.speed_limit * (space.upper - space.lower)
    return swarm._replace(velocities=jnp.clip(velocities, -limit, limit))


def move(swarm: Swarm, space: Space) -> Swarm:
    positions = space.confine(swarm.positions + swarm.velocities)
    # A particle that meets a wall turns back; one that kept pushing would stick to it.
    stopped = (positions <= space.lower) | (positions >= space.upper)
    velocities = jnp.where(stopped, -swarm.velocities / 2, swarm.velocities)
    return swarm._replace(positions=positions, velocities=velocities)


@tuned_jit(static_argnames=("particles", "iterations", "mesh"))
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
    start_key, seed_key, salt_key = jax.random.split(key, 3)
    # Threefry in the loop would cost more than the rest of a small swarm's step.
    seeds = jax.random.bits(seed_key, (2, len(space.lower), particles), jnp.uint32)
    salts = jax.random.bits(salt_key, (iterations + 1,), jnp.uint32)

    def learn(swarm: Swarm, history: jax.Array, count: jax.Array) -> Flight:
        if mesh is not None:
            sharding = NamedSharding(mesh, PartitionSpec(None, mesh.axis_names))
            swarm = Swarm._make((*jax.lax.with_sharding_constraint(swarm[:3], sharding), swarm[3]))
        costs = jax.vmap(cost, 1)(swarm.positions)
        if costs.shape != (particles,):
            raise UserError(f"The cost must return one number, not the shape {costs.shape[1:]}.")
        swarm = remember(swarm, costs)
        best = swarm.best_costs[swarm.best_costs.argmin()]
        # Steering comes last: within a step, XLA would compute it again for each of its uses.
        swarm = steer(swarm, scramble(seeds ^ salts[count]), space, coefficients)
        return Flight(swarm, best, history.at[count].set(best), count)

    swarm = scatter(start_key, space, particles, start)
    swarm, best, history, count = jax.lax.while_loop(
        lambda now: (now.iterations < iterations) & (now.best > target),
        lambda now: learn(move(now.swarm, space), now.history, now.iterations + 1),
        learn(swarm, jnp.zeros(iterations + 1, swarm.best_costs.dtype), jnp.zeros((), int)),
    )
    history = jnp.where(jnp.arange(iterations) < count, history[1:], best)
    return Minimum(swarm.leader(), best, history, count)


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
    ends early once the cost is at most `target`. A cost of NaN counts as infinite. The cost is
    traced at each call, so it reads its values anew; other arrays of the same shapes need no new
    compilation. With a `mesh`, its devices share the particles.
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
    point = jax.ShapeDtypeStruct(bounds[0].shape, bounds[0].dtype)
    space = Space(bounds[0][:, None], bounds[1][:, None], project and snapshot(project, point))
    cost = snapshot(cost, point)
    return fly(cost, key, space, coefficients, start, target, particles, iterations, mesh)
