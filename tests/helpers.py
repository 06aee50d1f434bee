import contextlib
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import h5py
import numpy as np
import pandas as pd
import pytest

from bt_jax import store
from bt_jax.config import load_settings
from bt_jax.data.dataset import build_dataset
from bt_jax.data.phantoms import patient_slices
from bt_jax.data.sources import list_source
from bt_jax.settings import DataSettings

ROOT = Path(__file__).parents[1]
TINY = str(ROOT / "tests/tiny.py")
REAL = ROOT.parent / "shared/data"
RELEASED = ROOT / "tests/inference"  # holds format_N, as a release wrote it
ODD_NAMES = {"meningioma": "=<i>$x_$ 5%", "notumor": "Zyste"}
needs_real_data = pytest.mark.skipif(not REAL.exists(), reason="no real images beside the checkout")
CHROMIUM = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)
needs_chromium = pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium on the PATH")


@contextlib.contextmanager
def browser():
    """A page in Chromium."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM).new_page()


def command(name, *arguments):
    return [sys.executable, str(ROOT / f"scripts/{name}.py"), *map(str, arguments)]


def script(name, *arguments, **options):
    return subprocess.run(command(name, *arguments), capture_output=True, text=True, **options)


def tiny_settings(data, variant="", **overrides):
    """Keywords name settings, with `__` for the dot."""
    dotted = {name.replace("__", "."): value for name, value in overrides.items()}
    return load_settings(f"{TINY}:{variant}", {"data.path": str(data), **dotted})


def run(settings, folder, workers=None):
    """The run's metrics."""
    from bt_jax.runs.run import run  # slow to import

    return run(settings, folder, workers).metrics


def stored(*kinds):
    """The cache's entries of these kinds, to show that something added none."""
    return {entry for kind in kinds for entry in store.cache_folder().glob(f"{kind}/{'?' * 20}")}


def read(source, **options):
    settings = DataSettings(**options)
    return build_dataset(list_source(str(source), settings), settings)


def head(seed=0, label="glioma"):
    return patient_slices(label, 1, np.random.default_rng(seed))[0]


def put_images(root, paths):
    for seed, path in enumerate(paths):
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(cv2.imencode(".png", head(seed))[1])


def label_table(phantoms):
    """The phantoms' table with absolute paths, so that it can be changed and saved anywhere."""
    table = pd.read_csv(phantoms / "labels.csv", dtype=str, keep_default_na=False)
    return table.assign(path=[str(phantoms / path) for path in table["path"]])


def write_matlab(path, arrays):
    """A v7.3 file: HDF5 after a text header, with every array transposed."""
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, array in arrays.items():
            file[name] = np.atleast_2d(array).T
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")


def write_figshare_slice(path, image, label, patient, mask=None):
    fields = {
        "image": image.astype(np.int16) * 9,
        "label": float(label),
        "PID": np.array(list(patient.encode()), np.uint16),
        "tumorMask": np.zeros(image.shape, np.uint8) if mask is None else mask,
    }
    write_matlab(path, {f"cjdata/{name}": value for name, value in fields.items()})
