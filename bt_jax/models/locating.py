"""A head that must point at what it names: it classifies each patch against background."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp

from bt_jax.models.head import HeadOutput
from bt_jax.models.layers import Conv
from bt_jax.settings import HeadSettings

WIDTH = 96
FINER = 2  # patches along a side of each of the feature map's, since many tumours are smaller
# A class beats "nothing found" once its odds, averaged over the patches, pass e to the minus this.
LOG_ODDS_OFFSET = 2.5


def image_logits(patches: jax.Array, background: int, where: jax.Array | None = None) -> jax.Array:
    """(n, rows, columns, kinds) → (n, kinds): the log of each kind's mean odds against background.

    Patches outside `where` give no evidence.
    """
    odds = jax.nn.logsumexp(patches - patches[..., background, None], (1, 2), where=where)
    logits = odds - math.log(patches.shape[1] * patches.shape[2]) + LOG_ODDS_OFFSET
    return logits.at[:, background].set(0)


class LocatingHead(nn.Module):
    settings: HeadSettings
    classes: int
    background: int  # the class that means "nothing found", or `classes` if there is none
    training: bool = False

    @nn.compact
    def __call__(self, x: jax.Array) -> HeadOutput:
        """From a (n, rows, columns, channels) feature map."""
        x = nn.Dropout(self.settings.input_dropout, deterministic=not self.training)(x)
        x = nn.LayerNorm(name="norm")(x)  # backbones differ in the scale of their features
        x = nn.gelu(nn.Dense(WIDTH, name="narrow")(x))
        x = nn.gelu(Conv(WIDTH, (3, 3), use_bias=True, name="neighbours")(x))
        batch, rows, columns, _ = x.shape
        kinds, small = max(self.classes, self.background + 1), nn.initializers.normal(0.01)
        parts = nn.Dense(FINER * FINER * kinds, kernel_init=small, name="output")(x)
        parts = parts.reshape(batch, rows, columns, FINER, FINER, kinds).swapaxes(2, 3)
        patches = parts.reshape(batch, FINER * rows, FINER * columns, kinds)
        # Most patches are background, and so they start out.
        patches += LOG_ODDS_OFFSET * (jnp.arange(kinds) == self.background)
        logits = image_logits(patches, self.background)[:, : self.classes]
        return HeadOutput(logits, x.mean((1, 2)), jnp.zeros(()), patches)
