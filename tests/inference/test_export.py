import json

import numpy as np
import pytest

from bt_jax import Predictor
from bt_jax.cli import export
from bt_jax.data import crop, decoding
from bt_jax.errors import UserError
from tests.helpers import RELEASED, TINY, run, tiny_settings

pytest.importorskip("jax2onnx")
onnxruntime = pytest.importorskip("onnxruntime")


def difference(model, files, out):
    """Between ONNX Runtime's probabilities and those of `predict.py`."""
    export.main([f"--model={model}", f"--out={out}", f"--backbones={TINY}"])
    session, table = onnxruntime.InferenceSession(out), Predictor.load(model).predict(files)
    facts = {k: json.loads(x) for k, x in session.get_modelmeta().custom_metadata_map.items()}
    images = [decoding.slices(decoding.decode(file.read_bytes()))[0] for file in files]
    inputs = {
        x.name: np.float32(
            [crop.network_input(image, facts["crop"], x.shape[1]) for image in images]
        )
        for x in session.get_inputs()
    }
    expected = table[[f"p_{name}" for name in facts["classes"]]].to_numpy()
    return np.abs(session.run(["probabilities"], inputs)[0] - expected).max()


@pytest.mark.parametrize("name", ["1/weighted_mean", "1/linear_svm", "2/mirrored"])
def test_released_models_are_exported(name, phantoms, tmp_path):
    files = sorted(phantoms.glob("*/*.png"))[::25]
    assert difference(RELEASED / f"format_{name}", files, tmp_path / "model.onnx") < 1e-4


@pytest.mark.parametrize(
    "changes",
    [
        {"combiner": "stacking", "split__folds": 2},
        {"head__pooling": "locate", "data__normalization": "tissue", "members": ("dinov2_small",)},
    ],
)
def test_folds_stacking_and_a_locating_transformer_are_exported(changes, phantoms, tmp_path):
    settings = tiny_settings(
        phantoms, train__epochs=0, train__patience=0, data__image_size=28, **changes
    )
    run(settings, tmp_path / "run")
    files = sorted(phantoms.glob("*/*.png"))[::25]
    assert difference(tmp_path / "run/model", files, tmp_path / "model.onnx") < 1e-4


def test_what_cannot_be_exported_says_so_and_nothing_is_overwritten(tmp_path):
    flag, notes = f"--model={RELEASED / 'format_1/neighbours'}", tmp_path / "notes.txt"
    with pytest.raises(UserError, match="among neighbours"):
        export.main([flag, f"--out={tmp_path / 'model.onnx'}", f"--backbones={TINY}"])
    notes.write_text("mine")
    with pytest.raises(UserError, match="no ONNX file"):
        export.main([flag, f"--out={notes}"])
    assert list(tmp_path.iterdir()) == [notes]
