"""One file's bytes → grey uint8 slices. The format is told by content, never by name."""

import gzip
import io
import stat
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image, UnidentifiedImageError

from bt_jax.data.crop import otsu
from bt_jax.data.formats import volumes
from bt_jax.data.formats.dicom import is_dicom, read_dicom
from bt_jax.data.formats.figshare import read_figshare
from bt_jax.data.formats.pictures import read_picture
from bt_jax.data.formats.scan import LIMITS, Limits, Scan
from bt_jax.data.intensity import stretch
from bt_jax.errors import UserError, first_line

SLICES_PER_VOLUME = 32
# Of the fullest frame's tissue: what a frame needs to be trained on, and to be predicted.
TRAINED_TISSUE, ANY_TISSUE = 1 / 3, 0.002
NEARLY_SQUARE = 0.1  # resampling such pixels would blur more than it mends
MOST_ASPECT = 8  # a header that says more is not believed
GZIP = b"\x1f\x8b"


def unzipped(content: bytes, limits: Limits) -> bytes:
    if not content.startswith(GZIP):
        return content
    content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(limits.bytes + 1)
    limits.check_unpacked(len(content))
    return content


def read_any(content: bytes, limits: Limits) -> Scan:
    if not content:
        raise UserError("an empty file")
    if content.startswith(volumes.PAIR_MARK):
        pair = volumes.split_pair(content).items()
        return volumes.read_files({suffix: unzipped(part, limits) for suffix, part in pair}, limits)
    if content.startswith(b"MATLAB 7.3"):
        return read_figshare(content, limits)
    stream: Any = io.BytesIO(content)
    stream = gzip.GzipFile(fileobj=stream) if content.startswith(GZIP) else stream
    start = stream.read(348)
    if is_dicom(start):
        return read_dicom(unzipped(content, limits), limits)
    if start[344:] == b"n+1\0" or start[4:8] == b"n+2\0":
        stream.seek(0)
        return volumes.read_nifti(stream, is_version_2=start[344:] != b"n+1\0", limits=limits)
    if start[:4] in (b"\x5c\x01\0\0", b"\0\0\x01\x5c"):
        raise UserError("the header of a volume, without its .img file")
    if start[:4] in volumes.SUFFIX_OF_START:
        return volumes.read_files(
            {volumes.SUFFIX_OF_START[start[:4]]: unzipped(content, limits)}, limits
        )
    return read_picture(content, limits)


def decode(content: bytes, limits: Limits = LIMITS) -> Scan:
    """Raises `UserError` with the cause if the content is no readable scan."""
    try:
        return read_any(content, limits)
    except UnidentifiedImageError as error:
        raise UserError(
            "not a JPEG, PNG, TIFF, BMP, WebP, DICOM, NIfTI or Figshare file"
        ) from error
    except Image.DecompressionBombError as error:
        raise UserError(f"past the limit of {limits.pixels:,} pixels") from error
    except UserError:
        raise
    except Exception as error:  # each decoder has its own errors for damaged input
        raise UserError(f"cannot be decoded ({first_line(error)})") from error


def read_file(path: Path) -> bytes:
    try:
        facts = path.stat()
        if not stat.S_ISREG(facts.st_mode):
            raise UserError("not a regular file")
        if facts.st_size > LIMITS.bytes:
            raise UserError(f"past the limit of {LIMITS.bytes >> 30} GiB for one file")
        return path.read_bytes()
    except OSError as error:
        raise UserError(str(error.strerror).lower()) from error


def read_bytes(path: Path) -> bytes:
    """What `decode` takes. For either file of a pair, that is both."""
    if pair := volumes.pair_of(path.name, lambda name: path.with_name(name).exists()):
        return volumes.join_pair(pair[0], *(read_file(path.with_name(name)) for name in pair))
    return read_file(path)


def picture(scan: Scan, frame: int) -> np.ndarray:
    """One frame as uint8, with square pixels."""
    image, aspect = stretch(scan.frames[frame]), scan.aspect
    if abs(aspect - 1) < NEARLY_SQUARE or not 1 / MOST_ASPECT <= aspect <= MOST_ASPECT:
        return image
    return cv2.resize(image, None, fx=max(1 / aspect, 1), fy=max(aspect, 1))


def slices(scan: Scan, every: bool = False) -> dict[int, np.ndarray]:
    """The frames to use, by index: `every` one that shows tissue, or some of the fuller ones."""
    chosen = np.zeros(1, int)
    if len(scan.frames) > 1:
        coarse = stretch(scan.frames[:, ::2, ::2].reshape(len(scan.frames), -1))
        tissue = (coarse > otsu(coarse)[0] / 2).sum(1)
        chosen = np.flatnonzero(tissue >= tissue.max() * (ANY_TISSUE if every else TRAINED_TISSUE))
        count = len(chosen) if every else min(len(chosen), SLICES_PER_VOLUME)
        chosen = chosen[np.linspace(0, len(chosen) - 1, count).round().astype(int)]
    return {int(index): picture(scan, index) for index in chosen}
