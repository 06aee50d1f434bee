"""What a file holds, and the limits on it."""

from typing import NamedTuple

import numpy as np

from bt_jax.errors import UserError

MAX_FRAMES = 4096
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


class Limits(NamedTuple):
    """On one file."""

    pixels: int  # in one frame
    voxels: int
    bytes: int  # as it is stored, and unpacked

    def check(self, frames: int, height: int, width: int) -> None:
        """Called with a header's figures, before any pixel is decoded."""
        if height * width > self.pixels:
            raise UserError(f"{width}×{height} pixels, past the limit of {self.pixels:,}")
        if frames > MAX_FRAMES:
            raise UserError(f"{frames:,} frames, past the limit of {MAX_FRAMES:,}")
        if frames * height * width > self.voxels:
            raise UserError(
                f"{frames * height * width:,} voxels, past the limit of {self.voxels:,}"
            )
        if min(height, width) < MIN_SIDE:
            raise UserError(f"{width}×{height} pixels, too small for a scan")

    def check_unpacked(self, size: int) -> None:
        if size > self.bytes:
            raise UserError(f"unpacks past the limit of {self.bytes >> 20:,} MiB for one file")


LIMITS = Limits(pixels=8192**2, voxels=2**29, bytes=2**31)
