"""Xception (Chollet, 2017), with its layers in the order of Keras's weight files."""

import flax.linen as nn
import jax

from bt_jax.models.cpu.pooling import max_pool
from bt_jax.models.layers import Network


class Xception(Network):
    epsilon: float = 1e-3

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for name, width, stride in (("block1_conv1", 32, 2), ("block1_conv2", 64, 1)):
            x = nn.relu(self.norm(self.conv(x, name, width, 3, stride, "valid"), f"{name}_bn"))
        for block, width in enumerate((128, 256, 728), 2):
            x = self.downsample(x, block, (width, width))
        for block in range(5, 13):
            x += self.separables(nn.relu(x), block, (728, 728, 728))
        x = self.downsample(x, 13, (728, 1024))
        return nn.relu(self.separables(x, 14, (1536, 2048)))

    @nn.nowrap
    def separables(self, x: jax.Array, block: int, widths: tuple[int, ...]) -> jax.Array:
        for number, width in enumerate(widths, 1):
            name, channels = f"block{block}_sepconv{number}", x.shape[-1]
            x = nn.relu(x) if number > 1 else x
            x = self.conv(x, f"{name}_depthwise", channels, 3, groups=channels)
            x = self.norm(self.conv(x, f"{name}_pointwise", width), f"{name}_bn")
        return x

    @nn.nowrap
    def downsample(self, x: jax.Array, block: int, widths: tuple[int, ...]) -> jax.Array:
        y = max_pool(self.separables(nn.relu(x), block, widths), 3, 2, "same")
        name = f"block{block}_shortcut"
        return y + self.norm(self.conv(x, name, widths[-1], 1, 2), f"{name}_bn")
