"""Each config holds its paper's numbers, and runs end to end with tiny backbones in their place."""

import dataclasses
import shutil

import numpy as np
import pandas as pd
import pytest

from bt_jax import Predictor
from bt_jax.config import load_settings
from bt_jax.settings import leaves
from bt_jax.stages.members import resolve_members
from tests import tiny  # noqa: F401 (registers its backbones)
from tests.helpers import ROOT, head, label_table, run, tiny_settings

ENSEMBLE = {
    "pso.particles": 100, "pso.iterations": 1000, "pso.inertia": 0.7, "pso.cognitive": 1.5,
    "pso.social": 1.5, "train.epochs": 50, "train.batch_size": 16, "split.test_fraction": 0.2,
    "split.validation_fraction": 0.1, "data.crop": "paper",
}  # fmt: skip
HALVED_TEST = {"split.keep_test_folder": True, "split.validate_on_half_of_test": True}
PAPERS = {
    "ds1:paper": ENSEMBLE
    | {
        "members": ("densenet121", "densenet201", "tf_efficientnetv2_s", "resnet50", "resnet101"),
        "split.use_fold_column": False,
        "published_accuracy": 0.9935,
    },
    "ds2:paper": ENSEMBLE
    | {
        "members": (
            "densenet121",
            "densenet169",
            "densenet201",
            "inception_resnet_v2",
            "resnetrs101",
        ),
        "split.keep_test_folder": False,
        "published_accuracy": 0.9877,
    },
    "ds3:paper": ENSEMBLE
    | {
        "members": (
            "densenet201",
            "inception_resnet_v2",
            "mobilenetv2_100",
            "regnetx_008",
            "resnet101",
        ),
        "split.keep_test_folder": True,
        "published_accuracy": 0.9992,
    },
    "ds3:search": {
        "search.poolings": ("average", "flatten"),
        "search.depths": (1, 2, 3),
        "search.widths": (64, 128, 256, 512, 1024),
        "search.optimizers": ("adam", "sgd"),
        "search.dropouts": (0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6),
        "search.learning_rates": (1e-3, 1e-4),
        "search.repeats": 5,
        "search.keep": 5,
    },
    "fusion_svm:paper": {
        "members": ("vgg19", "resnet50", "googlenet"),
        "data.image_size": 224,
        "pso.particles": 30,
        "pso.iterations": 50,
        "fusion.folds": 10,
        "split.only_training_folder": True,
        "split.test_fraction": 0.2,
    },
    "cvg_net:paper": {
        "members": ("small_cnn", "vgg16"),
        "train.head_epochs": 10,
        "train.epochs": 10,
        "fusion.folds": 10,
    },
    "vgg16_finetune:paper": HALVED_TEST
    | {
        "members": ("vgg16",),
        "data.image_size": 224,
        "data.normalization": "unit",
        "head.pooling": "flatten",
        "head.units": (256,),
        "train.optimizer": "adam",
        "train.batch_size": 32,
        "train.head_learning_rate": 1e-3,
        "train.learning_rate": 1e-4,
        "train.epochs": 50,
        "train.frozen_convolutions": 7,
        "augment.probability": 2 / 3,
        "augment.horizontal_flip": True,
    },
    "transfer_comparison:paper": HALVED_TEST
    | {
        "members": ("resnet50", "xception", "tf_efficientnetv2_s", "resnet152v2", "vgg16"),
        "data.normalization": "centred",
        "augment.brightness": (0.8, 1),
        "augment.rotation": 20,
        "augment.zoom": 0.2,
        "augment.shift": 0.2,
        "augment.shear": 0.2,
        "augment.fill": "nearest",
        "augment.horizontal_flip": True,
        "augment.vertical_flip": True,
        "head.pooling": "flatten",
        "head.input_dropout": 0.3,
        "head.units": (256,),
        "head.kernel_l2": 0.015,
        "head.activity_l1": 0.005,
        "head.bias_l1": 0.005,
        "head.batch_norm": True,
        "head.dropout": 0.3,
        "train.learning_rate": 1e-4,
        "train.epochs": 10,
        "train.head_epochs": 0,
        "train.patience": 2,
    },
    "ds3:quick": {"members": ("resnet18", "mobilenetv2_100", "densenet121"), "train.epochs": 0},
    "fusion_svm:quick": {"members": ("resnet50", "densenet121", "mobilenetv2_100")},
    "vgg16_finetune:quick": {"members": ("vgg16",), "train.epochs": 0},
    "transfer_comparison:quick": {"members": ("resnet50", "tf_efficientnetv2_s", "vgg16")},
}
DRAWS = pytest.mark.draws
NAMES = sorted(path.stem for path in (ROOT / "configs").glob("[!_]*.py"))
CONFIGS = [
    f"{name}:{variant}"
    for name in NAMES
    for variant in ([""] if name in ("demo", "resnet18") else ["", "quick", "paper", "quick,paper"])
] + [
    "ds1:search",
    "ds2:search,quick",
    "ds3:search,paper",
    "ds1:best",
    "ds2:cnn,quick",
    "ds3:best,quick",
]


@pytest.mark.parametrize("config", PAPERS)
def test_the_papers_numbers(config):
    values = {name: value for name, _, value in leaves(load_settings(config, {}))}
    assert {name: values[name] for name in PAPERS[config]} == PAPERS[config]


def test_the_search_has_nineteen_backbones_and_vgg_freezes_keras_first_ten_layers():
    assert len(resolve_members(load_settings("ds2:search", {}))) == 19
    settings = load_settings("vgg16_finetune", {})
    frozen = resolve_members(settings)[0].classifier(settings, tuple("abcd")).leading_layers(7)
    assert frozen == {f"features.{n}" for n in (0, 2, 5, 7, 10, 12, 14)}  # through block3_conv3


@pytest.fixture(scope="module")
def published(phantoms, tmp_path_factory):
    """The phantoms in Training/ and Testing/, split image by image as the public sets are."""
    root = tmp_path_factory.mktemp("published")
    for number, file in enumerate(sorted(phantoms.glob("*/*"))):
        folder = root / ("Training" if number % 4 else "Testing") / file.parent.name
        folder /= file.stem.rpartition("-")[0]  # its patient
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, folder)
    return root


@pytest.mark.parametrize(
    "config", [pytest.param(x, marks=DRAWS if x.endswith(":") else ()) for x in CONFIGS]
)
def test_every_config_runs_and_its_model_predicts(config, published, tmp_path):
    full = load_settings(config, {})
    assert resolve_members(full)
    small = {
        "data.path": str(published),
        "data.image_size": 16,
        "members": ("tiny", "small_cnn" if "cvg" in config else "wider")[: len(full.members)],
        "random_weights": ("all",),
        "train.head_epochs": min(full.train.head_epochs, 2),
        "train.epochs": min(full.train.epochs, 2),
        "train.patience": 0,  # two epochs of a random network need not beat its start
        "pso.particles": 4,
        "pso.iterations": 2,
        "fusion.folds": 2,
        "search.depths": (2,),
        "search.widths": (8,),
        "search.poolings": ("flatten",),
        "search.optimizers": ("sgd",),
        "search.repeats": 2,
        "search.keep": 1,
    }
    metrics = run(load_settings(config, small), tmp_path)
    assert metrics["protocol"] == ("paper" if "paper" in config else "grouped")
    assert (metrics["overlap"]["with_relative"] > 0) == ("paper" in config)
    assert ("Paper protocol, optimistic" in (tmp_path / "report.html").read_text()) == (
        "paper" in config
    )
    expected = pd.read_csv(tmp_path / "predictions.csv")
    found = Predictor.load(tmp_path / "model").predict(
        [published / path for path in expected["path"]]
    )
    np.testing.assert_allclose(found.filter(regex="^p_"), expected.filter(regex="^p_"), atol=1e-5)


def test_cross_validation_pools_a_tables_folds(phantoms, tmp_path):
    table = label_table(phantoms)
    table["fold"] = table["path"].str.extract(r"-(\d+)-\w+\.")[0].astype(int) % 3 + 1
    table.to_csv(tmp_path / "labels.csv", index=False)
    metrics = run(
        tiny_settings(tmp_path / "labels.csv", train__epochs=0, train__patience=0), tmp_path / "run"
    )
    pooled = pd.read_csv(tmp_path / "run/predictions.csv").merge(table, on=["path", "fold"])
    assert len(pooled) == len(table) == metrics["test"]["count"]
    split = pd.read_csv(tmp_path / "run/split.csv")
    assert (
        len(split) == 3 * len(table)
        and split.groupby(["fold", "group"])["part"].nunique().max() == 1
    )
    assert len({fold["swarm"]["loss"] for fold in metrics["folds"]}) == 3

    # The model is the mean of the folds' models, each of which gives its own fold's answers.
    predictor = Predictor.load(tmp_path / "run/model")
    folds = [predictor.of_fold(n).predict(pooled["path"]).filter(regex="^p_") for n in range(3)]
    own = np.array(folds)[pooled["fold"] - 1, np.arange(len(pooled))]
    np.testing.assert_allclose(own, pooled.filter(regex="^p_"), atol=1e-5)
    together = predictor.predict(pooled["path"]).filter(regex="^p_")
    np.testing.assert_allclose(together, np.mean(folds, 0), atol=1e-6)
    card = (tmp_path / "run/model/README.md").read_text()
    assert f"{metrics['test']['accuracy']:.1%} accuracy on 128 test images" in card
    assessment = predictor.assess([head()])
    assert sum(weight for *_, weight in predictor.votes(assessment, 0)) == pytest.approx(1)
    assert list(predictor.heat_maps(head(), assessment, 0)) == ["ensemble", "tiny", "wider"]


def test_the_search_picks_what_learns_and_a_budget_cuts_it(phantoms, tmp_path):
    settings = tiny_settings(
        phantoms, train__epochs=0, train__head_epochs=20, head__standardize=True
    )
    grid = {"poolings": ("average",), "depths": (1,), "widths": (8, 16), "optimizers": ("adam",)}
    search = dataclasses.replace(
        settings.search, enabled=True, learning_rates=(1e-9, 1e-2, 1e9), keep=1, repeats=2, **grid
    )
    for minutes, shapes, trainings in ((0, "2 of 2", [2, 2]), (1e-9, "1 of 2", [1])):
        changed = dataclasses.replace(
            settings, search=dataclasses.replace(search, budget_minutes=minutes)
        )
        (fold,) = run(changed, tmp_path / str(minutes))["folds"]
        table = pd.DataFrame(fold["tables"]["search"])
        assert set(table["Optimiser"]) == {"adam 0.01"} and set(table["Shapes screened"]) == {
            shapes
        }
        assert table["Trainings"].tolist() == trainings
        assert [m["name"] for m in fold["members"]] == [
            table.sort_values("Mean loss")["Backbone"].iloc[0]
        ]
