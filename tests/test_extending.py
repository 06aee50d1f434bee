"""The examples of docs/extending.md, and the example notebook."""

import re

import nbclient
import nbformat
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score

import bt_jax
from bt_jax import extensions
from bt_jax.errors import UserError
from bt_jax.inference import stacking
from bt_jax.pso.fitness import macro_f1
from tests import tiny  # noqa: F401 (registers its backbones)
from tests.helpers import ROOT, TINY

PAGE = (ROOT / "docs/extending.md").read_text()
EXAMPLES = {
    title: code
    for title, text in re.findall(r"(?s)\n## (.*?)\n(.*?)(?=\n## |$)", PAGE)
    for code in re.findall(r"(?s)```python\n(.*?)```", text)
    if "get_config" in code
}
SMALL = {"members": ("tiny", "wider", "small_cnn"), "random_weights": ("all",)}
SMALL |= {"data.image_size": 16, "split.inner_folds": 0, "split.validation_fraction": 0.2}
SMALL |= {"train.epochs": 0, "train.head_epochs": 3, "train.head_learning_rate": 0.02}
SMALL |= {"augment.probability": 0.0, "pso.iterations": 5, "pso.prior_groups": 0.0}


def answers(run):
    return pd.read_csv(run.folder / "predictions.csv", index_col="path").filter(like="p_")


def test_every_kind_has_a_short_example():
    assert len(EXAMPLES) == 7 and all(code.count("\n") < 30 for code in EXAMPLES.values())


@pytest.mark.parametrize("title", EXAMPLES)
def test_an_example_changes_the_answers_and_its_model_gives_them(title, phantoms, tmp_path):
    (tmp_path / "mine.py").write_text(code := EXAMPLES[title])
    base, small = (
        ("ds3:quick", SMALL) if "ds3" in code else ("resnet18", SMALL | {"members": ["tiny"]})
    )
    own = small | {"members": ["mine"], "data.image_size": 32} if "Mine" in code else small
    plain = bt_jax.train(base, phantoms, tmp_path / "plain", small)
    run = bt_jax.train(tmp_path / "mine.py", phantoms, tmp_path / "run", own)
    assert not np.allclose(answers(run), answers(plain), atol=1e-4)
    found = bt_jax.Predictor.load(run.folder / "model").predict(phantoms / answers(run).index)
    np.testing.assert_allclose(found.filter(like="p_"), answers(run), atol=1e-5)


def test_the_notebook_runs(tmp_path):
    notebook = nbformat.read(ROOT / "examples/new_idea.ipynb", 4)
    notebook.cells.append(nbformat.v4.new_code_cell("assert accuracy > 0.6, accuracy"))
    nbclient.execute(notebook, cwd=tmp_path)
    assert len(list(tmp_path.glob("runs/*/metrics.json"))) == 2


@pytest.mark.parametrize(
    "name", ["train.loss", "train.optimizer", "pso.fitness", "combiner", "pipeline"]
)
def test_a_name_that_is_not_registered_is_refused_before_any_work(name, tmp_path):
    with pytest.raises(UserError, match=f"{name} cannot be 'nonesuch'"):
        bt_jax.train(TINY, "no such folder", tmp_path, {name: "nonesuch"})


def test_a_loss_that_averages_its_rows_is_refused(phantoms, tmp_path, monkeypatch):
    monkeypatch.setitem(extensions.LOSSES, "mean", lambda x, y: ((x - y) ** 2).mean())
    with pytest.raises(UserError, match="one number for each row"):
        bt_jax.train(TINY, phantoms, tmp_path, {"train.loss": "mean"})


@pytest.mark.parametrize("seed", range(3))
def test_macro_f1_is_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    probabilities, labels = rng.dirichlet(np.ones(4), 30), rng.integers(0, 2 + seed, 30)
    expected = f1_score(labels, probabilities.argmax(1), labels=np.unique(labels), average="macro")
    assert 1 - macro_f1(probabilities, labels) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("classes", [2, 3])
def test_stacking_learns_what_no_mean_can(classes):
    labels = np.arange(120) % classes
    mistaken = 0.7 * np.eye(classes)[(labels + 1) % classes] + 0.3 / classes
    arrays = stacking.fit(mistaken[None], labels, np.arange(120))
    assert (stacking.apply(arrays, mistaken[None]).argmax(1) == labels).all()
