"""RegNet X and Y (Radosavovic et al., 2020)."""

import flax.linen as nn
import jax

from bt_jax.models.layers import Network

GROUP_WIDTH = 16


class RegNet(Network):
    depths: tuple[int, ...] = (1, 3, 7, 5)
    widths: tuple[int, ...] = (64, 128, 288, 672)
    excite: bool = False  # the Y form

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = nn.relu(self.unit(x, "stem", 32, 3, 2))
        for stage, (depth, width) in enumerate(zip(self.depths, self.widths, strict=True), 1):
            for index in range(1, depth + 1):
                name, stride = f"s{stage}.b{index}", 2 if index == 1 else 1
                y = nn.relu(self.unit(x, f"{name}.conv1", width))
                y = nn.relu(self.unit(y, f"{name}.conv2", width, 3, stride, width // GROUP_WIDTH))
                if self.excite:
                    names = f"{name}.se.fc1", f"{name}.se.fc2"
                    y = self.squeeze_excite(y, names, x.shape[-1] // 4)
                y = self.unit(y, f"{name}.conv3", width)
                if index == 1:
                    x = self.unit(x, f"{name}.downsample", width, 1, stride)
                x = nn.relu(x + y)
        return x

    @nn.nowrap
    def unit(
        self, x: jax.Array, name: str, width: int, size: int = 1, stride: int = 1, groups: int = 1
    ) -> jax.Array:
        x = self.conv(x, f"{name}.conv", width, size, stride, groups=groups)
        return self.norm(x, f"{name}.bn")
