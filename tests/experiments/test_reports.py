import shutil

import cv2
import numpy as np
import pandas as pd
import pytest

from bt_jax import Predictor, store
from bt_jax.cli import audit, evaluate, report
from bt_jax.data.sketches import sketch
from bt_jax.errors import UserError
from bt_jax.runs.outside import training_overlap
from tests.helpers import RELEASED, head, read, run, tiny_settings


def test_class_names_stay_text_in_pages_tables_and_latex(trained):
    page = (trained / "report.html").read_text()
    assert "=&lt;i&gt;$x_$ 5%" in page and "<i>" not in page
    assert r"=\textless{}i\textgreater{}\$x\_\$ 5\%" in (trained / "tables/classes.tex").read_text()
    for name in ("tables/classes.csv", "tables/counts.csv", "predictions.csv", "split.csv"):
        text = (trained / name).read_text()
        assert "'=<i>" in text and ",=" not in text and "\n=" not in text
    figures = {path.stem for path in (trained / "figures").glob("*.pdf")}
    assert figures == {"confusion", "roc", "reliability", "loss", "accuracy", "swarm"}
    (fold,) = store.read_json(trained / "metrics.json")["folds"]
    events = [file.read_bytes() for file in (trained / "tensorboard/tiny").iterdir()]
    assert len(events) == sum(len(stage["epochs"]) for stage in fold["members"][0]["stages"])
    assert all(b"validation/accuracy" in event for event in events)


def test_runs_are_compared(phantoms, tmp_path):
    runs = {"a": ("", 0, 2), "b": ("", 1, 2), "c": ("paper", 0, 2), "d": ("", 0, 1)}
    accuracies = {}
    for name, (variant, seed, epochs) in runs.items():
        changes = {"train__epochs": 0, "train__head_epochs": epochs, "published_accuracy": 0.99}
        accuracies[name] = run(
            tiny_settings(phantoms, variant, seed=seed, **changes), tmp_path / name
        )["test"]["accuracy"]
    report.main([*(str(tmp_path / name) for name in "abcdd"), f"--out={tmp_path / 'out'}"])
    both, alone = pd.read_csv(tmp_path / "out/comparison.csv").to_dict("records")
    seeds = 100 * np.array([accuracies["a"], accuracies["b"]])
    assert both["Grouped, %"] == f"{seeds.mean():.1f} ± {seeds.std(ddof=1):.1f} (2 seeds)"
    assert both["Paper protocol, optimistic, %"].startswith(f"{100 * accuracies['c']:.1f}")
    assert both["Its overlap, %"] > 80 and both["Published, %"] == 99
    assert (
        alone["Config"] == "tiny train.head_epochs=1"
        and alone["Paper protocol, optimistic, %"] == "not run"
    )
    with pytest.raises(UserError, match="not a run folder"):
        report.main([str(tmp_path), f"--out={tmp_path / 'out'}"])


@pytest.mark.draws
def test_outside_images_that_overlap_training_are_scored_apart(trained, tmp_path):
    data, out = tmp_path / "data", tmp_path / "out"
    (data / "Glioma").mkdir(parents=True)
    seen = pd.read_csv(trained / "split.csv").query("part == 'train' and label == 'glioma'")["path"]
    for n in range(3):
        cv2.imwrite(
            data / f"Glioma/copy{n}.jpg",
            cv2.resize(np.rot90(cv2.imread(seen.iloc[n], 0), n), (200, 200)),
        )
    for n in range(5):
        cv2.imwrite(data / f"Glioma/new{n}.png", head(100 + n))
    arguments = [f"--model={trained / 'model'}", str(data), f"--out={out}"]
    evaluate.main(arguments)
    assert (
        pd.read_csv(out / "predictions.csv")["overlaps_training"].tolist()
        == [True] * 3 + [False] * 5
    )
    metrics = store.read_json(out / "metrics.json")
    assert metrics["test"]["count"] == 5 and metrics["subsets"]["Overlapping slices"]["count"] == 3
    assert metrics["test"]["per_class"]["pituitary"]["sensitivity"] is None
    assert "undefined" in (out / "report.html").read_text()

    shutil.move(data / "Glioma", data / "lymphoma")
    with pytest.raises(UserError, match="does not know lymphoma"):
        evaluate.main(arguments)


def test_evaluate_notices_the_turned_copies_that_the_audit_does(trained, tmp_path):
    split = pd.read_csv(trained / "split.csv").query("part == 'train' and label == 'glioma'")
    (tmp_path / "data/glioma").mkdir(parents=True)
    for n, path in enumerate(split["path"][:12]):
        image = cv2.resize(cv2.imread(path, 0), (160, 160))
        turn = cv2.getRotationMatrix2D((79.5, 79.5), 12 + 7 * n, 1)
        cv2.imwrite(tmp_path / f"data/glioma/{n}.png", cv2.warpAffine(image, turn, (160, 160)))
    cv2.imwrite(tmp_path / "data/glioma/new.png", head(100))
    data = str(tmp_path / "data")
    evaluate.main([f"--model={trained / 'model'}", data, f"--out={tmp_path / 'scored'}"])
    audit.main([data, f"--against={trained.parent / 'labels.csv'}", f"--out={tmp_path / 'audit'}"])
    audited = pd.read_csv(tmp_path / "audit/images.csv")["copy_in_other"].notna().tolist()
    noticed = pd.read_csv(tmp_path / "scored/predictions.csv")["overlaps_training"].tolist()
    assert noticed == audited == [True] * 12 + [False]


def test_a_released_model_still_knows_its_training_images(phantoms):
    assert list(Predictor.load(RELEASED / "format_2/mirrored").model.seen) == ["sketches"]
    dataset = read(phantoms)
    seen = {"sketches": sketch(dataset.heads[:3])}
    assert training_overlap(dataset, seen)[1].tolist() == (dataset.groups == 0).tolist()


@pytest.mark.parametrize("version", ["format_1", "format_2"])
def test_a_released_run_folder_opens(version, tmp_path, capsys):
    report.main([str(RELEASED / version / "run"), f"--out={tmp_path}"])
    accuracy = store.read_json(RELEASED / version / "run/metrics.json")["test"]["accuracy"]
    assert f"tiny (synthetic data) {100 * accuracy:.1f}" in capsys.readouterr().out
