"""One threaded pass over a data set's files: what each slice is, and its fingerprints."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from bt_jax import identity, progress, store
from bt_jax.data import crop, decoding, fingerprints, grouping
from bt_jax.data.formats.scan import NotAScan, Scan
from bt_jax.errors import UserError
from bt_jax.host import usable_cores

Item = TypeVar("Item")
Result = TypeVar("Result")
ARRAYS = ("head", "disc", "icon")
CHUNK = 1024  # files in flight, which bounds the memory in use
DECODERS = (
    *("pillow", "opencv-python-headless", "opencv-python", "pydicom", "nibabel", "h5py", "numpy"),
    *("pylibjpeg", "pylibjpeg-openjpeg", "pylibjpeg-libjpeg", "pyjpegls", "python-gdcm", "scipy"),
)


class FileChanged(UserError):
    """What was computed from the file would be stored under the hash of its old contents."""


class Problem(NamedTuple):
    cause: str
    is_no_scan: bool  # the file is sound, and is passed over


class Survey(NamedTuple):
    key: str  # a hash of the files' contents, in order
    slices: pd.DataFrame  # a row for each slice; `source` is the index of its file
    problems: dict[int, Problem]  # by the index of each file that gave no slice
    heads: np.ndarray
    discs: np.ndarray
    icons: np.ndarray  # the raw pixels at 32×32


def threaded(
    function: Callable[[Item], Result], items: Sequence[Item], title: str
) -> Iterator[Result]:
    workers = min(usable_cores(), 16)
    # Several items a task, so that this thread wakes less often.
    share = min(max(len(items) // (4 * workers), 1), CHUNK // 32)
    with ThreadPoolExecutor(workers) as pool, progress.bar(title, total=len(items)) as bar:
        for start in range(0, len(items), CHUNK):
            chunk = items[start : start + CHUNK]
            tasks = (chunk[first : first + share] for first in range(0, len(chunk), share))
            for results in pool.map(lambda task: list(map(function, task)), tasks):
                bar.update(len(results))
                yield from results


def content_hash(file: Path) -> str:
    try:
        return hashlib.sha256(decoding.read_bytes(file)).hexdigest()
    except UserError as error:
        return str(error)


def read_scan(file: Path, checksum: str | None) -> Scan:
    """The file's scan. With a `content_hash`, it must still have that one."""
    try:
        content = decoding.read_bytes(file)
    except UserError as error:
        raise UserError(f"{file}: {error}") from error
    require_unchanged(file, content, checksum)
    return decoding.decode(content)


def require_unchanged(file: Path, content: bytes, checksum: str | None) -> None:
    if checksum and hashlib.sha256(content).hexdigest() != checksum:
        raise FileChanged(f"{file} changed while the data set was in use. Start again.")


def describe(file: Path, checksum: str, every: bool) -> list[dict[str, Any]] | Problem:
    """Facts about each slice of a file, or the reason why it gives none."""
    try:
        content = decoding.read_bytes(file)
        require_unchanged(file, content, checksum)
        scan = decoding.decode(content)
    except FileChanged:
        raise
    except UserError as error:
        return Problem(str(error), isinstance(error, NotAScan))
    described = []
    for frame, image in decoding.slices(scan, every).items():
        thumbnail = crop.resize(image, crop.WORKING_SIZE)
        head = crop.locate_head(thumbnail)
        described.append(
            {
                "frame": frame,
                "is_volume": len(scan.frames) > 1,
                "own_label": scan.label,
                "own_patient": scan.patient,
                "study": scan.study or scan.series,
                "series": scan.series,
                "own_sequence": scan.sequence,
                "warning": scan.warning,
                "kind": scan.kind,
                "height": image.shape[0],
                "width": image.shape[1],
                "bytes": len(content),
                "flaw": crop.flaw(image, thumbnail, head, scan.tumor_mask),
                "head_box": list(map(int, head)),
                "icon": crop.resize(thumbnail, 32),
                "head": fingerprints.head_fingerprint(thumbnail, head),
                "disc": fingerprints.disc_fingerprint(thumbnail),
            }
        )
    return described


def reading_code(*functions: Any) -> Any:
    """For a key: these functions, and the libraries that decode and resize."""
    return identity.of_code(*functions).digest, identity.versions(DECODERS)


def survey(files: Sequence[Path], every: bool = False) -> Survey:
    """With `every`, volumes give all their slices that show tissue."""
    checksums = list(threaded(content_hash, files, "Checking files"))
    key = store.digest(checksums)
    pairs = [(file, checksum, every) for file, checksum in zip(files, checksums, strict=True)]

    def fill(folder: Path) -> None:
        rows, problems = [], []
        for source, found in enumerate(threaded(lambda p: describe(*p), pairs, "Reading images")):
            if isinstance(found, Problem):
                problems.append((source, found))
            else:
                rows += [row | {"source": source, "checksum": checksums[source]} for row in found]
        for name in ARRAYS:
            np.save(folder / f"{name}s.npy", np.array([row.pop(name) for row in rows]))
        store.write_json(folder / "survey.json", [pd.DataFrame(rows).to_dict("list"), problems])

    inputs = key, every, reading_code(survey)
    was_stored = store.location("surveys", inputs).exists()
    folder = store.stored("surveys", inputs, fill)
    # A failure may have been the machine's, such as a missing decoder, so each is tried again.
    failed = dict(store.read_json(folder / "survey.json")[1]) if was_stored else {}
    if any(not isinstance(describe(*pairs[n]), Problem) for n, x in failed.items() if not x[1]):
        store.discard(folder)
        store.stored("surveys", inputs, fill)
    slices, problems = store.read_json(folder / "survey.json")
    arrays = (np.load(folder / f"{name}s.npy", mmap_mode="r") for name in ARRAYS)
    return Survey(key, pd.DataFrame(slices), {n: Problem(*x) for n, x in problems}, *arrays)


def relatives(found: Survey, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The copy family of each of these slices, and the Figshare slice that it copies or -1."""
    heads, discs, icons = found.heads[rows], found.discs[rows], found.icons[rows]

    def compute() -> np.ndarray:
        return np.stack(
            [grouping.copy_families(heads, discs), grouping.figshare_matches(heads, icons)]
        )

    inputs = (
        heads,
        discs,
        icons,
        store.file_digest(grouping.FIGSHARE_TABLE),
        reading_code(relatives),
    )
    families, matches = store.stored_array("relatives", inputs, compute)
    return np.array(families), np.array(matches)
