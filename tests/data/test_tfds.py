import io
import sys

import numpy as np
import pytest
import tensorflow_datasets as tfds

from bt_jax.data import tfds as builders
from bt_jax.data.dataset import pixels
from bt_jax.errors import UserError
from tests.helpers import head, put_images, read


class ColourScans(tfds.core.GeneratorBasedBuilder):
    """Somebody else's data set."""

    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = {
            "scan": tfds.features.Image(),
            "kind": tfds.features.ClassLabel(names=["z", "a"]),
        }
        features = tfds.features.FeaturesDict(features)
        return tfds.core.DatasetInfo(
            builder=self, features=features, supervised_keys=("scan", "kind")
        )

    def _split_generators(self, dl_manager):
        return {"train": self._generate_examples()}

    def _generate_examples(self):
        for n in range(3):
            yield n, {"scan": io.BytesIO(builders.as_png(np.dstack([head(n)] * 3))), "kind": n // 2}


@pytest.fixture(autouse=True)
def data_dir(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))


@pytest.mark.parametrize("name", ["ds1", "ds2", "ds3", "crystal_clean"])
def test_our_builders_give_back_the_same_data(tmp_path, name):
    root = tmp_path / "set"
    put_images(root, ["Testing/glioma/1.png", "Training/glioma/2.png", "Training/pituitary/3.png"])
    tfds.builder(f"brain_tumor_{name}", source=str(root)).download_and_prepare()
    direct, stored = read(root), read(f"tfds:brain_tumor_{name}")
    columns = ["path", "label", "published"]
    assert stored.rows[columns].equals(direct.rows[columns])
    np.testing.assert_array_equal(pixels(stored, "head", 32), pixels(direct, "head", 32))
    assert "tensorflow" not in sys.modules


def test_any_image_classification_set():
    assert sorted(read("tfds:colour_scans").rows["label"]) == ["a", "z", "z"]


def test_a_malformed_name_is_one_message():
    with pytest.raises(UserError, match="Cannot prepare tfds:"):
        read("tfds:not a name")
