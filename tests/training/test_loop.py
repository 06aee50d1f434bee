import dataclasses

import jax
import numpy as np
import optax
import pytest
from flax.traverse_util import flatten_dict

from bt_jax import models
from bt_jax.errors import UserError
from bt_jax.models.classifier import Classifier
from bt_jax.settings import AugmentSettings, HeadSettings, TrainSettings
from bt_jax.training import checkpoints, devices, drivers, forward, loop, step
from bt_jax.training.losses import LOSSES, focal
from tests import tiny  # noqa: F401 (registers its backbones)

RNG = np.random.default_rng(0)
LABELS = np.arange(40) % 2
IMAGES = (RNG.integers(0, 150, (40, 16, 16)) + 60 * LABELS[:, None, None]).astype(np.uint8)
BACKBONE = models.load_backbone("tiny", random_seed=0)
SPEC = BACKBONE.spec
CLASSIFIER = Classifier("tiny", SPEC, BACKBONE.code, 16, SPEC.normalization, HeadSettings(), 2)
START = {"trunk": BACKBONE.trunk, "head": CLASSIFIER.initial_head(jax.random.key(0))}
RECIPE = step.Recipe(
    CLASSIFIER, frozenset(), AugmentSettings(), "float32", LOSSES["cross_entropy"], optax.adam
)


def stage_with(recipe=RECIPE, seed=0, **changes):
    values = {"epochs": 4, "batch_size": 8, "learning_rate": 1e-2, "weight_decay": 0.1}
    return loop.Stage(recipe, TrainSettings(**values | changes), seed)


def fit(folder, recipe=RECIPE, validation_labels=LABELS[30:], **changes):
    stage = stage_with(recipe, **changes)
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
    settings = TrainSettings(learning_rate=0.01, weight_decay=0.5, clip_norm=0.1)
    rates = step.Hyperparameters(settings, 9, np.ones(2))
    optimizer = optax.adamw(0.01, weight_decay=0.5, mask=jax.tree.map(lambda x: x.ndim > 1, head))
    optimizer = optax.chain(optax.clip_by_global_norm(0.1), optimizer)
    state, moments = step.init(RECIPE, settings, {"head": head}), optimizer.init(head)

    def loss(head):
        logits = CLASSIFIER.apply({"head": head}, features).output.logits
        return optax.softmax_cross_entropy_with_integer_labels(logits, LABELS[:8]).mean()

    for _ in range(3):
        state = step.train_step(
            RECIPE, state, rates, step.Batch(features, LABELS[:8]), jax.random.key(0)
        )
        updates, moments = optimizer.update(jax.grad(loss)(head), moments, head)
        head = optax.apply_updates(head, updates)
    for ours, theirs in zip(*map(jax.tree.leaves, (state.variables(), head)), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)


@pytest.mark.parametrize("decay", [0.5, 1.0])
def test_weight_averaging_and_the_heads_own_rate(decay):
    def biases(**changes):
        settings = TrainSettings(learning_rate=0.1, **changes)
        state, found = step.init(RECIPE, settings, {"head": START["head"]}), []
        batch = step.Batch(np.zeros((3, 16)), LABELS[:3])
        for _ in range(4):
            hyper = step.Hyperparameters(settings, 4, np.ones(2))
            state = step.train_step(RECIPE, state, hyper, batch, jax.random.key(0))
            found.append(state.variables()["head"]["params"]["output"]["bias"])
        return np.array(found)

    plain, shares = biases(), {0.5: np.array([1, 1, 2, 4]) / 8, 1.0: np.ones(4) / 4}[decay]
    np.testing.assert_allclose(biases(weight_averaging=decay)[-1], shares @ plain, rtol=1e-5)
    np.testing.assert_allclose(biases(head_rate_factor=3.0)[0], 3 * plain[0], rtol=1e-5)


@pytest.mark.parametrize("name", ["adafactor", "lamb", "lbfgs", "polyak_sgd"])
def test_other_optax_optimisers_lower_the_loss(name):
    recipe = dataclasses.replace(RECIPE, optimizer=getattr(optax, name))
    assert step.traced_code(recipe.loss, recipe.optimizer, 2)
    hyper = step.Hyperparameters(TrainSettings(learning_rate=0.05), 9, np.ones(2))
    state = step.init(recipe, hyper.settings, {"head": START["head"]})
    batch = step.Batch(np.eye(2, 16, dtype=np.float32)[LABELS], LABELS)
    run, losses = jax.jit(step.train_step, static_argnums=0), []
    for _ in range(3):
        state = run(recipe, state._replace(totals=np.zeros(2)), hyper, batch, jax.random.key(0))
        losses.append(state.totals[0])
    assert losses[0] > losses[1] > losses[2]


def test_the_focal_loss_of_two_classes_is_optaxs_for_a_sigmoid():
    logits, labels = RNG.normal(size=20).astype(np.float32) * 4, np.arange(20) % 2
    ours = focal(np.stack([0 * logits, logits], 1), np.eye(2)[labels])
    np.testing.assert_allclose(ours, optax.sigmoid_focal_loss(logits, labels), rtol=1e-4, atol=1e-7)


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


@pytest.mark.parametrize("damage", ["zeroed", "emptied"])
def test_a_damaged_checkpoint_is_named_and_dropped(tmp_path, capsys, damage):
    tree = {"weights": np.random.default_rng(0).random(50_000, np.float32)}
    checkpoints.save(tmp_path / "saved", 7, tree)
    largest = max(tmp_path.rglob("*"), key=lambda path: path.stat().st_size)
    content = largest.read_bytes()
    largest.write_bytes(
        content[:9000] + bytes(4096) + content[13096:] if damage == "zeroed" else b""
    )
    initial = jax.tree.map(np.zeros_like, tree)
    assert checkpoints.restore(tmp_path / "saved", initial) is initial
    assert "saved is damaged" in capsys.readouterr().err
