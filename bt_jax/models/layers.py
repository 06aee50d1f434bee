"""The layers that all backbones share.

A network names each layer as its source checkpoint does ("layer1.0.conv1") and keeps them in one
flat dict, so that one converter serves every family.
"""

import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from bt_jax.models.cpu.convolution import convolve
from bt_jax.models.cpu.windows import Padding, Pair, pad_widths

Activation = Callable[[jax.Array], jax.Array]
# Collection ("params" or "batch_stats") → layer → tensor.
Variables = dict[str, Any]
SMALL_NORMAL = nn.initializers.normal(0.02)


class Conv(nn.Module):
    features: int
    window: Pair
    stride: int = 1
    padding: Padding = "centred"
    groups: int = 1
    use_bias: bool = False

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        shape = (*self.window, x.shape[-1] // self.groups, self.features)
        kernel = self.param("kernel", nn.initializers.he_normal(), shape).astype(x.dtype)
        pads = pad_widths(x, self.window, self.stride, self.padding)
        y = convolve(x, kernel, self.stride, pads, self.groups)
        if self.use_bias:
            y += self.param("bias", nn.initializers.zeros, (self.features,)).astype(x.dtype)
        return y


class BatchNorm(nn.Module):
    """Batch normalisation that keeps PyTorch's running variance, which Flax's own does not."""

    training: bool
    epsilon: float = 1e-5
    momentum: float = 0.9

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        shape = x.shape[-1:]
        scale = self.param("scale", nn.initializers.ones, shape)
        bias = self.param("bias", nn.initializers.zeros, shape)
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, shape)
        running_variance = self.variable("batch_stats", "variance", jnp.ones, shape)
        mean, variance = running_mean.value, running_variance.value
        values = x.astype(jnp.promote_types(x.dtype, jnp.float32))
        if self.training:
            rows = values.reshape(-1, *shape)
            mean = rows.mean(0)
            variance = jnp.maximum(jnp.square(rows).mean(0) - jnp.square(mean), 0)  # in one pass
            unbiased = variance * (len(rows) / max(len(rows) - 1, 1))
            running_mean.value += (1 - self.momentum) * (mean - running_mean.value)
            running_variance.value += (1 - self.momentum) * (unbiased - running_variance.value)
        gain = scale * jax.lax.rsqrt(variance + self.epsilon)
        return (values * gain + (bias - mean * gain)).astype(x.dtype)


class Network(nn.Module):
    """Base of every backbone. It computes in the dtype of its input; weights stay float32."""

    training: bool = False
    frozen: frozenset[str] = frozenset()  # layers that keep their statistics in training
    epsilon: float = 1e-5
    padding: Padding = "centred"

    @nn.nowrap
    def conv(
        self,
        x: jax.Array,
        name: str,
        features: int,
        size: int | Pair = 1,
        stride: int = 1,
        padding: Padding | None = None,
        groups: int = 1,
        bias: bool = False,
    ) -> jax.Array:
        window = (size, size) if isinstance(size, int) else size
        return Conv(features, window, stride, padding or self.padding, groups, bias, name=name)(x)

    @nn.nowrap
    def norm(self, x: jax.Array, name: str) -> jax.Array:
        return BatchNorm(self.training and name not in self.frozen, self.epsilon, name=name)(x)

    @nn.nowrap
    def dense(self, x: jax.Array, name: str, features: int) -> jax.Array:
        return nn.Dense(features, dtype=x.dtype, kernel_init=SMALL_NORMAL, name=name)(x)

    @nn.nowrap
    def layer_norm(self, x: jax.Array, name: str) -> jax.Array:
        return nn.LayerNorm(self.epsilon, dtype=x.dtype, use_fast_variance=False, name=name)(x)

    @nn.nowrap
    def perceptron(self, x: jax.Array, name: str) -> jax.Array:
        """A transformer's two dense layers, `NAME.fc1` and `NAME.fc2`."""
        hidden = nn.gelu(self.dense(x, f"{name}.fc1", 4 * x.shape[-1]), approximate=False)
        return self.dense(hidden, f"{name}.fc2", x.shape[-1])

    @nn.nowrap
    def layer_scale(self, x: jax.Array, name: str, start: float) -> jax.Array:
        return x * self.param(name, nn.initializers.constant(start), x.shape[-1:]).astype(x.dtype)

    @nn.nowrap
    def squeeze_excite(
        self, x: jax.Array, names: tuple[str, str], width: int, activation: Activation = nn.relu
    ) -> jax.Array:
        summary = x.mean((1, 2), keepdims=True)
        hidden = activation(self.conv(summary, names[0], width, bias=True))
        return x * nn.sigmoid(self.conv(hidden, names[1], x.shape[-1], bias=True))


def as_map(output: jax.Array) -> jax.Array:
    """A trunk's output as (n, rows, columns, channels).

    Of (n, tokens, channels), the last tokens that fill a square are the patches, row by row, and
    any before them, such as a class token, are dropped. (n, channels) is a map of one patch.
    """
    if output.ndim == 4:
        return output
    tokens = output.reshape(len(output), -1, output.shape[-1])
    side = math.isqrt(tokens.shape[1])
    return tokens[:, -side * side :].reshape(len(output), side, side, -1)


class LinearTop(nn.Module):
    """The usual ImageNet classifier: the feature map's average, then one dense layer."""

    layer: str

    @nn.compact
    def __call__(self, feature_map: jax.Array) -> jax.Array:
        return nn.Dense(1000, name=self.layer)(feature_map.mean((1, 2)))
