import jax
import numpy as np
import pytest

from bt_jax import Predictor, models
from bt_jax.data import crop
from bt_jax.inference.combiners import LinearSVM
from bt_jax.inference.maps import grad_cam
from bt_jax.models.classifier import Classifier
from bt_jax.models.head import HeadOutput
from bt_jax.settings import HeadSettings
from tests.helpers import head
from tests.oracles import cases


def test_it_matches_pytorch_grad_cam(tmp_path):
    backbone = models.load_backbone("resnet18", cases.load_case("resnet18", tmp_path)[1])
    classifier = Classifier("resnet18", backbone.spec, "", 192, None, None, 0)
    feature_maps = backbone.feature_map(cases.images(192, count=4))
    classes = classifier.run_head(backbone.top, feature_maps)[0].logits.argmax(1)
    for feature_map, label, expected in zip(
        feature_maps, classes, np.load(cases.FOLDER / "gradcam.npz")["maps"], strict=True
    ):
        cam = grad_cam(classifier, backbone.top, feature_map, np.eye(1000)[label])
        ours = crop.place(np.asarray(cam), crop.Box(0, 0, 192, 192), (192, 192))[::8, ::8]
        assert np.corrcoef(ours.ravel(), expected.ravel())[0, 1] > 0.9999


@pytest.mark.parametrize("scale", [1e6, -1e6, 0])
def test_it_is_finite_and_not_empty_for_any_confidence(scale):
    classifier = Classifier(
        "small_cnn", models.BACKBONES["small_cnn"], "", 32, None, HeadSettings(), 2
    )
    variables = {
        "params": {"output": {"kernel": np.array([[scale, 0.0]] * 3), "bias": np.zeros(2)}}
    }
    feature_map = jax.random.uniform(jax.random.key(0), (4, 4, 3))
    cam = grad_cam(classifier, variables, feature_map, np.array([1.0, 0]))
    assert cam.min() >= 0 and cam.max() == 1
    assert not scale or cam.argmax() == (scale * feature_map.sum(2)).argmax()


def test_maps_lie_on_the_head_in_the_original_image(trained):
    predictor, image = Predictor.load(trained / "model"), np.pad(head(), ((0, 40), (200, 0)))
    maps = predictor.heat_maps(image, predictor.assess([image]), 0)
    for heat in maps.values():
        assert heat.shape == image.shape and not heat[:, :200].any() and heat.max() > 0.5
    total = sum(
        w * m
        for w, m in zip(predictor.model.combiner.weights, list(maps.values())[1:], strict=True)
    )
    np.testing.assert_allclose(maps["ensemble"], total / total.max(), atol=1e-5)


def test_an_svms_evidence_is_its_deciding_margin():
    rng = np.random.default_rng(0)
    model = LinearSVM(np.arange(6) != 2, rng.normal(size=(3, 5)), np.zeros(3))
    parts = rng.normal(size=(2, 1, 3))
    for label in range(3):
        evidence = model.evidence([HeadOutput(x, x) for x in parts], label)
        score = sum(x[0] @ direction for x, (_, direction) in zip(parts, evidence, strict=True))
        assert score == pytest.approx(model.margins(np.hstack(parts))[0, label].min())
