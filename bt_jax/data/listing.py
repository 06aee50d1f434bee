"""A data set before any image is opened."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from bt_jax.data.formats.volumes import pair_of
from bt_jax.data.names import natural_order
from bt_jax.errors import UserError

CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "dicomdir", "license", "readme", "cvind.mat"}
DOCUMENTS = {".txt", ".md", ".csv", ".tsv", ".xlsx", ".xls", ".json", ".xml", ".yaml", ".yml"}
DOCUMENTS |= {".pdf", ".html", ".htm", ".doc", ".docx", ".py", ".ipynb", ".log", ".lock"}
DOCUMENTS |= {".bval", ".bvec"}


class Entry(NamedTuple):
    path: str  # relative to the data set, as outputs show it
    file: Path
    label: str = ""
    patient: str = ""
    group: str = ""  # any other reason to keep files together
    fold: str = ""
    split: str = ""  # a table's own part, which is kept
    published: str = ""  # the part that a Training/ or Testing/ folder gives
    frame: int | None = None  # where a table names one slice of a volume
    mask: Path | None = None  # an image that marks the tumour
    sequence: str = ""
    columns: tuple[tuple[str, str], ...] = ()  # a table's other cells, with their headings


class Listing(NamedTuple):
    entries: list[Entry]
    notes: tuple[str, ...] = ()
    passed_over: tuple[tuple[str, str], ...] = ()  # the path of each file that is no scan, and why
    keeps_blanks: bool = False


def is_clutter(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in CLUTTER


def candidate_files(root: Path) -> list[str]:
    """Paths below `root` of all files that could be scans, whatever their extensions.

    A pair of files that holds one volume is listed once, by its header.
    """

    def walk(folder: Path, prefix: str, ancestors: frozenset[Path]) -> list[str]:
        if (real := folder.resolve()) in ancestors:  # a link that loops
            return []
        try:
            children = [child for child in os.scandir(folder) if not is_clutter(child.name)]
        except OSError as error:
            raise UserError(f"Cannot list {folder}: {error.strerror}.") from error
        found, names = [], {child.name for child in children}
        for child in children:
            if re.search("[\udc80-\udcff]", child.name):  # how Python holds undecodable bytes
                raise UserError(f"The name of {os.fsencode(child)!r} is not UTF-8. Rename it.")
            if child.is_dir():
                found += walk(Path(child), f"{prefix}{child.name}/", ancestors | {real})
            elif os.path.splitext(child.name)[1].lower() not in DOCUMENTS:  # noqa: PTH122 (faster)
                pair = pair_of(child.name, names.__contains__)
                found += [] if pair and child.name != pair[0] else [prefix + child.name]
        return found

    return sorted(walk(root, "", frozenset()), key=natural_order)
