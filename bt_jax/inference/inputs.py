"""The slices that a user's files and arrays hold."""

import itertools
import os
import posixpath
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bt_jax import progress
from bt_jax.data import decoding
from bt_jax.data.crop import is_blank
from bt_jax.data.formats.scan import LIMITS, Limits
from bt_jax.data.formats.volumes import pair_of
from bt_jax.data.layouts.arrays import as_slice
from bt_jax.data.layouts.companions import with_masks
from bt_jax.data.listing import Entry, Listing, candidate_files
from bt_jax.errors import UserError

Inputs = str | os.PathLike | np.ndarray | Iterable[str | os.PathLike | np.ndarray]


class Slice(NamedTuple):
    path: str
    volume: str  # shared by the slices of a volume or DICOM series; "" for a plain picture
    position: float
    image: np.ndarray
    warning: str = ""  # from its header
    patient: str = ""  # from a table


def slices_of(name: str, content: bytes, limits: Limits = LIMITS) -> list[Slice]:
    """Every slice of a file that shows tissue."""
    scan = decoding.decode(content, limits)
    series = scan.series and f"{posixpath.dirname(name)}#series-{scan.series}"
    is_volume = len(scan.frames) > 1
    return [
        Slice(
            f"{name}#{frame}" if is_volume else name,
            name if is_volume else series,
            scan.position(frame),
            image,
            scan.warning,
        )
        for frame, image in decoding.slices(scan, every=True).items()
    ]


def in_series_order(slices: Iterable[Slice]) -> Iterator[Slice]:
    """Each series by position and without its blank slices, if it has others."""
    for volume, run in itertools.groupby(slices, lambda piece: piece.volume):
        if not volume:
            yield from run
            continue
        ordered = sorted(run, key=lambda piece: piece.position)
        shown = [piece for piece in ordered if not is_blank(piece.image)]
        if 0 < len(shown) < len(ordered):
            progress.say(f"Passed over {len(ordered) - len(shown)} blank slices of {volume}")
        yield from shown or ordered


def expand(inputs: Inputs) -> list[str | Slice]:
    """Each path as it was given, for a folder the files below it, and each array as a slice."""
    given: Any = inputs
    is_one_array = getattr(given, "ndim", 0) == 2 or getattr(given, "shape", ())[2:] in ((1,), (3,))
    found: list[str | Slice] = []
    for number, item in enumerate([given] if is_one_array or is_path(given) else given):
        if is_path(item):
            inside = candidate_files(Path(item)) if Path(item).is_dir() else []
            scans = with_masks(Listing([Entry(name, Path(item, name)) for name in inside])).entries
            found += [scan.file.as_posix() for scan in scans] or [str(item)]
        else:
            found.append(Slice(str(number), "", 0, as_slice(item)))
    # A pair's two files, as a shell's `*` gives them, are one volume.
    named = {item for item in found if isinstance(item, str)}
    pairs = filter(None, (pair_of(name, named.__contains__) for name in named))
    second_files = {voxels for _, voxels in pairs}
    return [item for item in found if isinstance(item, Slice) or item not in second_files]


def is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def read_slices(path: str | Slice) -> list[Slice] | UserError:
    if isinstance(path, Slice):
        return [path]
    if Path(path).is_dir():
        return UserError(f"{path}: a folder without images")
    try:
        return slices_of(path, decoding.read_bytes(Path(path)))
    except UserError as error:
        return type(error)(f"{path}: {error}")
