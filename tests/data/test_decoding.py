import gzip
import io
import struct
import zlib

import cv2
import nibabel
import numpy as np
import pydicom
import pytest
from PIL import Image

from bt_jax.data import decoding
from bt_jax.errors import UserError
from tests.helpers import REAL, head, needs_real_data, read, write_figshare_slice

PICTURE = (head()[:, 10:150] * 0.8 + 3).astype(np.uint8)  # neither square nor full range
WIDE = PICTURE.astype(np.uint16)


def pillow(image, kind, **options):
    buffer = io.BytesIO()
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def dicom(pixels, colours="MONOCHROME2", compression=None, preamble=True, **tags):
    file = pydicom.Dataset()
    file.SOPClassUID = pydicom.uid.MRImageStorage
    file.set_pixel_data(pixels, colours, 8 * pixels.itemsize)
    file.update(tags)
    if compression:
        file.compress(compression)
    buffer = io.BytesIO()
    if not preamble:
        del file.file_meta
    file.save_as(buffer, enforce_file_format=preamble, implicit_vr=not preamble)
    return buffer.getvalue()


def nifti(frames, axes="LPS", spacing=(1, 1, 1)):
    """(slices, rows, columns) as DICOM shows them, stored with its axes in any order."""
    volume = nibabel.Nifti1Image(frames.T.astype(np.int16), np.diag([-1, -1, 1, 1]) * [*spacing, 1])
    orientations = map(nibabel.orientations.axcodes2ornt, ("LPS", axes))
    return volume.as_reoriented(nibabel.orientations.ornt_transform(*orientations)).to_bytes()


def turned_with_exif():
    exif = Image.Exif()
    exif[0x0112] = 6  # "turn this a quarter clockwise"
    return np.rot90(PICTURE).copy(), exif


def with_palette():
    """Light to dark, so that reading the indices as greys gives another picture."""
    image = Image.fromarray(255 - PICTURE)
    image.putpalette(bytes(255 - index for index in range(256) for _ in "RGB"))
    return image


FORMS = {
    "png": lambda: pillow(PICTURE, "PNG"),
    "bmp": lambda: pillow(PICTURE, "BMP"),
    "tiff": lambda: pillow(PICTURE, "TIFF", compression="tiff_lzw"),
    "webp": lambda: pillow(PICTURE, "WEBP", lossless=True),
    "rgb": lambda: pillow(Image.fromarray(PICTURE).convert("RGB"), "PNG"),
    "rgba": lambda: pillow(Image.fromarray(PICTURE).convert("RGBA"), "PNG"),
    "palette": lambda: pillow(with_palette(), "PNG"),
    "16-bit": lambda: pillow(WIDE * 257, "PNG"),
    "12-bit": lambda: pillow(WIDE * 16, "TIFF"),
    "12-bit rgb": lambda: cv2.imencode(".png", np.dstack([WIDE * 16] * 3))[1].tobytes(),
    "float": lambda: pillow(PICTURE / np.float32(256), "TIFF"),
    "exif png": lambda: pillow(turned_with_exif()[0], "PNG", exif=turned_with_exif()[1]),
    "exif tiff": lambda: pillow(turned_with_exif()[0], "TIFF", exif=turned_with_exif()[1]),
    "dicom": lambda: dicom(WIDE * 5),
    "dicom signed": lambda: dicom(WIDE.astype(np.int16) - 100),
    "dicom rescaled": lambda: dicom(1000 - WIDE, RescaleSlope=-2.5, RescaleIntercept=7),
    "dicom inverted": lambda: dicom(4095 - WIDE, "MONOCHROME1"),
    "dicom rgb": lambda: dicom(np.dstack([PICTURE] * 3), "RGB"),
    "dicom rle": lambda: dicom(WIDE, compression=pydicom.uid.RLELossless),
    "dicom jpeg 2000": lambda: dicom(WIDE, compression=pydicom.uid.JPEG2000Lossless),
    "dicom without preamble": lambda: dicom(WIDE, preamble=False),
    "nifti": lambda: nifti(PICTURE[None]),
    "nifti reoriented": lambda: gzip.compress(nifti(PICTURE[None], "SAR")),
}


def pictures(content):
    return decoding.slices(decoding.decode(content))


@pytest.mark.parametrize("form", FORMS)
def test_one_picture_in_any_form_gives_the_same_input(form):
    (image,) = pictures(FORMS[form]()).values()
    np.testing.assert_array_equal(image, decoding.stretch(PICTURE))
    assert (image.min(), image.max()) == (0, 255)


def test_a_turned_jpeg_comes_upright():
    image, exif = turned_with_exif()
    decoded = pictures(pillow(image, "JPEG", quality=98, exif=exif))[0]
    assert np.corrcoef(decoded.ravel(), PICTURE.ravel())[0, 1] > 0.999


def test_a_figshare_slice(tmp_path):
    write_figshare_slice(tmp_path / "1.mat", PICTURE, 2, "MR040240B", PICTURE > 150)
    scan = decoding.decode((tmp_path / "1.mat").read_bytes())
    assert (scan.label, scan.patient) == ("glioma", "MR040240B")
    np.testing.assert_array_equal(decoding.slices(scan)[0], decoding.stretch(PICTURE))
    np.testing.assert_array_equal(scan.tumor_mask, PICTURE > 150)


@pytest.mark.parametrize("write", [dicom, nifti, lambda frames: nifti(frames, "IRA")])
def test_volumes_give_the_slices_that_hold_tissue(write):
    frames = np.stack([0 * WIDE, WIDE, WIDE[::-1], WIDE * (np.arange(140) < 30)])
    found = pictures(write(frames))
    assert list(found) == [1, 2]
    np.testing.assert_array_equal(found[2], decoding.stretch(PICTURE[::-1]))


def test_long_volumes_are_thinned_and_thick_slices_keep_their_plane():
    assert len(pictures(nifti(np.stack([WIDE] * 50)))) == decoding.SLICES_PER_VOLUME
    sagittal = pictures(nifti(np.stack([WIDE[:, 60:70]] * 50), spacing=(5, 1, 1)))
    assert [image.shape for image in sagittal.values()] == [(50, 160)] * 10


def png_header(side):
    chunk = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0)
    good = FORMS["png"]()
    return good[:12] + chunk + struct.pack(">I", zlib.crc32(chunk)) + good[33:]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda: b"", "empty"),
        (lambda: b"<html>Not found</html>", "not a JPEG"),
        (lambda: pillow(PICTURE, "JPEG")[:2000], "truncated"),
        (lambda: pillow(PICTURE[:4], "PNG"), "too small"),
        (lambda: png_header(9000), "limit"),
        (lambda: png_header(60000), "limit"),
        (lambda: dicom(WIDE, NumberOfFrames=5000), "5,000 frames, past the limit"),
        (lambda: dicom(WIDE)[:-999], "cannot be decoded"),
        (
            lambda: (good := FORMS["nifti"]())[:42] + struct.pack("<3h", *[2000] * 3) + good[48:],
            "voxels",
        ),
    ],
)
def test_bad_files_name_their_cause(content, cause):
    with pytest.raises(UserError, match=cause):
        decoding.decode(content())


def test_dicom_patients_and_volumes_become_groups(tmp_path):
    (tmp_path / "a").mkdir()
    for seed, patient in enumerate(["007", "007", "7", "Anonymous", "Anonymous"]):
        (tmp_path / f"a/IM{seed}").write_bytes(dicom(head(seed), PatientID=patient))
    (tmp_path / "a/scan.nii").write_bytes(nifti(np.stack([head(8), head(9)])))
    rows = read(tmp_path).rows
    assert rows["group"].tolist() == [0, 0, 1, 2, 3, 4, 4]
    assert rows["path"].tolist()[-2:] == ["a/scan.nii#0", "a/scan.nii#1"]


@needs_real_data
def test_real_volumes():
    found = {p.name: pictures(p.read_bytes()) for p in (REAL / "volumes").rglob("*") if p.is_file()}
    assert len(found) == 17 and all(found.values())
    for compressed in ("emri_small_RLE.dcm", "emri_small_jpeg_2k_lossless.dcm"):
        np.testing.assert_equal(found[compressed], found["emri_small.dcm"])
