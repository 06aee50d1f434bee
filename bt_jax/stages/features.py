"""A frozen backbone's output, stored for every row."""

import dataclasses

import numpy as np

from bt_jax import progress, store
from bt_jax.models.classifier import Classifier
from bt_jax.settings import HeadSettings
from bt_jax.stages.job import Job
from bt_jax.stages.members import Start
from bt_jax.training import cluster, forward


def embeddings(job: Job, start: Start, classifier: Classifier) -> np.ndarray:
    """(rows, values), as `classifier`'s head takes them. No label, split or seed goes into them."""
    head = HeadSettings(pooling=classifier.pooling)
    extractor = dataclasses.replace(classifier, head=head, classes=0, background=0)

    def compute() -> np.ndarray:
        images = job.images(classifier)
        progress.say(f"{start.name}: extracting features from {len(images):,} images")
        return forward.embed(extractor, job.dtype, start.variables("trunk"), images)

    inputs = job.input_key(), start.key(), extractor.description(), job.code(embeddings)
    return store.stored_array("features", inputs, compute, cluster.producing)
