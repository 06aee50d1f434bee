"""ConvNeXt (Liu et al., 2022), as timm has it."""

import flax.linen as nn
import jax

from bt_jax.models.layers import Network


class ConvNeXt(Network):
    depths: tuple[int, ...] = (3, 3, 9, 3)
    widths: tuple[int, ...] = (96, 192, 384, 768)
    epsilon: float = 1e-6

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = self.conv(x, "stem.0", self.widths[0], 4, 4, "valid", bias=True)
        x = self.layer_norm(x, "stem.1")
        for stage, (depth, width) in enumerate(zip(self.depths, self.widths, strict=True)):
            if stage:
                x = self.layer_norm(x, f"stages.{stage}.downsample.0")
                x = self.conv(x, f"stages.{stage}.downsample.1", width, 2, 2, "valid", bias=True)
            for index in range(depth):
                name = f"stages.{stage}.blocks.{index}"
                y = self.conv(x, f"{name}.conv_dw", width, 7, groups=width, bias=True)
                y = self.perceptron(self.layer_norm(y, f"{name}.norm"), f"{name}.mlp")
                x += self.layer_scale(y, f"{name}.gamma", 1e-6)
        return x


class ConvNeXtTop(Network):
    epsilon: float = 1e-6

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        return self.dense(self.layer_norm(x.mean((1, 2)), "head.norm"), "head.fc", 1000)
