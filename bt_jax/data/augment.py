"""Random changes to a batch of grey images, as a pure function that runs inside the train step."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.ndimage import map_coordinates

from bt_jax.settings import AugmentSettings

FIELD_KNOTS, BLUR_DEVIATION = 4, 1.2  # along each side; pixels


def blurred(image: jax.Array) -> jax.Array:
    def along(length: int) -> np.ndarray:
        distances = np.arange(length) - np.arange(length)[:, None]
        weights = np.exp(-0.5 * np.square(distances / BLUR_DEVIATION)).round(6)
        return weights / weights.sum(1, keepdims=True)

    return along(image.shape[0]) @ image @ along(image.shape[1]).T


def as_another_scanner(image: jax.Array, key: jax.Array, settings: AugmentSettings) -> jax.Array:
    """An uneven coil, another tone curve, another resolution, and noise."""
    field_key, noise_key, key = jax.random.split(key, 3)
    gamma, sharpness, noise = jax.random.uniform(key, (3,), minval=-1.0)
    if settings.bias_field:
        knots = settings.bias_field * jax.random.normal(field_key, (FIELD_KNOTS, FIELD_KNOTS))
        image *= jnp.exp(jax.image.resize(knots, image.shape, "cubic"))
    if settings.gamma:
        image = 255 * jnp.clip(image / 255, 0, 1) ** jnp.exp(settings.gamma * gamma)
    if settings.sharpness:
        image += settings.sharpness * sharpness * (image - blurred(image))
    if settings.noise:
        deviation = 255 * settings.noise * jnp.maximum(noise, 0)
        image += deviation * jax.random.normal(noise_key, image.shape)
    return image


def augment_one(image: jax.Array, key: jax.Array, settings: AugmentSettings) -> jax.Array:
    *geometry, light, contrast, chance, softness = jax.random.uniform(key, (12,), minval=-1.0)
    angle, shear, zoom_y, zoom_x, shift_y, shift_x, flip_y, flip_x = geometry
    angle, shear = jnp.radians(angle * settings.rotation), jnp.radians(shear * settings.shear)
    rotation = jnp.array([[jnp.cos(angle), -jnp.sin(angle)], [jnp.sin(angle), jnp.cos(angle)]])
    shearing = jnp.array([[1, -jnp.sin(shear)], [0, jnp.cos(shear)]])
    can_flip = jnp.array([settings.vertical_flip, settings.horizontal_flip])
    signs = jnp.where(can_flip & (jnp.array([flip_y, flip_x]) < 0), -1, 1)
    scales = signs * (1 + settings.zoom * jnp.array([zoom_y, zoom_x]))
    matrix = jnp.matmul(rotation, shearing, precision="highest") * scales

    sides = jnp.array(image.shape)
    centre = (sides - 1) / 2
    origin = centre + settings.shift * sides * jnp.array([shift_y, shift_x])
    rows, columns = jnp.indices(image.shape) - centre[:, None, None]
    sources = [matrix[axis, 0] * rows + matrix[axis, 1] * columns + origin[axis] for axis in (0, 1)]
    # Interpolation blurs, and a network that has seen only blurred slices misreads sharp ones. So
    # half of the images take each pixel from its nearest source.
    sources = [jnp.where(softness < 0, jnp.round(source), source) for source in sources]
    changed = map_coordinates(image, sources, order=1, mode=settings.fill)

    darkest, brightest = settings.brightness
    changed *= darkest + (brightest - darkest) * (light + 1) / 2
    changed += settings.contrast * contrast * (changed - changed.mean())
    changed = as_another_scanner(changed, jax.random.fold_in(key, 1), settings)
    return jnp.where((chance + 1) / 2 < settings.probability, jnp.clip(changed, 0, 255), image)


def augment(images: jax.Array, key: jax.Array, settings: AugmentSettings) -> jax.Array:
    """(n, h, w) pixels from 0 to 255 → the same as floats, each image changed in its own way."""
    keys = jax.random.split(key, len(images))
    return jax.vmap(augment_one, (0, 0, None))(images.astype(jnp.float32), keys, settings)


def without_lighting(settings: AugmentSettings) -> AugmentSettings:
    """For masks: with an image's key, these move a mask as the image moves."""
    off = dict.fromkeys(("contrast", "bias_field", "gamma", "sharpness", "noise"), 0.0)
    return dataclasses.replace(settings, brightness=(1.0, 1.0), **off)  # type: ignore[arg-type]
