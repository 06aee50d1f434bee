"""Cropping a slice to the head, and resizing it for a network."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

# Heads are found at one size, so that a resized copy gets its original's crop.
WORKING_SIZE = 256
DARKEST_PANEL, PANEL_SHARE = 12, 0.1
BLANK, SCREENSHOT = "blank", "it looks like a screenshot; give the image alone"


class Box(NamedTuple):
    left: int
    top: int
    width: int
    height: int

    def cut(self, image: np.ndarray) -> np.ndarray:
        return image[self.top : self.top + self.height, self.left : self.left + self.width]


def resize(image: np.ndarray, size: int) -> np.ndarray:
    shrinking = max(image.shape) > size
    method = cv2.INTER_AREA if shrinking else cv2.INTER_LINEAR
    return cv2.resize(image, (size, size), interpolation=method)


def place(picture: np.ndarray, box: Box, shape: tuple[int, ...]) -> np.ndarray:
    """A picture of the box at any size, laid back on a black image of this shape."""
    canvas = np.zeros(shape, picture.dtype)
    box.cut(canvas)[:] = cv2.resize(picture, box.cut(canvas).shape[::-1])
    return canvas


def whole(image: np.ndarray) -> Box:
    return Box(0, 0, image.shape[1], image.shape[0])


def otsu(image: np.ndarray) -> tuple[float, np.ndarray]:
    return cv2.threshold(image, 0, 255, cv2.THRESH_OTSU)


def outlines(mask: np.ndarray) -> list[np.ndarray]:
    """Outer contours, the largest first."""
    contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return sorted(contours, key=cv2.contourArea, reverse=True)


def inside_frame(thumbnail: np.ndarray) -> Box:
    """The picture within a bright margin or border line, as screenshots and figures have."""
    edges = thumbnail[0], thumbnail[-1], thumbnail[:, 0], thumbnail[:, -1]
    if max(np.count_nonzero(edge >= 128) for edge in edges) < WORKING_SIZE / 2:
        return whole(thumbnail)
    dark = thumbnail < 128
    rows, columns = (np.flatnonzero(dark.mean(axis) > 0.1) for axis in (1, 0))
    if min(len(rows), len(columns)) < WORKING_SIZE // 4:
        return whole(thumbnail)
    # One more pixel goes from each side, where the margin blends into the picture.
    return Box(columns[0] + 1, rows[0] + 1, columns[-1] - columns[0] - 1, rows[-1] - rows[0] - 1)


def locate_head(thumbnail: np.ndarray) -> Box:
    """The box around all sizeable tissue in a `WORKING_SIZE` thumbnail."""
    frame = inside_frame(thumbnail)
    smooth = cv2.GaussianBlur(frame.cut(thumbnail), (5, 5), 0)
    # Otsu's level alone often falls between the bright scalp and the darker brain.
    level = (otsu(smooth)[0] + cv2.minMaxLoc(smooth)[0]) / 2
    pieces = outlines(cv2.threshold(smooth, level, 1, cv2.THRESH_BINARY)[1])
    if not pieces:
        return whole(thumbnail)
    smallest = cv2.contourArea(pieces[0]) * 0.05
    kept = [piece for piece in pieces if cv2.contourArea(piece) >= smallest]
    left, top, width, height = cv2.boundingRect(np.concatenate(kept))
    if min(width, height) < WORKING_SIZE // 8:  # a speck or a caption
        return whole(thumbnail)
    return Box(frame.left + left, frame.top + top, width, height)


def crop_box(image: np.ndarray, method: str, head: Sequence[int] = ()) -> Box:
    """Where to cut: around the whole "head", by the "paper"'s rule, or "none".

    `head` is what `locate_head` gave for this image, if that is known.
    """
    if method == "none":
        return whole(image)
    if method == "paper":
        pieces = outlines(otsu(cv2.GaussianBlur(image, (9, 9), 0))[1])
        return Box(*cv2.boundingRect(pieces[0])) if pieces else whole(image)
    box = np.array(head or locate_head(resize(image, WORKING_SIZE)))
    scale = np.array(image.shape[::-1]) / WORKING_SIZE
    start, stop = np.floor(box[:2] * scale), np.ceil((box[:2] + box[2:]) * scale)
    return Box(*map(int, start), *map(int, stop - start))


def network_input(
    image: np.ndarray, method: str, size: int, head: Sequence[int] = ()
) -> np.ndarray:
    return resize(crop_box(image, method, head).cut(image), size)


def is_blank(image: np.ndarray) -> bool:
    return bool(np.count_nonzero(image != image[0, 0]) < image.size / 200)


def is_screenshot(thumbnail: np.ndarray, head: Box) -> bool:
    """Whether the crop holds a viewer's panels: wide areas of one grey, which no scan has."""
    cut = head.cut(thumbnail)[::2, ::2]
    is_flat = cv2.morphologyEx(cut, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) == 0
    return bool(np.count_nonzero(is_flat & (cut >= DARKEST_PANEL)) > PANEL_SHARE * cut.size)


def doubt(image: np.ndarray) -> str:
    """Why no answer for this slice can be trusted, or ""."""
    if is_blank(image):
        return "it is blank"
    thumbnail = resize(image, WORKING_SIZE)
    return SCREENSHOT if is_screenshot(thumbnail, locate_head(thumbnail)) else ""


def flaw(image: np.ndarray, thumbnail: np.ndarray, head: Box, tumour: np.ndarray | None) -> str:
    """Why a slice or its crop deserves a look, or "". `head` is its box in the thumbnail."""
    if is_blank(thumbnail):
        return BLANK
    if is_screenshot(thumbnail, head):
        return SCREENSHOT
    if tumour is not None and crop_box(image, "head", head).cut(tumour).sum() < tumour.sum():
        return "the head crop cuts the tumour"
    tissue = thumbnail > otsu(thumbnail)[0]
    in_head, in_frame = (np.count_nonzero(b.cut(tissue)) for b in (head, inside_frame(thumbnail)))
    if in_head < 0.9 * in_frame:
        return "the head crop drops bright areas"
    return ""
