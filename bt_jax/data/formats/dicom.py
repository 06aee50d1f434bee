"""DICOM, with what its header says about the pixels."""

import io
import math
import re
import threading
import warnings
import zlib
from typing import Any

import numpy as np

from bt_jax.data.formats.compression import stored_pixels
from bt_jax.data.formats.scan import LUMA, Limits, NotAScan, Scan, Turn
from bt_jax.errors import UserError

NOT_SCANS = {
    "SEG": "a segmentation",
    "RTDOSE": "a dose map",
    "PR": "a presentation state",
    "SR": "a report",
}
# Looked for in the image's type and in its series' description.
LOCALISER = re.compile(r"locali[sz]er|scout|\bsurvey|3.?pl(ane)?.?loc", re.IGNORECASE)
SCREEN_SAVE = re.compile(r"screen.?(save|shot|capture)", re.IGNORECASE)
HEAD = re.compile(r"HEAD|BRAIN|SKULL|CRANI|CEREBR|PITUIT|SELLA|ORBIT|IAC|KOPF|HIRN", re.IGNORECASE)
# For slices across each of the patient's axes (left, back, top), the ways right and down.
UPRIGHT = {0: ((0, 1, 0), (0, 0, -1)), 1: ((1, 0, 0), (0, 0, -1)), 2: ((1, 0, 0), (0, 1, 0))}
SIEMENS_TILES = 0x0019, 0x100A
META_START = 144  # bytes before a file's meta information, whose length is in the last four
SYNTAX_WITHIN = 400  # bytes of the start of a file
FILTERS = threading.Lock()


def is_dicom(content: bytes) -> bool:
    return content[128:132] == b"DICM" or content[:2] in (b"\x08\x00", b"\x02\x00", b"\x00\x08")


def refuse_what_is_no_scan(file: Any) -> None:
    kind = getattr(file.get("SOPClassUID"), "name", "")
    described = f"{file.get('ImageType')} {file.get('SeriesDescription')}"
    if file.get("Modality") in NOT_SCANS:
        raise NotAScan(NOT_SCANS[file.Modality])
    if "Rows" not in file or "Spectroscopy" in kind:
        fault = NotAScan if kind and "Image Storage" not in kind else UserError
        raise fault("a DICOM file without an image")
    if LOCALISER.search(described):
        raise NotAScan("a localiser")
    if SCREEN_SAVE.search(described):
        raise NotAScan("a screen save")


def warning(file: Any) -> str:
    if (modality := file.get("Modality") or "MR") not in ("MR", "OT"):
        return f"its header says that it is {modality}, not MRI"
    if (part := file.get("BodyPartExamined")) and not HEAD.search(str(part)):
        return f"its header says that it shows {part}, not the head"
    return ""


def of_frame(file: Any, frame: int, sequence: str) -> Any:
    """The data set that holds a frame's attributes. Multi-frame files keep them in sequences."""
    own = (file.get("PerFrameFunctionalGroupsSequence") or [])[frame : frame + 1]
    groups = *own, *(file.get("SharedFunctionalGroupsSequence") or [])
    return next((group.get(sequence)[0] for group in groups if group.get(sequence)), file)


def numbers(holder: Any, keyword: str, count: int) -> np.ndarray | None:
    """None unless the attribute is whole. Anonymisers leave many empty."""
    values = np.array([x for x in np.ravel(holder.get(keyword)) if x not in (None, "")], float)
    return values if len(values) == count and np.isfinite(values).all() else None


def brightness(file: Any, frame: int, stored: np.ndarray) -> np.ndarray:
    """One frame as float32 (rows, columns), where more is brighter."""
    from pydicom.pixels import apply_color_lut, apply_modality_lut, apply_voi

    if file.PhotometricInterpretation == "PALETTE COLOR":
        stored = apply_color_lut(stored, file)
    if stored.ndim == 3:
        return (stored[..., :3] @ LUMA).astype(np.float32)
    values, scaling = stored, of_frame(file, frame, "PixelValueTransformationSequence")
    is_rescaled = scaling.get("RescaleSlope") and scaling.get("RescaleIntercept") is not None
    if is_rescaled or scaling.get("ModalityLUTSequence"):
        values = apply_modality_lut(values, scaling)
    if file.get("VOILUTSequence"):  # a window is only a suggestion for display, and is not applied
        values = apply_voi(np.rint(values).astype(int), file)
    values = values.astype(np.float32)
    if isinstance(padding := file.get("PixelPaddingValue"), int) and padding:
        limit = file.get("PixelPaddingRangeLimit")
        low, high = sorted((padding, limit if isinstance(limit, int) else padding))
        values[(low <= stored) & (stored <= high)] = np.nan
    is_inverted = file.get("PresentationLUTShape") == "INVERSE"
    return -values if is_inverted or file.PhotometricInterpretation == "MONOCHROME1" else values


def tiles(file: Any, mosaic: np.ndarray, limits: Limits) -> np.ndarray:
    """The slices of a Siemens mosaic."""
    # nibabel calls its DICOM readers experimental. Two threads must not swap filters at once.
    with FILTERS, warnings.catch_warnings(action="ignore"):
        from nibabel.nicom import csareader

    header = csareader.get_csa_header(file)
    count = header and csareader.get_n_mosaic(header)
    count = count or getattr(file.get(SIEMENS_TILES), "value", 0)
    count = int.from_bytes(count, "little") if isinstance(count, bytes) else count
    side = math.ceil(math.sqrt(count or 0))
    if not side:
        raise UserError("a mosaic that does not say how many slices it holds; convert it to NIfTI")
    height, width = (length // side for length in mosaic.shape)
    limits.check(count, height, width)
    grid = mosaic[: side * height, : side * width].reshape(side, height, side, width)
    return grid.swapaxes(1, 2).reshape(-1, height, width)[:count]


def orientation(file: Any) -> tuple[Turn, np.ndarray | None]:
    """The turn to the view that radiologists use, and the direction in which slices follow."""
    cosines = numbers(of_frame(file, 0, "PlaneOrientationSequence"), "ImageOrientationPatient", 6)
    if cosines is None or not (normal := np.cross(cosines[:3], cosines[3:])).any():
        return Turn(), None
    axis, (across, down) = int(np.abs(normal).argmax()), cosines.reshape(2, 3)
    right, below = UPRIGHT[axis]
    if is_transposed := bool(abs(across @ right) < abs(down @ right)):
        across, down = down, across
    turn = Turn(is_transposed, -1 if down @ below < 0 else 1, -1 if across @ right < 0 else 1)
    return turn, normal * np.sign(normal[axis])


def positions(file: Any, count: int, normal: np.ndarray | None) -> tuple[float, ...]:
    holders = [of_frame(file, frame, "PlanePositionSequence") for frame in range(count)]
    places: list[Any] = [numbers(holder, "ImagePositionPatient", 3) for holder in holders]
    if normal is None or any(place is None for place in places):
        return (int(file.get("InstanceNumber") or 0),) if count == 1 else ()
    along = tuple(float(place @ normal) for place in places)
    return along if len(set(along)) == count else ()


def inflated_size(content: bytes, most: int) -> int:
    """Of a deflated file's data set, counted up to `most`. pydicom would inflate it all at once."""
    start = META_START + int.from_bytes(content[META_START - 4 : META_START], "little")
    return len(zlib.decompressobj(-zlib.MAX_WBITS).decompress(content[start:], most))


def read_dicom(content: bytes, limits: Limits) -> Scan:
    import pydicom

    if pydicom.uid.DeflatedExplicitVRLittleEndian.encode() in content[:SYNTAX_WITHIN]:
        limits.check_unpacked(inflated_size(content, limits.bytes + 1))
    file = pydicom.dcmread(io.BytesIO(content), force=True)
    refuse_what_is_no_scan(file)
    count = int(file.get("NumberOfFrames") or 1)
    limits.check(count, file.Rows, file.Columns)
    # A file without a preamble states no transfer syntax, and has DICOM's default one.
    file.file_meta.setdefault("TransferSyntaxUID", pydicom.uid.ImplicitVRLittleEndian)
    stored = stored_pixels(file, content)
    stored = stored if stored.ndim > 2 + (file.SamplesPerPixel > 1) else stored[None]
    frames = np.stack([brightness(file, *frame) for frame in enumerate(stored)])
    if "MOSAIC" in (file.get("ImageType") or ()):
        frames = tiles(file, frames[0], limits)
    turn, normal = orientation(file)
    spacing = numbers(of_frame(file, 0, "PixelMeasuresSequence"), "PixelSpacing", 2)
    aspect = float(spacing[0] / spacing[1]) if spacing is not None and spacing.min() > 0 else 1.0
    return Scan(
        turn(frames),
        f"DICOM {file.PhotometricInterpretation}",
        patient=str(file.get("PatientID") or ""),
        study=str(file.get("StudyInstanceUID") or ""),
        series=str(file.get("SeriesInstanceUID") or ""),
        sequence=str(file.get("SeriesDescription") or file.get("ProtocolName") or ""),
        positions=positions(file, len(frames), normal),
        aspect=1 / aspect if turn.is_transposed else aspect,
        turn=turn,
        warning=warning(file),
    )
