"""Finding near-copies. Each image has two fingerprints, and a match in either makes a copy.

The *head* fingerprint holds the low frequencies of the head's crop. It survives resizing,
recompression, re-cropping, flips and quarter turns. The *disc* fingerprint holds fine detail on
rings about the image's centre. It survives any rotation, clipped brightness and speckle.
"""

from collections.abc import Iterator

import cv2
import jax
import jax.numpy as jnp
import numpy as np
import scipy.fft

from bt_jax.data.crop import Box, resize

# Between different DS1 patients the highest correlations are 0.964 (head) and 0.80 (disc).
HEAD_THRESHOLD, DISC_THRESHOLD, FRAME_THRESHOLD = 0.97, 0.85, 0.99
FREQUENCIES, RINGS, HARMONICS = 24, 16, 24
DISC_CANDIDATES = 8
BLOCK = 1024

RADII = (np.arange(RINGS) + 1.5) / (RINGS + 1) * 46
RING_POINTS = RADII[:, None] * np.exp(2j * np.pi * np.arange(128) / 128) + 47.5 * (1 + 1j)
RING_X, RING_Y = RING_POINTS.real.astype(np.float32), RING_POINTS.imag.astype(np.float32)

Pairs = tuple[np.ndarray, np.ndarray]


def quantize(values: np.ndarray) -> np.ndarray:
    # The floor keeps a blank image's rounding noise from becoming a pattern.
    return np.rint(values * (127 / max(np.abs(values).max(), 1.0))).astype(np.int8)


def low_frequencies(image: np.ndarray, count: int) -> np.ndarray:
    spectrum = cv2.dct(image.astype(np.float32))[:count, :count]
    spectrum[0, 0] = 0  # without the mean, a cosine is a correlation
    return quantize(spectrum)


def head_fingerprint(thumbnail: np.ndarray, head: Box) -> np.ndarray:
    return low_frequencies(resize(head.cut(thumbnail), 48), FREQUENCIES)


def frame_fingerprints(icons: np.ndarray) -> np.ndarray:
    """Like a head's but uncropped, for the few copies in which a faint neck moves the crop."""
    return np.stack([low_frequencies(icon, 16) for icon in icons])


def disc_fingerprint(thumbnail: np.ndarray) -> np.ndarray:
    def blur(image: np.ndarray, sigma: float) -> np.ndarray:
        return cv2.GaussianBlur(image, (0, 0), sigma)

    small = resize(cv2.medianBlur(thumbnail, 3), 96).astype(np.float32)
    small = (small - small.mean()) / (small.std() + 1e-3)
    detail = blur(small, 1) - blur(small, 3)
    detail /= np.sqrt(blur(detail * detail, 4)) + 0.05  # else the skull would outweigh the brain
    rings = cv2.remap(detail, RING_X, RING_Y, cv2.INTER_LINEAR) * np.sqrt(RADII)[:, None]
    spectrum = scipy.fft.rfft(rings)[:, 1 : HARMONICS + 1]
    return quantize(np.dstack([spectrum.real, spectrum.imag]))


@jax.jit
def head_correlations(first: jax.Array, second: jax.Array) -> jax.Array:
    """Each pair's best correlation over the eight flips and quarter turns.

    A flip changes the sign of the odd frequencies along its axis, so one product for each of the
    four parities gives all four flips. The values are small integers, so every platform agrees.
    """
    first, second = first.astype(jnp.float32), second.astype(jnp.float32)

    def best_flip(turned: jax.Array) -> jax.Array:
        even, across, down, both = (
            jnp.tensordot(
                turned[:, row::2, column::2], second[:, row::2, column::2], ([1, 2], [1, 2])
            )
            for row in (0, 1)
            for column in (0, 1)
        )
        return even + jnp.maximum(abs(across + down) + both, abs(across - down) - both)

    rows, columns = (jnp.sqrt(jnp.maximum(jnp.square(x).sum((1, 2)), 1)) for x in (first, second))
    return jnp.maximum(best_flip(first), best_flip(first.mT)) / jnp.outer(rows, columns)


def blocks(array: np.ndarray) -> list[tuple[int, np.ndarray]]:
    """Blocks of one size, so that one compiled function serves. Zero rows match nothing."""
    padded = np.pad(array, [(0, -len(array) % BLOCK)] + [(0, 0)] * (array.ndim - 1))
    return [(start, padded[start : start + BLOCK]) for start in range(0, len(array), BLOCK)]


def head_matches(heads: np.ndarray) -> Iterator[Pairs]:
    """All matching pairs, a block at a time."""
    parts = blocks(heads)
    for position, (start, first) in enumerate(parts):
        for other_start, second in parts[position:]:
            matched = np.asarray(head_correlations(first, second)) > HEAD_THRESHOLD
            rows, columns = np.divmod(np.flatnonzero(matched), BLOCK)
            yield start + rows, other_start + columns


def best_match(prints: np.ndarray, references: np.ndarray, threshold: float) -> np.ndarray:
    """For each head or frame fingerprint the reference that it copies, or -1."""
    parts, found = blocks(references), []
    for _, block in blocks(prints):
        scores = np.hstack([head_correlations(block, part) for _, part in parts])
        found.append(np.where(scores.max(1) > threshold, scores.argmax(1), -1))
    return np.concatenate(found)[: len(prints)]


def disc_correlations(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The best correlation of paired unit spectra over 256 angles, mirrored or not."""
    products = np.stack([(first * second).sum(-2), (first * second.conj()).sum(-2)])
    with_zero_frequency = np.insert(products, 0, 0, axis=-1)
    return 128 * scipy.fft.irfft(with_zero_frequency, 256).max((0, -1))


def disc_matches(discs: np.ndarray) -> Iterator[Pairs]:
    """Matching pairs among each image's nearest neighbours by spectral magnitude."""

    def unit(x: np.ndarray) -> np.ndarray:
        return x / (np.linalg.norm(x, axis=(1, 2), keepdims=True) + 1e-9)

    spectra = unit(discs.astype(np.float32).view(np.complex64)[..., 0])
    magnitudes = np.abs(spectra)  # these ignore rotation and flips
    magnitudes = unit(magnitudes - magnitudes.mean(0)).reshape(len(discs), -1)
    everything, count = jnp.asarray(magnitudes), min(DISC_CANDIDATES + 1, len(discs))
    for start, block in blocks(magnitudes):
        own = spectra[start : start + BLOCK, None]
        nearest = np.asarray(nearest_rows(block, everything, count))[: len(own)]
        rows, ranks = np.nonzero(disc_correlations(own, spectra[nearest]) > DISC_THRESHOLD)
        yield start + rows, nearest[rows, ranks]


@jax.jit(static_argnames="count")
def nearest_rows(queries: jax.Array, rows: jax.Array, count: int) -> jax.Array:
    return jax.lax.top_k(jnp.matmul(queries, rows.T, precision="highest"), count)[1]
