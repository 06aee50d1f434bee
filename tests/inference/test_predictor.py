import io
import json
import os
import shutil
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_sample_image

from bt_jax import Predictor
from bt_jax.errors import UserError
from bt_jax.inference.model import save_model
from bt_jax.training import forward
from bt_jax.web.app import create_app
from tests.data.test_decoding import dicom, nifti
from tests.helpers import RELEASED, TINY, head, put_images, script


@pytest.fixture(scope="module")
def predictor(trained):
    return Predictor.load(trained / "model")


def probabilities(table):
    return table.filter(regex="^p_").to_numpy()


def test_the_run_the_command_python_and_the_api_agree(trained, predictor, tmp_path, empty_cache):
    expected = pd.read_csv(trained / "predictions.csv")
    paths, order = expected["path"].tolist(), [2, 0, 3, 1]
    # The same model with its classes out of alphabetical order, somewhere else.
    model = predictor.model

    def reordered(member):
        output = {
            name: np.asarray(x)[..., order]
            for name, x in member.variables["head"]["params"]["output"].items()
        }
        head = {"params": member.variables["head"]["params"] | {"output": output}}
        return member._replace(variables=member.variables | {"head": head})

    classes = tuple(np.array(model.classes)[order].tolist())
    save_model(
        tmp_path / "moved",
        model._replace(classes=classes, members=tuple(map(reordered, model.members)), probe=None),
    )
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "3"}
    result = script(
        "predict", f"--model={tmp_path / 'moved'}", f"--backbones={TINY}", *paths, env=environment
    )
    command, moved = pd.read_csv(io.StringIO(result.stdout)), Predictor.load(tmp_path / "moved")
    assert result.returncode == 0 and list(command)[:6] == [
        "path",
        "prediction",
        *(f"p_{c}" for c in classes),
    ]
    assert command["prediction"].equals(expected["prediction"])
    files = [(io.BytesIO(Path(path).read_bytes()), "x") for path in paths]
    replies = (
        create_app(moved).test_client().post("/api/predict", data={"file": files}).json["results"]
    )
    api = [[reply["probabilities"][name] for name in classes] for reply in replies]
    for found in (probabilities(command), probabilities(moved.predict(paths)), api):
        np.testing.assert_allclose(found, probabilities(expected)[:, order], atol=1e-5)


def test_a_model_holds_no_names_or_ids(trained):
    for file in (trained / "model").iterdir():
        assert file.suffix in (".json", ".safetensors", ".md")
        assert (
            b"synthetic-" not in file.read_bytes()
            and str(trained.parent).encode() not in file.read_bytes()
        )


def test_any_number_of_files_compiles_once(predictor, tmp_path, monkeypatch):
    shapes, run_network = set(), forward.predict_batch
    monkeypatch.setattr(
        forward, "predict_batch", lambda *a: shapes.add(a[-1].shape) or run_network(*a)
    )
    for count in (1, 3, 70):
        assert len(predictor.assess([head()] * count).probabilities) == count
    assert len(shapes) == 1


def test_volumes_and_series_get_a_summary(predictor, tmp_path):
    (tmp_path / "scan.nii").write_bytes(nifti(np.stack([head(1), head(2)])))
    for n in (1, 2):
        (tmp_path / f"IM{n}").write_bytes(dicom(head(n), SeriesInstanceUID="1.2", InstanceNumber=n))
    table = predictor.predict(tmp_path)
    assert table["kind"].tolist() == ["slice"] * 4 + ["volume"] * 2
    found = probabilities(table)
    np.testing.assert_allclose(found[:2], found[2:4], atol=1e-6)
    np.testing.assert_allclose(found[4:], [found[:2].mean(0)] * 2, atol=1e-6)


def test_a_photograph_and_a_blank_are_unfamiliar(predictor):
    photograph = cv2.cvtColor(load_sample_image("china.jpg"), cv2.COLOR_RGB2GRAY)
    flags = predictor.assess(
        [photograph, np.zeros((99, 99), np.uint8), *map(head, range(20))]
    ).unfamiliar
    assert flags[:2].all() and flags[2:].mean() <= 0.1


def test_one_bad_file_is_reported_and_the_rest_get_answers_and_maps(trained, predictor, tmp_path):
    put_images(tmp_path, ["in/a/1.png", "in/b/1.png"])
    (tmp_path / "in/bad.jpg").write_text("oops")
    flags = f"--model={trained / 'model'}", f"--backbones={TINY}", "--gradcam=maps"
    result = script("predict", *flags, "in", cwd=tmp_path)
    assert result.returncode == 1 and "in/bad.jpg: not a JPEG" in result.stderr
    assert pd.read_csv(io.StringIO(result.stdout))["path"].tolist() == ["in/a/1.png", "in/b/1.png"]
    assert len(list((tmp_path / "maps").glob("*.png"))) == 2 * (1 + len(predictor.model.members))
    with pytest.raises(UserError, match=r"bad.jpg"):
        predictor.predict(tmp_path / "in")
    assert predictor.predict([tmp_path / "missing"], on_error=print).empty


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("network-0.safetensors", lambda content: content[:-4] + b"oops", "damaged: network-0"),
        ("model.json", lambda content: content[:99], "damaged"),
        ("model.json", lambda content: content.replace(b"glioma", b"other"), "damaged: model.json"),
        (
            "model.json",
            lambda content: content.replace(b'_version": 3', b'_version": 4'),
            "Upgrade",
        ),
    ],
)
def test_a_damaged_or_newer_folder_is_named(trained, tmp_path, name, damage, cause):
    folder = shutil.copytree(trained / "model", tmp_path / "model")
    (folder / name).write_bytes(damage((folder / name).read_bytes()))
    with pytest.raises(UserError, match=cause):
        Predictor.load(folder)
    with pytest.raises(UserError, match="Did you mean"):
        Predictor.load(tmp_path)


@pytest.mark.parametrize(
    "name",
    ["format_1/weighted_mean", "format_1/linear_svm", "format_1/neighbours", "format_2/mirrored"],
)
def test_released_model_folders_give_their_answers(name):
    """These folders were written by releases 0.1 and 0.2. Never regenerate them."""
    folder = RELEASED / name
    expected = json.loads(folder.with_name("answers.json").read_text())[folder.name]
    found = Predictor.load(folder).predict(RELEASED / "format_1/phantom.png")
    np.testing.assert_allclose(probabilities(found)[0], expected, atol=1e-5)
