"""Bags of slices, two classes, thresholds and subgroups."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import precision_score, recall_score

import bt_jax
from bt_jax import store
from bt_jax.cli import evaluate
from bt_jax.data import decoding
from bt_jax.data.names import positive_class
from bt_jax.errors import UserError
from tests.data.test_decoding import WIDE, nifti
from tests.experiments.bags import SLICES, write_volumes
from tests.helpers import TINY, label_table

ONE = {"members": ["tiny"], "pipeline": "fine_tune", "train.patience": 0}


def test_bags_beat_the_mean_of_slices_and_predict_gives_each_patient_a_row(tmp_path):
    data = write_volumes(tmp_path, 60, ("notumor", "meningioma"))
    changes = ONE | {"train.head_epochs": 0, "train.epochs": 40, "split.test_fraction": 0.4}
    pooled = bt_jax.train(TINY, data, tmp_path / "bags", changes)
    averaged = bt_jax.train(TINY, data, tmp_path / "mean", changes | {"train.bags": "off"})
    ours, mean = (run.metrics["test"]["per_patient"]["accuracy"] for run in (pooled, averaged))
    assert ours > mean and ours > 0.9, (ours, mean)

    pd.read_csv(data).drop(columns="label").to_csv(tmp_path / "new.csv", index=False)
    table = bt_jax.Predictor.load(pooled.folder / "model").predict(tmp_path / "new.csv")
    assert table["kind"].value_counts().to_dict() == {
        "slice": 60 * SLICES,
        "volume": 60,
        "patient": 60,
    }
    patients = table.query("kind == 'patient'").set_index("path").loc[pooled.patients("test")]
    expected = pd.read_csv(pooled.folder / "predictions.csv").filter(regex="^p_")
    np.testing.assert_allclose(patients.filter(regex="^p_"), expected, atol=1e-5)

    flags = f"--model={pooled.folder / 'model'}", f"--out={tmp_path / 'out'}", "--subgroups=site"
    evaluate.main([str(data), *flags])
    metrics = store.read_json(tmp_path / "out/metrics.json")
    assert metrics["test"]["accuracy"] > 0.9 and list(metrics["subgroups"]["site"]) == ["A", "B"]


def test_prediction_drops_no_slice_that_shows_tissue():
    sliver = WIDE * (np.arange(140) < 30)
    scan = decoding.decode(nifti(np.stack([0 * WIDE, sliver, *[WIDE] * 50])))
    assert list(decoding.slices(scan, every=True)) == list(range(1, 52))


@pytest.mark.parametrize(
    ("classes", "positive"),
    [
        (("benign", "malignant"), 1),
        (("glioma", "notumor"), 0),
        (("0", "1"), 1),
        (("a", "b", "c"), None),
    ],
)
def test_the_positive_class_is_the_one_that_is_not_healthy(classes, positive):
    assert positive_class(classes, "") == positive


@pytest.mark.parametrize("target", ["sensitivity", "specificity"])
def test_two_classes_get_a_threshold_and_their_own_rates(target, phantoms, tmp_path):
    table = label_table(phantoms).query("label in ['glioma', 'notumor']")
    table.to_csv(tmp_path / "labels.csv", index=False)
    changes = ONE | {"train.epochs": 0, "split.validation_fraction": 0.4, f"target_{target}": 0.7}
    run = bt_jax.train(TINY, tmp_path / "labels.csv", tmp_path / "run", changes)
    predictor = bt_jax.Predictor.load(run.folder / "model")

    def rates(part):
        rows = table.iloc[run.rows(part)]
        pair = rows["label"], predictor.predict(rows["path"])["prediction"]
        names = ("sensitivity", "positive"), ("specificity", "negative")
        found = {}
        for (rate, side), label in zip(names, ("glioma", "notumor"), strict=True):
            found[rate] = recall_score(*pair, pos_label=label)
            found[f"{side}_predictive_value"] = precision_score(
                *pair, pos_label=label, zero_division=0
            )
        return found

    assert 0.7 <= rates("validation")[target] < 1
    expected = rates("test")
    assert {name: run.metrics["test"][name] for name in expected} == pytest.approx(expected)
    assert "Negative predictive value" in (run.folder / "report.html").read_text()
    with pytest.raises(UserError, match="need two classes"):
        bt_jax.train(TINY, phantoms, tmp_path / "four", changes)


def test_a_column_is_held_out_in_turn_and_scored_by_its_values(phantoms, tmp_path):
    table = label_table(phantoms)
    table["Clinic"] = (
        table["path"].str.extract(r"-(\d+)-\w+\.")[0].astype(int).mod(2).map({0: "Ost", 1: "West"})
    )
    table.to_csv(tmp_path / "labels.csv", index=False)
    changes = ONE | {"train.epochs": 0, "split.hold_out": "clinic"}
    run = bt_jax.train(TINY, tmp_path / "labels.csv", tmp_path / "run", changes)
    assert run.folds("test").tolist() == table["Clinic"].iloc[run.rows("test")].tolist()
    scored = pd.read_csv(run.folder / "predictions.csv")
    expected = (scored["label"] == scored["prediction"]).groupby(scored["fold"]).mean().to_dict()
    found = {
        name: scores["accuracy"] for name, scores in run.metrics["subgroups"]["clinic"].items()
    }
    assert found == pytest.approx(expected) and (run.folder / "tables/subgroups.csv").exists()


def test_pictures_can_be_bags_by_patient(phantoms, tmp_path):
    changes = ONE | {"train.epochs": 0, "train.bags": "patients"}
    run = bt_jax.train(TINY, phantoms, tmp_path, changes)
    answers = pd.DataFrame(run.probabilities("test")[0]).groupby(run.patients("test")).nunique()
    assert (answers.drop(index="", errors="ignore") == 1).all(axis=None)
    table = bt_jax.Predictor.load(tmp_path / "model").predict(phantoms / "labels.csv")
    assert table["kind"].value_counts().to_dict() == {"slice": 128, "patient": 40}
