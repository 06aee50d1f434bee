"""GoogLeNet (Szegedy et al., 2015) in its Caffe form, as the ONNX model zoo's `inception-v1`."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from bt_jax.models.cpu.pooling import max_pool
from bt_jax.models.layers import Network

# Widths of the 1×1 branch, the 3×3 and 5×5 branches with their reductions, and the pool branch.
BLOCKS = {
    "3a": (64, 96, 128, 16, 32, 32),
    "3b": (128, 128, 192, 32, 96, 64),
    "4a": (192, 96, 208, 16, 48, 64),
    "4b": (160, 112, 224, 24, 64, 64),
    "4c": (128, 128, 256, 24, 64, 64),
    "4d": (112, 144, 288, 32, 64, 64),
    "4e": (256, 160, 320, 32, 128, 128),
    "5a": (256, 160, 320, 32, 128, 128),
    "5b": (384, 192, 384, 48, 128, 128),
}


class GoogLeNet(Network):
    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = self.unit(x[..., ::-1], "conv1.7x7_s2", 64, 7, 2)  # Caffe models take BGR
        x = self.unit(local_response_norm(max_pool(x, 3, 2)), "conv2.3x3_reduce", 64)
        x = local_response_norm(self.unit(x, "conv2.3x3", 192, 3))
        for block, (one, to_three, three, to_five, five, pool) in BLOCKS.items():
            name = f"inception_{block}"
            x = max_pool(x, 3, 2) if block.endswith("a") else x
            branches = [
                self.unit(x, f"{name}.1x1", one),
                self.unit(self.unit(x, f"{name}.3x3_reduce", to_three), f"{name}.3x3", three, 3),
                self.unit(self.unit(x, f"{name}.5x5_reduce", to_five), f"{name}.5x5", five, 5),
                self.unit(max_pool(x, 3, 1, "centred"), f"{name}.pool_proj", pool),
            ]
            x = jnp.concatenate(branches, -1)
        return x

    @nn.nowrap
    def unit(
        self, x: jax.Array, name: str, width: int, size: int = 1, stride: int = 1
    ) -> jax.Array:
        return nn.relu(self.conv(x, name, width, size, stride, bias=True))


def local_response_norm(x: jax.Array) -> jax.Array:
    """x / (1 + 0.0001 × the mean square of five neighbouring channels) ** 0.75."""
    squares = jnp.pad(jnp.square(x), ((0, 0), (0, 0), (0, 0), (2, 2)))
    energy = sum(squares[..., start : start + x.shape[-1]] for start in range(5)) / 5
    return x * (1 + 1e-4 * energy) ** -0.75
