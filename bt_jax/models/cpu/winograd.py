"""Padded 3×3 convolutions in fewer products, for the CPU (Lavin and Gray, 2016).

Prediction transforms along the width alone, because its few images at a time would not repay a
larger kernel transform. Training transforms square tiles, which takes as few as a quarter of the
products, in the forward pass and in both gradients.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.tree_util import Partial

from bt_jax.models.cpu.windows import shifted, stock_convolve

PADS = (1, 1), (1, 1)
POINTS = 0, 1, -1, 2, -0.5  # and ∞
LEAST_CHANNELS, LEAST_PIXELS = 64, 192  # under these, the transforms cost more than they save
MOST_TILED = 2**22  # values; tiles of larger inputs would triple a step's memory


def axis_transforms(side: int) -> list[np.ndarray]:
    """For F(side, 3): from inputs to the points, from taps to the points, and on to the outputs."""

    def at_points(terms: int) -> np.ndarray:
        return np.vstack([np.vander(POINTS[: side + 1], terms, increasing=True), np.eye(terms)[-1]])

    return [np.linalg.inv(at_points(side + 2)).T.round(15), at_points(3), at_points(side).T]


@jax.custom_vjp
def winograd(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """F(4, 3) along the width, in half the products."""
    batch, height, width, _ = x.shape
    tiles = -(-width // 4)
    padded = jnp.pad(x, ((0, 0), (0, 0), (1, 4 * tiles + 1 - width), (0, 0)))
    columns = [lax.slice_in_dim(padded, start, start + 4 * tiles - 3, 4, 2) for start in range(6)]
    taps = [kernel[:, start, None] for start in range(3)]

    of_inputs, of_kernels, to_outputs = axis_transforms(4)

    def mix(weights: list[float], terms: list[jax.Array]) -> jax.Array:
        return functools.reduce(jnp.add, (w * t for w, t in zip(weights, terms, strict=True) if w))

    total = sum(
        stock_convolve(mix(inputs, columns), mix(filters, taps), 1, ((1, 1), (0, 0)))[..., None, :]
        * jnp.array(outputs, x.dtype)[:, None]
        for inputs, filters, outputs in zip(
            of_inputs.tolist(), of_kernels.tolist(), to_outputs.T, strict=True
        )
    )
    return jnp.reshape(total, (batch, height, 4 * tiles, -1))[:, :, :width]


def tiling(x: jax.Array) -> tuple[int, int, int]:
    """The side of an output tile that takes the fewest products, and the tiles down and across."""
    options = [(side, -(-x.shape[1] // side), -(-x.shape[2] // side)) for side in (3, 4)]
    return min(options, key=lambda option: (option[0] + 2) ** 2 * option[1] * option[2])


def transforms(side: int, dtype: np.dtype) -> list[np.ndarray]:
    """`axis_transforms` for flattened squares."""
    return [np.kron(matrix, matrix).astype(dtype) for matrix in axis_transforms(side)]


def apply(transform: np.ndarray, x: jax.Array) -> jax.Array:
    """Along the first axis, as one matrix product."""
    return jnp.matmul(transform, x.reshape(len(x), -1)).reshape(-1, *x.shape[1:])


@jax.jit  # traced once for all the layers of a shape
def by_tiles(x: jax.Array, kernel: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The convolution, and the input at the points: (points, tiles, channels)."""
    (batch, height, width, channels), (side, down, across) = x.shape, tiling(x)
    of_inputs, of_kernels, to_outputs = transforms(side, x.dtype)
    pads = (1, down * side + 1 - height), (1, across * side + 1 - width)
    tiles = jnp.stack(shifted(x, (side + 2, side + 2), side, pads))
    points = apply(of_inputs, tiles.reshape(len(tiles), -1, channels))
    y = apply(to_outputs, points @ apply(of_kernels, kernel.reshape(9, channels, -1)))
    y = y.reshape(side, side, batch, down, across, -1).transpose(2, 3, 0, 4, 1, 5)
    return y.reshape(batch, down * side, across * side, -1)[:, :height, :width], points


@jax.jit
def tile_gradients(
    points: jax.Array, kernel: jax.Array, gradient: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """By hand, because autodiff would turn the slices into slow pads."""
    batch, height, width, outputs = gradient.shape
    side, down, across = tiling(gradient)
    _, of_kernels, to_outputs = transforms(side, gradient.dtype)
    room = (0, 0), (0, down * side - height), (0, across * side - width), (0, 0)
    tiles = jnp.pad(gradient, room).reshape(batch, down, side, across, side, outputs)
    tiles = tiles.transpose(2, 4, 0, 1, 3, 5).reshape(side * side, -1, outputs)
    to_kernel = apply(of_kernels.T, points.mT @ apply(to_outputs.T, tiles))
    return by_tiles(gradient, kernel[::-1, ::-1].mT)[0], to_kernel.reshape(kernel.shape)


def forward(x: jax.Array, kernel: jax.Array) -> tuple[jax.Array, Callable]:
    """As `jax.vjp` gives them: the output, and the function from its gradient to the inputs'."""
    if x.size > MOST_TILED:
        return jax.vjp(lambda x, kernel: stock_convolve(x, kernel, 1, PADS), x, kernel)
    y, points = by_tiles(x, kernel)
    return y, Partial(tile_gradients, points, kernel)


winograd.defvjp(forward, lambda pull_back, gradient: pull_back(gradient))


def gains(x: jax.Array, kernel: jax.Array, stride: int, pads: tuple) -> bool:
    """Whether `winograd` can do this convolution, and is worth it."""
    is_plain = (kernel.shape[:2], stride, pads) == ((3, 3), 1, PADS) and x.dtype.itemsize >= 4
    is_large = x.size // x.shape[-1] >= LEAST_PIXELS and min(x.shape[1:3]) >= 3
    return is_plain and is_large and min(kernel.shape[2:]) >= LEAST_CHANNELS
