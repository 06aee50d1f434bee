"""Pooling on NHWC arrays, in the form that is fast on the platform."""

import functools

import jax
import jax.numpy as jnp
from jax import lax

from bt_jax.host import on_cpu
from bt_jax.models.cpu.windows import Padding, Pads, hand_back, pad_widths, shifted


@functools.partial(jax.custom_vjp, nondiff_argnums=(1, 2, 3, 4))
def window_maximum(x: jax.Array, shape: tuple, size: int, stride: int, pads: Pads) -> jax.Array:
    return functools.reduce(jnp.maximum, shifted(x, (size, size), stride, pads, -jnp.inf))


def maximum_and_winner(
    x: jax.Array, shape: tuple, size: int, stride: int, pads: Pads
) -> tuple[jax.Array, jax.Array]:
    """Taps count from 1, and the first of equals wins, as on accelerators."""
    maximum = window_maximum(x, shape, size, stride, pads)
    winner = jnp.zeros_like(maximum)
    for tap, view in reversed(list(enumerate(shifted(x, (size, size), stride, pads, -jnp.inf), 1))):
        winner = jnp.where(view == maximum, tap, winner)
    return maximum, winner


def maximum_backward(
    shape: tuple, size: int, stride: int, pads: Pads, winner: jax.Array, gradient: jax.Array
) -> tuple[jax.Array]:
    def share(tap: jax.Array, winner: jax.Array, gradient: jax.Array) -> jax.Array:
        return jnp.where(winner == tap, gradient, 0)

    taps = jnp.arange(1, size**2 + 1, dtype=winner.dtype).reshape(size, size, 1)
    return (hand_back(share, (winner, gradient), taps, shape, stride, pads),)


window_maximum.defvjp(maximum_and_winner, maximum_backward)


def max_pool(x: jax.Array, size: int, stride: int, padding: Padding = "valid") -> jax.Array:
    pads = pad_widths(x, (size, size), stride, padding)
    if on_cpu():
        return window_maximum(x, x.shape, size, stride, pads)
    window, strides = (1, size, size, 1), (1, stride, stride, 1)
    return lax.reduce_window(x, -jnp.inf, lax.max, window, strides, ((0, 0), *pads, (0, 0)))


def average_pool(
    x: jax.Array, size: int, stride: int, padding: Padding = "valid", count_padding: bool = False
) -> jax.Array:
    pads = pad_widths(x, (size, size), stride, padding)

    def window_sum(values: jax.Array) -> jax.Array:
        return functools.reduce(jnp.add, shifted(values, (size, size), stride, pads))

    count = size**2 if count_padding else window_sum(jnp.ones((1, *x.shape[1:3], 1), x.dtype))
    return window_sum(x) / count
