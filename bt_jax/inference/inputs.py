"""The slices that a user's files hold."""

import os
import posixpath
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bt_jax.data import decoding
from bt_jax.data.listing import candidate_files
from bt_jax.errors import UserError

Paths = str | os.PathLike | Iterable[str | os.PathLike]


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


def expand(paths: Paths) -> list[str]:
    """Each path as it was given, or for a folder the files below it."""
    files = []
    for path in map(str, [paths] if isinstance(paths, str | os.PathLike) else paths):
        inside = candidate_files(Path(path)) if Path(path).is_dir() else []
        files += [Path(path, name).as_posix() for name in inside] or [path]
    return files


def read_slices(path: str) -> list[Slice] | UserError:
    if Path(path).is_dir():
        return UserError(f"{path}: a folder without images")
    try:
        return slices_of(path, decoding.read_bytes(Path(path)))
    except UserError as error:
        return UserError(f"{path}: {error}")
