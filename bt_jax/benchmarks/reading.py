"""Reading, cropping and resizing image files: ours without its cache, and a plain OpenCV loop."""

from functools import partial
from pathlib import Path

import cv2
import numpy as np
import pandas as pd

from bt_jax.benchmarks.timing import Contender, Unavailable, Work
from bt_jax.data import crop
from bt_jax.data.dataset import network_inputs
from bt_jax.data.names import KNOWN_CLASSES
from bt_jax.data.phantoms import patient_slices


def write_synthetic(folder: Path, count: int) -> list[Path]:
    """Phantoms as 512-pixel JPEG, which is what most of DS3 is."""
    slices = patient_slices(KNOWN_CLASSES[0], count, np.random.default_rng(0))
    files = [folder / f"{number}.jpg" for number in range(count)]
    for file, image in zip(files, slices, strict=True):
        cv2.imwrite(file, crop.resize(image, 512), [cv2.IMWRITE_JPEG_QUALITY, 75])
    return files


def ours(files: list[Path], method: str, size: int) -> Contender:
    rows, images = (
        pd.DataFrame({"file": files, "frame": 0}),
        np.zeros((len(files), size, size), np.uint8),
    )

    def run() -> float:
        for position, image in network_inputs(rows, method, size):
            images[position] = image
        return float(images[:, ::8, ::8].mean())

    return run


def opencv_loop(files: list[Path], size: int, mode: int) -> Contender:
    images = np.zeros((len(files), size, size), np.uint8)

    def run() -> float:
        for number, file in enumerate(files):
            if (image := cv2.imread(file, mode)) is None:
                raise Unavailable(f"OpenCV cannot read {file.name}")
            grey = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY) if image.ndim == 3 else image
            images[number] = crop.network_input(grey, "paper", size)
        return float(images[:, ::8, ::8].mean())

    return run


def reading_work(files: list[Path], kind: str, size: int) -> Work:
    return Work(
        f"Read, crop and resize {len(files):,} {kind} files to {size} px",
        len(files),
        "images",
        "the mean pixel; ours also stretches each image to the full range",
        {
            "bt_jax, the paper's crop": partial(ours, files, "paper", size),
            "bt_jax, the head crop": partial(ours, files, "head", size),
            "OpenCV loop, plain": partial(opencv_loop, files, size, cv2.IMREAD_COLOR),
            "OpenCV loop, decoding to grey": partial(
                opencv_loop, files, size, cv2.IMREAD_GRAYSCALE
            ),
        },
    )
