"""Convolution on NHWC arrays, in the form that is fast on the platform.

On accelerators XLA's own convolution is best. Its CPU version is many times slower for pointwise,
depthwise and grouped kernels than the same sums written as products of shifted slices.
"""

import functools

import jax
import jax.numpy as jnp

from bt_jax.host import rewrites_convolutions
from bt_jax.models.cpu import winograd
from bt_jax.models.cpu.windows import Pads, hand_back, shifted, stock_convolve

SMALL_MAP = 16  # pixels; up to here XLA's CPU convolution falls back to a naive loop


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def depthwise(x: jax.Array, kernel: jax.Array, stride: int, pads: Pads) -> jax.Array:
    views = shifted(x, (kernel.shape[0], kernel.shape[1]), stride, pads)
    taps = zip(views, kernel.reshape(len(views), -1), strict=True)
    return functools.reduce(jnp.add, (pixels * weight for pixels, weight in taps))


def depthwise_backward(
    stride: int, pads: Pads, saved: tuple[jax.Array, jax.Array], gradient: jax.Array
) -> tuple[jax.Array, jax.Array]:
    x, kernel = saved
    views = shifted(x, (kernel.shape[0], kernel.shape[1]), stride, pads)
    sums = jnp.stack([(view * gradient).sum((0, 1, 2)) for view in views])
    to_pixels = hand_back(jnp.multiply, (gradient,), kernel, x.shape, stride, pads)
    return to_pixels, sums.reshape(kernel.shape)


depthwise.defvjp(lambda x, k, *rest: (depthwise(x, k, *rest), (x, k)), depthwise_backward)


def convolve(x: jax.Array, kernel: jax.Array, stride: int, pads: Pads, groups: int) -> jax.Array:
    """Cross-correlate with a (height, width, inputs / groups, outputs) kernel."""
    height, width, group_inputs, outputs = kernel.shape
    if not rewrites_convolutions():
        return stock_convolve(x, kernel, stride, pads, groups)
    if groups == outputs and group_inputs == 1:
        return depthwise(x, kernel[:, :, 0], stride, pads)
    if groups > 1:
        pieces = zip(jnp.split(x, groups, -1), jnp.split(kernel, groups, -1), strict=True)
        return jnp.concatenate([stock_convolve(*piece, stride, pads) for piece in pieces], -1)
    if winograd.gains(x, kernel, stride, pads):
        return winograd.winograd(x, kernel)
    if height * width == 1 or x.shape[1] * x.shape[2] <= SMALL_MAP:
        patches = jnp.concatenate(shifted(x, (height, width), stride, pads), -1)
        flat = patches.reshape(-1, patches.shape[-1]) @ kernel.reshape(-1, outputs)
        return flat.reshape(*patches.shape[:-1], outputs)
    return stock_convolve(x, kernel, stride, pads)
