"""A backbone's trunk with a head on it. Its variables are {"trunk": ..., "head": ...}."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from bt_jax.models.head import Head, HeadOutput, pool
from bt_jax.models.layers import LinearTop, Variables
from bt_jax.models.registry import find_spec
from bt_jax.models.spec import BackboneSpec, Normalization, variable_shapes
from bt_jax.settings import HeadSettings, from_dict


@dataclasses.dataclass(frozen=True)
class Classifier:
    backbone: str
    input_size: int
    normalization: Normalization
    centred: bool  # subtract each image's own mean
    head: HeadSettings | None  # None keeps the ImageNet top
    classes: int
    mirrored: bool = False  # average each feature map with that of the mirror image

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "Classifier":
        head = values["head"] and from_dict(HeadSettings, values["head"])
        normalization = Normalization(*map(tuple, values["normalization"]))
        return dataclasses.replace(cls(**values), head=head, normalization=normalization)

    @property
    def spec(self) -> BackboneSpec:
        return find_spec(self.backbone)

    @property
    def pooling(self) -> str:
        if self.head is not None:
            return self.head.pooling
        return "average" if isinstance(self.spec.top, LinearTop) else "flatten"

    def network_input(self, pixels: jax.Array, dtype: str) -> jax.Array:
        x = self.normalization(pixels)
        return (x - x.mean((1, 2, 3), keepdims=True) if self.centred else x).astype(dtype)

    def feature_map(self, trunk: Variables, pixels: jax.Array, dtype: str = "float32") -> jax.Array:
        if self.mirrored:
            pairs = jnp.stack([pixels, pixels[:, :, ::-1]], 1).reshape(-1, *pixels.shape[1:])
            maps = dataclasses.replace(self, mirrored=False).feature_map(trunk, pairs, dtype)
            maps = maps.reshape(len(pixels), 2, *maps.shape[1:])
            return (maps[:, 0] + maps[:, 1, :, ::-1]) / 2
        return jnp.asarray(self.spec.trunk.apply(trunk, self.network_input(pixels, dtype)))

    def embed(self, feature_map: jax.Array) -> jax.Array:
        """What the head takes."""
        return pool(feature_map, self.pooling)

    def classify(self, head: Variables, embedding: jax.Array) -> HeadOutput:
        if self.head is not None:
            return HeadOutput(*Head(self.head, self.classes).apply(head, embedding))
        assert self.spec.top is not None
        shape = (1, 1, -1) if self.pooling == "average" else self.trunk_layout()[1][1:]
        logits = jnp.asarray(self.spec.top.apply(head, embedding.reshape(len(embedding), *shape)))
        return HeadOutput(logits, logits, jnp.zeros(()))

    def trunk_layout(self) -> tuple[dict, tuple]:
        return variable_shapes(self.spec.trunk, (1, self.input_size, self.input_size, 3))

    def initial_head(self, key: jax.Array) -> Variables:
        assert self.head is not None
        embedding = self.embed(jnp.zeros(self.trunk_layout()[1]))
        return dict(jax.jit(Head(self.head, self.classes).init)(key, embedding))

    def leading_layers(self, convolutions: int) -> frozenset[str]:
        """The trunk's first convolutions, with the norms that come before the next one."""
        if not convolutions:  # the layout takes seconds to trace
            return frozenset()
        layers, seen = set(), 0
        for _, layer, *_, tensor in self.trunk_layout()[0]:
            seen += tensor == "kernel"
            if seen > convolutions:
                break
            layers.add(layer)
        return frozenset(layers)
