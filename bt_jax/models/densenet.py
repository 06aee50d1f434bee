"""DenseNet (Huang et al., 2017)."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from bt_jax.models.cpu.pooling import average_pool, max_pool
from bt_jax.models.layers import Network

GROWTH = 32


class DenseNet(Network):
    depths: tuple[int, ...] = (6, 12, 24, 16)

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = nn.relu(self.norm(self.conv(x, "features.conv0", 64, 7, 2), "features.norm0"))
        x = max_pool(x, 3, 2, "centred")
        for block, depth in enumerate(self.depths, 1):
            for layer in range(1, depth + 1):
                name = f"features.denseblock{block}.denselayer{layer}"
                y = self.conv(nn.relu(self.norm(x, f"{name}.norm1")), f"{name}.conv1", 4 * GROWTH)
                y = self.conv(nn.relu(self.norm(y, f"{name}.norm2")), f"{name}.conv2", GROWTH, 3)
                x = jnp.concatenate([x, y], -1)
            if block < len(self.depths):
                name = f"features.transition{block}"
                # The original pools second. Both steps are linear, and this order is 4× cheaper.
                x = average_pool(nn.relu(self.norm(x, f"{name}.norm")), 2, 2)
                x = self.conv(x, f"{name}.conv", x.shape[-1] // 2)
        return nn.relu(self.norm(x, "features.norm5"))
