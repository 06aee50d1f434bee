"""Gathering a finished fold into a model."""

from typing import Any

import numpy as np

from bt_jax import store
from bt_jax.data.sketches import sketch
from bt_jax.data.splits import Split
from bt_jax.experiments import stages
from bt_jax.experiments.results import Fold
from bt_jax.experiments.stages import Job, Network
from bt_jax.inference.familiarity import fit_familiar
from bt_jax.inference.model import Member, Model
from bt_jax.training import cluster, forward

FAMILIAR_ROWS = 1000


def average_features(job: Job, network: Network, rows: np.ndarray) -> np.ndarray:
    classifier, rows = stages.predicting(job, network), rows[:: len(rows) // FAMILIAR_ROWS + 1]

    def compute() -> np.ndarray:
        if network.is_frozen:
            embeddings = stages.embeddings(job, network.start, classifier)[rows]
        else:
            trunk, images = network.variables()["trunk"], job.images(classifier)[rows]
            embeddings = forward.embed(classifier, job.dtype, trunk, images)
        return embeddings.reshape(len(rows), -1, classifier.trunk_layout()[1][-1]).mean(1)

    return store.stored_array(
        "features", [job.input_key(), network.key(), classifier, rows], compute, cluster.producing
    )


def familiar_features(job: Job, network: Network, split: Split) -> list[np.ndarray]:
    return [average_features(job, network, rows) for rows in (split.train, split.validation)]


def package_model(job: Job, fold: Fold, metrics: dict[str, Any], versions: dict[str, str]) -> Model:
    split, networks, facts = fold.split, fold.outcome.networks, metrics["folds"][0]
    about = {
        name: metrics[name] for name in ("name", "protocol", "synthetic", "development", "method")
    }
    about |= {"test": facts["test"], "counts": facts["counts"], "versions": versions}
    about["starts"] = [
        f"{n.start.name}: {n.start.description}, licence {n.start.spec.licence}" for n in networks
    ]
    return Model(
        job.dataset.classes,
        job.settings.data.crop,
        tuple(Member(stages.predicting(job, network), network.variables()) for network in networks),
        fold.outcome.combiner,
        fold.calibration,
        fit_familiar(*familiar_features(job, networks[0], split)),
        np.unique(sketch(job.dataset.heads[split.known]), axis=0),
        about,
    )
