import jax
import numpy as np
import pytest
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.svm import SVC

from bt_jax import classical
from bt_jax.classical import dual, svm
from bt_jax.errors import UserError
from bt_jax.pipelines.fusion import fit_svm


def blobs(seed, shares, rows=700, width=30):
    rng = np.random.default_rng(seed)
    labels = rng.choice(len(shares), rows, p=shares)
    features = (
        rng.normal(size=(len(shares), width))[labels] * 0.5 + rng.normal(size=(rows, width)) + 20
    )
    return features.astype(np.float32), labels, rng.integers(0, 5, rows)


@pytest.mark.parametrize("shares", [(0.5, 0.5), (0.9, 0.1), (0.25,) * 4, (0.05, 0.8, 0.15)])
def test_predictions_equal_scikit_learns(shares):
    features, labels, folds = blobs(0, shares)
    masks, C = (
        np.random.default_rng(1).random((4, 30)) < [[0.2], [0.5], [0.7], [1]],
        [0.001, 0.03, 1, 10],
    )
    solution = classical.cross_validate(features, labels, folds, masks, np.array(C))
    assert solution.converged.all()
    for mask, c, ours, accuracy in zip(
        masks, C, solution.predictions, solution.accuracy, strict=True
    ):
        model = SVC(kernel="linear", C=c)
        theirs = cross_val_predict(model, features[:, mask] - 20, labels, cv=PredefinedSplit(folds))
        assert np.mean(ours != theirs) < 0.01
        assert abs(accuracy - np.mean(theirs == labels)) < 0.003


def test_shuffled_labels_are_at_chance():
    features, labels, folds = blobs(
        0, (0.5, 0.5), width=900
    )  # wide enough to learn any labels by heart
    shuffled = np.random.default_rng(0).permutation(labels)
    (accuracy,) = classical.svm_cv_accuracy(features, shuffled, folds, np.ones((1, 900)), 1.0)
    assert abs(accuracy - 0.5) < 0.06


def test_a_folds_labels_cannot_change_its_predictions():
    features, labels, folds = blobs(0, (0.3, 0.3, 0.4))
    changed = labels.copy()
    changed[folds == 0] = np.random.default_rng(0).permutation(labels[folds == 0])
    before, after = (
        classical.cross_validate(features, y, folds, np.ones((1, 30)), 0.1)
        for y in (labels, changed)
    )
    np.testing.assert_array_equal(
        before.predictions[0, folds == 0], after.predictions[0, folds == 0]
    )


def test_names_as_labels_a_class_in_one_fold_and_an_empty_mask():
    features, labels, folds = blobs(0, (0.7, 0.3), rows=200)
    names = np.array(["b", "c"])[labels]
    names[np.flatnonzero(folds == 0)[:3]] = "a"
    solution = classical.cross_validate(features, names, folds, np.array([[1] * 30, [0] * 30]), 1.0)
    assert solution.converged.all() and (solution.predictions[:, folds == 0] != 0).all()
    assert solution.accuracy[0] > 0.85 and solution.accuracy[1] == pytest.approx(
        np.mean(names == "b")
    )


def test_jit_and_the_accelerators_path_agree_with_the_plain_call():
    features, labels, folds = blobs(0, (0.3, 0.3, 0.4), rows=201)
    masks, C = np.random.default_rng(0).random((3, 30)) < 0.5, np.full(3, 0.1)
    plain = classical.svm_cv_accuracy(features, labels, folds, masks, C)
    jitted = jax.jit(lambda x, m, c: classical.svm_cv_accuracy(x, labels, folds, m, c))(
        features, masks, C
    )
    in_step = svm.score_masks(svm.prepare(features, labels, folds), masks, C, 2).accuracy
    np.testing.assert_allclose([jitted, in_step], [plain, plain], atol=0.0051)


def test_a_solve_that_did_not_converge_is_reported(monkeypatch):
    monkeypatch.setattr(dual, "MAX_ROUNDS", 1)
    with pytest.warns(classical.ConvergenceWarning, match="1 masks"):
        classical.svm_cv_accuracy(*blobs(0, (0.5, 0.5), rows=333, width=3), np.ones((1, 3)), 10.0)


def test_bad_input_is_named():
    features, labels, folds = blobs(0, (0.5, 0.5), rows=50)
    good = {
        "features": features,
        "labels": labels,
        "fold_of_row": folds,
        "masks": np.ones((1, 30)),
        "C": 1,
    }
    for change, cause in [
        ({"features": features * np.nan}, "NaN"),
        ({"labels": 0 * labels}, "two classes"),
        ({"fold_of_row": folds[1:]}, "rows"),
        ({"masks": np.ones(30)}, "Masks must be"),
        ({"C": 0}, "positive"),
    ]:
        with pytest.raises(UserError, match=cause):
            classical.svm_cv_accuracy(**good | change)


@pytest.mark.parametrize("shares", [(0.5, 0.5), (0.25,) * 4])
def test_the_saved_svm_predicts_as_scikit_learns(shares):
    features, labels, _ = blobs(0, shares)
    mask = np.arange(30) % 3 > 0
    expected = SVC(kernel="linear", C=0.1).fit(features[:, mask], labels).predict(features[:, mask])
    model = fit_svm(features, labels, mask, 0.1)
    is_clear = model.margins(features).min(2).max(1) > 0  # one class wins all its pairs
    assert is_clear.mean() > 0.98
    np.testing.assert_array_equal(model.classify(features).argmax(1)[is_clear], expected[is_clear])
