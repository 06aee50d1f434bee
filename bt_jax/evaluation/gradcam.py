"""Grad-CAM (Selvaraju et al., 2017), from logits: a confident softmax has no gradient left."""

import cv2
import jax
import jax.numpy as jnp
import numpy as np

from bt_jax.data.crop import Box
from bt_jax.models.classifier import Classifier
from bt_jax.models.layers import Variables


@jax.jit(static_argnums=0)
def grad_cam(
    classifier: Classifier, head: Variables, feature_map: jax.Array, direction: jax.Array
) -> jax.Array:
    """One (rows, columns, channels) map's evidence for `logits · direction`, from 0 to 1."""

    def score(values: jax.Array) -> jax.Array:
        return classifier.classify(head, classifier.embed(values[None])).logits[0] @ direction

    evidence = feature_map @ jax.grad(score)(feature_map).mean((0, 1))
    # Where nothing speaks for the class, show what speaks least against it.
    evidence = jnp.where(evidence.max() > 0, jnp.maximum(evidence, 0), evidence - evidence.min())
    return jnp.where(evidence.max() > 0, evidence / evidence.max(), 1)


def place(cam: np.ndarray, box: Box, shape: tuple[int, ...]) -> np.ndarray:
    """A map of the crop, laid back on the whole image."""
    canvas = np.zeros(shape, np.float32)
    box.cut(canvas)[:] = cv2.resize(cam, box.cut(canvas).shape[::-1])
    return canvas


def overlay(image: np.ndarray, heat: np.ndarray) -> np.ndarray:
    """RGB: the grey image, tinted where the heat is."""
    colours = cv2.applyColorMap((255 * heat).astype(np.uint8), cv2.COLORMAP_TURBO)[..., ::-1]
    opacity = 0.55 * heat[..., None]
    return (image[..., None] * (1 - opacity) + colours * opacity).astype(np.uint8)
