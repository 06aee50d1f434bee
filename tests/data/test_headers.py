"""Whatever a file's header says and its scanner did, one picture gives one network input."""

import gzip
import io
import warnings
from pathlib import Path

import cv2
import nibabel
import numpy as np
import pydicom
import pytest

from bt_jax.data import crop, decoding
from bt_jax.data.formats.dicom import UPRIGHT
from bt_jax.data.formats.scan import LIMITS, NotAScan
from bt_jax.data.intensity import stretch
from bt_jax.data.masks import TURNS
from bt_jax.errors import UserError
from bt_jax.inference.inputs import in_series_order, slices_of
from tests.data.test_decoding import PICTURE, WIDE, dicom, nifti, pictures
from tests.helpers import REAL, head, needs_real_data

CLEAN = np.pad(head(3), ((6, 10), (14, 2)))[::2, :-8].astype(np.int16) * 4  # oblong pixels


def network_input(content):
    (image,) = pictures(content).values()
    assert image.shape == (176, 168)
    return crop.network_input(image, "head", 64).astype(int)


def item(**tags):
    (dataset := pydicom.Dataset()).update(tags)
    return [dataset]


def random_dicom(rng, pixels):
    tags, spacing = {}, [2.0, 1.0]
    if rng.random() < 0.4:
        pixels[:3, :20] = pixels[-4:] = tags["PixelPaddingValue"] = int(rng.choice([-2000, -40]))
    tilt = cv2.Rodrigues(rng.uniform(-0.2, 0.2, 3))[0]
    across, down = np.array(UPRIGHT[rng.integers(3)]) @ tilt
    turn = TURNS[rng.integers(8)]
    if turn.is_transposed:
        across, down, spacing = down, across, spacing[::-1]
    geometry = {
        "PlaneOrientationSequence": {
            "ImageOrientationPatient": [
                *(turn.across * across).round(6),
                *(turn.down * down).round(6),
            ]
        },
        "PixelMeasuresSequence": {"PixelSpacing": spacing},
    }
    slope, colours = rng.choice([0.25, 3.0, -2.0]), "MONOCHROME2"
    if slope < 0:
        colours = "MONOCHROME1"
    rescale = {"RescaleSlope": slope, "RescaleIntercept": rng.integers(-99, 99)}
    is_empty = slope > 0 and rng.random() < 0.3
    geometry["PixelValueTransformationSequence"] = dict.fromkeys(rescale) if is_empty else rescale
    if rng.random() < 0.5:
        groups = "PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence"
        tags[groups[rng.integers(2)]] = item(**{k: item(**x) for k, x in geometry.items()})
    else:
        tags |= {key: value for own in geometry.values() for key, value in own.items()}
    padding = tags.pop("PixelPaddingValue", None)
    file = pydicom.dcmread(io.BytesIO(dicom(turn(pixels).copy(), colours, **tags)))
    if padding:
        file.add_new("PixelPaddingValue", "SS", padding)
    file.save_as(buffer := io.BytesIO())
    return buffer.getvalue()


def random_nifti(rng, pixels):
    voxels = pixels.astype(np.float32) * rng.uniform(0.01, 9) + rng.uniform(0, 50)
    voxels[:3, :20] = rng.choice([np.nan, -1e5, np.inf])
    affine, axes = (
        np.diag([-1, -2, 5, 1.0]),
        "".join(rng.choice(list(x)) for x in ("LR", "AP", "SI")),
    )
    codes = map(nibabel.orientations.axcodes2ornt, ("LPS", "".join(rng.permutation(list(axes)))))
    volume = nibabel.Nifti1Image(voxels.T[..., None], affine)
    volume = volume.as_reoriented(nibabel.orientations.ornt_transform(*codes))
    header, content = volume.header.copy(), volume.to_bytes()
    if rng.random() < 0.6:  # only the qform is of use
        header = nibabel.Nifti1Header(content[:348])
        header.set_qform(volume.affine, 1)
        header.set_sform(np.zeros((4, 4)), int(rng.integers(2)))
        return header.binaryblock + content[348:]
    return content


@pytest.mark.parametrize("seed", range(60))
def test_one_picture_under_random_headers_and_outliers(seed):
    rng, pixels = np.random.default_rng(seed), CLEAN.copy()
    count = rng.integers(0, 10)
    pixels[rng.integers(5, 84, count), rng.integers(0, 168, count)] = rng.integers(
        2000, 30000, count
    )
    content = (random_dicom if seed % 3 else random_nifti)(rng, pixels)
    found = network_input(gzip.compress(content) if seed % 2 else content)
    assert np.abs(found - network_input(dicom(CLEAN, PixelSpacing=[2, 1]))).mean() < 0.5


@needs_real_data
def test_real_images_keep_the_plain_stretch():
    for path in sorted((REAL / "ds3_sample").rglob("*.jpg")):
        image = decoding.decode(path.read_bytes()).frames[0].astype(float)
        expected = (image - image.min()) * 255 / np.ptp(image)
        assert np.abs(stretch(image.astype(np.uint8)) - expected).max() <= 0.501, path


def test_lookup_tables_and_each_frames_own_rescale():
    table = item(LUTDescriptor=[256, 0, 16])
    table[0].add_new("LUTData", "US", list(range(255, -1, -1)))
    for keyword in ("ModalityLUTSequence", "VOILUTSequence"):
        table[0]["LUTDescriptor"].VR = "US"
        np.testing.assert_array_equal(
            pictures(dicom(255 - WIDE, **{keyword: table}))[0], stretch(PICTURE)
        )
    slopes = [
        item(PixelValueTransformationSequence=item(RescaleSlope=x, RescaleIntercept=b))[0]
        for x, b in ((1, 0), (-1, 300))
    ]
    found = pictures(dicom(np.stack([WIDE, 300 - WIDE]), PerFrameFunctionalGroupsSequence=slopes))
    np.testing.assert_array_equal(list(found.values()), [stretch(PICTURE)] * 2)


def test_a_series_is_ordered_by_position_and_not_by_name_or_number():
    tags = {"SeriesInstanceUID": "1.2", "ImageOrientationPatient": [1, 0, 0, 0, 1, 0]}
    files = {
        str(n): dicom(head(n), InstanceNumber=n, ImagePositionPatient=[0, 0, z], **tags)
        for n, z in enumerate([4.5, -10, 0])
    }
    found = in_series_order(piece for file in files.items() for piece in slices_of(*file))
    assert [piece.path for piece in found] == ["1", "2", "0"]


def test_pairs_colour_volumes_and_mosaics(tmp_path):
    volume = nibabel.Nifti1Image.from_bytes(nifti(PICTURE[None]))
    nibabel.save(nibabel.Nifti1Pair.from_image(volume), tmp_path / "scan.img.gz")
    voxels = np.rec.fromarrays([np.asarray(volume.dataobj, np.uint8)] * 3, names="R,G,B")
    contents = [decoding.read_bytes(tmp_path / f"scan.{end}.gz") for end in ("hdr", "img")]
    for content in (*contents, nibabel.Nifti1Image(np.asarray(voxels), volume.affine).to_bytes()):
        np.testing.assert_array_equal(pictures(content)[0], stretch(PICTURE))

    mosaic = dicom(
        np.block([[WIDE, WIDE[::-1]], [WIDE, 0 * WIDE]]), ImageType=["ORIGINAL", "MOSAIC"]
    )
    with pytest.raises(UserError, match="a mosaic"):
        decoding.decode(mosaic)
    file = pydicom.dcmread(io.BytesIO(mosaic))
    file.add_new((0x19, 0x100A), "US", 3)
    file.save_as(buffer := io.BytesIO())
    expected = [stretch(x) for x in (PICTURE, PICTURE[::-1], PICTURE)]
    np.testing.assert_array_equal(list(pictures(buffer.getvalue()).values()), expected)


def test_affines_that_disagree_about_left_and_right_are_refused():
    volume = nibabel.Nifti1Image(WIDE[..., None], np.eye(4))
    volume.set_qform(np.diag([-1, 1, 1, 1]), 1, update_affine=False)
    with pytest.raises(UserError, match="left and right"):
        decoding.decode(volume.to_bytes())


def library_images():
    """The libraries' own test files, less those that hold no slice of at least 8 pixels a side."""
    roots = Path(pydicom.__file__).parent / "data/test_files", Path(nibabel.__file__).parent
    for path in [*roots[0].glob("*.dcm"), *roots[1].glob("**/tests/data/*")]:
        try:
            with warnings.catch_warnings(action="ignore"):
                if ".dcm" in path.name:
                    file = pydicom.dcmread(
                        io.BytesIO(decoding.unzipped(path.read_bytes(), LIMITS)), force=True
                    )
                    sides, _ = (file.Rows, file.Columns), file.pixel_array
                else:
                    volume = nibabel.load(path)
                    sides, _ = sorted(volume.get_fdata().shape)[-2:], volume.affine
        except Exception:
            continue
        if min(sides) >= 8:
            yield path


@pytest.mark.filterwarnings("ignore")
def test_every_image_that_the_libraries_decode_is_read():
    refused, paths = {}, list(library_images())
    for path in paths:
        try:
            assert pictures(decoding.read_bytes(path))
        except UserError as error:
            refused[path.name] = error
    assert len(paths) > 70 and any("jpeg_ls" in path.name for path in paths)
    assert not {name: error for name, error in refused.items() if type(error) is not NotAScan}
    assert {name[:5] for name in refused} == {"rtdos", "liver"}


def test_lossless_jpegs_give_the_plain_files_pixels_even_after_one_that_crashes_the_decoder(capfd):
    def content(name):
        return (Path(pydicom.__file__).parent / "data/test_files" / name).read_bytes()

    lossless = content("SC_rgb_jpeg_gdcm.dcm")
    with pytest.raises(UserError, match="JPEG Lossless"):
        pictures(lossless[:1358] + b"\xf5\x02lO" + lossless[1362:])
    assert "Fatal Python error" not in capfd.readouterr().err
    np.testing.assert_equal(pictures(lossless), pictures(content("SC_rgb_rle.dcm")))
    pair = "MR_small_jpeg_ls_lossless.dcm", "MR_small.dcm"
    np.testing.assert_equal(*(pictures(content(name)) for name in pair))
