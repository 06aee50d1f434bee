import json

import cv2
import jax
import numpy as np
import pandas as pd
import pytest

import bt_jax
from bt_jax.data import crop
from bt_jax.data.masks import MASK_SIZE, tumour_masks
from bt_jax.errors import UserError
from bt_jax.training.losses import patch_loss, pointed_logits
from tests.helpers import REAL, TINY, head, needs_real_data, read

LOCATE = {"members": ["tiny"], "pipeline": "fine_tune", "head.pooling": "locate"}
LOCATE |= {"train.head_epochs": 0, "train.patience": 0, "train.mask_weight": 8.0}
LOCATE |= {"data.normalization": "tissue", "augment.gamma": 0.1}


def spotted(count, labels):
    """Heads with a bright or a dark disc, or none, and the discs' masks."""
    rng, images, masks = np.random.default_rng(0), [], []
    names = np.resize(labels, count)
    for seed, name in enumerate(names):
        mask = cv2.circle(np.zeros((160, 160), np.uint8), rng.integers(50, 110, 2), 15, 1, -1)
        masks.append(mask * (name != "Healthy"))
        images.append(np.where(masks[-1], 250 * (name == "bright"), head(seed, "notumor")))
    return np.array(images), names, np.array(masks)


@pytest.mark.parametrize("labels", [("bright", "dark", "Healthy"), ("bright", "dark")])
def test_the_head_points_at_what_it_names(labels, tmp_path):
    images, names, masks = spotted(120, labels)
    masks[::5] = 0  # these rows have only their label
    data = bt_jax.Dataset.from_arrays(images, names, masks=masks)
    nothing = {"head.nothing_found": "healthy"} if "Healthy" in labels else {}
    run = bt_jax.train(TINY, data, tmp_path, LOCATE | nothing)
    assert run.metrics["test"]["accuracy"] > 0.9

    predictor, truth = bt_jax.Predictor.load(run.folder / "model"), spotted(120, labels)[2]
    for row in run.rows("test"):
        heat = predictor.heat_maps(
            image := images[row].astype(np.uint8), predictor.assess([image]), 0
        )["ensemble"]
        assert truth[row].flat[heat.argmax()] if truth[row].any() else heat.max() < 0.5


def test_a_mistyped_class_for_nothing_found_is_refused(phantoms, tmp_path):
    with pytest.raises(UserError, match="Did you mean notumor"):
        bt_jax.train(TINY, phantoms, tmp_path, LOCATE | {"head.nothing_found": "notumo"})


def test_only_masks_and_tumour_free_images_teach_the_patches():
    patches = jax.random.normal(jax.random.key(0), (3, 8, 8, 3))
    masks, labels = np.zeros((3, 8, 8), np.uint8), np.array([0, 1, 2])
    masks[0, :2, :2] = 255
    gradient = jax.grad(patch_loss)(patches, masks, labels, 2)
    assert (gradient[0, :2, :2, 0] < 0).all() and (gradient[0, 2:, :, 0] > 0).all()
    assert not gradient[1].any() and (gradient[2, ..., 2] < 0).all()

    evidence = jax.grad(lambda x: pointed_logits(x, masks, labels, 2).trace())(patches)
    np.testing.assert_array_equal(evidence[0, ..., 0] > 0, masks[0] > 0)
    assert (evidence[1, ..., 1] > 0).all()


@needs_real_data
def test_copies_of_figshare_slices_get_their_masks_in_any_turn(tmp_path):
    outlines = json.loads((REAL / "ds1/tumor_outlines.json").read_text())
    (tmp_path / "a").mkdir()
    expected, paths = [], pd.read_csv(REAL / "ds1/labels.csv")["path"][::190]
    for n, path in enumerate(paths):
        image = cv2.imread(REAL / "ds1" / path, 0)
        polygon = np.reshape(outlines[path], (-1, 2)).round().astype(np.int32)
        pair = [
            np.rot90(x.T if n % 8 > 3 else x, n)
            for x in (image, cv2.fillPoly(0 * image, [polygon], 255))
        ]
        image, mask = (np.pad(x, ((0, 90 * (n % 3 == 0)), (0, 0))) for x in pair)
        cv2.imwrite(tmp_path / f"a/{n}.jpg", image)
        expected.append(crop.resize(crop.crop_box(image, "head").cut(mask), MASK_SIZE))
    for found, mask in zip(tumour_masks(read(tmp_path), "head"), expected, strict=True):
        assert np.corrcoef(found.ravel(), mask.ravel())[0, 1] > 0.85
    assert tumour_masks(read(tmp_path, link_figshare=False), "head") is None
