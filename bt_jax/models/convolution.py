"""Convolution and pooling on NHWC arrays, in the form that is fast on the platform.

On accelerators XLA's own convolution is best. Its CPU version is many times slower for pointwise,
depthwise and grouped kernels than the same sums written as products of shifted slices.
"""

import functools
from typing import Literal

import jax
import jax.numpy as jnp
from jax import lax

Pair = tuple[int, int]
Pads = tuple[Pair, Pair]
# "centred" is PyTorch's kernel // 2; "same" is TensorFlow's, which differs from it at stride 2.
Padding = Literal["centred", "same", "valid"]
SMALL_MAP = 16  # pixels; up to here XLA's CPU convolution falls back to a naive loop


def pad_widths(x: jax.Array, window: Pair, stride: int, padding: Padding) -> Pads:
    if padding == "centred":
        return (window[0] // 2,) * 2, (window[1] // 2,) * 2
    rows, columns = lax.padtype_to_pads(x.shape[1:3], window, (stride, stride), padding.upper())
    return rows, columns


def shifted(x: jax.Array, window: Pair, stride: int, pads: Pads, fill: float = 0) -> list:
    """What each tap of a sliding window sees, in row-major order."""
    x = lax.pad(x, jnp.asarray(fill, x.dtype), [(0, 0, 0), *((*p, 0) for p in pads), (0, 0, 0)])
    batch, height, width, channels = x.shape
    return [
        lax.slice(
            x,
            (0, row, column, 0),
            (batch, height - window[0] + row + 1, width - window[1] + column + 1, channels),
            (1, stride, stride, 1),
        )
        for row in range(window[0])
        for column in range(window[1])
    ]


def stock_convolve(
    x: jax.Array, kernel: jax.Array, stride: int, pads: Pads, groups: int = 1
) -> jax.Array:
    return lax.conv_general_dilated(
        x,
        kernel,
        (stride, stride),
        pads,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=groups,
    )


def convolve(x: jax.Array, kernel: jax.Array, stride: int, pads: Pads, groups: int) -> jax.Array:
    """Cross-correlate with a (height, width, inputs / groups, outputs) kernel."""
    height, width, group_inputs, outputs = kernel.shape
    if jax.default_backend() != "cpu":
        return stock_convolve(x, kernel, stride, pads, groups)
    if groups == outputs and group_inputs == 1:
        taps = zip(
            shifted(x, (height, width), stride, pads), kernel.reshape(-1, outputs), strict=True
        )
        return functools.reduce(jnp.add, (pixels * weight for pixels, weight in taps))
    if groups > 1:
        pieces = zip(jnp.split(x, groups, -1), jnp.split(kernel, groups, -1), strict=True)
        return jnp.concatenate([stock_convolve(*piece, stride, pads) for piece in pieces], -1)
    if height * width == 1 or x.shape[1] * x.shape[2] <= SMALL_MAP:
        patches = jnp.concatenate(shifted(x, (height, width), stride, pads), -1)
        flat = patches.reshape(-1, patches.shape[-1]) @ kernel.reshape(-1, outputs)
        return flat.reshape(*patches.shape[:-1], outputs)
    return stock_convolve(x, kernel, stride, pads)


def max_pool(x: jax.Array, size: int, stride: int, padding: Padding = "valid") -> jax.Array:
    pads = pad_widths(x, (size, size), stride, padding)
    if jax.default_backend() == "cpu":
        return functools.reduce(jnp.maximum, shifted(x, (size, size), stride, pads, -jnp.inf))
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
