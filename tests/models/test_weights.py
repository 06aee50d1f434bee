import dataclasses
import hashlib
import subprocess
import sys

import jax
import numpy as np
import pytest
import safetensors.numpy

from bt_jax import models
from bt_jax.errors import UserError
from bt_jax.models.classifier import Classifier
from bt_jax.models.cpu import convolution, windows
from bt_jax.models.registry import canonical_name, find_spec
from bt_jax.models.spec import HALVES
from bt_jax.models.weights import convert, converted_folder
from tests.oracles import cases

SPEC = models.BACKBONES["small_cnn"]


@pytest.fixture
def checkpoint(tmp_path):
    return cases.load_case("small_cnn", tmp_path)[1]


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (lambda tensors: tensors.pop("bn2.running_var"), "1 tensors missing, such as bn2.variance"),
        (lambda tensors: tensors.update(extra=np.zeros(1)), "1 tensors unused, such as extra"),
        (
            lambda tensors: tensors.update({"bn1.bias": np.zeros(3)}),
            "wrong shape, such as bn1.bias",
        ),
    ],
)
def test_a_checkpoint_must_fit_exactly(checkpoint, change, fault):
    tensors = safetensors.numpy.load_file(checkpoint)
    change(tensors)
    safetensors.numpy.save_file(tensors, checkpoint)
    with pytest.raises(UserError, match=fault):
        convert(SPEC, checkpoint)


@pytest.mark.parametrize("suffix", [".safetensors", ".h5", ".onnx", ".pth"])
def test_damaged_files_and_pickles_are_refused(tmp_path, suffix):
    (tmp_path / f"w{suffix}").write_bytes(b"not weights at all")
    with pytest.raises(UserError, match="run code" if suffix == ".pth" else "Cannot read"):
        models.load_backbone("small_cnn", weights=tmp_path / f"w{suffix}")


def test_weights_that_cannot_be_had_are_an_error():
    with pytest.raises(UserError, match=r"timm/resnet18.no_such_tag"):
        models.load_backbone("resnet18.no_such_tag")


def test_a_converted_cache_needs_neither_the_hub_nor_its_files(
    checkpoint, empty_cache, monkeypatch
):
    spec = dataclasses.replace(SPEC, weights=models.HubWeights("a/b"))
    monkeypatch.setattr("bt_jax.downloads.from_hub", lambda *_: checkpoint)
    folder = converted_folder(spec)
    checkpoint.unlink()
    assert converted_folder(spec) == folder and (folder / "trunk.safetensors").exists()


def test_processes_that_ask_at_once_download_once(checkpoint, web, empty_cache):
    folder, url, requests = web
    checksum = hashlib.sha256(checkpoint.read_bytes()).hexdigest()
    checkpoint.rename(folder / "w.safetensors")
    program = f"""
import dataclasses
from bt_jax import models
source = models.UrlWeights("{url}/w.safetensors", "sha256:{checksum}")
models.BACKBONES["mine"] = dataclasses.replace(models.BACKBONES["small_cnn"], weights=source)
print(models.load_backbone("mine").trunk["params"]["bn1"]["scale"].sum())
"""
    started = [
        subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) for _ in range(3)
    ]
    outputs = {process.communicate()[0] for process in started}
    assert len(outputs) == 1 and float(outputs.pop()) != 16
    assert requests == ["/w.safetensors"]


def test_a_transformer_starts_from_its_own_initialisers_and_freezes_by_share(monkeypatch):
    spec = models.BACKBONES["dinov2_small"]
    spec = dataclasses.replace(spec, trunk=spec.trunk.clone(width=64, depth=2))
    monkeypatch.setitem(models.BACKBONES, "two_blocks", spec)
    backbone = models.load_backbone("two_blocks", random_seed=0)
    parameters = backbone.trunk["params"]
    assert parameters["embeddings.position_embeddings"].std() == pytest.approx(0.02, rel=0.1)
    assert (parameters["encoder.layer.0.layer_scale1.lambda1"] == 1).all()
    assert backbone.feature_map(np.zeros((1, 45, 30), np.uint8)).shape == (1, 3, 2, 64)
    frozen = Classifier("two_blocks", spec, backbone.code, 28, None, None, 0).leading_layers(
        0, 0.51
    )
    first = {name for name in parameters if name.startswith(("embeddings", "encoder.layer.0"))}
    assert frozen == first | {"encoder.layer.1.norm1"}


def test_names():
    spellings = {
        "ResNetRS100": "resnetrs101",
        "EfficientNetV2-S": "tf_efficientnetv2_s",
        "EfficientNetV2B3": "tf_efficientnetv2_b3",
        "MobileNetV2": "mobilenetv2_100",
        "RegNetX008": "regnetx_008",
        "InceptionResNetV2": "inception_resnet_v2",
        "ResNet50.tv_in1k": "resnet50.tv_in1k",
    }
    assert {name: canonical_name(name) for name in spellings} == spellings
    assert find_spec("EfficientNetV2B3.in21k_ft_in1k").normalization == HALVES
    with pytest.raises(UserError, match="Did you mean densenet121"):
        models.load_backbone("densnet121")


def test_images_of_the_wrong_kind_are_refused():
    backbone = models.load_backbone("small_cnn")
    for images, cause in [
        (np.zeros((1, 32, 32, 3)), "uint8"),
        (np.zeros((1, 3, 32, 32), np.uint8), "must be"),
        (np.zeros((1, 8, 8), np.uint8), "at least 16"),
    ]:
        with pytest.raises(UserError, match=cause):
            backbone.features(images)


@pytest.mark.parametrize("seed", range(12))
def test_rewritten_convolutions_equal_the_stock_one(seed):
    rng = np.random.default_rng(seed)
    groups, side, stride = (1, 2, 8)[seed % 3], rng.choice([3, 4, 9]), int(rng.integers(1, 3))
    window = tuple(map(int, rng.choice([1, 3], 2)))
    x, kernel = rng.normal(size=(2, side, side + 1, 8)), rng.normal(size=(*window, 8 // groups, 8))
    pads = windows.pad_widths(x, window, stride, str(rng.choice(["centred", "same", "valid"])))
    with jax.default_matmul_precision("highest"):
        ours, stock = (
            convolve(*map(jax.numpy.asarray, (x, kernel)), stride, pads, groups)
            for convolve in (convolution.convolve, convolution.stock_convolve)
        )
    np.testing.assert_allclose(ours, stock, atol=1e-4)
