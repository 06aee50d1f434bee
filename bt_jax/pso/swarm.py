"""Particle swarm optimisation (Kennedy and Eberhart, 1995), as pure `init`, `ask` and `tell`.

    v ← inertia · v + cognitive · r₁ · (own best − x) + social · r₂ · (neighbours' best − x)
    x ← project(clip(x + v))

with r₁ and r₂ uniform on [0, 1), drawn anew in every iteration.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from bt_jax.errors import UserError, suggest
from bt_jax.host import as_numbers, is_concrete
from bt_jax.programs import snapshot

PointFunction = Callable[[jax.Array], jax.Array]
CHOICES = {"topology": ("global", "ring"), "draws": ("coordinate", "particle")}


class Coefficients(NamedTuple):
    """Numbers, or schedules: functions of the iteration's number, such as optax's.

    Numbers are traced, so a sweep over them can be vmapped.
    """

    inertia: Any = 0.7
    cognitive: Any = 1.5
    social: Any = 1.5
    speed_limit: Any = 1.0  # in each coordinate, as a share of the box's side


def constriction(cognitive: float = 2.05, social: float = 2.05) -> Coefficients:
    """Clerc and Kennedy's (2002): all three terms are scaled, so that the swarm converges."""
    if not (total := cognitive + social) > 4:
        raise UserError(f"Constriction needs pulls that sum to more than 4, not {total}.")
    factor = 2 / (total - 2 + math.sqrt(total**2 - 4 * total))
    return Coefficients(factor, factor * cognitive, factor * social)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Variant:
    """The choices that shape the compiled step."""

    topology: str = "global"  # a particle follows the best of all, or of itself and two neighbours
    draws: str = "coordinate"  # r₁ and r₂ are drawn for each coordinate, or once for each particle
    restart_after: int = 0  # iterations without a gain before it scatters anew; 0 is never

    def __post_init__(self) -> None:
        for name, known in CHOICES.items():
            if (given := getattr(self, name)) not in known:
                raise UserError(f"There is no {name} {given!r}. {suggest(str(given), known)}")
        if not isinstance(self.restart_after, int) or self.restart_after < 0:
            raise UserError(f"restart_after must be a whole number, not {self.restart_after}.")


class Space(NamedTuple):
    lower: jax.Array  # (dimensions, 1)
    upper: jax.Array
    project: PointFunction | None = None  # takes a point of the box to a feasible one
    integer: jax.Array | None = None  # (dimensions, 1) booleans

    def confine(self, positions: jax.Array) -> jax.Array:
        positions = jnp.clip(positions, self.lower, self.upper)
        return positions if self.project is None else jax.vmap(self.project, 1, 1)(positions)

    def points(self, positions: jax.Array) -> jax.Array:
        """What is evaluated. Particles fly unrounded, or small steps would get them nowhere."""
        if self.integer is None:
            return positions
        whole = jnp.clip(jnp.round(positions), jnp.ceil(self.lower), jnp.floor(self.upper))
        return jnp.where(self.integer, whole, positions)


class Swarm(NamedTuple):
    # (dimensions, particles), because a few dimensions would not fill a vector register.
    positions: jax.Array
    velocities: jax.Array
    best_positions: jax.Array  # each particle's own best
    best_costs: jax.Array  # (particles,)

    def leader(self) -> jax.Array:
        return self.best_positions[:, self.best_costs.argmin()]


class Setup(NamedTuple):
    """What stays the same throughout a run."""

    space: Space
    coefficients: Coefficients
    variant: Variant


class State(NamedTuple):
    swarm: Swarm
    best_position: jax.Array  # (dimensions,): the best point so far, over all restarts
    best_cost: jax.Array  # ()
    iteration: jax.Array  # (): how often costs have been told
    stalled: jax.Array  # (): iterations since this swarm's best last fell
    key: jax.Array  # for restarts
    seeds: jax.Array  # (2, dimensions or 1, particles): hashed with the iteration into r₁ and r₂
    setup: Setup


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


def mix(bits: jax.Array) -> jax.Array:
    """MurmurHash3's finaliser, but for its last shift. Threefry would cost more than a step."""
    bits = (bits ^ bits >> 16) * np.uint32(0x85EBCA6B)
    return (bits ^ bits >> 13) * np.uint32(0xC2B2AE35)


def pulls(seeds: jax.Array, iteration: jax.Array) -> jax.Array:
    """r₁ and r₂, in the shape of the seeds."""
    salt = mix(iteration.astype(jnp.uint32) * np.uint32(0x9E3779B9))
    return (mix(seeds ^ salt) >> 8).astype(jnp.int32) * 2.0**-24


def guides(swarm: Swarm, topology: str) -> jax.Array:
    """(dimensions, particles or 1): the best point that each particle knows of."""
    if topology == "global":
        return swarm.leader()[:, None]
    best, costs = swarm.best_positions, swarm.best_costs
    for side in (1, -1):
        is_better = (other := jnp.roll(swarm.best_costs, side)) < costs
        best = jnp.where(is_better, jnp.roll(swarm.best_positions, side, 1), best)
        costs = jnp.minimum(other, costs)
    return best


def steer(swarm: Swarm, state: State, uniforms: jax.Array) -> Swarm:
    """New velocities."""
    space, schedules, variant = state.setup
    inertia, cognitive, social, speed_limit = (
        x(state.iteration) if callable(x) else x for x in schedules
    )
    own, shared = uniforms
    velocities = (
        inertia * swarm.velocities
        + cognitive * own * (swarm.best_positions - swarm.positions)
        + social * shared * (guides(swarm, variant.topology) - swarm.positions)
    )
    limit = speed_limit * (space.upper - space.lower)
    return swarm._replace(velocities=jnp.clip(velocities, -limit, limit))


def move(swarm: Swarm, space: Space) -> Swarm:
    positions = space.confine(swarm.positions + swarm.velocities)
    # A particle that meets a wall turns back; one that kept pushing would stick to it.
    stopped = (positions <= space.lower) | (positions >= space.upper)
    velocities = jnp.where(stopped, -swarm.velocities / 2, swarm.velocities)
    return swarm._replace(positions=positions, velocities=velocities)


def checked(
    lower: ArrayLike,
    upper: ArrayLike,
    particles: int,
    start: ArrayLike | None = None,
    coefficients: Coefficients = Coefficients(),  # noqa: B008 (immutable)
    project: PointFunction | None = None,
    integer: ArrayLike | None = None,
    **variant: Any,
) -> tuple[Setup, jax.Array | None]:
    """A user's arguments, and the (points, dimensions) to start from."""
    if particles < 1:
        raise UserError("A swarm needs at least one particle.")
    bounds = [as_numbers(x, "The bounds") for x in (lower, upper)]
    starts = None if start is None else as_numbers(start, "start")
    flags = None if integer is None else as_numbers(integer, "integer")
    shapes = [(1,), *(x.shape for x in (*bounds, flags) if x is not None)]
    try:
        (size,) = np.broadcast_shapes(*shapes, () if starts is None else starts.shape[-1:])
    except ValueError as error:
        given = ", ".join(str(x.shape) for x in (*bounds, starts, flags) if x is not None)
        raise UserError(
            f"The bounds must be numbers or vectors that fit the points: {given}."
        ) from error
    if starts is not None and (starts.ndim > 2 or starts.shape[-1:] != (size,)):
        raise UserError(f"start must be ({size},) or (points, {size}), not {starts.shape}.")
    if is_concrete(*bounds, flags):
        low, high = map(np.asarray, bounds)
        if not (np.isfinite(high - low).all() and np.all(low <= high)):
            raise UserError("The bounds must be finite, with lower at most upper.")
        if flags is not None and np.any((np.asarray(flags) != 0) & (np.ceil(low) > high)):
            raise UserError("The bounds of an integer coordinate must hold an integer.")

    def column(values: Any) -> jax.Array:
        return jnp.broadcast_to(jnp.asarray(values, float), size)[:, None]

    least, most = map(column, bounds)
    point, count = jax.ShapeDtypeStruct((size,), least.dtype), jax.ShapeDtypeStruct((), jnp.int32)
    space = Space(
        least,
        most,
        project and snapshot(project, point),
        None if flags is None else column(flags) != 0,
    )
    schedules = Coefficients(*(snapshot(x, count) if callable(x) else x for x in coefficients))
    starts = None if starts is None else jnp.asarray(starts, float).reshape(-1, size)
    return Setup(space, schedules, Variant(**variant)), starts


def begin(key: jax.Array, setup: Setup, particles: int, start: jax.Array | None) -> State:
    start_key, seed_key, restart_key = jax.random.split(key, 3)
    swarm, zero = scatter(start_key, setup.space, particles, start), jnp.zeros((), jnp.int32)
    rows = len(setup.space.lower) if setup.variant.draws == "coordinate" else 1
    seeds = jax.random.bits(seed_key, (2, rows, particles), jnp.uint32)
    first = setup.space.points(swarm.positions[:, :1])[:, 0]
    return State(swarm, first, swarm.best_costs[0], zero, zero, restart_key, seeds, setup)


def init(
    key: jax.Array, lower: ArrayLike, upper: ArrayLike, particles: int = 100, **options: Any
) -> State:
    """A swarm in a box, before its first `ask`. The options are those of `minimize`."""
    setup, start = checked(lower, upper, particles, **options)
    return begin(key, setup, particles, start)


def ask(state: State) -> tuple[jax.Array, State]:
    """The (particles, dimensions) points to evaluate next, and the state to give to `tell`."""
    (space, _, variant), swarm = state.setup, state.swarm
    swarm = jax.tree.map(
        lambda new, old: jnp.where(state.iteration > 0, new, old), move(swarm, space), swarm
    )
    if variant.restart_after:
        key, particles = jax.random.fold_in(state.key, state.iteration), len(swarm.best_costs)
        is_stuck = state.stalled >= variant.restart_after
        swarm = jax.lax.cond(
            is_stuck, lambda _: scatter(key, space, particles), lambda same: same, swarm
        )
    return space.points(swarm.positions).T, state._replace(swarm=swarm)


def tell(state: State, costs: ArrayLike, uniforms: jax.Array | None = None) -> State:
    """Take in the (particles,) costs of the points last asked for. NaN counts as infinite.

    `uniforms` are (2, particles, dimensions) values of r₁ and r₂, in place of the swarm's own.
    """
    costs = jnp.asarray(as_numbers(costs, "The costs"), state.best_cost.dtype)
    if costs.shape != state.swarm.best_costs.shape:
        raise UserError(f"Each point needs one number as its cost, not the shape {costs.shape}.")
    if uniforms is not None and uniforms.shape != (2, *state.swarm.positions.T.shape):
        raise UserError(f"uniforms must be (2, particles, dimensions), not {uniforms.shape}.")
    drawn = pulls(state.seeds, state.iteration) if uniforms is None else uniforms.mT
    swarm = remember(state.swarm, costs)
    best = swarm.best_costs[swarm.best_costs.argmin()]
    position = state.setup.space.points(swarm.leader()[:, None])[:, 0]
    stalled = state.stalled
    if state.setup.variant.restart_after:
        stalled = jnp.where(best < state.swarm.best_costs.min(), 0, stalled + 1)
    # Steering comes last: within a step, XLA would compute it again for each of its uses.
    return state._replace(
        swarm=steer(swarm, state, drawn),
        best_position=jnp.where(best < state.best_cost, position, state.best_position),
        best_cost=jnp.minimum(best, state.best_cost),
        iteration=state.iteration + 1,
        stalled=stalled,
    )
