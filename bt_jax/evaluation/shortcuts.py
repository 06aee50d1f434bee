"""Classifiers that know nothing about tumours. Where they score well, the data gives it away."""

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.neighbors import KNeighborsClassifier

from bt_jax.data.dataset import Dataset


def probe_accuracies(dataset: Dataset, train: np.ndarray, test: np.ndarray) -> dict[str, float]:
    rows, labels = dataset.rows, dataset.labels
    pixels = dataset.icons.reshape(len(rows), -1).astype(np.float32)
    facts = np.column_stack([rows[["bytes", "width", "height"]], pd.factorize(rows["kind"])[0]])
    forest = RandomForestClassifier(50, min_samples_leaf=3, random_state=0)
    probes = {
        "Nearest neighbour on pixels": (KNeighborsClassifier(1), pixels),
        "File size, shape and mode": (forest, facts),
    }
    return {
        name: float(model.fit(inputs[train], labels[train]).score(inputs[test], labels[test]))
        for name, (model, inputs) in probes.items()
    } | {"Commonest class": float(np.mean(labels[test] == np.bincount(labels[train]).argmax()))}
