import cv2
import jax
import numpy as np
import pandas as pd
import pytest
from scipy.stats import entropy

from bt_jax import Predictor
from bt_jax.data import crop
from bt_jax.data.augment import augment, without_lighting
from bt_jax.data.dataset import pixels
from bt_jax.data.masks import MASK_SIZE, tumour_masks
from bt_jax.errors import UserError
from bt_jax.runs.planning import plan
from bt_jax.settings import AugmentSettings
from bt_jax.training.losses import mask_loss
from tests.data.test_decoding import nifti
from tests.helpers import head, label_table, read, run, stored, tiny_settings, write_figshare_slice

TUMOUR = cv2.circle(np.zeros((160, 160), np.uint8), (60, 95), 14, 255, -1)
SLICE = np.maximum(head(label="notumor") // 2, TUMOUR)


def one_slice(folder, mask, name="mask.png"):
    cv2.imwrite(folder / "slice.png", SLICE)
    cv2.imwrite(folder / "other.png", head(1))
    cv2.imwrite(folder / name, mask)
    (folder / "labels.csv").write_text(f"path,label,Mask\nother.png,b,\nslice.png,a,{name}\n")
    return read(folder)


@pytest.mark.parametrize(
    ("mask", "name"),
    [
        (TUMOUR, "m.png"),
        (TUMOUR // 255, "m.png"),
        (TUMOUR, "m.jpg"),
        (TUMOUR * np.uint16(4), "m.tif"),
    ],
)
def test_a_mask_is_cut_as_its_image_is(tmp_path, mask, name):
    dataset = one_slice(tmp_path, mask, name)
    (nothing, found), image = tumour_masks(dataset, "head"), pixels(dataset, "head", MASK_SIZE)[1]
    assert not nothing.any() and (found == 255).sum() > 50
    assert image[found == 255].min() > 250 and image[found == 0].max() < 200


def test_each_slice_of_a_volume_gets_its_own_mask(tmp_path):
    masks = np.stack([TUMOUR, TUMOUR.T, TUMOUR[::-1]])
    (tmp_path / "scan.nii").write_bytes(nifti(np.maximum(head(label="notumor") // 2, masks)))
    (tmp_path / "mask.nii").write_bytes(nifti(masks))
    (tmp_path / "labels.csv").write_text("path,label,mask\nscan.nii,a,mask.nii\n")
    expected = [crop.resize(np.ascontiguousarray(mask), MASK_SIZE) for mask in masks]
    np.testing.assert_array_equal(tumour_masks(read(tmp_path), "none"), expected)


def test_figshare_files_bring_their_masks(tmp_path):
    write_figshare_slice(tmp_path / "1.mat", SLICE, 1, "7", TUMOUR // 255)
    expected = crop.resize(TUMOUR, MASK_SIZE)
    np.testing.assert_array_equal(tumour_masks(read(tmp_path), "none")[0], expected)


@pytest.mark.parametrize(
    ("mask", "cause"), [(TUMOUR[:80], "160×80"), (255 - TUMOUR, "bright on black")]
)
def test_a_mask_that_cannot_be_right_is_named(tmp_path, mask, cause):
    with pytest.raises(UserError, match=rf"mask\.png.*{cause}"):
        tumour_masks(one_slice(tmp_path, mask), "head")


def test_trials_read_the_masks_once_and_only_if_they_use_them(phantoms, tmp_path):
    table = label_table(phantoms)
    table = table[table["path"].str.endswith(".png")].assign(mask="a.png")
    table.to_csv(tmp_path / "labels.csv", index=False)
    known = {}

    def masks(**changes):
        return plan(tiny_settings(tmp_path / "labels.csv", **changes), known).masks

    cv2.imwrite(tmp_path / "a.png", 255 - TUMOUR)
    assert masks() is None
    cv2.imwrite(tmp_path / "a.png", TUMOUR)
    first = masks(train__mask_weight=1.0)
    (tmp_path / "a.png").unlink()
    assert first.any() and masks(train__mask_weight=2.0) is first


def test_a_mask_moves_with_its_image():
    settings = AugmentSettings(1.0, False, 40.0, 9.0, 0.2, 0.1, True, True, (0.5, 0.6))
    key = jax.random.key(0)
    images = augment(np.stack([TUMOUR] * 6), key, settings)
    masks = augment(np.stack([crop.resize(TUMOUR, 80)] * 6), key, without_lighting(settings))
    for image, mask in zip(np.asarray(images), np.asarray(masks), strict=True):
        assert np.corrcoef(crop.resize(image, 80).ravel(), mask.ravel())[0, 1] > 0.98


def test_the_loss_is_a_divergence_and_ignores_rows_without_a_mask():
    rng = np.random.default_rng(0)
    maps, masks = rng.normal(size=(2, 4, 4, 5)), rng.integers(0, 2, (2, 4, 4)) * [[[255]], [[0]]]
    loss, gradient = jax.value_and_grad(mask_loss)(maps, masks)
    expected = entropy(masks[0].ravel(), np.square(maps[0]).mean(-1).ravel())
    assert loss == pytest.approx(expected / 2, rel=1e-4)
    assert gradient[0].any() and not gradient[1].any()


def test_only_training_masks_count_and_mirroring_trains_nothing(phantoms, tmp_path):
    table = label_table(phantoms)
    table = table[table["path"].str.endswith(".png")].assign(mask="a.png")
    cv2.imwrite(tmp_path / "a.png", TUMOUR)
    cv2.imwrite(tmp_path / "b.png", TUMOUR.T)

    def predictions(name, **changes):
        table.to_csv(tmp_path / "labels.csv", index=False)
        changes = {"members": ("tiny",), "train__epochs": 2, "train__patience": 0, **changes}
        run(tiny_settings(tmp_path / "labels.csv", **changes), tmp_path / name)
        return pd.read_csv(tmp_path / name / "predictions.csv", index_col="path").filter(like="p_")

    plain, guided = predictions("plain"), predictions("guided", train__mask_weight=1.0)
    assert not np.allclose(plain, guided, atol=1e-4)

    networks = stored("networks")
    table.loc[(pd.read_csv(tmp_path / "plain/split.csv")["part"] != "train").to_numpy(), "mask"] = (
        "b.png"
    )
    assert predictions("moved", train__mask_weight=1.0).equals(guided)

    mirrored = predictions(
        "mirrored",
        train__mask_weight=1.0,
        mirror_at_test=True,
    )
    predictor = Predictor.load(tmp_path / "mirrored/model")
    np.testing.assert_allclose(
        predictor.predict(mirrored.index).filter(regex="^p_"), mirrored, atol=1e-5
    )
    image = cv2.imread(mirrored.index[0], cv2.IMREAD_GRAYSCALE)
    np.testing.assert_allclose(
        *predictor.assess([image, image[:, ::-1].copy()]).probabilities, atol=1e-4
    )
    assert not np.allclose(mirrored, guided, atol=1e-4) and stored("networks") == networks
