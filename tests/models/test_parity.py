"""Every port against its original's stored outputs. `pytest -s` prints the errors."""

import dataclasses

import jax
import numpy as np
import optax
import pytest
from flax.traverse_util import flatten_dict

from bt_jax.models import BACKBONES, Backbone
from bt_jax.models.formats import TORCH_NAMES
from bt_jax.models.weights import convert
from tests.oracles import cases


def converted(name, folder):
    case, checkpoint = cases.load_case(name, folder)
    backbone = Backbone(BACKBONES[name], *convert(BACKBONES[name], checkpoint))
    checkpoint.unlink()
    return case, backbone


SHIPPED = [n for n, spec in BACKBONES.items() if type(spec.trunk).__module__.startswith("bt_jax.m")]


@pytest.mark.parametrize("name", SHIPPED)
def test_outputs_match_the_original(name, tmp_path):
    case, backbone = converted(name, tmp_path)
    errors = []
    for size in cases.sizes(name):
        feature_map = np.asarray(backbone.feature_map(cases.images(size)))
        errors.append(cases.relative_error(feature_map[..., :16], case[f"map_{size}"]))
        if backbone.spec.top is not None:  # applied apart, to compile each trunk only once
            with jax.default_matmul_precision("highest"):
                logits = jax.jit(backbone.spec.top.apply)(backbone.top, feature_map)
            errors.append(cases.relative_error(logits[:, :250], case[f"logits_{size}"]))
    parameters = sum(x.size for x in jax.tree.leaves(backbone.trunk["params"]))
    print(f"\n{name}: {parameters / 1e6:.1f}M parameters, error {max(errors):.0e}")
    assert max(errors) < 1e-4


def test_logits_and_features_through_the_public_methods(tmp_path):
    case, backbone = converted("resnet18", tmp_path)
    images = cases.images(96)
    assert cases.relative_error(backbone.logits(images)[:, :250], case["logits_96"]) < 1e-4
    pooled = case["map_96"].mean((1, 2))
    assert cases.relative_error(backbone.features(images)[:, :16], pooled) < 1e-4


@pytest.mark.parametrize("name", cases.GRADIENT_CASES)
def test_a_training_step_matches_pytorch(name, tmp_path):
    case, backbone = converted(name, tmp_path)
    spec = backbone.spec

    def loss(trunk, top, statistics, images):
        feature_map, updated = dataclasses.replace(spec.trunk, training=True).apply(
            {"params": trunk, "batch_stats": statistics},
            spec.normalization(images),
            mutable="batch_stats",
        )
        logits = spec.top.apply({"params": top}, feature_map)
        return optax.softmax_cross_entropy_with_integer_labels(logits, np.arange(4)).mean(), updated

    # In single precision a ReLU near zero can fall on either side, and gradients then differ.
    with jax.enable_x64():
        inputs = backbone.trunk["params"], backbone.top["params"], backbone.trunk["batch_stats"]
        inputs = jax.tree.map(lambda x: x.astype(float), (*inputs, cases.images(64, count=4)))
        (trunk, top), updated = jax.jit(jax.grad(loss, (0, 1), has_aux=True))(*inputs)
    tensors = {
        f"{layer}.{TORCH_NAMES[leaf]}": np.transpose(x, (3, 2, 0, 1) if x.ndim == 4 else None)
        for tree in jax.device_get((trunk, top, updated["batch_stats"]))
        for (layer, leaf), x in flatten_dict(tree).items()
    }
    sketches = [cases.sketch(key, tensors[key]) for key in sorted(tensors)]
    np.testing.assert_allclose(sketches, case["step"], rtol=1e-6, atol=1e-7)
