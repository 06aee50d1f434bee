"""Classifiers that know nothing about tumours. Where they score well, the data gives it away."""

import numpy as np
import pandas as pd

from bt_jax.data.dataset import Dataset
from bt_jax.evaluation.metrics import ratio


def guess_from_file_facts(dataset: Dataset, train: np.ndarray, test: np.ndarray) -> np.ndarray:
    """A label for each test row, from its file's size, shape and mode."""
    from sklearn.ensemble import RandomForestClassifier

    rows = dataset.rows
    facts = np.column_stack([rows[["bytes", "width", "height"]], pd.factorize(rows["kind"])[0]])
    forest = RandomForestClassifier(50, min_samples_leaf=3, random_state=0)
    return forest.fit(facts[train], dataset.labels[train]).predict(facts[test])


def give_away_scores(dataset: Dataset, train: np.ndarray, test: np.ndarray) -> np.ndarray:
    """(classes,): the balanced accuracy with which file facts tell each from the rest, or NaN."""
    classes = np.arange(len(dataset.classes))[:, None]
    truth, called = dataset.labels[test] == classes, guess_from_file_facts(dataset, train, test)
    is_right = truth == (called == classes)
    return np.mean([ratio((is_right & side).sum(1), side.sum(1)) for side in (truth, ~truth)], 0)


def probe_accuracies(dataset: Dataset, train: np.ndarray, test: np.ndarray) -> dict[str, float]:
    from sklearn.neighbors import KNeighborsClassifier

    labels, pixels = dataset.labels, dataset.icons.reshape(len(dataset.rows), -1).astype(np.float32)
    nearest = KNeighborsClassifier(1).fit(pixels[train], labels[train])
    guesses = {
        "Nearest neighbour on pixels": nearest.predict(pixels[test]),
        "File size, shape and mode": guess_from_file_facts(dataset, train, test),
        "Commonest class": np.bincount(labels[train]).argmax(),
    }
    return {name: float(np.mean(guess == labels[test])) for name, guess in guesses.items()}
