"""Images that are already in memory. They are written to the cache, and then read as any others."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pandas as pd

from bt_jax import store
from bt_jax.data.formats.scan import LIMITS, LUMA
from bt_jax.data.intensity import stretch
from bt_jax.data.listing import Entry, Listing
from bt_jax.errors import UserError

SHAPES = "Images must be (n, h, w), (n, h, w, 1), (n, h, w, 3) or a list of such single images"


def as_slice(image: Any) -> np.ndarray:
    """One (h, w), (h, w, 1) or RGB (h, w, 3) image of any dtype, as a file of it would be read."""
    pixels = np.asarray(image)
    if (
        pixels.dtype.kind not in "buif"
        or pixels.ndim < 2
        or pixels.shape[2:] not in ((), (1,), (3,))
    ):
        raise UserError(f"{SHAPES} of numbers, but one is {pixels.dtype} {pixels.shape}.")
    try:
        LIMITS.check(1, *pixels.shape[:2])
    except UserError as error:
        raise UserError(f"{SHAPES}, but one is {error}.") from error
    if pixels.shape[2:] == (3,):
        return stretch(pixels @ LUMA)
    return stretch(pixels.reshape(pixels.shape[:2]))


def as_names(values: Any, what: str, count: int) -> list[str]:
    """One for each image. 1 and 1.0 are the same name, and a missing value is ""."""
    if np.shape(values) != (count,):
        raise UserError(f"There are {count:,} images, so {what} cannot be {np.shape(values)}.")

    def name(value: Any) -> str:
        is_whole = isinstance(value, float) and value.is_integer()
        return "" if pd.isna(value) else str(int(value) if is_whole else value).strip()

    return [name(value) for value in np.asarray(values, object).tolist()]


def write_pictures(pictures: list[np.ndarray]) -> list[Path]:
    def fill(folder: Path) -> None:
        for row, picture in enumerate(pictures):
            (folder / f"{row}.png").write_bytes(cv2.imencode(".png", picture)[1].tobytes())

    folder = store.stored("arrays", pictures, fill)
    return [folder / f"{row}.png" for row in range(len(pictures))]


def list_arrays(images: Any, labels: Any, groups: Any, masks: Any) -> Listing:
    slices = [as_slice(image) for image in images]
    count = len(slices)
    names = as_names(labels, "labels", count)
    patients = [""] * count if groups is None else as_names(groups, "groups", count)
    if not count or "" in names:
        raise UserError(
            f"Image {names.index('')} has no label." if count else "There are no images."
        )
    mask_files: list[Any] = [None] * count
    if masks is not None:
        if [np.shape(mask) for mask in masks] != [image.shape for image in slices]:
            raise UserError("There must be one (h, w) mask for each image, of that image's size.")
        mask_files = write_pictures([(np.asarray(mask) > 0).astype(np.uint8) for mask in masks])
    rows = enumerate(zip(write_pictures(slices), names, patients, mask_files, strict=True))
    entries = [Entry(str(n), file, label, who, mask=mask) for n, (file, label, who, mask) in rows]
    return Listing(entries, keeps_blanks=True)
