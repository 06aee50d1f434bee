"""Folders as scanners, BraTS, BIDS and clinics leave them."""

import shutil

import cv2
import numpy as np
import pydicom
import pytest

from bt_jax import Predictor
from bt_jax.data import crop, decoding
from bt_jax.data.masks import tumour_masks
from bt_jax.errors import UserError
from tests.data.test_decoding import dicom, nifti
from tests.helpers import REAL, head, needs_real_data, put_images, read

AWKWARD = REAL / "awkward"
SPOT = cv2.circle(np.zeros((160, 160), np.uint8), (60, 95), 14, 255, -1)


def put(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)


def volume(seed):
    return nifti(np.stack([head(seed), head(seed + 50)]))


def test_what_is_no_scan_is_passed_over_and_counted(tmp_path, trained):
    others = {
        "a localiser": dicom(head(), ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"]),
        "a screen save": dicom(head(), ImageType=["DERIVED", "SECONDARY", "SCREEN SAVE"]),
        "a segmentation": dicom(SPOT, Modality="SEG"),
        "a dose map": dicom(head(), Modality="RTDOSE"),
        "a report": dicom(head(), Modality="SR"),
        "blank": dicom(0 * head(), SeriesInstanceUID="1.2"),
    }
    scans = {f"{n}.dcm": dicom(head(n), SeriesInstanceUID="1.2") for n in range(3)}
    put(tmp_path / "glioma", scans | {f"3 {why}!": content for why, content in others.items()})
    dataset = read(tmp_path)
    assert len(dataset.rows) == 3 and dataset.passed_over == {f"glioma/3 {x}!": x for x in others}
    assert any(note.startswith("6 files were passed over") for note in dataset.notes)
    predictor = Predictor.load(trained / "model")
    assert predictor.predict(tmp_path)["kind"].tolist() == ["slice"] * 3 + ["volume"]
    with pytest.raises(UserError, match="a localiser"):
        predictor.predict(tmp_path / "glioma/3 a localiser!")


def test_screenshots_and_other_kinds_of_scan_are_flagged(tmp_path, trained):
    viewer = np.pad(np.pad(head(), 60, constant_values=45), ((25, 0), (90, 0)), constant_values=130)
    files = {"1.png": cv2.imencode(".png", viewer)[1].tobytes(), "2": dicom(head(), Modality="CT")}
    files |= {
        "3": dicom(head(), BodyPartExamined="KNEE"),
        "4": dicom(head(), BodyPartExamined="BRAIN"),
    }
    put(tmp_path / "a", files)
    table = Predictor.load(trained / "model").predict(tmp_path)
    assert table["unfamiliar"].tolist() == [True, True, True, False]
    for word, warning in zip(("screenshot", "CT", "KNEE"), table["warning"], strict=False):
        assert word in warning and any(word in note for note in read(tmp_path).notes)


@pytest.mark.parametrize(
    ("scan", "mask"),
    [("{c}/{n}.png", "{c}/{n}_mask.png"), ("{c}/images/{n}.png", "{c}/masks/{n}.png")],
)
def test_masks_beside_scans_are_paired_with_them(tmp_path, scan, mask):
    cases = [{"c": c, "n": n} for c, n in (("benign", 1), ("benign", 11), ("malignant", 2))]
    put_images(tmp_path, [scan.format(**case) for case in cases])
    put(tmp_path, {mask.format(**case): cv2.imencode(".png", SPOT)[1] for case in cases[1:]})
    dataset = read(tmp_path)
    assert (
        dataset.rows["label"].tolist() == [case["c"] for case in cases] and not dataset.passed_over
    )
    assert tumour_masks(dataset, "head").any((1, 2)).tolist() == [False, True, True]


def test_files_that_are_all_named_like_masks_are_scans(tmp_path):
    put_images(tmp_path, ["a/1_roi.png", "b/2_roi.png"])
    assert len(read(tmp_path).rows) == 2


def test_a_plain_mask_turns_with_its_dicom(tmp_path):
    upside_down = dicom(head()[::-1].copy(), ImageOrientationPatient=[1, 0, 0, 0, -1, 0])
    put(tmp_path / "a", {"1.dcm": upside_down, "1_mask.png": cv2.imencode(".png", SPOT[::-1])[1]})
    np.testing.assert_array_equal(tumour_masks(read(tmp_path), "none")[0], crop.resize(SPOT, 56))


def test_a_brats_folder_asks_for_one_sequence_and_uses_its_segmentation(tmp_path):
    for n, grade in enumerate(["HGG", "HGG", "LGG", "LGG"]):
        files = {f"P{n}_{name}.nii": volume(9 * n + k) for k, name in enumerate(["t1ce", "flair"])}
        put(
            tmp_path / grade / f"P{n}", files | {f"P{n}_seg.nii": nifti(np.stack([SPOT, 0 * SPOT]))}
        )
    with pytest.raises(UserError, match=r"several sequences.*t1ce \(8\).*data\.sequence"):
        read(tmp_path)
    with pytest.raises(UserError, match="Did you mean t1ce"):
        read(tmp_path, sequence=("t1c",))
    assert len(read(tmp_path, sequence=("all",)).rows) == 16
    dataset = read(tmp_path, sequence=("T1CE",))
    assert dataset.classes == ("HGG", "LGG") and dataset.groups.tolist() == [0, 0, 1, 1, 2, 2, 3, 3]
    assert tumour_masks(dataset, "head").any((1, 2)).tolist() == [True, False] * 4


def test_a_bids_folder_and_named_dicom_series(tmp_path):
    files = {
        f"sub-{n}/anat/sub-{n}_{x}.nii": volume(5 * n + len(x))
        for n in (1, 2)
        for x in ("T1w", "FLAIR")
    }
    put(
        tmp_path / "bids",
        files | {"participants.tsv": b"participant_id\tgroup\nsub-1\ta\nsub-2\tb\n"},
    )
    with pytest.raises(UserError, match="label_column"):
        read(tmp_path / "bids")
    rows = read(tmp_path / "bids", label_column="group", sequence=("T1w",)).rows
    assert (rows["patient"] + rows["label"]).tolist() == ["sub-1a"] * 2 + ["sub-2b"] * 2

    names = "AX T1 +C", "AX T2"
    put(
        tmp_path / "pacs/a",
        {str(n): dicom(head(n), PatientID="7", SeriesDescription=x) for n, x in enumerate(names)},
    )
    with pytest.raises(UserError, match="several sequences"):
        read(tmp_path / "pacs")
    assert read(tmp_path / "pacs", sequence=("ax t2",)).rows["path"].tolist() == ["a/1"]


@pytest.mark.parametrize(
    ("folders", "labels"),
    [
        (["case0/benign", "case1/malignant", "case2/benign"], ["benign", "malignant", "benign"]),
        (["case0/benign", "case1/malignant"], ["benign", "malignant"]),
        (["Ann/0", "Bo/1", "Cy/1"], ["0", "1", "1"]),
        (["a/p1", "a/p2", "b/p1", "b/p2", "c/p1"], list("aabbc")),
        (["grade2/p1", "grade3/p2", "grade3/p3"], ["grade2", "grade3", "grade3"]),
        (["benign/png", "malignant/png"], ["benign", "malignant"]),
        ([f"grade{n}/{plane}" for n in (2, 3, 4) for plane in ("axial", "coronal")], None),
    ],
)
def test_patients_may_come_before_any_classes(tmp_path, folders, labels):
    put_images(tmp_path, [f"{folder}/1.png" for folder in folders])
    if labels is None:
        with pytest.raises(UserError, match="The classes could be"):
            read(tmp_path)
    else:
        assert read(tmp_path).rows["label"].tolist() == labels


@pytest.mark.parametrize(
    ("inside", "groups"),
    [
        ({"A": ["x/1.png", "y/1.png"], "B": ["x/1.png", "y/1.png"]}, 4),
        ({"x": ["1.png", "2.png"], "y": ["1.png", "2.png"]}, 4),
        ({"A": ["x/1.png", "x/2.png"], "B": ["x/1.png"], "C": ["y/1.png"]}, 3),
    ],
    ids=["sites", "classes", "patients"],
)
def test_archives_in_one_folder_keep_all_their_files(tmp_path, inside, groups):
    put_images(tmp_path / "loose", [f"{name}/{path}" for name in inside for path in inside[name]])
    for name in inside:
        shutil.make_archive(tmp_path / "zips" / name, "zip", tmp_path / "loose" / name)
    dataset = read(tmp_path / "zips")
    assert dataset.classes == ("x", "y") and dataset.rows["path"].nunique() == 4
    assert len(set(dataset.groups)) == groups


def test_a_table_is_found_in_any_case(tmp_path):
    put_images(tmp_path, ["a/1.png", "a/2.png"])
    (tmp_path / "Labels.CSV").write_text("path,label,patient\na/1.png,x,17\na/2.png,y,17.0\n")
    assert read(tmp_path).classes == ("x", "y") and read(tmp_path).groups.tolist() == [0, 0]


@needs_real_data
@pytest.mark.parametrize(
    "name",
    ["hot_pixel.dcm", "padded.dcm", "turned.dcm", "empty_rescale.dcm", "clean.dcm.gz", "pair.hdr"],
)
def test_awkward_files_give_the_clean_ones_input(name):
    def first_slice(name):
        return decoding.picture(decoding.decode(decoding.read_bytes(AWKWARD / name)), 0)

    found, expected = first_slice(name), first_slice("clean.dcm")
    if name == "padded.dcm":  # its padding lies over a shoulder, which nothing can bring back
        expected[pydicom.dcmread(AWKWARD / name).pixel_array < 0] = 0
    np.testing.assert_array_equal(*(crop.network_input(x, "head", 128) for x in (found, expected)))


@needs_real_data
def test_awkward_layouts(tmp_path):
    assert crop.doubt(cv2.imread(AWKWARD / "screenshot.png", 0)) == crop.SCREENSHOT
    shutil.copytree(AWKWARD / "export", tmp_path / "glioma")
    assert (len(read(tmp_path).rows), len(read(tmp_path).passed_over)) == (3, 3)
    assert len(read(AWKWARD / "two_zips").rows) == 8
    for name in ("patient_first", "participants.csv"):
        dataset = read(AWKWARD / name)
        assert dataset.classes == ("benign", "malignant") and len(set(dataset.groups)) == 4
    assert tumour_masks(read(AWKWARD / "with_masks"), "head").any((1, 2)).tolist() == [True] * 8
