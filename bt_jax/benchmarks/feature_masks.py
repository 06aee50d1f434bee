"""One generation of the feature search: our SVM, and scikit-learn's libsvm on all cores."""

import dataclasses
from functools import partial
from typing import NamedTuple

import joblib
import numpy as np
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.svm import SVC

from bt_jax import classical
from bt_jax.benchmarks.timing import Contender, Work
from bt_jax.data.dataset import build_dataset
from bt_jax.data.sources import list_source
from bt_jax.data.splits import Split
from bt_jax.data.stratify import assign_groups
from bt_jax.pipelines import fusion
from bt_jax.pso.features import C_RANGE
from bt_jax.settings import Settings
from bt_jax.stages.job import Job
from bt_jax.stages.members import require_weights, resolve_members
from bt_jax.stages.outputs import outputs

FOLDS = 10
SAMPLE = 3  # the masks that every contender scores, and the slowest alone


class Table(NamedTuple):
    features: np.ndarray
    labels: np.ndarray
    groups: np.ndarray


def synthetic_table(rows: int, columns: int = 3000) -> Table:
    """Four overlapping classes in correlated columns, as a network's outputs are."""
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 4, rows)
    causes = rng.normal(size=(rows, 64)) + 2.5 * np.eye(4, 64)[labels]
    features = causes @ rng.normal(size=(64, columns)) / 8 + rng.normal(size=(rows, columns)) / 4
    return Table(features.astype(np.float32), labels, np.arange(rows))


def real_table(settings: Settings, rows: int) -> Table:
    """The fused features of a random sample of the settings' data."""
    reading = dataclasses.replace(settings.data, skip_unreadable=True)
    dataset = build_dataset(list_source(reading.path, reading), reading)
    chosen = np.random.default_rng(0).permutation(len(dataset.rows))[:rows]
    starts, none = require_weights(resolve_members(settings)), chosen[:0]
    job = Job(settings, dataset, starts, Split(chosen, none, none, none))
    networks = [fusion.imagenet_network(job, start) for start in starts]
    features = np.hstack([outputs(job, network, chosen).logits for network in networks])
    return Table(features, dataset.labels[chosen], dataset.groups[chosen])


def ours(table: Table, folds: np.ndarray, masks: np.ndarray, C: np.ndarray) -> Contender:
    return lambda: float(
        classical.svm_cv_accuracy(table.features, table.labels, folds, masks, C)[:SAMPLE].mean()
    )


def libsvm(
    kernel: str, table: Table, folds: np.ndarray, masks: np.ndarray, C: np.ndarray
) -> Contender:
    def accuracy(mask: np.ndarray, c: float) -> float:
        x = table.features[:, mask].astype(np.float64, order="C")  # as libsvm would copy it
        x = x @ x.T if kernel == "precomputed" else x
        with joblib.parallel_config("threading"):  # libsvm releases the GIL; threads share `x`
            predictions = cross_val_predict(
                SVC(kernel=kernel, C=c), x, table.labels, cv=PredefinedSplit(folds), n_jobs=-1
            )
        return float(np.mean(predictions == table.labels))

    return lambda: float(np.mean(list(map(accuracy, masks, C))[:SAMPLE]))


def feature_work(table: Table, kind: str, particles: int) -> Work:
    rng, (rows, columns) = np.random.default_rng(1), table.features.shape
    folds = assign_groups(table.labels, table.groups, [1 / FOLDS] * FOLDS, 0)
    masks = rng.random((particles, columns)) < 0.5
    # The first masks cover the range of C evenly, since the time depends on it.
    sample = np.unique((np.arange(SAMPLE) + 0.5) * particles // SAMPLE).astype(int)
    C = np.geomspace(*C_RANGE, particles)[[*sample, *np.setdiff1d(range(particles), sample)]]
    slow = "SVC, linear kernel"
    return Work(
        f"{particles} masks × {FOLDS} folds, {rows:,} rows × {columns:,} {kind} features",
        particles,
        "masks",
        f"the mean accuracy of the first {SAMPLE} masks, from which the linear SVC is scaled up",
        {
            "bt_jax": partial(ours, table, folds, masks, C),
            "libsvm, precomputed Gram": partial(libsvm, "precomputed", table, folds, masks, C),
            slow: partial(libsvm, "linear", table, folds, masks[:SAMPLE], C[:SAMPLE]),
        },
        {slow: min(SAMPLE, particles)},
    )
