"""Sign hashes of head fingerprints (Charikar, 2002), which model formats 1 and 2 hold."""

import hashlib
import math

import numpy as np

from bt_jax.data.fingerprints import FREQUENCIES, HEAD_THRESHOLD, blocks

BITS = 1024
# The share of differing bits estimates the angle between two fingerprints, over π.
LEAST_AGREEMENT = BITS * (1 - 2 * math.acos(HEAD_THRESHOLD) / math.pi)


def as_signs(packed: np.ndarray) -> np.ndarray:
    return 2 * np.unpackbits(packed, axis=1).astype(np.float32) - 1


def sketch(heads: np.ndarray) -> np.ndarray:
    # Saved models depend on these planes, and NumPy's random streams may change between versions.
    stream = hashlib.shake_128(b"bt_jax sketch").digest(FREQUENCIES**2 * BITS // 8)
    planes = as_signs(np.frombuffer(stream, np.uint8).reshape(FREQUENCIES**2, -1))
    return np.packbits(heads.reshape(len(heads), -1) @ planes > 0, axis=1)


def has_copy(heads: np.ndarray, sketches: np.ndarray) -> np.ndarray:
    """Whether each head matches one of the sketches, in any flip or quarter turn."""
    known, odd = as_signs(sketches).T, np.resize([1, -1], FREQUENCIES).astype(np.int8)
    flips = np.int8(1), odd, odd[:, None], np.outer(odd, odd)
    best = [
        np.max(
            [
                (as_signs(sketch(turned * flip)) @ known).max(1)
                for turned in (block, block.mT)
                for flip in flips
            ],
            0,
        )
        for _, block in blocks(heads)
    ]
    return np.concatenate(best)[: len(heads)] >= LEAST_AGREEMENT
