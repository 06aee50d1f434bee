import json
import os
import re
import shlex
import signal
import subprocess
import time

import filelock
import numpy as np
import pandas as pd
import pytest

from bt_jax import Run, store
from bt_jax.errors import UserError
from bt_jax.runs.planning import plan
from tests.helpers import TINY, command, label_table, run, script, stored, tiny_settings
from tests.oracles import cases

SMALL_SEARCH = {"search__poolings": ("average",), "search__depths": (1,), "search__widths": (8,)}
SMALL_SEARCH |= {"search__optimizers": ("adam",), "search__dropouts": (0.1,), "search__repeats": 1}


def files(folder):
    return {
        str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("[!.]*") if p.is_file()
    }


@pytest.fixture(scope="module")
def finished(phantoms, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    return folder, run(tiny_settings(phantoms), folder)


def test_the_run_folder(finished):
    folder, metrics = finished
    split, predictions = (pd.read_csv(folder / f"{name}.csv") for name in ("split", "predictions"))
    assert list(split) == ["path", "label", "group", "part"] and len(split) == 128
    assert split.groupby("group")["part"].nunique().max() == 1
    assert predictions["path"].tolist() == split.query("part == 'test'")["path"].tolist()
    assert list(predictions) == [
        "path",
        "label",
        "prediction",
        *(f"p_{c}" for c in metrics["classes"]),
    ]
    test = json.loads((folder / "metrics.json").read_text())["test"]
    assert test["accuracy"] == (predictions["label"] == predictions["prediction"]).mean() > 0.4
    assert test["accuracy_interval"][0] <= test["accuracy"] <= test["accuracy_interval"][1]
    names = [
        "PSO ensemble",
        "Best single member",
        "Plain average",
        "Greedy selection",
        "Unshrunk PSO weights",
        "tiny",
        "wider",
        "Always the commonest class",
    ]
    assert [method["name"] for method in metrics["methods"]] == names
    page = (folder / "report.html").read_text()
    assert "random weights" in page and not re.search(r'src="(?!data:)', page)
    links = re.findall(r'href="([^"]*)"', page)
    assert "tables/scores.tex" in links and all((folder / link).is_file() for link in links)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"split__inner_folds": 2, "combiner": "stacking"},
        {"pipeline": "fine_tune", "head__pooling": "locate", "train__refit": True},
        {"pipeline": "fusion_svm", "pso__particles": 2, "pso__iterations": 1},
        {"pipeline": "cvg_net", "train__epochs": 0},
        {"search__enabled": True, "train__epochs": 0, **SMALL_SEARCH},
    ],
    ids=["ensemble", "inner folds", "fine_tune", "fusion_svm", "cvg_net", "search"],
)
def test_test_labels_change_nothing_that_is_trained_or_fitted(
    phantoms, tmp_path, monkeypatch, changes
):
    table = label_table(phantoms)
    is_test = table["path"].str.contains(r"-[012]-\w+\.").to_numpy()
    table["split"], results = np.where(is_test, "test", "train"), []
    for name in ("true", "permuted"):
        monkeypatch.setenv("BT_JAX_CACHE", str(tmp_path / f"{name}-cache"))
        table.to_csv(tmp_path / "labels.csv", index=False)
        settings = tiny_settings(tmp_path / "labels.csv", fusion__folds=2, **changes)
        (fold,) = run(settings, tmp_path / name)["folds"]
        model = {k: v for k, v in files(tmp_path / name / "model").items() if "safetensors" in k}
        predictions = pd.read_csv(tmp_path / name / "predictions.csv").drop(columns="label")
        tables = [
            pd.DataFrame(rows).drop(columns="Fit and predict, s", errors="ignore").to_dict()
            for rows in fold["tables"].values()
        ]
        members = Run.load(tmp_path / name).probabilities("test").tolist()
        fitted = fold.get("swarm"), fold["calibration"], fold["validation"], tables, members
        results.append((fold["test"], model, predictions.to_dict(), fitted))
        table.loc[is_test, "label"] = np.random.default_rng(0).permutation(table["label"][is_test])
    assert results[0][0] != results[1][0] and results[0][1:] == results[1][1:]


@pytest.mark.parametrize("variant", ["", "paper"])
def test_only_the_paper_protocol_hands_a_pipeline_the_test_labels(phantoms, variant):
    (job,) = plan(tiny_settings(phantoms, variant), {}).jobs()
    assert (job.dataset.labels[job.split.known] >= 0).all()
    assert set(job.dataset.labels[job.split.test] >= 0) == {variant == "paper"}


def test_a_folder_is_never_reused_for_another_run(finished, phantoms, tmp_path):
    folder, metrics = finished
    before = files(folder)
    assert run(tiny_settings(phantoms / "labels.csv"), folder)["test"] == metrics["test"]
    with pytest.raises(UserError, match="seed was 0, not 1"):
        run(tiny_settings(phantoms, seed=1), folder)
    label_table(phantoms)[1:].to_csv(tmp_path / "fewer.csv", index=False)
    with pytest.raises(UserError, match="other data"):
        run(tiny_settings(tmp_path / "fewer.csv"), folder)
    with pytest.raises(UserError, match="not a run folder"):
        run(tiny_settings(phantoms), tmp_path)
    with filelock.FileLock(folder / ".lock"), pytest.raises(UserError, match="Another run"):
        run(tiny_settings(phantoms), folder)
    assert files(folder) == before


def test_slices_without_a_relative_in_training_are_scored_apart(finished, phantoms, tmp_path):
    assert not finished[1]["subsets"]
    table = label_table(phantoms).query("patient != ''")
    table = table.assign(fold=table["patient"].str[-1].astype(int) % 2)
    table.loc[table["path"].str.endswith("-0-0.png"), "fold"] = 1
    table.to_csv(tmp_path / "labels.csv", index=False)
    settings = tiny_settings(
        tmp_path / "labels.csv",
        members=("tiny",),
        train__epochs=0,
        train__patience=0,
        split__folds_as_published=True,
    )
    (apart,) = run(settings, tmp_path / "run")["subsets"].values()

    predictions = pd.read_csv(tmp_path / "run/predictions.csv")
    new = predictions[~predictions["path"].str.contains(r"-0-\d\.png")]
    assert apart["count"] == len(new) == len(table) - 12
    assert apart["accuracy"] == pytest.approx((new["label"] == new["prediction"]).mean())
    page = (tmp_path / "run/report.html").read_text()
    assert "without a relative in training (108)" in page and "as published, optimistic" in page


def test_other_swarm_settings_train_nothing(finished, phantoms, tmp_path):
    before = stored("features", "networks", "outputs")
    metrics = run(tiny_settings(phantoms, pso__iterations=7, pso__tolerance=0.0), tmp_path)
    assert metrics["folds"][0]["swarm"]["iterations"] == 7
    assert stored("features", "networks", "outputs") == before


def test_a_frozen_backbone_runs_once_for_all_epochs_and_seeds(phantoms, tmp_path, empty_cache):
    checkpoint = cases.load_case("small_cnn", tmp_path)[1]
    for seed in (0, 1):
        changes = {"members": ("small_cnn",), "weight_files": (f"small_cnn={checkpoint}",)}
        changes |= {"random_weights": (), "data__image_size": 16, "train__patience": 0}
        run(tiny_settings(phantoms, seed=seed, train__epochs=0, **changes), tmp_path / str(seed))
    assert (len(stored("features")), len(stored("networks"))) == (1, 2)


def test_a_network_that_never_beats_its_start_is_an_error(phantoms, tmp_path):
    settings = tiny_settings(phantoms, train__epochs=0, train__head_learning_rate=0.0)
    with pytest.raises(
        UserError, match=r"tiny, wider learned nothing.*train.head_learning_rate \(0\)"
    ):
        run(settings, tmp_path)


def test_all_missing_weights_are_named_before_any_work(phantoms, tmp_path, empty_cache):
    with pytest.raises(UserError, match=r"(?s)Nothing was trained.*tests/tiny.*tests/wider"):
        run(tiny_settings(phantoms, random_weights=()), tmp_path / "run")
    assert not (tmp_path / "run").exists() and not (empty_cache / "surveys").exists()


@pytest.mark.parametrize("name", ["train", "sweep"])
def test_missing_weights_give_a_command_that_runs_without_them(name, phantoms, tmp_path):
    flags = [f"--config={TINY}", f"--config.data.path={phantoms}", f"--workdir={tmp_path / 'a b'}"]
    flags += ["--config.random_weights=tiny", "--config.train.epochs=0"]
    flags += ["--grid", "members", "tiny,wider", "wider"] if name == "sweep" else []
    errors = script(name, *flags).stderr
    assert errors.count("wider: Cannot download") == 1 and not (tmp_path / "a b").exists()
    python, file, *arguments = shlex.split(errors.splitlines()[-1])
    assert (python, file) == ("python", f"scripts/{name}.py")
    assert script(name, *arguments).returncode == 0
    (config,) = tmp_path.rglob("config.json")
    assert store.read_json(config)["settings"]["members"] == ["tiny"]


def test_the_prior_counts_groups_and_leaves_the_papers_protocol_alone(finished, phantoms, tmp_path):
    def weights(metrics):
        return np.array([member["weight"] for member in metrics["folds"][0]["members"]])

    def test_loss(metrics, name):
        return next(m["log_loss"] for m in metrics["methods"] if m["name"] == name)

    shrunk, free = finished[1], run(tiny_settings(phantoms, pso__prior_groups=0.0), tmp_path)
    assert np.ptp(weights(shrunk)) < np.ptp(weights(free))
    assert test_loss(shrunk, "Unshrunk PSO weights") == pytest.approx(
        test_loss(free, "PSO ensemble"), abs=1e-3
    )
    groups = shrunk["folds"][0]["counts"]["validation"]["groups"]
    assert f"20 groups beside these rows' {groups}." in shrunk["folds"][0]["swarm"]["summary"]
    assert tiny_settings(phantoms, "paper").prior_groups == 0


def test_a_killed_run_resumes_to_the_unbroken_result(finished, phantoms, tmp_path, empty_cache):
    arguments = (
        f"--config={TINY}",
        f"--config.data.path={phantoms}",
        f"--workdir={tmp_path / 'run'}",
        "--workers=1",  # as `finished` had
    )
    process = subprocess.Popen(command("train", *arguments, "--config.train.checkpoint_seconds=0"))
    # Past step 12 only the second stage is left, and the next checkpoint is being written.
    while not list(empty_cache.glob("networks/*.partial/checkpoints/1[3-9]*tmp*")):
        assert process.poll() is None
        time.sleep(0.005)
    os.kill(process.pid, signal.SIGKILL)
    process.wait()
    resumed = script("train", *arguments)
    assert "resuming from step" in resumed.stderr, resumed.stderr
    ours, unbroken = files(tmp_path / "run"), files(finished[0])
    for name in ("metrics.json", "predictions.csv", "model/model.json"):
        assert ours[name] == unbroken[name]


def test_a_development_run_says_so(phantoms, tmp_path):
    run(tiny_settings(phantoms, train__epochs=0, train__patience=0, split__develop=True), tmp_path)
    for name in ("report.html", "tables/scores.csv"):
        assert "Development split" in (tmp_path / name).read_text()
    assert "development images" in (tmp_path / "model/README.md").read_text()


def test_the_default_cache_is_private(tmp_path, monkeypatch):
    monkeypatch.delenv("BT_JAX_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    store.stored_array("pixels", 0, lambda: np.zeros(1))
    assert (tmp_path / "bt_jax").stat().st_mode & 0o077 == 0
