"""VGG (Simonyan and Zisserman, 2015)."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from bt_jax.models.cpu.pooling import max_pool
from bt_jax.models.layers import Network

WINDOW = 7  # the side of the feature map that the first dense layer was trained on


class VGG(Network):
    depths: tuple[int, ...] = (2, 2, 3, 3, 3)

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        position = 0  # PyTorch numbers ReLUs and pools too
        for width, depth in zip((64, 128, 256, 512, 512), self.depths, strict=True):
            for _ in range(depth):
                x = nn.relu(self.conv(x, f"features.{position}", width, 3, bias=True))
                position += 2
            x = max_pool(x, 2, 2)
            position += 1
        return x


class VGGTop(Network):
    """The three dense layers, slid over the feature map as timm does."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = stretch(stretch(x, axis=1), axis=2)
        x = nn.relu(self.conv(x, "pre_logits.fc1", 4096, WINDOW, padding="valid", bias=True))
        x = nn.relu(self.conv(x, "pre_logits.fc2", 4096, bias=True))
        return nn.Dense(1000, name="head.fc")(x.mean((1, 2)))


def stretch(x: jax.Array, axis: int) -> jax.Array:
    """Adaptive average pooling up to `WINDOW`, where an output covers one input or two."""
    length = x.shape[axis]
    if length >= WINDOW:
        return x
    edges = jnp.arange(WINDOW + 1) * length
    return (x.take(edges[:-1] // WINDOW, axis) + x.take((edges[1:] - 1) // WINDOW, axis)) / 2
