"""The papers' public data sets, and how to download them."""

from pathlib import Path
from typing import NamedTuple

from bt_jax.data.layouts.archives import unpack
from bt_jax.errors import UserError, first_line


class PublicSet(NamedTuple):
    images: int
    credit: str
    kaggle_handle: str = ""


PUBLIC_SETS = {
    "ds1": PublicSet(3064, "Jun Cheng, doi 10.6084/m9.figshare.1512427, CC BY 4.0"),
    "ds2": PublicSet(
        3264, "Sartaj Bhuvaji et al.", "sartajbhuvaji/brain-tumor-classification-mri/versions/2"
    ),
    "ds3": PublicSet(
        7023, "Masoud Nickparvar, CC0", "masoudnickparvar/brain-tumor-mri-dataset/versions/1"
    ),
    "crystal_clean": PublicSet(21672, "CC0", "mohammadhossein77/brain-tumors-dataset/versions/1"),
}
DS3_VERSIONS = {7023: 1, 7200: 2}
FIGSHARE = "https://ndownloader.figshare.com/files"
FIGSHARE_FILES = {
    "brainTumorDataPublic_1-766.zip": (3381290, "74b949ad33f042e6e103523091cd1428"),
    "brainTumorDataPublic_767-1532.zip": (3381296, "7e8a875500d2c8a346f270538e29890e"),
    "brainTumorDataPublic_1533-2298.zip": (3381293, "8227bf6080cb71f15a88be8d25c79ae7"),
    "brainTumorDataPublic_2299-3064.zip": (3381302, "b378a80d6174e5317d59eb28430c6652"),
    "cvind.mat": (7005344, "5ea82eb3212c9fcb84290ccf0beb486d"),
}


def from_figshare() -> Path:
    from bt_jax.downloads import download  # slow to import

    *archives, folds = (
        download(f"{FIGSHARE}/{number}", f"md5:{checksum}", name)
        for name, (number, checksum) in FIGSHARE_FILES.items()
    )
    return unpack(archives, [folds])


def fetch_public(name: str) -> Path:
    from bt_jax.downloads import from_kaggle

    handle = PUBLIC_SETS[name].kaggle_handle
    try:
        return from_kaggle(handle) if handle else from_figshare()
    except Exception as error:  # kagglehub passes on those of several libraries
        source = (
            f"kaggle.com/datasets/{handle}" if handle else "doi.org/10.6084/m9.figshare.1512427"
        )
        raise UserError(
            f"{name} could not be downloaded: {first_line(error)[:200]}\n"
            f"Get it from {source} and pass --config.data.path=FOLDER, or try the demo, "
            "which needs no data: --config=configs/demo.py"
        ) from error
