"""Where a network sees its answer: a locating head's own map, or else Grad-CAM."""

import cv2
import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import softmax

from bt_jax.data.crop import outlines
from bt_jax.models.classifier import Classifier
from bt_jax.models.layers import Variables

OUTLINE_LEVEL = 0.5


@jax.jit(static_argnums=0)
def grad_cam(
    classifier: Classifier, head: Variables, feature_map: jax.Array, direction: jax.Array
) -> jax.Array:
    """One (rows, columns, channels) map's evidence for `logits · direction`, from 0 to 1.

    This is Selvaraju et al. (2017). It uses logits, because a confident softmax has no gradient.
    """

    def score(values: jax.Array) -> jax.Array:
        return classifier.run_head(head, values[None])[0].logits[0] @ direction

    evidence = feature_map @ jax.grad(score)(feature_map).mean((0, 1))
    # Where nothing speaks for the class, show what speaks least against it.
    evidence = jnp.where(evidence.max() > 0, jnp.maximum(evidence, 0), evidence - evidence.min())
    return jnp.where(evidence.max() > 0, evidence / evidence.max(), 1)


def tumour_map(patches: np.ndarray, background: int) -> np.ndarray:
    """(..., rows, columns, kinds) logits → each patch's probability of not being background."""
    return 1 - softmax(patches, -1)[..., background]


def overlay(image: np.ndarray, heat: np.ndarray, outlined: bool = False) -> np.ndarray:
    """RGB: the grey image, tinted where the heat is, and perhaps with a line where it is a half."""
    colours = cv2.applyColorMap((255 * heat).astype(np.uint8), cv2.COLORMAP_TURBO)[..., ::-1]
    opacity = 0.55 * heat[..., None]
    picture = (image[..., None] * (1 - opacity) + colours * opacity).astype(np.uint8, order="C")
    if outlined:
        lines = outlines((heat >= OUTLINE_LEVEL).astype(np.uint8))
        cv2.drawContours(picture, lines, -1, (255, 255, 255), max(image.shape) // 256 + 1)
    return picture
