"""A backbone with its weights."""

import dataclasses
import math
import os
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from flax.traverse_util import unflatten_dict
from jax.typing import ArrayLike

from bt_jax.compiling import tuned_jit
from bt_jax.errors import UserError
from bt_jax.models.layers import Variables, as_map
from bt_jax.models.registry import find_spec
from bt_jax.models.spec import BackboneSpec, layout, network_code, variable_shapes
from bt_jax.models.weights import converted_folder, load_variables

CNN_TENSORS = {"kernel", "bias", "scale", "mean", "variance"}
PARTS = "trunk", "top"


@struct.dataclass
class Backbone:
    """A pytree whose methods take uint8 images, RGB (n, h, w, 3) or grey (n, h, w), as they are."""

    spec: BackboneSpec = struct.field(pytree_node=False)
    trunk: Variables
    top: Variables
    code: str = struct.field(pytree_node=False, default="")  # so that `jit` notices an edit

    @tuned_jit()
    def feature_map(self, images: ArrayLike) -> jax.Array:
        """The last feature map, (n, rows, columns, channels)."""
        pixels, smallest = jnp.asarray(images), self.spec.smallest_input
        if pixels.ndim not in (3, 4) or pixels.shape[3:] not in ((), (1,), (3,)):
            raise UserError(f"Images must be (n, h, w, 3) or (n, h, w), not {pixels.shape}.")
        if pixels.dtype != jnp.uint8:
            raise UserError(f"Images must be uint8, from 0 to 255, not {pixels.dtype}.")
        if min(pixels.shape[1:3]) < smallest:
            raise UserError(f"This network needs images of at least {smallest}×{smallest}.")
        with jax.default_matmul_precision("highest"):  # GPUs would round to TF32
            inputs = self.spec.normalization(pixels)
            return as_map(jnp.asarray(self.spec.trunk.apply(self.trunk, inputs)))

    def features(self, images: ArrayLike) -> jax.Array:
        """The last feature map's average, (n, channels)."""
        return self.feature_map(images).mean((1, 2))

    @tuned_jit()
    def logits(self, images: ArrayLike) -> jax.Array:
        """ImageNet logits, (n, 1000)."""
        if self.spec.top is None:
            raise UserError("This network has no ImageNet classifier, so it has no such logits.")
        with jax.default_matmul_precision("highest"):
            return jnp.asarray(self.spec.top.apply(self.top, self.feature_map(images)))


def random_variables(spec: BackboneSpec, part: str, size: int, seed: int) -> Variables:
    """New variables for the "trunk" or the "top", for images of this side.

    A plain CNN gets He-normal kernels and neutral norms, drawn in NumPy, because its initialisers
    would compile for a minute. Any other network is left to its own initialisers.
    """
    shapes, generator = layout(spec, size)[part == "top"], np.random.default_rng(seed)

    def draw(name: str, shape: tuple[int, ...]) -> np.ndarray:
        if name == "kernel":
            deviation = math.sqrt(math.prod(shape[:-1]) / 2)
            return generator.standard_normal(shape, np.float32) / deviation
        return np.full(shape, name in ("scale", "variance"), np.float32)

    has_dense_layers = any(key[-1] == "kernel" and len(shapes[key]) != 4 for key in shapes)
    if {key[-1] for key in shapes} <= CNN_TENSORS and (part == "top" or not has_dense_layers):
        return unflatten_dict({key: draw(key[-1], shape) for key, shape in shapes.items()})
    module, shape = getattr(spec, part), (1, size, size, 3)
    if part == "top":
        shape = variable_shapes(spec.trunk, shape, network_code(spec, size))[1]
    inputs = jax.ShapeDtypeStruct(shape, jnp.float32)
    return jax.device_get(dict(module.lazy_init(jax.random.key(seed), inputs)))


def load_backbone(
    name: str, weights: str | os.PathLike | None = None, random_seed: int | None = None
) -> Backbone:
    """A backbone by `NAME` or `NAME.TAG`, with its published weights.

    `weights` is a local checkpoint to use in their place. Weights are random only where
    `random_seed` asks for that, or for a network that has no published ones.
    """
    spec = find_spec(name)
    if weights is not None:
        spec = dataclasses.replace(spec, weights=Path(weights))
    if random_seed is not None or spec.weights is None:
        trunk, top = (random_variables(spec, p, spec.input_size, random_seed or 0) for p in PARTS)
    else:
        folder = converted_folder(spec)
        trunk, top = (load_variables(folder / f"{part}.safetensors") for part in PARTS)
    return jax.device_put(Backbone(spec, trunk, top, network_code(spec, spec.input_size)))
