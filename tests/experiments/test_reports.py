import re
import shutil
import subprocess

import cv2
import numpy as np
import pandas as pd
import pytest

from bt_jax import Predictor, store
from bt_jax.cli import audit, evaluate, report
from bt_jax.data.sketches import sketch
from bt_jax.errors import UserError
from bt_jax.evaluation.metrics import summarize
from bt_jax.reports import figures
from bt_jax.reports.tables import write_tables
from bt_jax.runs.outside import training_overlap
from tests.helpers import RELEASED, head, read


def test_class_names_stay_text_in_pages_tables_and_latex(trained):
    page = (trained / "report.html").read_text()
    assert "=&lt;i&gt;$x_$ 5%" in page and "<i>" not in page
    assert r"=\textless{}i\textgreater{}\$x\_\$ 5\%" in (trained / "tables/classes.tex").read_text()
    for name in ("tables/classes.csv", "tables/counts.csv", "predictions.csv", "split.csv"):
        text = (trained / name).read_text()
        assert "'=<i>" in text and ",=" not in text and "\n=" not in text
    figures = {path.stem for path in (trained / "figures").glob("*.pdf")}
    assert figures >= {"confusion", "roc", "precision_recall", "loss", "accuracy", "weights"}
    (fold,) = store.read_json(trained / "metrics.json")["folds"]
    events = [file.read_bytes() for file in (trained / "tensorboard/tiny").iterdir()]
    assert len(events) == sum(len(stage["epochs"]) for stage in fold["members"][0]["stages"])
    assert all(b"validation/accuracy" in event for event in events)


def test_the_report_leads_with_its_verdict_and_its_tables_hold_numbers(trained):
    page, metrics = (trained / "report.html").read_text(), store.read_json(trained / "metrics.json")
    assert re.search("cannot be told from:[^<]*Plain average", page[: page.index("<h2>")])
    assert "We used 128 MRI slices" in page and page.count("<figure>") >= 8
    own, *baselines = pd.read_csv(trained / "tables/methods.csv").to_dict("records")
    ends = [own[f"Accuracy, %{end}"] / 100 for end in ("", ", low", ", high")]
    assert ends == pytest.approx(
        [metrics["test"]["accuracy"], *metrics["test"]["accuracy_interval"]]
    )
    for row in baselines:
        assert row["Difference, points"] == pytest.approx(row["Accuracy, %"] - 100 * ends[0])
    flow = pd.read_csv(trained / "tables/flow.csv")["Count"].tolist()
    assert flow[2] == sum(flow[3:]) == 128 and flow[-1] == metrics["test"]["count"]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex, with booktabs")
def test_the_tables_compile_and_fit_the_page(trained, tmp_path):
    awkward = pd.DataFrame(
        {"[a] * " * 9: ["[x] *y_{z} " * 12] * 40, **dict.fromkeys("bcdefgh", 1e9)}
    )
    write_tables(tmp_path, {"awkward": awkward})
    files = [*trained.glob("tables/*.tex"), tmp_path / "awkward.tex"]
    body = "\n\n".join(file.read_text() for file in files)
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "paper.tex").write_text(preamble + body + r"\end{document}")
    arguments = ["pdflatex", "-halt-on-error", "-interaction=batchmode", "paper.tex"]
    subprocess.run(arguments, cwd=tmp_path, check=True, capture_output=True)
    assert "Overfull" not in (tmp_path / "paper.log").read_text(errors="replace")


def test_fifteen_classes_with_long_names_fit_their_figures(tmp_path):
    classes = tuple(f"a very long name for a kind of tumour, number {n}" for n in range(15))
    rng = np.random.default_rng(0)
    probabilities, labels = rng.dirichlet(np.ones(15), 300), np.arange(300) % 15
    scores = summarize(probabilities, labels, np.arange(300), classes)
    drawn = figures.class_curves(probabilities, labels, scores["per_class"])
    for figure in (*drawn.values(), figures.confusion_matrix("", scores["confusion"], classes)):
        figure.draw_without_rendering()
        box, (width, height) = figure.get_tightbbox(), figure.get_size_inches()
        assert box.x0 >= 0 and box.y0 >= 0 and box.x1 <= width and box.y1 <= height
        assert min(figure.axes[0].bbox.size) / figure.dpi > 1.5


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


def test_runs_without_their_predictions_are_listed_but_not_compared(tmp_path, capsys):
    report.main([*map(str, RELEASED.glob("format_*/run")), f"--out={tmp_path}"])
    assert "not comparable" in capsys.readouterr().out
