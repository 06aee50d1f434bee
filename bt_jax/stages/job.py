"""What a pipeline is handed."""

import dataclasses
from pathlib import Path
from typing import Any

import jax
import numpy as np

from bt_jax import identity, store
from bt_jax.data.dataset import Dataset, pixels
from bt_jax.data.splits import Split, indivisible
from bt_jax.data.survey import DECODERS
from bt_jax.models.classifier import Classifier
from bt_jax.settings import Settings
from bt_jax.stages.members import Start
from bt_jax.training import devices, loop

NUMERICS = "jax", "jaxlib", "flax", "optax", "scikit-learn", "imbalanced-learn"


@dataclasses.dataclass(frozen=True)
class Job:
    """One split of a run. Only the paper protocol's has the labels and masks of its test rows."""

    settings: Settings
    dataset: Dataset
    starts: tuple[Start, ...]  # the members before training
    split: Split
    masks: np.ndarray | None = None  # (rows, side, side), if the settings use them
    events: Path | None = None  # the folder for TensorBoard
    bags: np.ndarray | None = None  # (rows,) numbers, where labels belong to bags of slices
    codes: dict[tuple, str] = dataclasses.field(default_factory=dict)  # what `code` has found

    @property
    def dtype(self) -> str:
        return devices.compute_dtype(self.settings.train.precision)

    @property
    def units(self) -> np.ndarray:
        """(rows,): what no further division of the rows may cut."""
        return indivisible(self.dataset, self.settings.protocol == "grouped")

    @property
    def validation_labels(self) -> np.ndarray:
        """Row for row with a member's `probabilities.validation`."""
        return self.dataset.labels[self.split.held_out]

    def images(self, classifier: Classifier) -> np.ndarray:
        """uint8 (rows, size, size)."""
        return pixels(self.dataset, self.settings.data.crop, classifier.input_size)

    def examples(self, rows: np.ndarray) -> loop.Examples:
        bags = None if self.bags is None else self.bags[rows]
        return loop.Examples(rows, self.dataset.labels[rows], bags=bags)

    def code(self, *functions: Any) -> str:
        """For a stage's key: a hash of these functions, all that they call, and the libraries."""
        if functions not in self.codes:
            libraries = identity.versions(NUMERICS + DECODERS)
            self.codes[functions] = store.digest(identity.of_code(*functions).digest, libraries)
        return self.codes[functions]

    def input_key(self) -> Any:
        return self.dataset.key, self.settings.data.crop, self.dtype, jax.default_backend()


def without_test_answers(job: Job) -> Job:
    """The job without the label or mask of any row that is neither trained nor validated on."""
    is_known = np.isin(np.arange(len(job.dataset.rows)), job.split.known)
    rows = job.dataset.rows.drop(columns=["own_label", "mask"])
    rows["label"] = rows["label"].where(is_known, "")
    masks = None if job.masks is None else job.masks * is_known[:, None, None]
    dataset = dataclasses.replace(job.dataset, rows=rows)
    return dataclasses.replace(job, dataset=dataset, masks=masks)
