import cv2
import numpy as np
import pytest

from bt_jax.data import crop
from tests.helpers import REAL, head, needs_real_data


@pytest.mark.parametrize("margin", [0, 255])
def test_the_head_is_found_inside_a_black_or_white_margin(margin):
    rows, columns = np.nonzero(head() > 100)
    image = np.pad(np.pad(head(), 20), ((30, 9), (50, 12)), constant_values=margin)
    expected = columns.min() + 70, rows.min() + 50, np.ptp(columns), np.ptp(rows)
    np.testing.assert_allclose(crop.crop_box(image, "head"), expected, atol=7)


@pytest.mark.parametrize("method", ["head", "paper", "none"])
@pytest.mark.parametrize("value", [0, 255])
def test_a_blank_slice_is_kept_whole(method, value):
    assert crop.crop_box(np.full((50, 70), value, np.uint8), method) == (0, 0, 70, 50)


@needs_real_data
def test_the_default_crop_keeps_what_the_papers_rule_drops():
    image = cv2.imread(REAL / "ds3_sample/Testing/meningioma/Te-me_0021.jpg", 0)
    kept = {
        m: crop.crop_box(image, m).cut(image > 60).sum() / (image > 60).sum()
        for m in ("head", "paper")
    }
    assert kept["paper"] < 0.8 and kept["head"] > 0.99
