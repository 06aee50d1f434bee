import dataclasses

import jax
import numpy as np
import optax
import pytest
from flax.traverse_util import flatten_dict

from bt_jax import models
from bt_jax.errors import UserError
from bt_jax.models.classifier import Classifier
from bt_jax.settings import AugmentSettings, HeadSettings
from bt_jax.training import checkpoints, devices, drivers, forward, loop, step
from tests import tiny  # noqa: F401 (registers its backbones)

RNG = np.random.default_rng(0)
LABELS = np.arange(40) % 2
IMAGES = (RNG.integers(0, 150, (40, 16, 16)) + 60 * LABELS[:, None, None]).astype(np.uint8)
BACKBONE = models.load_backbone("tiny", random_seed=0)
CLASSIFIER = Classifier("tiny", 16, BACKBONE.spec.normalization, False, HeadSettings(), 2)
START = {"trunk": BACKBONE.trunk, "head": CLASSIFIER.initial_head(jax.random.key(0))}
RECIPE = step.Recipe(CLASSIFIER, frozenset(), AugmentSettings(), "adam", "constant", "float32")
STAGE = loop.Stage(RECIPE, 4, 4, 8, 1e-2, 0.1, 0.0, False, 0, 0)


def fit(folder, recipe=RECIPE, validation_labels=LABELS[30:], **changes):
    stage = dataclasses.replace(STAGE, recipe=recipe, **changes)
    examples = (
        loop.Examples(np.arange(30), LABELS[:30]),
        loop.Examples(np.arange(30, 40), validation_labels),
    )
    return drivers.fit(
        [loop.Task(stage, START, IMAGES, *examples, folder / "checkpoints", np.inf)]
    )[0]


def changed_layers(variables):
    before, after = flatten_dict(START), flatten_dict(variables)
    return {key[1:3] for key in before if not np.array_equal(before[key], after[key])}


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_it_learns(tmp_path, dtype):
    trained = fit(tmp_path, dataclasses.replace(RECIPE, dtype=dtype), epochs=12)
    assert trained.history[-1, 3] == 1 and trained.history[-1, 0] < trained.history[0, 0] / 3
    assert {leaf.dtype.name for leaf in jax.tree.leaves(trained.variables)} == {"float32"}


@pytest.mark.parametrize("everything", [False, True])
def test_frozen_layers_stay_bit_identical_under_weight_decay(tmp_path, everything):
    frozen = None if everything else CLASSIFIER.leading_layers(1)
    trained = fit(tmp_path, dataclasses.replace(RECIPE, frozen=frozen))
    free = {("params", "second"), ("params", "second_norm"), ("batch_stats", "second_norm")}
    assert changed_layers(trained.variables) == {("params", "output")} | (
        set() if everything else free
    )


def test_updates_equal_optax_adamw():
    features, head = RNG.normal(size=(8, 16)).astype(np.float32), START["head"]
    rates = step.Rates(0.01, 0.5, 0.0, 9, np.ones(2))
    optimizer = optax.adamw(0.01, weight_decay=0.5, mask=jax.tree.map(lambda x: x.ndim > 1, head))
    state, moments = step.init(RECIPE, {"head": head}), optimizer.init(head)

    def loss(head):
        logits = CLASSIFIER.classify(head, features).logits
        return optax.softmax_cross_entropy_with_integer_labels(logits, LABELS[:8]).mean()

    for _ in range(3):
        state = step.train_step(
            RECIPE, state, rates, step.Batch(features, LABELS[:8]), jax.random.key(0)
        )
        updates, moments = optimizer.update(jax.grad(loss)(head), moments, head)
        head = optax.apply_updates(head, updates)
    for ours, theirs in zip(*map(jax.tree.leaves, (state.variables(), head)), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)


def test_early_stopping_keeps_the_best_weights(tmp_path):
    noisy = np.where(np.arange(10) < 2, 1 - LABELS[30:], LABELS[30:])
    trained = fit(tmp_path, validation_labels=noisy, epochs=60, patience=3)
    assert len(trained.history) == trained.kept_epoch + 3 < 60
    logits = forward.predict(
        CLASSIFIER, "float32", trained.variables, IMAGES, np.arange(30, 40)
    ).logits
    loss = optax.softmax_cross_entropy_with_integer_labels(logits, noisy).mean()
    assert float(loss) == pytest.approx(trained.history[:, 2].min(), abs=1e-6)


def test_data_that_does_not_fit_the_device_gives_the_same_result(tmp_path, monkeypatch):
    resident = fit(tmp_path)
    monkeypatch.setattr(devices, "fits_on_device", lambda _: False)
    np.testing.assert_allclose(fit(tmp_path).history, resident.history, rtol=1e-5)


def test_divergence_names_the_setting(tmp_path):
    with pytest.raises(UserError, match=r"diverged.*train.learning_rate"):
        fit(tmp_path, learning_rate=1e30)


def test_a_checkpoint_comes_back_as_it_was_saved(tmp_path):
    tree = {"weights": np.random.default_rng(0).random((3, 4), np.float32), "best_loss": 0.25}
    checkpoints.save(tmp_path, 7, tree)
    restored = checkpoints.restore(tmp_path, jax.tree.map(np.zeros_like, tree))
    np.testing.assert_equal(restored, tree)
