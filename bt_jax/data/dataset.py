"""A labelled, grouped data set, and its pixels."""

import dataclasses
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from bt_jax import store
from bt_jax.data import crop, decoding, grouping
from bt_jax.data.arrays import list_arrays
from bt_jax.data.listing import Entry, Listing
from bt_jax.data.names import class_names, natural_order, patient_key
from bt_jax.data.survey import Survey, read_scan, reading_code, relatives, survey, threaded
from bt_jax.errors import UserError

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

    @staticmethod
    def from_arrays(
        images: Any, labels: Any, groups: Any = None, masks: Any = None, link_figshare: bool = True
    ) -> "Dataset":
        """From (n, h, w) images of any dtype, or a list of (h, w) ones, and a label for each.

        `groups` names each image's patient, and `masks` are nonzero on the tumours. The rows keep
        their order, and their paths are their numbers.
        """
        return build_dataset(list_arrays(images, labels, groups, masks), False, link_figshare)

    @property
    def labels(self) -> np.ndarray:
        """(rows,) indices into `classes`, and -1 where a label is withheld."""
        return pd.Index(self.classes).get_indexer(self.rows["label"])

    @property
    def groups(self) -> np.ndarray:
        """(rows,) group numbers."""
        return self.rows["group"].to_numpy()


def readable_rows(entries: list[Entry]) -> tuple[pd.DataFrame, Survey, dict[str, str]]:
    """A row for each slice that the entries name, and the cause for each entry that gave none."""
    listed = pd.DataFrame(entries).rename(columns={"frame": "wanted"})
    listed["source"], files = pd.factorize(listed["file"])
    found = survey(list(files))
    rows = pd.DataFrame({"path": []})
    if len(found.slices):
        rows = listed.reset_index(names="entry").merge(found.slices.reset_index(names="slice"))
        rows = rows[rows["wanted"].isna() | (rows["wanted"] == rows["frame"])]
        for column in ("label", "patient"):  # a table's word outranks the file's
            rows[column] = rows[column].where(rows[column] != "", rows[f"own_{column}"])
        rows = rows[rows["label"] != ""].drop_duplicates("slice").reset_index(drop=True)
    unreadable = {}
    for entry in listed.drop(index=rows.get("entry", [])).itertuples():
        no_slice = (
            f"slice {entry.wanted:.0f} is not among those used" if pd.notna(entry.wanted) else ""
        )
        unreadable[entry.path] = found.problems.get(entry.source, no_slice or "in no class folder")
    return rows, found, unreadable


def list_problems(unreadable: dict[str, str]) -> str:
    return "".join(f"\n  {path}: {cause}" for path, cause in unreadable.items())


def build_dataset(
    listing: Listing,
    skip_unreadable: bool,
    link_figshare: bool = True,
    skip_flag: str = "--config.data.skip_unreadable=True",
) -> Dataset:
    rows, found, unreadable = readable_rows(listing.entries)
    if rows.empty:
        raise UserError(f"None of the files can be used:{list_problems(unreadable)}")
    if unreadable and not skip_unreadable:
        raise UserError(
            f"{len(unreadable)} files cannot be used:{list_problems(unreadable)}\n"
            f"Mend or remove them, or pass {skip_flag}."
        )
    slices = rows["slice"].to_numpy()
    rows["label"] = class_names(rows["label"].tolist())
    patients = rows["patient"].map(patient_key)

    families, matches = relatives(found, slices)
    table = grouping.load_figshare_table()
    linked = (matches >= 0) & link_figshare
    rows["figshare_row"] = np.where(linked, matches, -1)
    rows["figshare_patient"] = np.where(linked, table.patients[matches], "")
    rows["figshare_fold"] = np.where(linked, table.folds[matches], "")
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
    classes, key = (
        tuple(sorted(set(rows["label"]), key=natural_order)),
        store.digest(found.key, slices),
    )
    arrays = found.heads[slices], found.discs[slices], found.icons[slices]
    return Dataset(rows, classes, key, *arrays, unreadable, tuple(notes))


def map_slices(
    function: Callable[[np.ndarray, decoding.Scan, int], Result], rows: pd.DataFrame, title: str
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
            (at, function(decoding.stretch(scan.frames[frame]), scan, at))
            for at, frame in wanted[file]
        ]

    for results in threaded(read, list(wanted), title):
        yield from results


def map_images(
    function: Callable[[np.ndarray], Result], rows: pd.DataFrame, title: str
) -> Iterator[tuple[int, Result]]:
    return map_slices(lambda image, *_: function(image), rows, title)


def network_inputs(rows: pd.DataFrame, method: str, size: int) -> Iterator[tuple[int, np.ndarray]]:
    """Each row's position, and its slice cropped and resized to (size, size)."""
    return map_images(lambda image: crop.network_input(image, method, size), rows, "Cropping")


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
