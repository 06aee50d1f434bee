"""InceptionV3 (Szegedy et al., 2016) and Inception-ResNet-v2 (Szegedy et al., 2017)."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from bt_jax.models.cpu.pooling import average_pool, max_pool
from bt_jax.models.cpu.windows import Padding, Pair
from bt_jax.models.layers import Network

WIDE, TALL = (1, 7), (7, 1)


class Unit(NamedTuple):
    """Convolution, batch norm and ReLU. Those that stride are never padded."""

    width: int
    size: int | Pair = 1
    stride: int = 1
    padding: Padding = "centred"


def shrink(width: int) -> Unit:
    return Unit(width, 3, 2, "valid")


def join(*branches: jax.Array) -> jax.Array:
    return jnp.concatenate(branches, -1)


class Inception(Network):
    epsilon: float = 1e-3

    @nn.nowrap
    def chain(self, x: jax.Array, name: str, *units: Unit, start: int = 0) -> jax.Array:
        """Units in a row. Where there are several, each has its number after `name`."""
        for number, unit in enumerate(units, start):
            layer = f"{name}{number}" if len(units) > 1 else name
            x = nn.relu(self.norm(self.conv(x, f"{layer}.conv", *unit), f"{layer}.bn"))
        return x

    @nn.nowrap
    def stem(self, x: jax.Array, names: tuple[str, ...]) -> jax.Array:
        units = shrink(32), Unit(32, 3, 1, "valid"), Unit(64, 3), Unit(80), Unit(192, 3, 1, "valid")
        for number, (name, unit) in enumerate(zip(names, units, strict=True), 1):
            x = self.chain(x, name, unit)
            x = max_pool(x, 3, 2) if number in (3, 5) else x
        return x


class InceptionV3(Inception):
    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        stem = "1a_3x3", "2a_3x3", "2b_3x3", "3b_1x1", "4a_3x3"
        x = self.stem(x, tuple(f"Conv2d_{name}" for name in stem))
        for letter, pool_width in zip("bcd", (32, 64, 64), strict=True):
            name = f"Mixed_5{letter}.branch"
            x = join(
                self.chain(x, f"{name}1x1", Unit(64)),
                self.branch(x, f"{name}5x5", Unit(48), Unit(64, 5)),
                self.branch(x, f"{name}3x3dbl", Unit(64), Unit(96, 3), Unit(96, 3)),
                self.pooled(x, name, pool_width),
            )
        x = join(
            self.chain(x, "Mixed_6a.branch3x3", shrink(384)),
            self.branch(x, "Mixed_6a.branch3x3dbl", Unit(64), Unit(96, 3), shrink(96)),
            max_pool(x, 3, 2),
        )
        for letter, width in zip("bcde", (128, 160, 160, 192), strict=True):
            name, wide, tall = f"Mixed_6{letter}.branch", Unit(width, WIDE), Unit(width, TALL)
            x = join(
                self.chain(x, f"{name}1x1", Unit(192)),
                self.branch(x, f"{name}7x7", Unit(width), wide, Unit(192, TALL)),
                self.branch(x, f"{name}7x7dbl", Unit(width), tall, wide, tall, Unit(192, WIDE)),
                self.pooled(x, name, 192),
            )
        factored = Unit(192), Unit(192, WIDE), Unit(192, TALL), shrink(192)
        x = join(
            self.branch(x, "Mixed_7a.branch3x3", Unit(192), shrink(320)),
            self.branch(x, "Mixed_7a.branch7x7x3", *factored),
            max_pool(x, 3, 2),
        )
        for name in ("Mixed_7b.branch", "Mixed_7c.branch"):
            double = f"{name}3x3dbl"
            x = join(
                self.chain(x, f"{name}1x1", Unit(320)),
                self.fork(self.chain(x, f"{name}3x3_1", Unit(384)), f"{name}3x3_2"),
                self.fork(self.branch(x, double, Unit(448), Unit(384, 3)), f"{double}_3"),
                self.pooled(x, name, 192),
            )
        return x

    @nn.nowrap
    def branch(self, x: jax.Array, name: str, *units: Unit) -> jax.Array:
        return self.chain(x, f"{name}_", *units, start=1)

    @nn.nowrap
    def pooled(self, x: jax.Array, name: str, width: int) -> jax.Array:
        x = average_pool(x, 3, 1, "centred", count_padding=True)
        return self.chain(x, f"{name}_pool", Unit(width))

    @nn.nowrap
    def fork(self, x: jax.Array, name: str) -> jax.Array:
        wide = self.chain(x, f"{name}a", Unit(384, (1, 3)))
        return join(wide, self.chain(x, f"{name}b", Unit(384, (3, 1))))


class InceptionResNetV2(Inception):
    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = self.stem(x, tuple(f"conv2d_{name}" for name in ("1a", "2a", "2b", "3b", "4a")))
        double = [Unit(64), Unit(96, 3), Unit(96, 3)]
        x = join(
            self.branches(x, "mixed_5b", [Unit(96)], [Unit(48), Unit(64, 5)], double),
            self.chain(average_pool(x, 3, 1, "centred"), "mixed_5b.branch3.1", Unit(64)),
        )
        small = [Unit(32)], [Unit(32), Unit(32, 3)], [Unit(32), Unit(48, 3), Unit(64, 3)]
        for index in range(10):
            x = nn.relu(x + 0.17 * self.residual(x, f"repeat.{index}", *small))

        reduction = [shrink(384)], [Unit(256), Unit(256, 3), shrink(384)]
        x = join(self.branches(x, "mixed_6a", *reduction), max_pool(x, 3, 2))
        medium = [Unit(192)], [Unit(128), Unit(160, WIDE), Unit(192, TALL)]
        for index in range(20):
            x = nn.relu(x + 0.1 * self.residual(x, f"repeat_1.{index}", *medium))

        short = [Unit(256), shrink(384)], [Unit(256), shrink(288)]
        long = [Unit(256), Unit(288, 3), shrink(320)]
        x = join(self.branches(x, "mixed_7a", *short, long), max_pool(x, 3, 2))
        large = [Unit(192)], [Unit(192), Unit(224, (1, 3)), Unit(256, (3, 1))]
        for index in range(9):
            x = nn.relu(x + 0.2 * self.residual(x, f"repeat_2.{index}", *large))
        return self.chain(x + self.residual(x, "block8", *large), "conv2d_7b", Unit(1536))

    @nn.nowrap
    def branches(self, x: jax.Array, name: str, *branches: list[Unit]) -> jax.Array:
        outputs = []
        for number, units in enumerate(branches):
            separator = "." if len(units) > 1 else ""
            outputs.append(self.chain(x, f"{name}.branch{number}{separator}", *units))
        return join(*outputs)

    @nn.nowrap
    def residual(self, x: jax.Array, name: str, *branches: list[Unit]) -> jax.Array:
        mixed = self.branches(x, name, *branches)
        return self.conv(mixed, f"{name}.conv2d", x.shape[-1], bias=True)
