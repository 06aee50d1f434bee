import numpy as np
import pandas as pd
import pytest

from bt_jax.data.dataset import Dataset
from bt_jax.data.splits import describe_splits, make_splits
from bt_jax.data.stratify import assign_groups
from bt_jax.errors import UserError
from bt_jax.settings import SplitSettings


def dataset(groups, labels, **columns):
    blank = dict.fromkeys(("fold", "split", "published"), "")
    rows = pd.DataFrame({"group": groups, "label": np.asarray(labels, str), **blank, **columns})
    return Dataset(rows, tuple(sorted(set(rows["label"]))), "", None, None, None, {}, ())


def random_dataset(rng, column=None, values=()):
    sizes = rng.geometric(0.3, rng.integers(150, 300))
    groups = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    labels = rng.integers(0, rng.integers(2, 5), len(sizes))[groups]
    labels[rng.random(len(labels)) < 0.03] = 0  # some groups hold two labels
    return dataset(groups, labels, **({column: rng.choice(values, len(groups))} if column else {}))


CASES = [
    ({}, None, ()),
    ({"folds": 4}, None, ()),
    ({"inner_folds": 3, "test_fraction": 0.4}, None, ()),
    ({"validate_on_half_of_test": True}, None, ()),
    ({}, "fold", list("12345")),
    ({}, "split", ["train"] * 6 + ["test"]),
    ({}, "split", ["train"] * 8 + ["validation", "test"]),
    ({}, "published", ["train", "test"]),
    ({"keep_test_folder": True, "inner_folds": 2}, "published", ["train"] * 6 + ["test"]),
]


@pytest.mark.parametrize(("options", "column", "values"), CASES)
def test_no_split_ever_separates_a_group(options, column, values):
    for seed in range(25):
        data = random_dataset(np.random.default_rng(seed), column, values)
        splits = make_splits(data, SplitSettings(**options), True, seed)
        for split in splits:
            assert sorted(np.concatenate(split[:4])) == list(range(len(data.rows)))
            for parts in (split[:3], (*split.inner_folds, split.test)):
                groups = [set(data.groups[rows]) for rows in parts]
                assert sum(map(len, groups)) == len(set().union(*groups))
        if len(splits) > 1:
            assert sorted(np.concatenate([s.test for s in splits])) == list(range(len(data.rows)))


def test_a_tables_test_rows_stay_and_their_relatives_are_counted():
    split = ["test", "train", "train"] + ["train"] * 8
    data = dataset([0, 0, 0, *range(1, 9)], [0, 0, 0, *[0, 1] * 4], split=split)
    splits = make_splits(data, SplitSettings(), True, 0)
    assert splits[0].test.tolist() == [0] and splits[0].left_out.tolist() == [1, 2]
    assert (
        "1 test rows are kept, and 2 relatives" in describe_splits(data, splits, SplitSettings())[0]
    )
    assert not len(make_splits(data, SplitSettings(), False, 0)[0].left_out)


def test_parts_get_their_share_of_every_class():
    labels = np.repeat([0, 1, 2], [1000, 300, 50])
    parts = assign_groups(labels, np.arange(len(labels)), [0.2, 0.8], 0)
    np.testing.assert_allclose(np.bincount(labels[parts == 0]), [200, 60, 10], atol=1)


def test_a_groups_size_does_not_decide_its_part():
    groups = np.repeat(np.arange(130), [40] * 30 + [1] * 100)
    in_test = np.mean(
        [assign_groups(0 * groups, groups, [0.2, 0.8], s) == 0 for s in range(300)], 0
    )
    np.testing.assert_allclose(
        [in_test[groups < 30].mean(), in_test[groups >= 30].mean()], 0.2, atol=0.01
    )


def test_three_groups_in_each_class_are_enough():
    data = dataset(np.arange(6).repeat([1, 9, 30, 2, 2, 50]), np.repeat([0, 1], [40, 54]))
    for seed in range(20):
        (split,) = make_splits(data, SplitSettings(), True, seed)
        assert all(set(data.labels[rows]) == {0, 1} for rows in split[:3])


@pytest.mark.parametrize("seed", range(20))
def test_few_groups_still_fill_every_fold(seed):
    rng = np.random.default_rng(seed)
    groups = np.arange(11).repeat(rng.integers(1, 30, 11))
    assert set(assign_groups(groups % 3, groups, [0.2] * 5, seed)) == set(range(5))


def test_a_test_folder_that_is_to_be_kept_must_exist():
    with pytest.raises(UserError, match="no folder named Testing"):
        make_splits(
            random_dataset(np.random.default_rng(0)), SplitSettings(keep_test_folder=True), True, 0
        )


def test_too_little_data_is_named():
    with pytest.raises(UserError, match=r"too few independent groups.*0: 1, 1: 1"):
        make_splits(dataset([0, 0, 1, 1], [0, 0, 1, 1]), SplitSettings(), True, 0)
    with pytest.raises(UserError, match="only one class"):
        make_splits(dataset(range(9), [0] * 9), SplitSettings(), True, 0)


@pytest.mark.parametrize(("options", "column", "values"), CASES[:3] + CASES[4:])
def test_development_never_touches_the_test_rows(options, column, values):
    data = random_dataset(np.random.default_rng(0), column, values)
    final = make_splits(data, SplitSettings(**options), True, 0)[0]
    (split,) = make_splits(data, SplitSettings(develop=True, **options), True, 0)
    parts = [set(data.groups[rows]) for rows in (*split.parts().values(), final.test)]
    assert sum(map(len, parts)) == len(set.union(*parts))
    assert np.isin(final.test, split.left_out).all()
