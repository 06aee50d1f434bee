"""Time a generation of masks beside scikit-learn, and compare the accuracies.

    python -m tests.classical.real_features DS3_FOLDER

The features are those of `fusion_svm.py:quick` for 4,570 of DS3's training images.
"""

import itertools
import sys
import time

import jax
import numpy as np
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.svm import SVC

from bt_jax import classical
from bt_jax.pso.features import make_folds


def real_features(folder):
    from bt_jax.cli.flags import load_settings
    from bt_jax.experiments import fusion, members, stages
    from tests.helpers import read

    settings, dataset = load_settings("fusion_svm:quick", {}), read(folder)
    rows = np.random.default_rng(0).permutation(
        np.flatnonzero(dataset.rows["published"] == "train")
    )[:4570]
    job = stages.Job(settings, dataset)
    networks = fusion.imagenet_networks(job, members.resolve_members(settings))
    features = np.hstack([stages.outputs(job, network, rows).logits for network in networks])
    return features, dataset.labels[rows], dataset.groups[rows]


def timed(function):
    start = time.perf_counter()
    return np.asarray(function()), time.perf_counter() - start


def scikit_learn(features, labels, folds, masks, C, precomputed):
    for mask, c in zip(masks, C, strict=True):
        x = features[:, mask] @ features[:, mask].T if precomputed else features[:, mask]
        model = SVC(kernel="precomputed" if precomputed else "linear", C=c)
        yield np.mean(
            cross_val_predict(model, x, labels, cv=PredefinedSplit(folds), n_jobs=-1) == labels
        )


def main(features, labels, groups):
    rng, folds = np.random.default_rng(1), make_folds(labels, groups, 10, jax.random.key(0))
    masks, C = rng.random((30, 3000)) < 0.5, np.geomspace(0.001, 10, 30)
    arguments = features, labels, folds, masks, C
    _, first = timed(lambda: classical.svm_cv_accuracy(*arguments))
    ours, seconds = timed(lambda: classical.svm_cv_accuracy(*arguments))
    print(f"ours: {seconds:.1f} s for 30 masks ({first:.1f} s with compilation)", flush=True)
    for precomputed, step in ((True, 1), (False, 5)):  # the slow one gets every fifth mask
        some = slice(step // 2, None, step)
        peer = scikit_learn(features, labels, folds, masks[some], C[some], precomputed)
        theirs, peer_seconds = timed(lambda peer=peer: list(peer))
        difference = 100 * np.abs(ours[some] - theirs).max()
        ratio = step * peer_seconds / seconds
        print(
            f"{precomputed=}: {step * peer_seconds:.1f} s, {ratio:.1f}×,",
            f"{difference:.2f} points apart",
            flush=True,
        )

    keep = {
        "two classes": labels < 2,
        "unbalanced": rng.random(len(labels)) < np.array([1, 0.3, 0.1, 0.04])[labels],
    }
    for (name, rows), share in itertools.product(keep.items(), (0.1, 0.7)):
        some = (
            features[rows],
            labels[rows],
            folds[rows],
            rng.random((3, 3000)) < share,
            np.array([0.001, 0.1, 10]),
        )
        difference = np.abs(
            classical.svm_cv_accuracy(*some) - np.array(list(scikit_learn(*some, True)))
        )
        print(
            f"{name}, {share:.0%} of the features: {100 * difference.max():.2f} points apart",
            flush=True,
        )
    shuffled = classical.svm_cv_accuracy(features, rng.permutation(labels), folds, masks[:1], C[:1])
    print(f"shuffled labels: {shuffled[0]:.1%}")


if __name__ == "__main__":
    main(*real_features(sys.argv[1]))
