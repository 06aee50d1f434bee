"""A backbone's trunk with a head on it. Its variables are {"trunk": ..., "head": ...}."""

import dataclasses
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from bt_jax.models.head import Head, HeadOutput, pool
from bt_jax.models.layers import LinearTop, Variables, as_map
from bt_jax.models.locating import LocatingHead
from bt_jax.models.spec import BackboneSpec, Normalization, variable_shapes
from bt_jax.settings import HeadSettings

DARKEST_TISSUE = 8  # grey levels; a nearly black centre must not magnify the noise


class Training(NamedTuple):
    """What a forward pass needs in training."""

    key: jax.Array  # for dropout
    frozen: frozenset[str] | None  # layers of the trunk; None is all of them
    dropout: jax.Array | None = None  # (): in place of the head's own rate


class Pass(NamedTuple):
    output: HeadOutput
    feature_map: Any  # (n, rows, columns, channels); one patch, from averaged embeddings
    statistics: Variables  # batch statistics after this batch; empty in prediction


def on_tissue_scale(pixels: jax.Array) -> jax.Array:
    """(n, h, w) → (n, h, w, 3) on a log scale, where the median of each central half is near 0."""
    _, height, width = pixels.shape
    centre = pixels[:, height // 4 : -(height // 4) : 4, width // 4 : -(width // 4) : 4]
    tissue = jnp.maximum(jnp.median(centre, (1, 2), keepdims=True), DARKEST_TISSUE)
    return (3 * (jnp.log1p(pixels / tissue) - 0.6))[..., None].repeat(3, -1)


def run(
    module: nn.Module, variables: Variables, key: jax.Array | None, *inputs: Any
) -> tuple[Any, Any]:
    """A module's output and its new batch statistics. Only training has a key."""
    if key is None:
        return module.apply(variables, *inputs), {}
    return module.apply(variables, *inputs, mutable="batch_stats", rngs={"dropout": key})


@dataclasses.dataclass(frozen=True)
class Classifier:
    backbone: str  # its name
    spec: BackboneSpec
    code: str  # the spec's `network_code`, so that neither `jit` nor the store misses an edit
    input_size: int
    normalization: Normalization
    head: HeadSettings | None  # None keeps the ImageNet top
    classes: int
    centred: bool = False  # subtract each image's own mean
    tissue_scale: bool = False  # `on_tissue_scale`, in place of the normalisation
    mirrored: bool = False  # average each feature map with that of the mirror image
    background: int = 0  # see `LocatingHead`

    def description(self) -> dict[str, Any]:
        """Every field but the backbone's code, as plain values."""
        fields = {name: x for name, x in vars(self).items() if name not in ("spec", "code")}
        return fields | {"head": self.head and dataclasses.asdict(self.head)}

    @property
    def pooling(self) -> str:
        if self.head is not None:
            return self.head.pooling
        return "average" if isinstance(self.spec.top, LinearTop) else "flatten"

    def network_input(self, pixels: jax.Array, dtype: str) -> jax.Array:
        x = on_tissue_scale(pixels) if self.tissue_scale else self.normalization(pixels)
        return (x - x.mean((1, 2, 3), keepdims=True) if self.centred else x).astype(dtype)

    def run_trunk(
        self, trunk: Variables, pixels: jax.Array, dtype: str, training: Training | None = None
    ) -> tuple[jax.Array, Variables]:
        """The feature map of grey (n, size, size) pixels, and the new batch statistics."""
        module, key = self.spec.trunk, None
        if training:
            frozen, key = training.frozen, jax.random.fold_in(training.key, 1)
            module = module.clone(training=frozen is not None, frozen=frozen or frozenset())
        if self.mirrored:
            pixels = jnp.stack([pixels, pixels[:, :, ::-1]], 1).reshape(-1, *pixels.shape[1:])
        output, statistics = run(module, trunk, key, self.network_input(pixels, dtype))
        maps = as_map(output)
        if self.mirrored:
            pairs = maps.reshape(-1, 2, *maps.shape[1:])
            maps = (pairs[:, 0] + pairs[:, 1, :, ::-1]) / 2
        return maps, statistics

    def embed(self, feature_map: jax.Array) -> jax.Array:
        """(n, values): all that the head needs, in the form in which it is stored."""
        return pool(feature_map, self.pooling)

    def unfold(self, embeddings: jax.Array) -> jax.Array:
        """The feature map that embeddings stand for."""
        shape = (1, 1, -1) if self.pooling == "average" else self.trunk_layout()[1][1:]
        return embeddings.reshape(len(embeddings), *shape)

    def head_module(self, feature_map: jax.Array, training: Training | None) -> tuple:
        """The head, and what it is called with."""
        values = feature_map.astype(jnp.float32)
        if self.head is None:
            return self.spec.top, values
        if self.pooling == "locate":
            return LocatingHead(self.head, self.classes, self.background, bool(training)), values
        dropout = training and training.dropout
        return Head(self.head, self.classes, bool(training)), self.embed(values), dropout

    def run_head(
        self, head: Variables, feature_map: jax.Array, training: Training | None = None
    ) -> tuple[HeadOutput, Variables]:
        module, *inputs = self.head_module(feature_map, training)
        output, statistics = run(module, head, training.key if training else None, *inputs)
        return HeadOutput(output, output) if self.head is None else output, statistics

    def apply(
        self,
        variables: Variables,
        inputs: jax.Array,
        dtype: str = "float32",
        training: Training | None = None,
    ) -> Pass:
        """The forward pass, from grey (n, size, size) pixels or from (n, values) embeddings."""
        statistics = {}
        if inputs.ndim == 3:
            maps, statistics["trunk"] = self.run_trunk(variables["trunk"], inputs, dtype, training)
        else:
            maps = self.unfold(inputs)
        output, statistics["head"] = self.run_head(variables["head"], maps, training)
        return Pass(output, maps, statistics)

    def trunk_layout(self) -> tuple[dict, tuple]:
        shape = 1, self.input_size, self.input_size, 3
        return variable_shapes(self.spec.trunk, shape, self.code)

    def initial_head(self, key: jax.Array) -> Variables:
        module, *inputs = self.head_module(jnp.zeros(self.trunk_layout()[1]), None)
        return dict(jax.jit(module.init)(key, *inputs))

    def leading_layers(self, count: int, share: float = 0.0) -> frozenset[str]:
        """The layers up to the trunk's first `count` kernels, or that `share`, with their norms."""
        if not (count or share):  # the layout takes seconds to trace
            return frozenset()
        keys = list(self.trunk_layout()[0])
        count = max(count, round(share * sum(key[-1] == "kernel" for key in keys)))
        layers, seen = set(), 0
        for key in keys:
            seen += key[-1] == "kernel"
            if seen > count:
                break
            layers.add(key[1])
        return frozenset(layers)
