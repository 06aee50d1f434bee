"""A whole run of the swarm, as one compiled loop."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jax.typing import ArrayLike

from bt_jax.compiling import tuned_jit
from bt_jax.errors import UserError
from bt_jax.programs import snapshot
from bt_jax.pso.swarm import (
    Coefficients,
    PointFunction,
    Setup,
    State,
    Swarm,
    ask,
    begin,
    checked,
    tell,
)


class Minimum(NamedTuple):
    position: jax.Array  # (dimensions,)
    cost: jax.Array  # ()
    history: jax.Array  # (iterations,): the best cost after each; level after an early stop
    iterations: jax.Array  # (): how many were run


@tuned_jit(static_argnames=("particles", "iterations", "mesh"))
def fly(
    cost: PointFunction,
    key: jax.Array,
    setup: Setup,
    start: jax.Array | None,
    target: ArrayLike,
    particles: int,
    iterations: int,
    mesh: Mesh | None,
) -> Minimum:
    def step(carry: tuple[State, jax.Array]) -> tuple[State, jax.Array]:
        state, history = carry
        points, asked = ask(state)
        if mesh is not None:
            sharding = NamedSharding(mesh, PartitionSpec(None, mesh.axis_names))
            columns, *arrays = jax.lax.with_sharding_constraint(
                (points.T, *asked.swarm[:3]), sharding
            )
            points, asked = columns.T, asked._replace(swarm=Swarm._make((*arrays, asked.swarm[3])))
        told = tell(asked, jax.vmap(cost, 1)(points.T))
        return told, history.at[state.iteration].set(told.best_cost)

    def goes_on(carry: tuple[State, jax.Array]) -> jax.Array:
        state = carry[0]  # the starting points are told first, and count as no iteration
        return (state.iteration <= iterations) & (
            (state.best_cost > target) | (state.iteration == 0)
        )

    first = begin(key, setup, particles, start)
    state, history = jax.lax.while_loop(
        goes_on, step, (first, jnp.zeros(iterations + 1, first.best_cost.dtype))
    )
    count = state.iteration - 1
    history = jnp.where(jnp.arange(iterations) < count, history[1:], state.best_cost)
    return Minimum(state.best_position, state.best_cost, history, count)


def minimize(
    cost: PointFunction,
    key: jax.Array,
    lower: ArrayLike,
    upper: ArrayLike,
    particles: int = 100,
    iterations: int = 1000,
    *,
    coefficients: Coefficients = Coefficients(),  # noqa: B008 (immutable)
    topology: str = "global",
    draws: str = "coordinate",
    restart_after: int = 0,
    integer: ArrayLike | None = None,
    project: PointFunction | None = None,
    start: ArrayLike | None = None,
    target: ArrayLike = -np.inf,
    mesh: Mesh | None = None,
) -> Minimum:
    """Minimise `cost`, a JAX function of one (dimensions,) point, over a box.

    `topology`, `draws` and `restart_after` are a `swarm.Variant`. `integer` marks the coordinates
    that are whole numbers, `project` keeps particles on a feasible set, and `start` is one or more
    points to begin from. The run ends early once the cost is at most `target`. A cost of NaN counts
    as infinite. The cost is traced at each call, so it reads its values anew; other arrays of the
    same shapes need no new compilation. With a `mesh`, its devices share the particles.
    """
    if iterations < 1:
        raise UserError("A swarm needs at least one iteration.")
    variant = {"topology": topology, "draws": draws, "restart_after": restart_after}
    setup, starts = checked(
        lower, upper, particles, start, coefficients, project, integer, **variant
    )
    corner = setup.space.lower
    cost = snapshot(cost, jax.ShapeDtypeStruct(corner.shape[:1], corner.dtype))
    return fly(cost, key, setup, starts, target, particles, iterations, mesh)
