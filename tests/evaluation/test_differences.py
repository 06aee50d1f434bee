import numpy as np
import pytest
from scipy import stats

from bt_jax.evaluation import differences, intervals, metrics
from tests.evaluation import simulation


@pytest.mark.parametrize("right", [1, 14, 22])
def test_single_slices_get_clopper_and_pearsons_interval(right):
    called = (np.arange(23) < right).astype(int)
    found = metrics.summarize(np.eye(2)[called], np.ones(23, int), np.arange(23), ("a", "b"))
    exact = stats.binomtest(right, 23).proportion_ci()
    assert found["accuracy_interval"] == pytest.approx(list(exact))


def test_one_more_error_never_raises_the_lower_end():
    def lower_end(errors):
        called = (np.arange(230) >= errors).astype(int)
        methods = {"a": np.eye(2)[called]}
        (found,) = differences.compare(methods, np.ones(230, int), np.arange(230) % 23)
        return found["accuracy_interval"][0]

    assert (np.diff([lower_end(errors) for errors in range(60)]) < 0).all()


def test_a_perfect_auc_is_neither_certain_nor_held_to_the_binomial_bound():
    groups, scores = np.arange(240) // 10, np.linspace(0.01, 0.99, 240)
    found = metrics.summarize(np.stack([1 - scores, scores], 1), groups // 16, groups, ("a", "b"))
    rare = found["per_class"]["b"]
    assert rare["auc"] == 1 and 0.9 < rare["auc_interval"][0] < 0.99


def test_many_groups_are_left_out_in_blocks_with_the_same_variance():
    values = np.random.default_rng(0).normal(size=5000)
    blocks = intervals.blocks_of(np.arange(5000))
    chunks = intervals.jackknife_weights(blocks, blocks.max() + 1)
    samples = np.concatenate([weights @ values / weights.sum(1) for weights in chunks])
    assert intervals.variance_of(samples) == pytest.approx(values.var() / 5000, rel=0.2)


def test_intervals_cover_the_truth():
    covered = simulation.coverage(60, 200)
    assert covered.min() > 0.88 and covered["accuracy"] >= 0.95


def test_the_p_value_is_that_of_scipys_permutation_test_over_groups():
    rng = np.random.default_rng(0)
    labels, groups, shown = simulation.patients(rng, 12)
    first, second = (simulation.trained(rng, labels, groups, shown + x) for x in (0, [0, 0, 1]))
    found = differences.paired_differences([([first], [second])])["log_loss"]
    own, other = (metrics.row_log_losses(run.probabilities, labels) for run in (first, second))

    def p_value(shift):
        sums = np.bincount(groups, own - other - shift)
        return stats.permutation_test([sums], np.sum, permutation_type="samples").pvalue

    assert found.p_value == pytest.approx(p_value(0), abs=0.015)
    assert list(map(p_value, found.interval)) == pytest.approx([0.05, 0.05], abs=0.008)


def test_differences_are_those_of_the_scores():
    rng = np.random.default_rng(0)
    data = simulation.patients(rng, 20)
    runs = [simulation.trained(rng, *data, 1.0) for _ in range(3)]
    runs = [run._replace(probabilities=run.probabilities.round(2)) for run in runs]  # with ties
    scores = [
        metrics.summarize(x.probabilities, *data[:2], ("a", "b", "c"), x.called) for x in runs
    ]
    for name, found in differences.paired_differences([(runs[:2], runs[2:])]).items():
        first, second, other = (own[name] for own in scores)
        assert found.value == pytest.approx((first + second) / 2 - other)


def test_five_groups_can_prove_nothing():
    labels = np.arange(50) % 2
    methods = {"right": np.eye(2)[labels], "wrong": np.eye(2)[1 - labels]}
    _, found = differences.compare(methods, labels, np.arange(50) // 10)
    assert found["p_value"] == pytest.approx(2 / 2**5, abs=0.005) and not found["lead_interval"]


@pytest.mark.parametrize(("seeds", "splits"), [(1, 1), (4, 1), (1, 4)])
def test_equal_methods_are_told_apart_at_about_the_stated_rate(seeds, splits):
    rejected = simulation.rejections(40, 250, seeds, splits)
    assert rejected.max() < 0.09 and 0.02 < rejected.mean() < 0.07


def test_holms_correction():
    corrected = differences.holm([0.04, np.nan, 0.01, 0.03, 0.5])
    np.testing.assert_allclose(corrected, [0.09, np.nan, 0.04, 0.09, 0.5])
