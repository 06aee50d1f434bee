"""DINOv2 (Oquab et al., 2024), a vision transformer, as the transformers library has it."""

import cv2
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from bt_jax.models.layers import SMALL_NORMAL, Network

PATCH, HEAD_WIDTH = 14, 64
TRAINED_SIDE = 37  # patches along a side, for which the positions were learned


def resampling(side: int) -> np.ndarray:
    """(side, TRAINED_SIDE) weights. OpenCV's cubic is PyTorch's, which JAX's own is not."""
    identity = np.eye(TRAINED_SIDE, dtype=np.float32)
    return cv2.resize(identity, (TRAINED_SIDE, side), interpolation=cv2.INTER_CUBIC)


class DINOv2(Network):
    """Its feature map holds the patches' tokens. Pixels past the last whole patch are not seen."""

    width: int = 384
    depth: int = 12
    epsilon: float = 1e-6

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        batch, rows, columns = len(x), x.shape[1] // PATCH, x.shape[2] // PATCH
        x = self.tokens(x, rows, columns)
        for index in range(self.depth):
            name = f"encoder.layer.{index}"
            y = self.attention(self.layer_norm(x, f"{name}.norm1"), f"{name}.attention")
            x += self.layer_scale(y, f"{name}.layer_scale1.lambda1", 1.0)
            y = self.perceptron(self.layer_norm(x, f"{name}.norm2"), f"{name}.mlp")
            x += self.layer_scale(y, f"{name}.layer_scale2.lambda1", 1.0)
        return self.layer_norm(x, "layernorm")[:, 1:].reshape(batch, rows, columns, self.width)

    @nn.nowrap
    def tokens(self, x: jax.Array, rows: int, columns: int) -> jax.Array:
        """The class token, then the patches, each with its position."""

        def learned(name: str, *shape: int) -> jax.Array:
            return self.param(f"embeddings.{name}", SMALL_NORMAL, (*shape, self.width))

        learned("mask_token", 1)  # in the checkpoint, though only pretraining uses it
        first, positions = learned("cls_token", 1, 1), learned("position_embeddings", 1, 1370)
        grid = positions[0, 1:].reshape(TRAINED_SIDE, TRAINED_SIDE, self.width)
        grid = jnp.einsum("ri,cj,ijw->rcw", resampling(rows), resampling(columns), grid)
        name = "embeddings.patch_embeddings.projection"
        patches = self.conv(x, name, self.width, PATCH, PATCH, "valid", bias=True) + grid
        first = jnp.broadcast_to(first + positions[:, :1], (len(x), 1, self.width))
        return jnp.concatenate([first, patches.reshape(len(x), -1, self.width)], 1).astype(x.dtype)

    @nn.nowrap
    def attention(self, x: jax.Array, name: str) -> jax.Array:
        queries, keys, values = (
            self.dense(x, f"{name}.attention.{part}", self.width)
            .reshape(*x.shape[:2], -1, HEAD_WIDTH)
            .swapaxes(1, 2)
            for part in ("query", "key", "value")
        )
        scores = (queries * HEAD_WIDTH**-0.5) @ keys.mT
        mixed = jax.nn.softmax(scores.astype(jnp.float32)).astype(x.dtype) @ values
        return self.dense(mixed.swapaxes(1, 2).reshape(x.shape), f"{name}.output.dense", self.width)
