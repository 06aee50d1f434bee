"""One SVM's dual problem, by SMO with second-order selection (Fan et al., 2005). With β = yα:

    minimise ½ βᵀKβ − yᵀβ    subject to  Σβ = 0  and  0 ≤ yβ ≤ C

A row with y = 0 takes no part, so problems of any sizes share a shape.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

TOLERANCE = 0.02  # on the largest violation, in units of the margin
STEPS_IN_A_ROUND, MAX_ROUNDS = 50, 20_000

GramRow = Callable[[jax.Array], jax.Array]


class Dual(NamedTuple):
    beta: jax.Array
    gradient: jax.Array  # y − Kβ, less the bias found so far
    low: jax.Array
    high: jax.Array

    def rising(self) -> jax.Array:
        """The gradient where β can grow."""
        return jnp.where(self.beta < self.high, self.gradient, -jnp.inf)

    def falling(self) -> jax.Array:
        return jnp.where(self.beta > self.low, self.gradient, jnp.inf)

    def is_solved(self) -> jax.Array:
        return self.rising().max() - self.falling().min() <= TOLERANCE


def rough_argmax(values: jax.Array) -> jax.Array:
    """The index of a nearly largest value, as one integer maximum with the index in the low bits.

    XLA does not vectorise `argmax` on the CPU, and SMO needs only a good choice.
    """
    index_bits = (1 << (len(values) - 1).bit_length()) - 1
    bits = lax.bitcast_convert_type(values.astype(jnp.float32), jnp.int32)
    ordered = jnp.where(bits < 0, bits ^ 0x7FFFFFFF, bits)
    return ((ordered & ~index_bits) | jnp.arange(len(values), dtype=jnp.int32)).max() & index_bits


def smo_step(dual: Dual, gram_row: GramRow, diagonal: jax.Array) -> Dual:
    """Move β from one row to another, by the amount that lowers the objective most."""
    beta, gradient, low, high = dual
    i = rough_argmax(dual.rising())
    row_i = gram_row(i)
    curvatures = jnp.maximum(diagonal[i] + diagonal - 2 * row_i, 1e-12)
    j = rough_argmax(jnp.square(jnp.maximum(gradient[i] - dual.falling(), 0)) / curvatures)
    room = jnp.minimum(high[i] - beta[i], beta[j] - low[j])
    amount = jnp.maximum(jnp.minimum((gradient[i] - gradient[j]) / curvatures[j], room), 0)
    rows = jnp.arange(len(beta))
    beta = beta + jnp.where(rows == i, amount, 0) - jnp.where(rows == j, amount, 0)
    return Dual(beta, gradient - amount * (row_i - gram_row(j)), low, high)


def solve(
    gram_row: GramRow, diagonal: jax.Array, signs: jax.Array, C: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """β, the bias, and whether the solve converged."""

    def unfinished(carry: tuple[Dual, jax.Array, jax.Array]) -> jax.Array:
        return ~carry[0].is_solved() & (carry[2] < MAX_ROUNDS)

    def run_round(carry: tuple[Dual, jax.Array, jax.Array]) -> tuple[Dual, jax.Array, jax.Array]:
        dual, bias, count = carry
        shift = dual.rising().max()  # near zero, `rough_argmax` is at its finest
        dual = dual._replace(gradient=dual.gradient - shift)
        dual = lax.fori_loop(
            0, STEPS_IN_A_ROUND, lambda _, d: smo_step(d, gram_row, diagonal), dual
        )
        return dual, bias + shift, count + 1

    start = Dual(jnp.zeros_like(signs), signs, C * jnp.minimum(signs, 0), C * jnp.maximum(signs, 0))
    dual, bias, _ = lax.while_loop(
        unfinished, run_round, (start, jnp.zeros(()), jnp.zeros((), int))
    )
    free = (dual.low < dual.beta) & (dual.beta < dual.high)
    middle = (dual.rising().max() + dual.falling().min()) / 2  # infinite if a class is absent
    return (
        dual.beta,
        bias + jnp.where(free.any(), dual.gradient.mean(where=free), middle),
        dual.is_solved(),
    )
