"""The volumes that nibabel reads: NIfTI, Analyze, MINC, MGH, PAR/REC and AFNI."""

import io
import math
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from bt_jax.data.formats.scan import LUMA, Limits, Scan
from bt_jax.errors import UserError

# Some formats keep the header in one file and the voxels in another.
PAIRS = {".hdr": ".img", ".par": ".rec", ".head": ".brik"}
PAIR_MARK = b"bt_jax pair\n"
SUFFIX_OF_START = {b"CDF\x01": ".mnc", b"\x89HDF": ".mnc", b"\0\0\0\x01": ".mgh"}


def pair_of(name: str, exists: Callable[[str], bool]) -> tuple[str, str] | None:
    """The header's name and the voxels', if `name` is one of two such files."""
    stem, dot, suffix = name.removesuffix(".gz").rpartition(".")
    pair = next((pair for pair in PAIRS.items() if dot + suffix.lower() in pair), ())
    found = []
    for end in pair:
        spellings = (stem + case + packed for case in (end, end.upper()) for packed in ("", ".gz"))
        found.append(next(filter(exists, spellings), ""))
    return (found[0], found[1]) if found and all(found) else None


def join_pair(header_name: str, header: bytes, voxels: bytes) -> bytes:
    """Both files as one content, so that they are hashed, sent and decoded together."""
    suffix = Path(header_name.removesuffix(".gz")).suffix.lower()
    return b"".join([PAIR_MARK, f"{suffix} {len(header)}\n".encode(), header, voxels])


def split_pair(content: bytes) -> dict[str, bytes]:
    """The two files, by their suffixes."""
    line, _, both = content.removeprefix(PAIR_MARK).partition(b"\n")
    suffix, length = line.decode().split()
    return {suffix: both[: int(length)], PAIRS[suffix]: both[int(length) :]}


def nifti_affine(header: Any) -> np.ndarray:
    """The sform, as nibabel would choose, unless it is empty and the qform is not."""
    coded = (header.get_sform(coded=True)[0], header.get_qform(coded=True)[0])
    usable = [x for x in coded if x is not None and abs(np.linalg.det(x[:3, :3])) > 0]
    if len({np.linalg.det(affine[:3, :3]) > 0 for affine in usable}) > 1:
        raise UserError("its qform and sform disagree about left and right; correct one of them")
    return usable[0] if usable else header.get_base_affine()


def as_scan(volume: Any, limits: Limits) -> Scan:
    import nibabel

    is_nifti = isinstance(volume, nibabel.Nifti1Pair)
    extra = max(len(volume.shape) - 3, 0)
    time_is_first = isinstance(volume, nibabel.Minc1Image)
    shape = (*volume.shape[extra * time_is_first :], 1)[:3]
    limits.check(*sorted(map(int, shape)))
    limits.check_unpacked(math.prod(map(int, shape)) * volume.get_data_dtype().itemsize)
    first_volume = (0,) * extra + (...,) if time_is_first else (..., *(0,) * extra)
    voxels = np.asarray(volume.dataobj[first_volume])
    if voxels.dtype.names:
        voxels = np.stack([voxels[name] for name in "RGB"], -1)
        voxels = np.einsum(
            "...c,c", voxels, np.array(LUMA, np.float32)
        )  # it converts a few at a time
    voxels = np.abs(voxels) if np.iscomplexobj(voxels) else voxels
    affine = nifti_affine(volume.header) if is_nifti else volume.affine
    order = nibabel.io_orientation(affine)
    upright = nibabel.apply_orientation(voxels.astype(np.float32).reshape(shape), order)
    spacing = nibabel.affines.voxel_sizes(affine)[order[:, 0].argsort()]
    # Thick slices are taken as they were acquired; a fine volume is cut axially.
    axis = int(np.argmax(np.where(np.array(upright.shape) == 1, math.inf, spacing) * [1, 1, 1.5]))
    width, height = np.delete(spacing, axis)
    frames = np.moveaxis(upright, axis, 0)[:, ::-1, ::-1].mT  # as radiologists show them
    kind = "NIfTI" if is_nifti else type(volume).__name__.removesuffix("Image")
    return Scan(frames, kind, aspect=float(height / width))


def read_nifti(stream: io.IOBase, is_version_2: bool, limits: Limits) -> Scan:
    import nibabel

    return as_scan(
        (nibabel.Nifti2Image if is_version_2 else nibabel.Nifti1Image).from_stream(stream), limits
    )


def read_files(files: dict[str, bytes], limits: Limits) -> Scan:
    """From contents by their suffixes. nibabel tells these formats by their files' names."""
    import nibabel

    with tempfile.TemporaryDirectory() as folder:
        # It looks for the second file of a pair in the case of the first one's suffix.
        paths = [Path(folder, "volume" + (x.upper() if len(files) > 1 else x)) for x in files]
        for path, content in zip(paths, files.values(), strict=True):
            path.write_bytes(content)
        options = {"permit_truncated": False, "strict_sort": True} if ".par" in files else {}
        return as_scan(nibabel.load(paths[0], mmap=False, **options), limits)
