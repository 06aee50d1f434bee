import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import binomtest
from sklearn import metrics as oracle

from bt_jax.evaluation import differences, metrics
from bt_jax.evaluation.calibration import calibrate


def predictions(seed, classes=4, rows=300, temperature=1.0):
    """Labels are drawn from the probabilities at temperature 1, where they are calibrated."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(size=(rows, classes)).round(1) * 2  # rounded, so that scores tie
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    return softmax(logits / temperature, 1), labels


@pytest.mark.parametrize("classes", [2, 3, 4])
@pytest.mark.parametrize("seed", range(3))
def test_metrics_equal_scikit_learns(seed, classes):
    probabilities, labels = predictions(seed, classes)
    called, names = probabilities.argmax(1), tuple("abcd"[:classes])
    found = metrics.summarize(probabilities, labels, np.arange(300) // 3, names)
    precision, recall, f1, _ = oracle.precision_recall_fscore_support(labels, called)
    cells = oracle.multilabel_confusion_matrix(labels, called)
    per_class = {
        "precision": precision,
        "sensitivity": recall,
        "f1": f1,
        "specificity": cells[:, 0, 0] / cells[:, 0].sum(1),
        "auc": oracle.roc_auc_score(np.eye(classes)[labels], probabilities, average=None),
    }
    expected = {name: values.mean() for name, values in per_class.items()} | {
        "accuracy": oracle.accuracy_score(labels, called),
        "balanced_accuracy": oracle.balanced_accuracy_score(labels, called),
        "log_loss": oracle.log_loss(labels, probabilities),
        "brier_score": oracle.brier_score_loss(labels, probabilities),
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected)
    for name, values in per_class.items():
        assert [found["per_class"][c][name] for c in names] == pytest.approx(values)
    assert found["confusion"] == oracle.confusion_matrix(labels, called).tolist()


def test_calibration_error_by_hand():
    probabilities = np.array([[0.9, 0.1]] * 4 + [[0.45, 0.55]])
    found = metrics.summarize(probabilities, np.array([0, 0, 0, 1, 1]), np.arange(5), ("a", "b"))
    assert found["calibration_error"] == pytest.approx(0.8 * 0.15 + 0.2 * 0.45)


def test_an_absent_class_is_undefined():
    probabilities, labels = predictions(0)
    found = metrics.summarize(probabilities, labels % 3, np.arange(300), tuple("abcd"))
    assert [found["per_class"]["d"][m] for m in ("precision", "sensitivity", "f1", "auc")] == [
        None
    ] * 4
    assert found["f1"] == pytest.approx(np.mean([found["per_class"][c]["f1"] for c in "abc"]))


def test_a_class_that_is_never_called_still_lowers_the_mean_precision():
    probabilities = np.array([[0.9, 0.1]] * 4)
    found = metrics.summarize(probabilities, np.array([0, 0, 0, 1]), np.arange(4), ("a", "b"))
    assert found["precision"] == oracle.precision_score(
        [0, 0, 0, 1], [0] * 4, average="macro", zero_division=0
    )


def test_repeated_slices_do_not_narrow_the_interval():
    probabilities, labels = predictions(0)
    rows = np.arange(300).repeat(5)
    found = metrics.summarize(probabilities[rows], labels[rows], rows, tuple("abcd"))
    binomial = 2 * 1.96 * np.sqrt(found["accuracy"] * (1 - found["accuracy"]) / 300)
    assert np.ptp(found["accuracy_interval"]) == pytest.approx(binomial, rel=0.12)


@pytest.mark.parametrize("count", [4, 23, 200])
@pytest.mark.parametrize("right", [True, False])
def test_a_score_of_all_or_nothing_gets_the_exact_binomial_interval(count, right):
    def exact(trials):
        return pytest.approx(list(binomtest(trials * right, trials).proportion_ci()))

    groups = np.arange(count).repeat(3)
    labels = (groups < 3).astype(int)
    probabilities = np.eye(2)[labels if right else 1 - labels]
    found = metrics.summarize(probabilities, labels, groups, ("common", "rare"))
    assert found["accuracy_interval"] == exact(count)
    assert found["per_class"]["rare"]["sensitivity_interval"] == exact(3)
    assert found["per_class"]["rare"]["specificity_interval"] == exact(count - 3)
    assert found["per_class"]["rare"]["precision_interval"] == exact(3 if right else count - 3)
    compared = differences.compare({"a": probabilities}, labels, groups)
    assert compared[0]["accuracy_interval"] == exact(count)


def test_comparisons_are_paired():
    probabilities, labels = predictions(0)
    better = np.where(np.arange(300)[:, None] < 25, np.eye(4)[labels], probabilities)
    first, second = differences.compare({"a": better, "b": probabilities}, labels, np.arange(300))
    assert first["accuracy_interval"][0] < second["accuracy_interval"][1]  # the two overlap, yet
    assert 0 < second["lead_interval"][0] < second["lead"]


def test_patients_get_their_mean_probabilities():
    probabilities = np.array([[1, 0], [0.5, 0.5], [0.2, 0.8]])
    means, labels, _ = metrics.per_patient(
        probabilities, np.array([0, 0, 1]), np.zeros(3, int), list("xxy")
    )
    assert means.tolist() == [[0.75, 0.25], [0.2, 0.8]] and labels.tolist() == [0, 1]


def test_calibration_recovers_the_temperature_and_covers():
    fit = calibrate(*predictions(0, rows=4000, temperature=0.4), np.arange(4000), 0.9)
    assert fit.temperature == pytest.approx(2.5, rel=0.06)
    probabilities, labels = predictions(1, rows=4000, temperature=0.4)
    assert fit.sets(fit.apply(probabilities))[np.arange(4000), labels].mean() == pytest.approx(
        0.9, abs=0.02
    )


def test_with_few_groups_the_sets_cover_every_calibration_row():
    probabilities, labels = predictions(0)
    fit = calibrate(probabilities, labels, np.arange(300) % 5, 0.9)
    sets = fit.sets(fit.apply(probabilities))
    assert sets[np.arange(300), labels].all() and not sets.all()


def test_the_curves_are_scikit_learns():
    from sklearn.metrics import roc_curve

    rng = np.random.default_rng(0)
    scores, positive = rng.random(50).round(1), rng.random(50) < 0.4
    expected = roc_curve(positive, scores, drop_intermediate=False)[:2]
    np.testing.assert_allclose(metrics.roc_points(scores, positive), expected)
    precision, recall, _ = oracle.precision_recall_curve(positive, scores)
    found = metrics.precision_recall_points(scores, positive)
    np.testing.assert_allclose(found, [recall[-2::-1], precision[-2::-1]])
