"""Many SVM dual problems on one Gram matrix K. With β = yα, each is

    minimise ½ βᵀKβ − yᵀβ    subject to  Σβ = 0  and  0 ≤ yβ ≤ C.

A row with y = 0 takes no part, so problems of any sizes share one shape. Each round picks a small
set of rows that violate the optimality conditions, improves them by SMO with second-order selection
(Fan, Chen and Lin, 2005), and then updates all problems' scores in one matrix product.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

TOLERANCE = 0.02  # on the largest violation, in units of the margin
MAX_ROUNDS = 2000
BUCKETS = 64  # the working set has a row of each direction from each
STEPS_IN_A_ROUND = 64


class Dual(NamedTuple):
    beta: jax.Array
    gradient: jax.Array  # y − Kβ
    low: jax.Array
    high: jax.Array

    def rising(self) -> jax.Array:
        """The gradient where β can grow."""
        return jnp.where(self.beta < self.high, self.gradient, -jnp.inf)

    def falling(self) -> jax.Array:
        return jnp.where(self.beta > self.low, self.gradient, jnp.inf)

    def violation(self) -> jax.Array:
        return self.rising().max(-1) - self.falling().min(-1)


def smo_step(dual: Dual, gram: jax.Array, diagonal: jax.Array) -> Dual:
    """Move β from one row to another, by the amount that lowers the objective most."""
    rising = dual.rising()
    i = rising.argmax()
    slopes = jnp.maximum(rising[i] - dual.falling(), 0)
    curvatures = jnp.maximum(diagonal[i] + diagonal - 2 * gram[i], 1e-12)
    j = (slopes * slopes / curvatures).argmax()
    room_i, room_j = dual.high[i] - dual.beta[i], dual.beta[j] - dual.low[j]
    amount = jnp.minimum(slopes[j] / curvatures[j], jnp.minimum(room_i, room_j))
    rows = jnp.arange(len(diagonal))
    beta = dual.beta + jnp.where(rows == i, amount, 0) - jnp.where(rows == j, amount, 0)
    gradient = dual.gradient - amount * (gram[i] - gram[j])
    return dual._replace(beta=jnp.clip(beta, dual.low, dual.high), gradient=gradient)


def improve(dual: Dual, gram: jax.Array) -> jax.Array:
    """One problem's β after a round."""
    rising, falling = (x.reshape(BUCKETS, -1) for x in (dual.rising(), dual.falling()))
    first, second = rising.argmax(1), falling.argmin(1)
    rows = (jnp.stack([first, second]) + jnp.arange(BUCKETS) * rising.shape[1]).ravel()
    repeated = jnp.concatenate([jnp.zeros(BUCKETS, bool), first == second])
    part = Dual(*(values[rows] for values in dual))
    part = part._replace(
        low=jnp.where(repeated, part.beta, part.low), high=jnp.where(repeated, part.beta, part.high)
    )
    small = gram[rows[:, None], rows]
    diagonal = small.diagonal()
    part = lax.fori_loop(0, STEPS_IN_A_ROUND, lambda _, part: smo_step(part, small, diagonal), part)
    return dual.beta.at[jnp.where(repeated, len(dual.beta), rows)].set(part.beta, mode="drop")


def solve(gram: jax.Array, signs: jax.Array, C: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Every row's decision value in each problem, and whether each problem converged.

    `signs` is (problems, rows), and the number of rows is a multiple of `BUCKETS`.
    """

    def unfinished(carry: tuple[Dual, jax.Array]) -> jax.Array:
        return (carry[0].violation() > TOLERANCE).any() & (carry[1] < MAX_ROUNDS)

    def run_round(carry: tuple[Dual, jax.Array]) -> tuple[Dual, jax.Array]:
        dual, count = carry
        # A solved problem stands still, so that the others' labels cannot reach it.
        active = dual.violation()[:, None] > TOLERANCE
        beta = jnp.where(active, jax.vmap(improve, (0, None))(dual, gram), dual.beta)
        gradient = signs - jnp.matmul(beta, gram, precision="highest")
        return dual._replace(beta=beta, gradient=gradient), count + 1

    start = Dual(jnp.zeros_like(signs), signs, C * jnp.minimum(signs, 0), C * jnp.maximum(signs, 0))
    dual, count = lax.while_loop(unfinished, run_round, (start, jnp.zeros((), int)))
    free = (dual.low < dual.beta) & (dual.beta < dual.high)
    middle = (dual.rising().max(1) + dual.falling().min(1)) / 2  # infinite if a class is absent
    bias = jnp.where(free.any(1), dual.gradient.mean(1, where=free), middle)
    return signs - dual.gradient + bias[:, None], dual.violation() <= TOLERANCE, count
