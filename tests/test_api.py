import dataclasses
import shutil
import subprocess
import sys

import cv2
import flax.linen as nn
import numpy as np
import pandas as pd
import pytest

import bt_jax
from bt_jax import models
from bt_jax.errors import UserError
from bt_jax.settings import Settings, TrainSettings
from tests import tiny
from tests.helpers import RELEASED, ROOT, TINY, head, label_table

FROZEN = {"train.epochs": 0, "train.head_learning_rate": 0.02, "train.patience": 0}


@pytest.fixture(scope="module")
def arrays(phantoms):
    table = label_table(phantoms).query("patient != ''")
    return np.stack([cv2.imread(path, 0) for path in table["path"]]), table


def test_arrays_of_any_dtype_train_as_their_files_do(arrays, tmp_path):
    images, table = arrays
    table.to_csv(tmp_path / "labels.csv", index=False)
    config = tiny.get_config()
    config.update_from_flattened_dict(FROZEN)
    data = bt_jax.Dataset.from_arrays(images / 255 - 3, table["label"], table["patient"])
    run = bt_jax.train(config, data, tmp_path / "arrays")
    from_files = bt_jax.train(TINY, tmp_path / "labels.csv", tmp_path / "files", FROZEN)
    assert config.data.path == ""
    np.testing.assert_array_equal(run.probabilities("test"), from_files.probabilities("test"))

    predictor, rows = bt_jax.Predictor.load(run.folder / "model"), run.rows("test")
    expected = pd.read_csv(run.folder / "predictions.csv").filter(like="p_")
    colour = images[rows, ..., None].repeat(3, -1)
    for given in (images[rows].astype(np.int16) * 7, list(images[rows]), colour, images[rows[0]]):
        found = predictor.predict(given).filter(like="p_")
        np.testing.assert_allclose(found, expected[: len(found)], atol=1e-5)


def test_runs_on_one_split_line_up_without_the_cache(arrays, tmp_path, empty_cache):
    images, table = arrays
    numbers = pd.factorize(table["label"], sort=True)[0]
    data = bt_jax.Dataset.from_arrays(images, numbers.astype(float), table["patient"])
    for seed in (1, 2):
        changes = FROZEN | {"seed": seed, "split.seed": 7, "split.inner_folds": 2}
        bt_jax.train(TINY, data, tmp_path / str(seed), changes)
    shutil.rmtree(empty_cache)
    first, second = (bt_jax.Run.load(tmp_path / name) for name in "12")
    assert (first.members, first.classes) == (("tiny", "wider"), ("0", "1", "2", "3"))
    assert sorted([*first.rows("validation"), *first.rows("test")]) == list(range(len(images)))
    assert not set(first.groups("validation")) & set(first.groups("test"))
    for part in ("validation", "test"):
        rows = first.rows(part)
        assert rows.tolist() == second.rows(part).tolist()
        assert first.labels(part).tolist() == numbers[rows].tolist()
        assert first.patients(part).tolist() == table["patient"].iloc[rows].tolist()
        assert first.features("wider", part).shape == (len(rows), 24)
        assert not np.allclose(first.probabilities(part), second.probabilities(part))
        scores = [member["scores"][part] for member in first.metrics["folds"][0]["members"]]
        losses = -np.log(first.probabilities(part)[:, np.arange(len(rows)), numbers[rows]]).mean(1)
        np.testing.assert_allclose(losses, [score["log_loss"] for score in scores])
    with pytest.raises(UserError, match="Did you mean wider"):
        first.features("wide", "test")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (([head()] * 2, ["a"]), "2 images, so labels cannot be"),
        (([head()] * 2, ["a", None]), "Image 1 has no label"),
        (([head()] * 2, [0, 1], [0]), "groups cannot be"),
        ((head(), range(160)), "Images must be"),
        ((np.zeros((2, 3, 32, 32)), [0, 1]), "Images must be"),
        (([head()], [0], None, np.zeros((1, 8, 8))), "mask for each image"),
    ],
)
def test_arrays_that_cannot_be_right_are_refused(arguments, cause):
    with pytest.raises(UserError, match=cause):
        bt_jax.Dataset.from_arrays(*arguments)


def test_settings_are_checked_wherever_they_are_made():
    with pytest.raises(UserError, match=r"train\.batch_size must be at least 2"):
        dataclasses.replace(Settings(), train=TrainSettings(batch_size=0))
    with pytest.raises(UserError, match="members must be a tuple"):
        Settings(members="resnet18")
    with pytest.raises(UserError, match=r"Did you mean train\.epochs"):
        bt_jax.train("demo", overrides={"train.epoch": 1})


class Transformer(models.Network):
    @nn.compact
    def __call__(self, x):
        x = nn.Conv(16, (8, 8), 8, name="patches")(x).reshape(len(x), -1, 16)
        x = nn.Dropout(0.1, deterministic=not self.training)(x)
        x = x + self.param("positions", nn.initializers.normal(), x.shape[1:])
        x = x[:, np.r_[0, : x.shape[1]]]  # one more in front, as a class token would be
        return x + nn.MultiHeadDotProductAttention(2, name="attention")(
            nn.LayerNorm(name="norm")(x)
        )


def test_a_users_transformer_starts_freezes_and_trains(phantoms, tmp_path, monkeypatch):
    spec = models.BackboneSpec(Transformer(), weights=models.HubWeights("a/b"), input_size=32)
    monkeypatch.setitem(models.BACKBONES, "transformer", spec)
    start = models.load_backbone("transformer", random_seed=0)
    assert start.trunk["params"]["positions"].std() > 0
    assert start.feature_map(np.zeros((2, 32, 32), np.uint8)).shape == (2, 4, 4, 16)

    changes = {"members": ["transformer"], "train.frozen_convolutions": 1, "train.epochs": 2}
    run = bt_jax.train(TINY, phantoms, tmp_path, changes | {"train.patience": 0})
    before, after = start.trunk, bt_jax.Predictor.load(run.folder / "model").model.members[0]
    before, after = before["params"], after.variables["trunk"]["params"]
    assert np.array_equal(before["positions"], after["positions"])
    assert not np.allclose(
        before["attention"]["out"]["kernel"], after["attention"]["out"]["kernel"]
    )


@pytest.mark.parametrize("version", ["format_1", "format_2"])
def test_a_released_run_opens(version):
    run = bt_jax.Run.load(RELEASED / version / "run")
    confusion = np.array(run.metrics["test"]["confusion"])
    assert run.members == run.settings.members and len(run.classes) == len(confusion)
    with pytest.raises(UserError, match="Train again"):
        run.probabilities("test")


def test_a_run_without_the_members_file_gives_its_labels_and_groups(trained, tmp_path):
    run = bt_jax.Run.load(trained)
    released = dataclasses.replace(run, config=run.config | {"format_version": 2})
    for part in ("validation", "test"):
        assert released.labels(part).tolist() == run.labels(part).tolist()
        assert released.groups(part).tolist() == run.groups(part).tolist()


def test_importing_and_training_leave_loggers_and_warning_filters_alone(phantoms, tmp_path):
    program = f"""
import logging, warnings
import flax.linen, jinja2, matplotlib.figure, optax, orbax.checkpoint
import pandas, requests, scipy.optimize
import sklearn.ensemble, tensorboardX  # what libraries do on import is their own affair

def state():
    loggers = [logging.root, *map(logging.getLogger, logging.root.manager.loggerDict)]
    changed = {{(x.name, x.level, *x.handlers) for x in loggers if x.level or x.handlers}}
    return {{x for x in changed if x[1:2] != (0,) or len(x) > 3}}, list(warnings.filters)

before = state()
import bt_jax
changes = {{"members": ["tiny"], "train.checkpoint_seconds": 0.0, "train.epochs": 0, "seed": 5}}
bt_jax.train({TINY!r}, {str(phantoms)!r}, {str(tmp_path)!r}, changes | {{"train.patience": 0}})
assert state() == before, (state(), before)
"""
    result = subprocess.run(
        [sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
