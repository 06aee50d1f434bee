"""Losses for an image's class, and for where its tumour is."""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from bt_jax.models.locating import image_logits
from bt_jax.registry import Registry

# (n, classes) logits and (n, classes) targets, whose rows sum to 1 → (n,) losses.
Loss = Callable[[jax.Array, jax.Array], jax.Array]

TUMOUR_WEIGHT = 5  # of a tumour's patch beside one of background, since they are so few
MARGIN = 1 / 8  # of the side: so far past its mask, a tumour may still cause swelling


def focal(logits: jax.Array, targets: jax.Array, gamma: float = 2.0) -> jax.Array:
    """−Σ t (1 − p)^γ log p (Lin et al., 2017). Optax has it only for sigmoids."""
    logs = jax.nn.log_softmax(logits)
    return -(targets * (-jnp.expm1(logs)) ** gamma * logs).sum(-1)


LOSSES = Registry[Loss]("train.loss", cross_entropy=optax.softmax_cross_entropy, focal=focal)


def covered(masks: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """(n, h, w) masks from 0 to 255 → the share of each patch of `shape` that they cover."""
    return jax.image.resize(masks.astype(jnp.float32), shape, "linear") / 255


def pointed_logits(
    patches: jax.Array, masks: jax.Array, labels: jax.Array, background: int
) -> jax.Array:
    """`image_logits`, where an image's own class finds evidence only within its mask, if any.

    Else a tumour that is hard to see would teach the head to see one anywhere in such a scan.
    """
    tumour = covered(masks, patches.shape[:3])
    inside = tumour >= tumour.max((1, 2), keepdims=True) / 2
    is_own = jnp.arange(patches.shape[-1]) == labels[:, None, None, None]
    return image_logits(patches, background, inside[..., None] | ~is_own)


def healthy_loss(patches: jax.Array, masks: jax.Array, background: int) -> jax.Array:
    """The mean cross-entropy of "nothing found" for each scan without the area around its mask.

    These are the only tumour-free views that come from the same scanners as the tumours.
    """
    tumour = covered(masks, patches.shape[:3])
    window = 2 * round(MARGIN * patches.shape[1]) + 1
    is_far = nn.max_pool(tumour[..., None], (window, window), padding="SAME") < 0.05
    is_usable = ~is_far.all((1, 2, 3)) & is_far.any((1, 2, 3))
    logits = image_logits(patches, background, is_far | ~is_usable[:, None, None, None])
    return -(jax.nn.log_softmax(logits)[:, background] * is_usable).mean()


def mask_loss(feature_map: jax.Array, masks: jax.Array) -> jax.Array:
    """The KL divergence from where the tumour is to where the features' energy is."""
    energy = jnp.square(feature_map.astype(jnp.float32)).mean(-1) + 1e-6
    tumour = covered(masks, energy.shape)
    tumour /= jnp.maximum(tumour.sum((1, 2), keepdims=True), 1e-9)
    shares = energy / energy.sum((1, 2), keepdims=True)
    return optax.kl_divergence(jnp.log(shares), tumour).sum(1).mean()


def patch_loss(
    patches: jax.Array, masks: jax.Array, labels: jax.Array, background: int
) -> jax.Array:
    """The mean cross-entropy of (n, rows, columns, kinds) logits against the masks.

    An image of the class `background` is all background. Any other without a mask adds nothing.
    """
    logs, is_clear = jax.nn.log_softmax(patches), (labels == background)[:, None, None]
    tumour = jnp.where(is_clear, 0, covered(masks, patches.shape[:3]))
    own = jnp.take_along_axis(logs, labels[:, None, None, None], -1)[..., 0]
    losses = -TUMOUR_WEIGHT * tumour * own - (1 - tumour) * logs[..., background]
    return (losses * (is_clear | tumour.any((1, 2), keepdims=True))).mean()
