"""CVG-Net's small CNN. The paper's text lacks its layer table, so these layers are our choice."""

import flax.linen as nn
import jax

from bt_jax.models.cpu.pooling import max_pool
from bt_jax.models.layers import Network


class SmallCNN(Network):
    widths: tuple[int, ...] = (16, 32, 64, 128)

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for number, width in enumerate(self.widths, 1):
            x = self.norm(self.conv(x, f"conv{number}", width, 3), f"bn{number}")
            x = nn.relu(max_pool(x, 2, 2))
        return x
