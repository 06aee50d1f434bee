"""A labelled, grouped data set, and its pixels."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from bt_jax import store
from bt_jax.data import crop, decoding, grouping
from bt_jax.data.formats.scan import Scan
from bt_jax.data.layouts.arrays import list_arrays
from bt_jax.data.listing import Listing
from bt_jax.data.names import NO_VALUE, bare, class_names, folded, natural_order, patient_key
from bt_jax.data.reading import doubt_notes, list_problems, passed_over_note, read_rows
from bt_jax.data.survey import read_scan, reading_code, relatives, threaded
from bt_jax.errors import UserError, suggest
from bt_jax.settings import DataSettings

Result = TypeVar("Result")


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Labelled slices, with the groups that no split may divide."""

    # A row for each slice: the fields of `Entry`, the survey's facts, `family` and `group`.
    rows: pd.DataFrame
    classes: tuple[str, ...]
    key: str  # a hash of the pixels alone, so that other labels reuse stored features
    heads: np.ndarray  # (rows, 24, 24) fingerprints
    discs: np.ndarray  # (rows, 16, 24, 2) fingerprints
    icons: np.ndarray  # (rows, 32, 32) pixels
    unreadable: dict[str, str]  # path → cause
    notes: tuple[str, ...]
    passed_over: dict[str, str] = dataclasses.field(default_factory=dict)  # path → what it is

    @staticmethod
    def from_arrays(
        images: Any, labels: Any, groups: Any = None, masks: Any = None, link_figshare: bool = True
    ) -> "Dataset":
        """From (n, h, w) images of any dtype, or a list of (h, w) ones, and a label for each.

        `groups` names each image's patient, and `masks` are nonzero on the tumours. The rows keep
        their order, and their paths are their numbers.
        """
        settings = DataSettings(link_figshare=link_figshare)
        return build_dataset(list_arrays(images, labels, groups, masks), settings)

    @functools.cached_property
    def labels(self) -> np.ndarray:
        """(rows,) indices into `classes`, and -1 where a label is withheld."""
        return pd.Index(self.classes).get_indexer(self.rows["label"])

    @property
    def groups(self) -> np.ndarray:
        """(rows,) group numbers."""
        return self.rows["group"].to_numpy()

    def column(self, heading: str) -> np.ndarray:
        """(rows,) cells of one of a table's other columns, each value in one spelling."""
        cells = [{bare(name): cell for name, cell in row} for row in self.rows["columns"]]
        if not any(bare(heading) in row for row in cells):
            known = {name for row in self.rows["columns"] for name, _ in row}
            offer = suggest(heading, known) if known else "Only a table can give one."
            raise UserError(f"The data has no other column {heading!r}. {offer}")
        values = (row.get(bare(heading), "") for row in cells)
        return np.array(class_names(["" if folded(x) in NO_VALUE else x for x in values]), str)


def build_dataset(
    listing: Listing,
    settings: DataSettings,
    skip_flag: str = "--config.data.skip_unreadable=True",
    every: bool = False,
    labelled: bool = True,
) -> Dataset:
    """With `every`, volumes give all their slices that show tissue, as prediction needs."""
    rows, found, unreadable, passed_over = read_rows(listing, settings.sequence, every, labelled)
    if rows.empty:
        raise UserError(f"None of the files can be used:{list_problems(unreadable | passed_over)}")
    if unreadable and not settings.skip_unreadable:
        raise UserError(
            f"{len(unreadable)} files cannot be used:{list_problems(unreadable)}\n"
            f"Mend or remove them, or pass {skip_flag}."
        )
    slices = rows["slice"].to_numpy()
    rows["label"] = class_names(rows["label"].tolist())
    patients = rows["patient"].map(patient_key)

    families, matches = relatives(found, slices)
    table = grouping.load_figshare_table()
    linked = (matches >= 0) & settings.link_figshare
    rows["figshare_row"] = np.where(linked, matches, -1)
    rows["figshare_patient"] = np.where(linked, table.patients[matches], "")
    volumes = rows["path"].where(rows["is_volume"], "")
    rows["path"] += ("#" + rows["frame"].astype(str)).where(rows["is_volume"], "")
    rows["family"] = grouping.merge(families, [grouping.named_copies(rows["path"])])
    people = rows["figshare_patient"].map(grouping.person)
    rows["known_patient"] = rows["patient"].where(patients != "", rows["figshare_patient"])
    keys = patients, rows["group"], rows["study"], volumes, people
    rows["group"] = grouping.merge(rows["family"].to_numpy(), map(grouping.sharing, keys))

    notes = list(listing.notes)
    if linked.any():
        notes.append(
            f"{linked.sum():,} images are Figshare slices, and are grouped by its patients."
        )
    known_groups = rows["group"][np.logical_or.reduce([key != "" for key in keys])]
    if unknown := int((~rows["group"].isin(known_groups)).sum()):
        notes.append(f"{unknown:,} images have no known patient, and are grouped by copies alone.")
    if unreadable:
        notes.append(f"{len(unreadable):,} unreadable files were skipped.")
    if passed_over:
        notes.append(passed_over_note(passed_over))
    notes += doubt_notes(rows)
    classes = tuple(sorted(set(rows["label"]), key=natural_order))
    key = store.digest(found.key, slices)
    arrays = found.heads[slices], found.discs[slices], found.icons[slices]
    return Dataset(rows, classes, key, *arrays, unreadable, tuple(notes), passed_over)


def map_slices(
    function: Callable[[np.ndarray, Scan, int], Result], rows: pd.DataFrame, title: str
) -> Iterator[tuple[int, Result]]:
    """Yields each row's position, and `function(slice, scan, position)`. Opens each file once.

    Where the rows have a `checksum`, a file that no longer has it is an error.
    """
    checksums = dict(zip(rows["file"], rows.get("checksum", ()), strict=False))
    wanted: dict[Path, list[tuple[int, int]]] = {}
    for position, (file, frame) in enumerate(zip(rows["file"], rows["frame"], strict=True)):
        wanted.setdefault(file, []).append((position, frame))

    def read(file: Path) -> list[tuple[int, Result]]:
        scan = read_scan(file, checksums.get(file))
        return [
            (at, function(decoding.picture(scan, frame), scan, at)) for at, frame in wanted[file]
        ]

    for results in threaded(read, list(wanted), title):
        yield from results


def map_images(
    function: Callable[[np.ndarray], Result], rows: pd.DataFrame, title: str
) -> Iterator[tuple[int, Result]]:
    return map_slices(lambda image, *_: function(image), rows, title)


def network_inputs(rows: pd.DataFrame, method: str, size: int) -> Iterator[tuple[int, np.ndarray]]:
    """Each row's position, and its slice cropped and resized to (size, size)."""
    heads = list(rows.get("head_box", [()] * len(rows)))  # the survey has found them already

    def cut(image: np.ndarray, _: Scan, position: int) -> np.ndarray:
        return crop.network_input(image, method, size, heads[position])

    return map_slices(cut, rows, "Cropping")


def pixels(dataset: Dataset, method: str, size: int) -> np.ndarray:
    """Every row's network input, as uint8 (rows, size, size), mapped from the cache."""

    def fill(folder: Path) -> None:
        # Not through a memory map, which answers a full disk by killing the process.
        with (folder / "pixels").open("wb") as file:
            for position, image in network_inputs(dataset.rows, method, size):
                file.seek(position * image.size)
                file.write(image.tobytes())

    folder = store.stored("pixels", [dataset.key, method, size, reading_code(pixels)], fill)
    return np.memmap(folder / "pixels", np.uint8, "r", shape=(len(dataset.rows), size, size))
