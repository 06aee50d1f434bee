import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from bt_jax import pso
from bt_jax.errors import UserError
from bt_jax.pso.selector import SwarmSelector

KEY = jax.random.key(0)


def planted(seed, rows, useful=12, noise=48):
    rng = np.random.default_rng(seed)
    labels, features = rng.integers(0, 2, rows), rng.normal(size=(rows, useful + noise)) * 0.3
    features[:, :useful] += 0.2 * labels[:, None]
    return features.astype(np.float32), labels


def test_the_swarm_beats_random_masks_on_held_out_rows():
    (test, test_labels), scores = planted(99, 4000), []
    for seed in range(3):
        features, labels = planted(seed, 400)
        for guided in (True, False):
            found = pso.select_features(
                features, labels, KEY, None, 16, 20, 3, patience=0, guided=guided
            )
            mask = np.asarray(found.mask)
            model = SVC(kernel="linear", C=float(found.C)).fit(features[:, mask], labels)
            scores.append(model.score(test[:, mask], test_labels))
    swarm, random = np.reshape(scores, (3, 2)).mean(0)
    print(f"swarm {swarm:.3f}, random masks {random:.3f}")
    assert swarm > random + 0.005


def test_a_search_on_a_data_frame_keeps_at_most_max_features():
    features, labels = planted(0, 400)
    table = pd.DataFrame(features[:, ::-1])  # so that the first columns are noise
    found = pso.select_features(table, pd.Series(labels), KEY, None, 16, 10, 3, max_features=6)
    assert 0 < found.mask.sum() <= 6 and found.mask[-12:].sum() >= 4  # by chance, 1.2
    with pytest.raises(UserError, match="only numbers"):
        pso.select_features(table.assign(name="a"), labels, KEY)


def test_a_resumed_search_gives_the_unbroken_result():
    features, labels = planted(0, 400)
    states, arguments = [], (features, labels, KEY, None, 4, 5, 3)
    unbroken = pso.select_features(*arguments, after_generation=states.append)
    resumed = pso.select_features(*arguments, resume=jax.device_get(states[1]))
    np.testing.assert_equal(jax.device_get(tuple(resumed)), jax.device_get(tuple(unbroken)))
    assert len(states) == 5 and 0.001 <= unbroken.C <= 10


def test_ties_go_to_fewer_features_and_a_stalled_search_stops():
    labels = np.arange(60) % 2
    found = pso.select_features(
        np.tile(10.0 * labels[:, None], 3), labels, KEY, None, 12, 30, 3, patience=3
    )
    assert found.accuracy == 1 and found.mask.sum() == 1 and len(found.history) == 4


@pytest.mark.parametrize("seed", range(3))
def test_the_empty_mask_never_wins(seed):
    labels, useless = np.arange(60) % 3 == 0, np.zeros((60, 1))
    assert pso.select_features(useless, labels, jax.random.key(seed), None, 3, 3, 3).mask.all()


def test_groups_keep_copies_from_inflating_the_fitness():
    rng, groups = np.random.default_rng(0), np.arange(100).repeat(4)
    features, labels = rng.normal(size=(100, 400))[groups], rng.integers(0, 2, 100)[groups]
    leaky, honest = (
        pso.select_features(features, labels, KEY, g, 3, 1, 5).accuracy for g in (None, groups)
    )
    assert leaky > 0.95 and honest < 0.68


def test_the_selector_works_in_a_pipeline():
    features, labels = planted(0, 400)
    names = np.array(["no", "yes"])[labels]
    pipeline = clone(make_pipeline(SwarmSelector(4, 2, 3), SVC(kernel="linear")))
    pipeline.fit(features, names, swarmselector__groups=np.arange(400) // 2)
    assert pipeline.score(features, names) > 0.7
    assert pipeline[0].transform(features).shape[1] == pipeline[0].mask_.sum() < 60
