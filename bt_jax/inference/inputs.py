"""The slices that a user's files and arrays hold."""

import os
import posixpath
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bt_jax.data import decoding
from bt_jax.data.arrays import as_slice
from bt_jax.data.listing import candidate_files
from bt_jax.errors import UserError

Inputs = str | os.PathLike | np.ndarray | Iterable[str | os.PathLike | np.ndarray]


class Slice(NamedTuple):
    path: str
    volume: str  # shared by the slices of a volume or DICOM series; "" for a plain picture
    position: int
    image: np.ndarray


def slices_of(name: str, content: bytes) -> list[Slice]:
    scan = decoding.decode(content)
    images = decoding.slices(scan)
    if len(scan.frames) > 1:
        return [Slice(f"{name}#{frame}", name, frame, image) for frame, image in images.items()]
    series = scan.series and f"{posixpath.dirname(name)}#series-{scan.series}"
    return [Slice(name, series, scan.position, images[0])]


def expand(inputs: Inputs) -> list[str | Slice]:
    """Each path as it was given, for a folder the files below it, and each array as a slice."""
    given: Any = inputs
    is_one_array = getattr(given, "ndim", 0) == 2 or getattr(given, "shape", ())[2:] in ((1,), (3,))
    found: list[str | Slice] = []
    for number, item in enumerate([given] if is_one_array or is_path(given) else given):
        if is_path(item):
            inside = candidate_files(Path(item)) if Path(item).is_dir() else []
            found += [Path(item, name).as_posix() for name in inside] or [str(item)]
        else:
            found.append(Slice(str(number), "", 0, as_slice(item)))
    return found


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
        return UserError(f"{path}: {error}")
