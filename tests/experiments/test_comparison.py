"""`report.py`, on copies of one run whose settings and answers have been changed."""

import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

from bt_jax import store
from bt_jax.cli import audit, report
from bt_jax.errors import UserError
from tests.helpers import browser, needs_chromium


@pytest.fixture
def variant(trained, tmp_path):
    def write(name, wrong=0.0, inputs=(), rows=slice(None), **settings):
        """The share `wrong` of the groups gets confidently wrong answers."""
        folder = tmp_path / name
        shutil.copytree(trained, folder, ignore=shutil.ignore_patterns("model", "tensorboard"))
        config, metrics = (store.read_json(folder / f"{x}.json") for x in ("config", "metrics"))
        config["inputs"] |= dict(inputs)
        for key, value in settings.items():
            section, _, leaf = key.rpartition("__")
            (config["settings"][section] if section else config["settings"])[leaf] = value
        table, split = (pd.read_csv(folder / f"{x}.csv") for x in ("predictions", "split"))
        split = split[split["part"] == "test"][rows]
        table, groups = table[rows].copy(), pd.factorize(split["group"])[0]
        columns = [column for column in table if column.startswith("p_")]
        names = np.array(
            sorted(set(table["label"]), key=lambda x: columns.index(f"p_{x.strip(chr(39))}"))
        )
        called = (pd.Index(names).get_indexer(table["label"]) + (groups < wrong * groups.max())) % 4
        table[columns], table["prediction"] = 0.05 + 0.8 * np.eye(4)[called], names[called]
        metrics["test"]["accuracy"] = float(np.mean(table["prediction"] == table["label"]))
        table.to_csv(folder / "predictions.csv", index=False)
        split.to_csv(folder / "split.csv", index=False)
        store.write_json(folder / "config.json", config)
        store.write_json(folder / "metrics.json", metrics)
        return folder

    return write


def compared(out, *runs):
    report.main([*map(str, runs), f"--out={out}"])
    return (pd.read_csv(out / f"tables/{name}.csv") for name in ("comparison", "differences"))


def accuracy(run):
    return 100 * store.read_json(run / "metrics.json")["test"]["accuracy"]


def test_seeds_are_averaged_and_differences_are_paired(variant, tmp_path, capsys):
    good = [variant(f"sweep/a{n}", 0.1 * n, seed=n) for n in range(2)]
    bad = [variant(f"sweep/b{n}", 0.95 + 0.1 * n, seed=n, train__epochs=1) for n in range(2)]
    (tmp_path / "sweep/logs").mkdir()
    summary, found = compared(tmp_path / "out", tmp_path / "sweep", good[0])
    assert summary["Experiment"].tolist() == ["tiny (epochs 15)", "tiny (epochs 1)"]
    scores = np.array([list(map(accuracy, runs)) for runs in (good, bad)])
    np.testing.assert_allclose(summary["Grouped, %"], scores.mean(1))
    np.testing.assert_allclose(summary["Grouped, deviation"], scores.std(1, ddof=1))

    def loss(run):
        table = pd.read_csv(run / "predictions.csv")
        columns = table.filter(regex="^p_")
        return log_loss(columns.columns.get_indexer("p_" + table["label"].str.strip("'")), columns)

    first, *_, last = found.to_dict("records")
    assert first["Difference"] == pytest.approx(np.diff(scores.mean(1)).item())
    assert last["Difference"] == pytest.approx(
        np.mean([loss(b) - loss(a) for a, b in zip(good, bad, strict=True)])
    )
    assert first["Difference, low"] < first["Difference"] < first["Difference, high"] < 0
    assert (found["p"] <= found["Corrected p"]).all()
    assert ((found["Verdict"] == "worse") == (found["Corrected p"] < 0.05)).all()

    _, found = compared(tmp_path / "out", good[0], bad[1])  # all eight groups right, and all wrong
    assert set(found["Verdict"]) == {"worse"} and found["p"][0] == pytest.approx(2 / 2**8, rel=0.3)
    assert "tiny (epochs 1) against tiny (epochs 15): worse in accuracy" in capsys.readouterr().out
    assert (tmp_path / "out/figures/auc.pdf").exists()


def test_other_data_weights_and_rows_are_kept_apart(variant, tmp_path):
    runs = [
        variant("a"),
        variant("weights", inputs={"weights": "other"}),
        variant("masks", inputs={"data": "with masks"}, train__mask_weight=1.0),
        variant("data", inputs={"data": "other", "images": "other"}),
        variant("rows", rows=slice(1, None), split__test_fraction=0.19),
    ]
    for run in runs:
        config = store.read_json(run / "config.json")
        config["settings"]["random_weights"] = []
        store.write_json(run / "config.json", config)
    summary, found = compared(tmp_path / "out", *runs)
    assert summary["Experiment"].nunique() == 5
    verdicts = found.groupby("Experiment", sort=False)["Verdict"].first().tolist()
    assert verdicts == ["no clear difference"] * 2 + ["not comparable"] * 2
    with pytest.raises(UserError, match="not a run folder"):
        compared(tmp_path / "out", tmp_path / "out")


def test_a_published_figure_stands_only_beside_its_own_data(variant, tmp_path):
    paper = {"published_accuracy": 0.9992, "data__name": "ds3"}
    runs = (
        variant("own", **paper),
        variant("public", inputs={"images": "ds3"}, data__path="", **paper),
        variant("leaky", inputs={"images": "ds3"}, data__path="", protocol="paper", **paper),
    )
    own, public = next(compared(tmp_path / "out", *runs)).to_dict("records")
    assert np.isnan(own["Published, %"]) and own["Paper protocol, optimistic, %"] == "not run"
    assert public["Published, %"] == pytest.approx(99.92) and public["Seeds"] == "1 and 1"


@needs_chromium
def test_every_page_fits_a_phone_and_a_sheet_of_paper(variant, trained, phantoms, tmp_path):
    compared(tmp_path / "runs", variant("a"), variant("b", 0.5, train__epochs=1))
    audit.main([str(phantoms), f"--out={tmp_path / 'audit'}"])
    with browser() as page:
        for folder in (trained, tmp_path / "runs", tmp_path / "audit"):
            for media, width in (("screen", 390), ("print", 680)):  # A4, less its margins
                page.set_viewport_size({"width": width, "height": 800})
                page.emulate_media(media=media)
                page.goto((folder / "report.html").as_uri())
                assert page.evaluate("document.documentElement.scrollWidth") <= width
                plots = page.locator(".plot img")  # text shrinks with its figure
                assert all(plots.evaluate_all("xs => xs.map(x => x.width >= x.naturalWidth - 1)"))
