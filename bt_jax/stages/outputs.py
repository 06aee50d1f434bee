"""A network's stored outputs for some rows."""

import dataclasses
from pathlib import Path

import numpy as np

from bt_jax import store
from bt_jax.models.classifier import Classifier
from bt_jax.stages.features import embeddings
from bt_jax.stages.job import Job
from bt_jax.stages.networks import Network
from bt_jax.training import cluster, forward


def predicting(job: Job, network: Network) -> Classifier:
    """The classifier as it predicts. Training never sees this, so a change of it trains nothing."""
    return dataclasses.replace(network.classifier, mirrored=job.settings.mirror_at_test)


def outputs(
    job: Job, network: Network, rows: np.ndarray, with_hidden: bool = False
) -> forward.Prediction:
    """The logits and features, and if asked the head's hidden layer."""
    classifier, start = predicting(job, network), network.start
    wanted = ("logits", "features", "hidden") if with_hidden else ("logits", "features")

    def fill(folder: Path) -> None:
        inputs = embeddings(job, start, classifier) if network.is_frozen else job.images(classifier)
        variables = network.own_variables()
        found = forward.predict(classifier, job.dtype, variables, inputs, rows, wanted, start.name)
        for name in wanted:
            np.save(folder / f"{name}.npy", getattr(found, name))

    key = job.input_key(), network.key(), classifier.description(), rows, wanted, job.code(outputs)
    folder = store.stored("outputs", key, fill, cluster.producing)
    return forward.Prediction(**{name: np.load(folder / f"{name}.npy") for name in wanted})


def evenly_spaced(rows: np.ndarray, most: int) -> np.ndarray:
    return rows[:: len(rows) // most + 1]
