"""Files that lie beside a scan and belong to it: its mask, and its other sequences."""

import functools
import os
import re
from pathlib import Path

from bt_jax.data.listing import Entry, Listing

EXTENSION = re.compile(r"\.[a-z0-9]{2,5}(\.gz)?$", re.IGNORECASE)
MASK_WORD = re.compile(r"[-_. ](masks?|d?seg|segmentation|gt|roi)$", re.IGNORECASE)
MASK_FOLDERS = "masks", "mask", "segmentations", "seg"
SEQUENCE_WORD = re.compile(
    r"(?:^|[-_. ])((?:ce-[a-z0-9]+_)?"
    r"(?:t1(?:ce|gd|[cnw])?|t2(?:star|[fw])?w?|flair|dwi|adc|swi|pdw?|bold))(?:[-_]?[0-9]+)?$",
    re.IGNORECASE,
)


def stem(name: str) -> str:
    return EXTENSION.sub("", name)


def named_sequence(path: str) -> tuple[str, str]:
    """The sequence with which a file's name ends, or "", and the path before that."""
    folder, _, name = path.rpartition("/")
    found = SEQUENCE_WORD.search(stem(name))
    return (found[1], f"{folder}/{name[: found.start()]}") if found else ("", path)


def scan_stem(path: str) -> str | None:
    """If this is a mask, how the names of its scans begin."""
    folder, _, name = path.rpartition("/")
    if MASK_WORD.search(stem(name)) or folder.rpartition("/")[2].lower() in MASK_FOLDERS:
        return MASK_WORD.sub("", stem(name)).lower()
    return None


def with_masks(listing: Listing) -> Listing:
    """Each scan with the mask that lies beside it. Masks are no longer listed themselves.

    `x_mask.png` and `../masks/x.png` belong to `x.png`, and `x_seg.nii.gz` to `x_t1.nii.gz` too.
    """

    @functools.cache
    def masks_for(folder: str) -> dict[str, Path]:
        near = [Path(folder, up, name) for up in (".", "..") for name in MASK_FOLDERS]
        found = {}
        for place in filter(Path.is_dir, [*near, Path(folder)]):
            for name in sorted(os.listdir(place)):  # noqa: PTH208 (a Path for each file is slow)
                start = scan_stem(f"{place.name}/{name}")
                if start and not name.startswith(".") and not start.endswith("brain"):
                    found[start] = place / name
        return found

    def paired(entry: Entry) -> Entry:
        folder, name = os.path.split(entry.file)
        if entry.mask or not (masks := masks_for(folder)):
            return entry
        starts = stem(name), named_sequence(name)[1].lstrip("/")
        return entry._replace(
            mask=next((masks[x.lower()] for x in starts if x.lower() in masks), None)
        )

    scans = [paired(entry) for entry in listing.entries if scan_stem(entry.path) is None]
    used = {entry.mask.resolve() for entry in scans if entry.mask}
    masks = [entry for entry in listing.entries if scan_stem(entry.path) is not None]
    if not used and len(masks) >= len(scans):  # such as crops that are all named `x_roi.png`
        return listing
    lone = {e.path: "a mask without its scan" for e in masks if e.file.resolve() not in used}
    return listing._replace(entries=scans, passed_over=(*listing.passed_over, *lone.items()))
