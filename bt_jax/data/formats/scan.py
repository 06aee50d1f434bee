"""What a file holds, and the limits on it."""

from typing import NamedTuple

import numpy as np

from bt_jax.errors import UserError

MAX_PIXELS = 8192 * 8192  # in one frame
MAX_FRAMES = 4096
MAX_VOXELS = 2**29
MIN_SIDE = 8
LUMA = 0.299, 0.587, 0.114  # the shares of red, green and blue in grey


class NotAScan(UserError):
    """A sound file that belongs to an export, but shows no slice to classify."""


class Turn(NamedTuple):
    """A transposition, then a direction along each axis: 1, or −1 to flip it."""

    is_transposed: bool = False
    down: int = 1
    across: int = 1

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        """For (..., height, width) pixels."""
        return (pixels.mT if self.is_transposed else pixels)[..., :: self.down, :: self.across]


class Scan(NamedTuple):
    frames: np.ndarray  # (count, height, width), upright; NaN where a header marks padding
    kind: str  # format and pixel mode
    patient: str = ""
    study: str = ""
    series: str = ""  # shared by the files of one DICOM series
    sequence: str = ""  # as the scanner names it
    positions: tuple[float, ...] = ()  # of each frame within its series; by default, its number
    aspect: float = 1.0  # a pixel's height over its width
    turn: Turn = Turn()  # that took the stored frames upright
    warning: str = ""  # if its header says that it is no MRI of a head
    label: str = ""
    tumor_mask: np.ndarray | None = None

    def position(self, frame: int) -> float:
        return self.positions[frame] if self.positions else frame


def check_size(frames: int, height: int, width: int) -> None:
    """Called with a header's figures, before any pixel is decoded."""
    if height * width > MAX_PIXELS:
        raise UserError(f"{width}×{height} pixels, past the limit of {MAX_PIXELS:,}")
    if frames > MAX_FRAMES:
        raise UserError(f"{frames:,} frames, past the limit of {MAX_FRAMES:,}")
    if frames * height * width > MAX_VOXELS:
        raise UserError(f"{frames * height * width:,} voxels, past the limit of {MAX_VOXELS:,}")
    if min(height, width) < MIN_SIDE:
        raise UserError(f"{width}×{height} pixels, too small for a scan")
