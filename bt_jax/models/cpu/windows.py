"""Sliding windows over NHWC arrays as shifted slices, which XLA vectorises on the CPU."""

from collections.abc import Callable
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

Pair = tuple[int, int]
Pads = tuple[Pair, Pair]
# "centred" is PyTorch's kernel // 2; "same" is TensorFlow's, which differs from it at stride 2.
Padding = Literal["centred", "same", "valid"]


def pad_widths(x: jax.Array, window: Pair, stride: int, padding: Padding) -> Pads:
    if padding == "centred":
        return (window[0] // 2,) * 2, (window[1] // 2,) * 2
    rows, columns = lax.padtype_to_pads(x.shape[1:3], window, (stride, stride), padding.upper())
    return rows, columns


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


def hand_back(
    share: Callable[..., jax.Array],
    outputs: tuple[jax.Array, ...],
    taps: jax.Array,
    shape: tuple[int, ...],
    stride: int,
    pads: Pads,
) -> jax.Array:
    """For each input pixel, the sum of `share(tap, *outputs)` over the windows that saw it.

    `taps` is (height, width, channels), and is zero-padded to whole strides. Autodiff would add
    up padded copies, which XLA does not vectorise; here each pixel gathers its own terms.
    """
    reach = -(-taps.shape[0] // stride), -(-taps.shape[1] // stride)
    room = [(0, n * stride - side) for n, side in zip(reach, taps.shape, strict=False)]
    taps = jnp.pad(taps, [*room, (0, 0)]).reshape(reach[0], stride, reach[1], stride, -1)
    cells = [-(-(shape[axis + 1] + pads[axis][0]) // stride) for axis in (0, 1)]
    rows, columns = ((reach[a] - 1, cells[a] - outputs[0].shape[a + 1]) for a in (0, 1))
    views = zip(*(shifted(output, reach, 1, (rows, columns)) for output in outputs), strict=True)
    total = sum(
        share(taps[-1 - row, :, -1 - column][:, None], *(x[:, :, None, :, None] for x in view))
        for (row, column), view in zip(np.ndindex(reach), views, strict=True)
    )
    padded = jnp.reshape(total, (shape[0], cells[0] * stride, cells[1] * stride, -1))
    return padded[:, pads[0][0] :, pads[1][0] :][:, : shape[1], : shape[2]]
