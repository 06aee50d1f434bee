"""What a backbone is: its network, the input that it expects and the source of its weights."""

import dataclasses
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict

from bt_jax import identity, programs
from bt_jax.models.formats import Shapes
from bt_jax.models.layers import Network, Variables, as_map


class Normalization(NamedTuple):
    """Per RGB channel, for pixels that run from 0 to 1."""

    mean: tuple[float, ...]
    deviation: tuple[float, ...]

    def __call__(self, pixels: jax.Array) -> jax.Array:
        """Grey (n, h, w) or RGB (n, h, w, 3) pixels from 0 to 255, as the network takes them."""
        pixels = pixels[..., None] if pixels.ndim == 3 else pixels
        return (pixels / 255 - jnp.array(self.mean)) / jnp.array(self.deviation)


IMAGENET = Normalization((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
HALVES = Normalization((0.5,) * 3, (0.5,) * 3)
CAFFE = Normalization((123.68 / 255, 116.779 / 255, 103.939 / 255), (1 / 255,) * 3)
UNIT_RANGE = Normalization((0.0,) * 3, (1.0,) * 3)


class HubWeights(NamedTuple):
    """A repository on huggingface.co that holds `model.safetensors`."""

    repository: str


class UrlWeights(NamedTuple):
    url: str
    checksum: str  # "md5:..." or "sha256:..."


@dataclasses.dataclass(frozen=True)
class BackboneSpec:
    """How to build a backbone, and where its weights come from."""

    trunk: Network  # normalised (n, h, w, 3) images → the last feature map, or tokens
    top: nn.Module | None = None  # that map → ImageNet logits
    weights: HubWeights | UrlWeights | Path | None = None  # None: it is trained from scratch
    input_size: int = 224
    normalization: Normalization = IMAGENET
    licence: str = "unknown"
    smallest_input: int = 32
    gigamacs: float = 4.0  # multiply-adds for one image at `input_size`, for time estimates
    # Hub tags of this architecture that were trained with another normalisation.
    other_normalizations: Mapping[str, Normalization] = dataclasses.field(
        default_factory=dict, compare=False
    )


@functools.cache
def variable_shapes(
    module: nn.Module, input_shape: tuple[int, ...], code: str
) -> tuple[Shapes, tuple]:
    """The shapes of a module's variables, in the order in which it runs, and of its feature map.

    `code` identifies what the module calls, so that an edit to that is traced anew.
    """
    shapes: Shapes = {}

    def initialize() -> jax.Array:
        output, variables = module.init_with_output(jax.random.key(0), jnp.zeros(input_shape))
        # Read here, because a dict that leaves a JAX transformation has its keys sorted.
        layers: dict[tuple[str, ...], Shapes] = {}
        for key, array in flatten_dict(variables).items():
            layers.setdefault(key[1:-1] or key[1:], {})[key] = array.shape
        for layer in layers.values():
            shapes.update(layer)
        return as_map(output)

    return shapes, jax.eval_shape(initialize).shape


def network_code(spec: BackboneSpec, size: int) -> str:
    """A hash of what the backbone computes on images of this side.

    A user's network may read anything, so it is traced, with its gradient. Ours would take seconds
    to trace, and read only their own code.
    """
    source = identity.of_code(spec.trunk, spec.top)
    if source.is_ours:
        return source.digest

    def forward_and_back(key: jax.Array, images: jax.Array) -> Any:
        def train(variables: Variables) -> Any:
            trunk = spec.trunk.clone(training=True)
            output, statistics = trunk.apply(variables, images, rngs=key, mutable="batch_stats")
            return jnp.sum(output), statistics

        output, variables = spec.trunk.init_with_output(key, images)
        top = spec.top and spec.top.init_with_output(key, as_map(output))
        return output, top, jax.grad(train, has_aux=True, allow_int=True)(variables)

    images = jax.ShapeDtypeStruct((2, size, size, 3), jnp.float32)
    return programs.of_function(forward_and_back, jax.random.key(0), images)


def layout(spec: BackboneSpec, size: int = 0) -> tuple[Shapes, Shapes]:
    """The shapes of the trunk's variables and of the top's, by default at the spec's own size."""
    size = size or spec.input_size
    code = network_code(spec, size)
    trunk, feature_map = variable_shapes(spec.trunk, (1, size, size, 3), code)
    return trunk, {} if spec.top is None else variable_shapes(spec.top, feature_map, code)[0]
