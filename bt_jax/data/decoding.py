"""One file's bytes → grey uint8 slices. The format is told by content, never by name."""

import gzip
import io
import math
import stat
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from bt_jax.data.crop import otsu
from bt_jax.errors import UserError, first_line

MAX_PIXELS = 8192 * 8192  # in one frame
MAX_FRAMES = 4096
MAX_VOXELS = 2**29
MAX_FILE_BYTES = 2**31
MIN_SIDE = 8
SLICES_PER_VOLUME = 32
LUMA = 0.299, 0.587, 0.114  # the shares of red, green and blue in grey
PICTURE_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP")
FIGSHARE_LABELS = {1: "meningioma", 2: "glioma", 3: "pituitary"}


class Scan(NamedTuple):
    """What a file holds."""

    frames: np.ndarray  # (count, height, width), as stored
    kind: str  # format and pixel mode
    patient: str = ""
    study: str = ""
    series: str = ""  # shared by the files of one DICOM series
    position: int = 0  # within that series
    label: str = ""
    tumor_mask: np.ndarray | None = None


def check_size(frames: int, height: int, width: int) -> None:
    """Called with a header's figures, before any pixel is decoded."""
    if height * width > MAX_PIXELS:
        raise UserError(f"{width}×{height} pixels, past the limit of {MAX_PIXELS:,}")
    if frames > MAX_FRAMES:
        raise UserError(f"{frames:,} frames, past the limit of {MAX_FRAMES:,}")
    if frames * height * width > MAX_VOXELS:
        raise UserError(f"{frames * height * width:,} voxels, past the limit of {MAX_VOXELS:,}")
    if min(height, width) < MIN_SIDE:
        raise UserError(f"{width}×{height} pixels, too small for a scan")


def grey(picture: Image.Image) -> np.ndarray:
    if picture.mode.startswith(("I", "F")):  # Pillow's conversion would clip these to white
        return np.asarray(picture)
    if picture.has_transparency_data:
        black = Image.new("RGBA", picture.size, "black")
        picture = Image.alpha_composite(black, picture.convert("RGBA"))
    return np.asarray(picture if picture.mode == "L" else picture.convert("L"))


def read_picture(content: bytes) -> Scan:
    with Image.open(io.BytesIO(content), formats=PICTURE_FORMATS) as picture:
        kind = f"{picture.format} {picture.mode}"
        count = getattr(picture, "n_frames", 1) if picture.format == "TIFF" else 1
        check_size(count, picture.height, picture.width)
        if count == 1 and picture.mode.startswith("RGB") and ";16" in str(picture.tile):
            # Pillow would keep only the high byte of 16-bit colour.
            flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_GRAYSCALE
            image = cv2.imdecode(np.frombuffer(content, np.uint8), flags)
            if image is None:
                raise UserError("a damaged 16-bit image")
            return Scan(image[None], kind)
        picture.draft("L", None)  # a JPEG's colour planes need not be decoded
        frames = []
        for index in range(count):
            picture.seek(index)
            check_size(count, picture.height, picture.width)
            is_turned = picture.getexif().get(ExifTags.Base.Orientation, 1) != 1
            frames.append(grey(ImageOps.exif_transpose(picture) if is_turned else picture))
    return Scan(np.stack(frames) if count > 1 else frames[0][None], kind)


def read_dicom(content: bytes) -> Scan:
    import pydicom
    from pydicom.pixels import apply_color_lut, apply_modality_lut

    file = pydicom.dcmread(io.BytesIO(content), force=True)
    if "Rows" not in file:
        raise UserError("a DICOM file without an image")
    count, colours = int(file.get("NumberOfFrames") or 1), file.PhotometricInterpretation
    check_size(count, file.Rows, file.Columns)
    # A file without a preamble states no transfer syntax, and has DICOM's default one.
    file.file_meta.setdefault("TransferSyntaxUID", pydicom.uid.ImplicitVRLittleEndian)
    pixels = file.pixel_array
    pixels = (apply_color_lut if colours == "PALETTE COLOR" else apply_modality_lut)(pixels, file)
    pixels = pixels.reshape(count, file.Rows, file.Columns, -1).astype(np.float32)
    frames = pixels[..., 0] if pixels.shape[-1] == 1 else pixels[..., :3] @ LUMA
    return Scan(
        -frames if colours == "MONOCHROME1" else frames,
        f"DICOM {colours}",
        patient=str(file.get("PatientID") or ""),
        study=str(file.get("StudyInstanceUID") or ""),
        series=str(file.get("SeriesInstanceUID") or ""),
        position=int(file.get("InstanceNumber") or 0),
    )


def read_nifti(stream: Any, is_version_2: bool) -> Scan:
    import nibabel

    volume = (nibabel.Nifti2Image if is_version_2 else nibabel.Nifti1Image).from_stream(stream)
    shape = (*volume.shape, 1)[:3]
    check_size(*sorted(shape))
    first_volume = (slice(None),) * min(volume.ndim, 3) + (0,) * (volume.ndim - 3)
    voxels = np.asarray(volume.dataobj[first_volume], np.float32).reshape(shape)
    upright = nibabel.as_closest_canonical(nibabel.Nifti1Image(voxels, volume.affine))
    # Thick slices are taken as they were acquired; a fine volume is cut axially.
    spacing = np.where(np.array(upright.shape) == 1, math.inf, upright.header.get_zooms())
    axis = int(np.argmax(spacing * [1, 1, 1.5]))
    frames = np.moveaxis(np.asarray(upright.dataobj), axis, 0)
    return Scan(frames[:, ::-1, ::-1].mT, "NIfTI")  # as radiologists and DICOM files show them


def read_figshare(content: bytes) -> Scan:
    import h5py

    with h5py.File(io.BytesIO(content)) as file:
        if "cjdata" not in file:
            raise UserError("a MATLAB file without the `cjdata` of a Figshare slice")
        record = file["cjdata"]
        check_size(1, *record["image"].shape)
        return Scan(
            record["image"][()].T[None],  # MATLAB stores columns first
            "MATLAB",
            patient="".join(map(chr, record["PID"][()].ravel())),
            label=FIGSHARE_LABELS[int(record["label"][()].item())],
            tumor_mask=record["tumorMask"][()].T.astype(bool),
        )


def read_any(content: bytes) -> Scan:
    if not content:
        raise UserError("an empty file")
    if content[128:132] == b"DICM" or content[:2] in (b"\x08\x00", b"\x02\x00"):
        return read_dicom(content)
    if content.startswith(b"MATLAB 7.3"):
        return read_figshare(content)
    stream: Any = io.BytesIO(content)
    stream = gzip.GzipFile(fileobj=stream) if content.startswith(b"\x1f\x8b") else stream
    header = stream.read(348)
    if header[344:] == b"n+1\0" or header[4:8] == b"n+2\0":
        stream.seek(0)
        return read_nifti(stream, is_version_2=header[344:] != b"n+1\0")
    return read_picture(content)


def decode(content: bytes) -> Scan:
    """Raises `UserError` with the cause if the content is no readable scan."""
    try:
        return read_any(content)
    except UnidentifiedImageError as error:
        raise UserError(
            "not a JPEG, PNG, TIFF, BMP, WebP, DICOM, NIfTI or Figshare file"
        ) from error
    except Image.DecompressionBombError as error:
        raise UserError(f"past the limit of {MAX_PIXELS:,} pixels") from error
    except UserError:
        raise
    except Exception as error:  # each decoder has its own errors for damaged input
        raise UserError(f"cannot be decoded ({first_line(error)})") from error


def read_bytes(path: Path) -> bytes:
    try:
        facts = path.stat()
        if not stat.S_ISREG(facts.st_mode):
            raise UserError("not a regular file")
        if facts.st_size > MAX_FILE_BYTES:
            raise UserError(f"past the limit of {MAX_FILE_BYTES >> 30} GiB for one file")
        return path.read_bytes()
    except OSError as error:
        raise UserError(str(error.strerror).lower()) from error


def stretch(pixels: np.ndarray) -> np.ndarray:
    """Darkest to 0 and brightest to 255. MRI has no absolute scale, and so all formats agree."""
    is_plain = pixels.dtype == np.uint8 and pixels.ndim == 2  # OpenCV is faster on these
    low, high = (
        cv2.minMaxLoc(pixels)[:2] if is_plain else (float(pixels.min()), float(pixels.max()))
    )
    if not math.isfinite(high - low):
        return stretch(np.nan_to_num(pixels, posinf=0, neginf=0))
    if pixels.dtype == np.uint8 and (low, high) == (0, 255):
        return np.ascontiguousarray(pixels)

    def scale(values: np.ndarray) -> np.ndarray:
        # Just over a half, so that exact ties round alike however the file was scaled.
        scaled = (values.astype(np.float64) - low) * (255 / (high - low or 1)) + 0.5001
        return scaled.astype(np.uint8, order="C")

    if is_plain:
        return cv2.LUT(pixels, scale(np.arange(256).clip(low, high)))
    return scale(pixels)


def slices(scan: Scan) -> dict[int, np.ndarray]:
    """The frames to use, by index: those with at least a third of the fullest one's tissue."""
    chosen = np.zeros(1, int)
    if len(scan.frames) > 1:
        coarse = stretch(scan.frames[:, ::2, ::2]).reshape(len(scan.frames), -1)
        tissue = (coarse > otsu(coarse)[0] / 2).sum(1)
        full = np.flatnonzero(tissue >= tissue.max() / 3)
        count = min(len(full), SLICES_PER_VOLUME)
        chosen = full[np.linspace(0, len(full) - 1, count).round().astype(int)]
    return {int(index): stretch(scan.frames[index]) for index in chosen}
