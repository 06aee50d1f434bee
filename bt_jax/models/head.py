"""The classification head that every paper puts on its backbones."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from bt_jax.models.layers import BatchNorm
from bt_jax.settings import HeadSettings


class HeadOutput(NamedTuple):
    logits: Any  # (n, classes)
    hidden: Any  # (n, units): the layer before the output
    penalty: Any = None  # (): the regularisers, as Keras adds them to the loss
    patches: Any = None  # (n, rows, columns, kinds): a locating head's logits for each patch


def pool(feature_map: jax.Array, pooling: str) -> jax.Array:
    """(n, rows, columns, channels) → (n, channels) for "average", else all values in a row."""
    values = feature_map.astype(jnp.float32)
    return values.mean((1, 2)) if pooling == "average" else values.reshape(len(values), -1)


class Head(nn.Module):
    settings: HeadSettings
    classes: int
    training: bool = False

    @nn.compact
    def __call__(self, x: jax.Array, dropout: jax.Array | None = None) -> HeadOutput:
        """A traced `dropout`, which Flax's layer cannot take, lets one vmap try many rates."""
        settings, penalty = self.settings, jnp.zeros(())
        if settings.standardize:
            x = BatchNorm(self.training, name="standardize")(x)
        x = nn.Dropout(settings.input_dropout, deterministic=not self.training)(x)
        for number, units in enumerate(settings.units):
            dense = nn.Dense(units, name=f"hidden{number}")
            x = nn.relu(dense(x))
            weights = dense.variables["params"]
            if settings.kernel_l2 or settings.bias_l1 or settings.activity_l1:
                penalty += (
                    settings.kernel_l2 * jnp.square(weights["kernel"]).sum()
                    + settings.bias_l1 * jnp.abs(weights["bias"]).sum()
                    + settings.activity_l1 * x.sum(1).mean()
                )
            if settings.batch_norm:
                x = BatchNorm(self.training, 1e-3, momentum=0.99, name=f"norm{number}")(x)
            if dropout is None:
                x = nn.Dropout(settings.dropout, deterministic=not self.training)(x)
            else:
                x *= jax.random.bernoulli(self.make_rng("dropout"), 1 - dropout, x.shape) / (
                    1 - dropout
                )
        # A small start keeps the first gradients from wrecking a pretrained backbone.
        output = nn.Dense(self.classes, kernel_init=nn.initializers.normal(0.01), name="output")
        return HeadOutput(output(x), x, penalty)
