"""Tumour masks, cut as their images are. Only training uses them."""

import functools
import itertools
from pathlib import Path

import cv2
import numpy as np

from bt_jax import store
from bt_jax.data import crop
from bt_jax.data.dataset import Dataset, map_slices
from bt_jax.data.fingerprints import FRAME_THRESHOLD, frame_fingerprints
from bt_jax.data.formats.pictures import PICTURE_FORMATS
from bt_jax.data.formats.scan import Scan, Turn
from bt_jax.data.grouping import FIGSHARE_TABLE, FigshareTable, load_figshare_table
from bt_jax.data.survey import content_hash, read_scan, reading_code, threaded
from bt_jax.errors import UserError
from bt_jax.host import usable_cores

MASK_SIZE = 56  # finer than any backbone's last feature map
TURNS = [Turn(*turn) for turn in itertools.product((False, True), (1, -1), (1, -1))]


def read_mask(mask: Scan, scan: Scan, frame: int) -> np.ndarray:
    if mask.kind.split()[0] in PICTURE_FORMATS:  # it has no orientation but that of its scan's file
        mask = mask._replace(frames=scan.turn(mask.frames))
    if mask.frames.shape != scan.frames.shape:
        mine, its = ("×".join(map(str, x.frames.shape[::-1])) for x in (mask, scan))
        raise UserError(f"it is {mine}, and its image is {its}")
    pixels = mask.frames[frame]
    # JPEG leaves faint ripples around every edge; other formats may number the tumour's parts.
    is_tumour = pixels > (pixels.max() / 2 if mask.kind.startswith("JPEG") else 0)
    if is_tumour.mean() > 0.5:
        raise UserError("it marks most of the image; the tumour must be bright on black")
    return is_tumour


def best_turn(own: np.ndarray, reference: np.ndarray) -> tuple[float, Turn]:
    """The correlation of two fingerprints, and the turn from the reference to the other."""

    def correlation(turn: Turn) -> float:
        is_transposed, down, across = turn
        signs = np.outer(down ** np.arange(len(own)), across ** np.arange(len(own)))
        product = (own * signs * (reference.T if is_transposed else reference)).sum()
        return float(product / (np.linalg.norm(own) * np.linalg.norm(reference) or 1))

    return max((correlation(turn), turn) for turn in TURNS)


def borrowed_mask(
    image: np.ndarray, head: np.ndarray, icon: np.ndarray, table: FigshareTable, match: int
) -> np.ndarray:
    """For an image that copies a Figshare slice: that slice's mask, turned and placed to fit it."""
    score, turn = best_turn(frame_fingerprints(icon[None])[0], table.frames[match])
    box, mask = crop.whole(image), table.frame_masks[match]
    if score <= FRAME_THRESHOLD:  # the copy was cut differently, so only the heads line up
        turn = best_turn(head, table.heads[match])[1]
        box, mask = crop.crop_box(image, "head"), table.head_masks[match]
    return crop.place(np.ascontiguousarray(turn(mask)), box, image.shape)


def tumour_masks(dataset: Dataset, method: str) -> np.ndarray | None:
    """uint8 (rows, MASK_SIZE, MASK_SIZE), black where a row has none; None if no row has one.

    A row's mask is its table's, or its .mat file's, or that of the Figshare slice that it copies.
    """
    rows = dataset.rows
    rows = rows[rows["mask"].notna() | (rows["kind"] == "MATLAB") | (rows["figshare_row"] >= 0)]
    if rows.empty:
        return None
    files, frames, matches = (rows[name].tolist() for name in ("mask", "frame", "figshare_row"))
    named = list(dict.fromkeys(filter(None, files)))
    checksums = dict(zip(named, threaded(content_hash, named, "Checking masks"), strict=True))
    table = load_figshare_table() if max(matches) >= 0 else None

    @functools.lru_cache(usable_cores())  # the slices of a volume share one file of masks
    def decoded(file: Path) -> Scan:
        return read_scan(file, checksums[file])

    def whole_mask(image: np.ndarray, scan: Scan, position: int) -> np.ndarray:
        file, row = files[position], rows.index[position]
        try:
            mask = read_mask(decoded(file), scan, frames[position]) if file else scan.tumor_mask
        except UserError as error:
            raise UserError(f"The mask {file} cannot be used: {error}.") from error
        if mask is not None:
            return cv2.resize(np.where(mask, 255, 0).astype(np.uint8, order="C"), image.shape[::-1])
        assert table is not None
        prints = dataset.heads[row], dataset.icons[row]
        return borrowed_mask(image, *prints, table, matches[position])

    def cut(image: np.ndarray, scan: Scan, position: int) -> np.ndarray:
        box = crop.crop_box(image, method, rows["head_box"].iloc[position])
        return crop.resize(box.cut(whole_mask(image, scan, position)), MASK_SIZE)

    def compute() -> np.ndarray:
        masks = np.zeros((len(dataset.rows), MASK_SIZE, MASK_SIZE), np.uint8)
        for position, mask in map_slices(cut, rows, "Reading masks"):
            masks[rows.index[position]] = mask
        return masks

    sources = rows.index.to_numpy(), list(map(checksums.get, files)), matches
    code = reading_code(tumour_masks), store.file_digest(FIGSHARE_TABLE)
    return store.stored_array("masks", [dataset.key, method, sources, code], compute)
