"""What every pipeline returns for one split."""

from typing import Any, NamedTuple

import numpy as np

from bt_jax.experiments.stages import Network
from bt_jax.inference.combiners import Combiner


class Scores(NamedTuple):
    """One method's class probabilities."""

    validation: np.ndarray
    test: np.ndarray


class Outcome(NamedTuple):
    methods: dict[str, Scores]  # the pipeline's own first, then its baselines
    validation_rows: np.ndarray
    networks: list[Network]
    combiner: Combiner
    details: dict[str, Any]  # for metrics.json: "members", and maybe "swarm" and "tables"
