"""ResNet (He et al., 2016), its RS form (Bello et al., 2021) and its pre-activation form."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from bt_jax.models.cpu.pooling import average_pool, max_pool
from bt_jax.models.layers import Network


class ResNet(Network):
    """timm's ResNet, which strides on the 3×3 convolution."""

    depths: tuple[int, ...] = (3, 4, 6, 3)
    bottleneck: bool = True
    revised: bool = False  # ResNet-RS: a deep stem, squeeze-excite and pooled shortcuts

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = self.stem(x)
        for stage, depth in enumerate(self.depths):
            for index in range(depth):
                name, stride = f"layer{stage + 1}.{index}", 2 if stage and not index else 1
                y = self.residual(x, name, 64 << stage, stride)
                x = nn.relu(y + self.shortcut(x, f"{name}.downsample", y.shape[-1], stride))
        return x

    @nn.nowrap
    def stem(self, x: jax.Array) -> jax.Array:
        if not self.revised:
            x = nn.relu(self.norm(self.conv(x, "conv1", 64, 7, 2), "bn1"))
            return max_pool(x, 3, 2, "centred")
        for conv, norm, width, stride in (
            ("conv1.0", "conv1.1", 32, 2),
            ("conv1.3", "conv1.4", 32, 1),
            ("conv1.6", "bn1", 64, 1),
            ("maxpool.0", "maxpool.1", 64, 2),
        ):
            x = nn.relu(self.norm(self.conv(x, conv, width, 3, stride), norm))
        return x

    @nn.nowrap
    def residual(self, x: jax.Array, name: str, width: int, stride: int) -> jax.Array:
        convolutions = (
            [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
            if self.bottleneck
            else [(width, 3, stride), (width, 3, 1)]
        )
        for number, shape in enumerate(convolutions, 1):
            x = nn.relu(x) if number > 1 else x
            x = self.norm(self.conv(x, f"{name}.conv{number}", *shape), f"{name}.bn{number}")
        if self.revised:
            x = self.squeeze_excite(x, (f"{name}.se.fc1", f"{name}.se.fc2"), width)
        return x

    @nn.nowrap
    def shortcut(self, x: jax.Array, name: str, width: int, stride: int) -> jax.Array:
        if stride == 1 and x.shape[-1] == width:
            return x
        if self.revised:
            x = average_pool(x, stride, stride, "same")
            return self.norm(self.conv(x, f"{name}.1", width), f"{name}.2")
        return self.norm(self.conv(x, f"{name}.0", width, 1, stride), f"{name}.1")


class ResNetV2(Network):
    """Keras's pre-activation ResNet, with its layers in the order of Keras's weight files."""

    depths: tuple[int, ...] = (3, 8, 36, 3)
    epsilon: float = 1.001e-5

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = self.conv(x, "conv1_conv", 64, 7, 2, bias=True)
        # No ReLU comes before this pool, so padding with zeros differs from ignoring the border.
        x = max_pool(jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0))), 3, 2)
        for stage, depth in enumerate(self.depths):
            for index in range(depth):
                name, width = f"conv{stage + 2}_block{index + 1}", 64 << stage
                stride = 2 if index == depth - 1 and stage < len(self.depths) - 1 else 1
                y = activated = nn.relu(self.norm(x, f"{name}_preact_bn"))
                y = nn.relu(self.norm(self.conv(y, f"{name}_1_conv", width), f"{name}_1_bn"))
                y = self.conv(y, f"{name}_2_conv", width, 3, stride)
                y = nn.relu(self.norm(y, f"{name}_2_bn"))
                if index == 0:
                    x = self.conv(activated, f"{name}_0_conv", 4 * width, bias=True)
                x = x[:, ::stride, ::stride] + self.conv(y, f"{name}_3_conv", 4 * width, bias=True)
        return nn.relu(self.norm(x, "post_bn"))
