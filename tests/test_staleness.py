"""No edit, damage or race may give an old or a wrong result."""

import functools
import os
import resource
import shutil
import subprocess
import sys
import zipfile

import cv2
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

import bt_jax
from bt_jax import cache, extensions, identity, models, pso, store
from bt_jax.cli import cache as cache_command
from bt_jax.data import decoding
from bt_jax.data.dataset import pixels
from bt_jax.errors import UserError
from bt_jax.training import step
from tests.helpers import ROOT, TINY, head, put_images, read, stored

SMALL = {"members": ["tiny"], "train.epochs": 0, "train.patience": 0, "pipeline": "fine_tune"}
GAIN = np.ones(1, np.float32)


def helper(x):
    return nn.relu(x) * GAIN


class Block(nn.Module):
    @nn.compact
    def __call__(self, x):
        return helper(nn.Conv(4, (3, 3), 4)(x))


class Mine(models.Network):
    @nn.compact
    def __call__(self, x):
        return Block(name="block")(x)


class Another(Mine):
    def __call__(self, x):
        return super().__call__(-x)


@pytest.fixture
def train(phantoms, tmp_path, monkeypatch):
    monkeypatch.setitem(models.BACKBONES, "mine", models.BackboneSpec(Mine(), input_size=32))

    def train(name, **changes):
        return bt_jax.train(TINY, phantoms, tmp_path / name, SMALL | changes).probabilities("test")

    return train


@pytest.mark.parametrize("edit", ["helper", "constant", "registration"])
def test_an_edited_backbone_is_trained_again_and_refused_by_the_old_model(edit, train, tmp_path):
    train = functools.partial(train, members=["mine"], **{"augment.probability": 0.0})
    before, here = train("before"), sys.modules[Mine.__module__]
    with pytest.MonkeyPatch.context() as patch:
        if edit == "helper":
            patch.setattr(here, "helper", jnp.tanh)
        elif edit == "constant":
            patch.setattr(here, "GAIN", 2 * GAIN)
        else:
            patch.setitem(models.BACKBONES, "mine", models.BackboneSpec(Another(), input_size=32))
        assert not np.allclose(train("edited"), before, atol=1e-4)
        with pytest.raises(UserError, match="made with other code"):
            train("before")
        with pytest.raises(UserError, match="trained with other code"):
            bt_jax.Predictor.load(tmp_path / "before/model")
    networks = stored("networks")
    assert np.array_equal(train("restored"), before) and stored("networks") == networks
    bt_jax.Predictor.load(tmp_path / "before/model")


def test_an_edit_to_the_packages_loss_is_trained_again_and_poisons_nothing(train, capsys):
    before, batch_loss = train("before"), step.batch_loss

    def reversed_loss(*arguments):
        loss, rest = batch_loss(*arguments)
        return -loss, rest

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(step, "batch_loss", reversed_loss)
        capsys.readouterr()
        assert not np.allclose(train("edited"), before, atol=1e-4)
        reused = next(x for x in capsys.readouterr().err.splitlines() if x.startswith("Reused"))
        assert "features (1 of 1)" in reused and "networks" not in reused
    assert np.array_equal(train("restored"), before)
    assert "networks (1 of 1)" in capsys.readouterr().err


def test_registering_other_code_trains_nothing_again(train, monkeypatch):
    train("run")
    entries = stored("*")
    monkeypatch.setitem(models.BACKBONES, "another", models.BackboneSpec(Another()))
    monkeypatch.setitem(extensions.LOSSES, "another", helper)
    train("run")
    train("again")
    assert stored("*") == entries


def test_a_loss_that_reads_the_environment_is_traced(train, monkeypatch):
    def loss(logits, targets):
        return float(os.environ["SIGN"]) * ((logits - targets) ** 2).sum(1)

    monkeypatch.setitem(extensions.LOSSES, "signed", loss)
    monkeypatch.setenv("SIGN", "1")
    before = train("before", **{"train.loss": "signed"})
    monkeypatch.setenv("SIGN", "-1")
    assert not np.allclose(train("after", **{"train.loss": "signed"}), before, atol=1e-4)


def test_a_copy_of_the_package_has_its_keys_until_its_code_is_edited(tmp_path):
    shutil.copytree(ROOT / "bt_jax", tmp_path / "bt_jax", ignore=shutil.ignore_patterns("*.pyc"))
    program = "from bt_jax import identity; from bt_jax.training import drivers as d; "
    program += "print(identity.of_code(d.fit).digest)"

    def digest(old, new):
        source = (ROOT / "bt_jax/training/step.py").read_text()
        assert old in source
        (tmp_path / "bt_jax/training/step.py").write_text(source.replace(old, new))
        return subprocess.check_output(
            [sys.executable, "-B", "-c", program], cwd=tmp_path, text=True
        )

    from bt_jax.training import drivers

    ours = identity.of_code(drivers.fit).digest
    assert digest('"""One update.', '# A comment.\n\n    """Other words.').strip() == ours
    assert digest(".mean() + penalty", ".sum() + penalty").strip() != ours


@pytest.mark.parametrize("kind", ["number", "array", "within a scan"])
def test_the_swarm_reads_its_costs_values_at_each_call(kind):
    values = {}

    def cost(x):
        if kind == "within a scan":
            return jax.lax.scan(
                lambda c, _: (((x - values["goal"]) ** 2).sum(), None), 0.0, length=1
            )[0]
        return ((x - values["goal"]) ** 2).sum()

    for goal in (1.0, -2.0):
        values["goal"] = goal if kind == "number" else np.full(2, goal, np.float32)
        found = pso.minimize(cost, jax.random.key(0), -5 * np.ones(2), 5 * np.ones(2), 20, 80)
        np.testing.assert_allclose(found.position, goal, atol=1e-2)


def test_the_swarm_compiles_once_for_costs_that_differ_only_in_their_arrays(caplog):
    with jax.log_compiles():
        for goal in np.eye(7, dtype=np.float32)[:2]:
            cost = functools.partial(lambda goal, x: abs(x - goal).sum(), goal)
            pso.minimize(cost, jax.random.key(0), -np.ones(7), np.ones(7), 3, 2)
    assert sum("Compiling" in line and "fly" in line for line in caplog.messages) == 1


def test_a_file_that_changes_after_it_was_hashed_is_an_error(tmp_path):
    put_images(tmp_path, ["a/1.png", "b/2.png"])
    dataset, original = read(tmp_path), (tmp_path / "a/1.png").read_bytes()
    cv2.imwrite(tmp_path / "a/1.png", head(9))
    with pytest.raises(UserError, match=r"1\.png changed"):
        pixels(dataset, "none", 160)
    (tmp_path / "a/1.png").write_bytes(original)
    np.testing.assert_array_equal(pixels(dataset, "none", 160)[0], decoding.stretch(head(0)))


def test_every_damaged_entry_is_named_and_made_again(train, empty_cache, capsys):
    before = train("before")
    entries = stored("*")
    for entry in entries:
        file = max(entry.glob("[!.]*"), key=lambda path: path.stat().st_size)
        content = file.read_bytes()
        file.write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))
    capsys.readouterr()
    assert np.array_equal(train("after"), before)
    said = capsys.readouterr().err
    assert len(entries) > 5 and all(f"{entry} is damaged" in said for entry in entries)


def test_a_file_that_is_missing_from_an_unpacked_archive_comes_back(tmp_path, capsys):
    put_images(tmp_path, names := ["a/1.png", "a/2.png", "b/3.png"])
    with zipfile.ZipFile(tmp_path / "scans.zip", "w") as archive:
        for name in names:
            archive.write(tmp_path / name, name)
    read(tmp_path / "scans.zip").rows["file"][0].unlink()
    assert read(tmp_path / "scans.zip").rows["path"].tolist() == names
    assert "a/1.png is missing" in capsys.readouterr().err


def test_a_decoding_failure_is_not_kept(tmp_path, empty_cache):
    put_images(tmp_path / "data", ["a/1.png", "b/2.png"])
    cv2.imwrite(tmp_path / "data/b/3.bmp", head(3))
    assert len(read(tmp_path / "data").rows) == 3
    shutil.rmtree(empty_cache)
    with pytest.MonkeyPatch.context() as patch:  # as if Pillow lacked this decoder
        patch.setitem(Image.OPEN, "BMP", (None, lambda _: False))
        assert len(read(tmp_path / "data", skip_unreadable=True).rows) == 2
    assert len(read(tmp_path / "data").rows) == 3


@pytest.mark.parametrize("what", ["pixels", "array"])
def test_a_full_cache_disk_gives_a_message(what, phantoms, empty_cache):
    dataset, limits = read(phantoms), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**24, limits[1]))
    try:
        with pytest.raises(UserError, match=r"disk is full.*bt-jax cache --prune"):
            if what == "pixels":
                pixels(dataset, "none", 512)
            store.stored_array("features", 0, lambda: np.ones(2**22))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not stored("pixels", "features")


def test_pruning_takes_the_longest_unused_and_spares_what_it_must(empty_cache, monkeypatch, capsys):
    def entry(kind, name, last_used=None):
        folder = store.stored(kind, name, lambda f: (f / "data").write_bytes(bytes(10**6)))
        os.utime(folder, last_used and (last_used, last_used))
        return folder

    weights, oldest, newer = entry("weights", 0, 1), entry("pixels", 1, 2), entry("outputs", 2, 3)
    (foreign := empty_cache / "pixels/notes.txt").write_text("someone's own")
    cache_command.main(["--prune", "--limit=0.0025"])
    assert stored("*") == {weights, newer} and not oldest.exists()
    assert "Freed" in (said := capsys.readouterr().out) and "never pruned" in said

    monkeypatch.setenv("BT_JAX_CACHE_GB", "0")
    with cache.in_use():  # a run prunes as it ends, but not what it or another run is using
        used = entry("networks", 3)
    assert stored("*") == {weights, used} and foreign.exists()
    assert cache.prune(0) > 0 and stored("*") == {weights}
