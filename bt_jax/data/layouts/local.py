"""Telling whether a path is a folder, an archive or a table."""

from pathlib import Path

from bt_jax.data.layouts import tables
from bt_jax.data.layouts.archives import unpack
from bt_jax.data.layouts.folders import list_folder
from bt_jax.data.listing import Listing, is_clutter
from bt_jax.errors import UserError
from bt_jax.settings import DataSettings

MOST_NESTED = 2  # archives within archives


def children(folder: Path) -> list[Path]:
    return sorted(child for child in folder.iterdir() if not is_clutter(child.name))


def is_own_table(file: Path) -> bool:
    is_labels = file.stem.lower() == "labels" and file.suffix.lower() in tables.SUFFIXES
    return is_labels or file.name.lower() == tables.BIDS_TABLE


def list_archives(archives: list[Path], settings: DataSettings, depth: int) -> Listing:
    """Each is unpacked apart, since their files may have the same names."""
    listings = {file: list_directory(unpack([file]), settings, depth) for file in archives}
    paths = [entry.path for listing in listings.values() for entry in listing.entries]
    labels = [{entry.label for entry in listing.entries} for listing in listings.values()]
    # Several of one class, with nothing else in them, are probably one patient each.
    classes = len(set().union(*labels) - {""})
    are_patients = set(map(len, labels)) == {1} and 0 < classes < len(archives)
    are_apart = len(set(paths)) == len(paths)
    entries = [
        entry._replace(
            path=entry.path if are_apart else f"{file.stem}/{entry.path}",
            label=entry.label or file.stem,
            group=entry.group or (file.stem if are_patients else ""),
        )
        for file, listing in listings.items()
        for entry in listing.entries
    ]
    notes = [note for listing in listings.values() for note in listing.notes]
    if are_patients:
        notes = ["Each archive is taken for one patient. A label table can say otherwise."]
    return Listing(entries, tuple(dict.fromkeys(notes)))


def list_directory(folder: Path, settings: DataSettings, depth: int = 0) -> Listing:
    """`depth` counts the archives around the folder."""
    inner = folder
    while len(found := children(inner)) == 1 and found[0].is_dir() and not found[0].is_symlink():
        inner = found[0]
    if own_tables := list(filter(is_own_table, found)):
        return tables.list_table(own_tables[0], settings)
    archives = [file for file in found if file.suffix.lower() == ".zip"]
    if (
        archives
        and depth < MOST_NESTED
        and not any(file.is_dir() or file.suffix == ".mat" for file in found)
    ):
        # Figshare's download is four archives and `cvind.mat`, alone or inside a fifth.
        folds = list(inner.glob("cvind.mat"))
        if folds or len(archives) == 1 or all("brainTumorDataPublic" in x.name for x in archives):
            return list_directory(unpack(archives, folds), settings, depth + 1)
        return list_archives(archives, settings, depth + 1)
    listing = list_folder(folder)
    # An archive that was unpacked in place is not one of the scans.
    return listing._replace(entries=[e for e in listing.entries if e.file not in archives])


def list_path(source: str, settings: DataSettings) -> Listing:
    path = Path(source).expanduser()
    if path.is_dir():
        return list_directory(path, settings)
    if not path.exists():
        raise UserError(f"There is no folder, archive or table at {source}.")
    if path.suffix.lower() == ".zip":
        return list_directory(unpack([path]), settings, 1)
    if path.suffix.lower() in tables.SUFFIXES:
        return tables.list_table(path, settings)
    raise UserError(f"{source} is not a folder, a .zip archive or a CSV, TSV or XLSX table.")
