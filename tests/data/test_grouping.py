import cv2
import numpy as np
import pandas as pd
import pytest

from bt_jax.data import fingerprints, grouping
from bt_jax.data.splits import make_splits
from bt_jax.settings import SplitSettings
from tests.helpers import REAL, head, label_table, needs_real_data, read


def rotated(image, degrees):
    return cv2.warpAffine(image, cv2.getRotationMatrix2D((79.5, 79.5), degrees, 1), (160, 160))


COPIES = {
    "resized": lambda x: cv2.resize(x, (300, 220)),
    "recompressed": lambda x: cv2.imdecode(cv2.imencode(".jpg", x, [1, 25])[1], 0),
    "mirrored": np.fliplr,
    "quarter turn": np.rot90,
    "padded": lambda x: np.pad(x, ((0, 60), (35, 0))),
    "turned 30": lambda x: rotated(x, 30),
    "turned 7 and mirrored": lambda x: rotated(x, -7)[::-1],
    "darkened": lambda x: cv2.subtract(x, 60),
    "speckled": lambda x: np.where(np.random.default_rng(0).random(x.shape) < 0.05, 255, x),
}


def test_copies_join_their_originals_and_nothing_else(tmp_path):
    (tmp_path / "a").mkdir()
    for seed, change in enumerate(COPIES.values()):
        cv2.imwrite(tmp_path / f"a/{2 * seed}.png", head(seed))
        cv2.imwrite(tmp_path / f"a/{2 * seed + 1}.png", change(head(seed)))
    assert read(tmp_path).groups.tolist() == np.arange(len(COPIES)).repeat(2).tolist()


def test_head_correlation_equals_trying_all_eight_orientations():
    first, second = np.random.default_rng(0).normal(size=(2, 6, 24, 24)) * 50
    turns = [np.rot90(x, k, (1, 2)) for x in (first, first[:, ::-1]) for k in range(4)]
    expected = np.max(
        [np.corrcoef(x.reshape(6, -1), second.reshape(6, -1))[:6, 6:] for x in turns], 0
    )
    prints = (np.stack([fingerprints.low_frequencies(x, 24) for x in xs]) for xs in (first, second))
    np.testing.assert_allclose(fingerprints.head_correlations(*prints), expected, atol=2e-3)


def test_copies_are_found_across_blocks():
    rng, count = np.random.default_rng(0), fingerprints.BLOCK + 50
    heads = rng.integers(-99, 99, (count, 24, 24), np.int8)
    discs = rng.integers(-99, 99, (count, 16, 24, 2), np.int8)
    heads[-1], discs[-2] = heads[3].T, discs[5]
    families = grouping.copy_families(heads, discs)
    assert families[-1] == 3 and families[-2] == 5 and families.max() == count - 3


def test_crystal_cleans_names_join_copies_within_a_folder():
    paths = ["a/G_1.jpg", "a/G_1_RO_.jpg", "a/G_11_RO_.jpg", "b/G_1.jpg", "a/G_11_SP_.jpg"]
    assert grouping.merge(np.arange(5), [grouping.named_copies(paths)]).tolist() == [0, 0, 1, 2, 1]


def test_a_copy_without_an_id_joins_its_patient(phantoms):
    patients = label_table(phantoms)["path"].str.extract(r"(synthetic-\w+-\d+)")[0]
    assert read(phantoms).groups.tolist() == pd.factorize(patients)[0].tolist()


@needs_real_data
def test_real_ds3_images_are_linked_to_their_patients():
    links = pd.read_csv(REAL / "ds3_links.csv").rename(columns={"patient": "reference"})
    rows = read(REAL / "ds3_sample").rows.merge(links, on="path")
    known = rows.dropna(subset="reference")
    assert len(rows) == 410 and (known["figshare_patient"] == known["reference"]).all()
    assert rows.groupby("copy_family")["group"].nunique().max() == 1
    assert rows["group"].value_counts().max() < 20


@needs_real_data
@pytest.mark.parametrize("as_published", [False, True])
def test_ds1s_folds_leave_relatives_out_unless_asked(tmp_path, as_published):
    table = pd.read_csv(REAL / "ds1/labels.csv", dtype=str)[::12]
    table = table.assign(path=[REAL / "ds1" / path for path in table["path"]])
    table.to_csv(tmp_path / "t.csv", index=False)
    dataset = read(tmp_path / "t.csv")
    splits = make_splits(dataset, SplitSettings(folds_as_published=as_published), True, 0)
    assert [set(table["fold"].iloc[split.test]) for split in splits] == [{n} for n in "12345"]
    is_leaky = any(set(dataset.groups[s.known]) & set(dataset.groups[s.test]) for s in splits)
    assert is_leaky == as_published
    for split in splits:  # MR040240 and MR040240B are one person in our own validation split
        people = table["patient"].map(grouping.person).to_numpy()
        assert not set(people[split.train]) & set(people[split.validation])
