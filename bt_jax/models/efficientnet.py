"""Inverted-residual networks: MobileNetV2 (Sandler et al., 2018), EfficientNetV2 (Tan, 2021)."""

from typing import NamedTuple

import flax.linen as nn
import jax

from bt_jax.models.layers import Network


class Stage(NamedTuple):
    depth: int
    width: int
    stride: int
    expansion: int
    fused: bool = False  # one full 3×3 convolution in place of pointwise and depthwise


MOBILENET_V2 = (
    Stage(1, 16, 1, 1),
    Stage(2, 24, 2, 6),
    Stage(3, 32, 2, 6),
    Stage(4, 64, 2, 6),
    Stage(3, 96, 1, 6),
    Stage(3, 160, 2, 6),
    Stage(1, 320, 1, 6),
)


class InvertedResiduals(Network):
    stages: tuple[Stage, ...] = MOBILENET_V2
    stem_width: int = 32
    top_width: int = 1280
    efficient: bool = False  # SiLU in place of ReLU6, and squeeze-excite

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = self.activate(self.conv(x, "conv_stem", self.stem_width, 3, 2), "bn1")
        for number, stage in enumerate(self.stages):
            block = self.fused_block if stage.fused else self.depthwise_block
            for index in range(stage.depth):
                stride = 1 if index else stage.stride
                y = block(x, f"blocks.{number}.{index}", stage, stride)
                x = x + y if stride == 1 and x.shape == y.shape else y
        return self.activate(self.conv(x, "conv_head", self.top_width), "bn2")

    @nn.nowrap
    def activate(self, x: jax.Array, norm: str) -> jax.Array:
        return (nn.silu if self.efficient else nn.relu6)(self.norm(x, norm))

    @nn.nowrap
    def fused_block(self, x: jax.Array, name: str, stage: Stage, stride: int) -> jax.Array:
        if stage.expansion == 1:
            x = self.conv(x, f"{name}.conv", stage.width, 3, stride)
            return self.activate(x, f"{name}.bn1")
        x = self.conv(x, f"{name}.conv_exp", x.shape[-1] * stage.expansion, 3, stride)
        x = self.conv(self.activate(x, f"{name}.bn1"), f"{name}.conv_pwl", stage.width)
        return self.norm(x, f"{name}.bn2")

    @nn.nowrap
    def depthwise_block(self, x: jax.Array, name: str, stage: Stage, stride: int) -> jax.Array:
        inputs, hidden = x.shape[-1], x.shape[-1] * stage.expansion
        norms = (f"{name}.bn{number}" for number in (1, 2, 3))
        if hidden > inputs:
            x = self.activate(self.conv(x, f"{name}.conv_pw", hidden), next(norms))
        x = self.conv(x, f"{name}.conv_dw", hidden, 3, stride, groups=hidden)
        x = self.activate(x, next(norms))
        if self.efficient:
            names = f"{name}.se.conv_reduce", f"{name}.se.conv_expand"
            x = self.squeeze_excite(x, names, inputs // 4, nn.silu)
        projection = f"{name}.conv_pwl" if hidden > inputs else f"{name}.conv_pw"
        return self.norm(self.conv(x, projection, stage.width), next(norms))


def efficientnet_v2(
    depths: tuple[int, ...], widths: tuple[int, ...], stem_width: int, top_width: int
) -> InvertedResiduals:
    """The TensorFlow form, with its padding and epsilon."""
    strides, expansions = (1, 2, 2, 2, 1, 2, 1), (1, 4, 4, 4, 6, 6, 6)
    stages = tuple(
        Stage(depth, width, strides[number], expansions[number], fused=number < 3)
        for number, (depth, width) in enumerate(zip(depths, widths, strict=True))
    )
    return InvertedResiduals(
        stages=stages,
        stem_width=stem_width,
        top_width=top_width,
        efficient=True,
        epsilon=1e-3,
        padding="same",
    )
