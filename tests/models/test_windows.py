"""The CPU's hand-written gradients against those that JAX derives for XLA's own operations."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from bt_jax.models.cpu.convolution import convolve, stock_convolve
from bt_jax.models.cpu.pooling import max_pool
from bt_jax.models.cpu.windows import pad_widths
from bt_jax.models.cpu.winograd import winograd

CASES = [
    (3, 1, "centred"),
    (3, 2, "centred"),
    (3, 2, "same"),
    (3, 2, "valid"),
    (2, 2, "valid"),
    (5, 3, "same"),
]


def assert_same_gradients(ours, theirs, *inputs):
    def gradients(function):
        output, pull = jax.vjp(function, *inputs)
        return output, pull(jnp.arange(output.size, dtype=float).reshape(output.shape) % 7)

    found, expected = (
        jax.tree.leaves(jax.jit(gradients, static_argnums=0)(f)) for f in (ours, theirs)
    )
    for pair in zip(found, expected, strict=True):
        np.testing.assert_allclose(*pair, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("size", "stride", "padding"), CASES)
def test_depthwise(size, stride, padding):
    rng = np.random.default_rng(0)
    x, kernel = (rng.standard_normal(s, np.float32) for s in ((2, 9, 10, 3), (size, size, 1, 3)))
    options = stride, pad_widths(x, (size, size), stride, padding), 3
    assert_same_gradients(
        lambda *xk: convolve(*xk, *options), lambda *xk: stock_convolve(*xk, *options), x, kernel
    )


@pytest.mark.parametrize(("size", "stride", "padding"), CASES)
def test_max_pool_with_ties(size, stride, padding):
    x = np.random.default_rng(0).integers(-2, 2, (2, 9, 10, 3)).astype(np.float32)
    pads = ((0, 0), *pad_widths(x, (size, size), stride, padding), (0, 0))
    window = (1, size, size, 1), (1, stride, stride, 1), pads
    assert_same_gradients(
        lambda x: max_pool(x, size, stride, padding),
        lambda x: lax.reduce_window(x, -jnp.inf, lax.max, *window),
        x,
    )


@pytest.mark.parametrize("width", [4, 6, 7, 10])
@pytest.mark.parametrize("most_tiled", [0, 2**22])
def test_winograd(width, most_tiled, monkeypatch):
    monkeypatch.setattr("bt_jax.models.cpu.winograd.MOST_TILED", most_tiled)
    rng = np.random.default_rng(0)
    inputs = [rng.standard_normal(s, np.float32) for s in ((2, 5, width, 3), (3, 3, 3, 4))]
    stock = partial(stock_convolve, stride=1, pads=((1, 1), (1, 1)))
    np.testing.assert_allclose(jax.jit(winograd)(*inputs), stock(*inputs), atol=5e-5)
    assert_same_gradients(winograd, stock, *inputs)
