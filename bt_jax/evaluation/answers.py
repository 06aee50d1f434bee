"""A model's answers for labelled rows, and their scores as `metrics.json` holds them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bt_jax.data.dataset import Dataset
from bt_jax.data.names import natural_order
from bt_jax.evaluation import metrics
from bt_jax.evaluation.calibration import Calibration


class Answers(NamedTuple):
    rows: np.ndarray  # (n,) positions in the data set
    labels: np.ndarray  # (n,) true classes
    probabilities: np.ndarray  # (n, classes), calibrated
    margins: np.ndarray  # (n, classes), whose largest is the answer
    sets: np.ndarray  # (n, classes) booleans: the conformal sets

    @property
    def called(self) -> np.ndarray:
        return self.margins.argmax(1)

    def take(self, chosen: np.ndarray) -> "Answers":
        return Answers(*(values[chosen] for values in self))


def answer(
    rows: np.ndarray, labels: np.ndarray, probabilities: np.ndarray, calibration: Calibration
) -> Answers:
    """`labels` are those of the whole data set, and `probabilities` those of `rows`."""
    decided = calibration.margins(probabilities), calibration.sets(probabilities)
    return Answers(rows, labels[rows], probabilities, *decided)


def score(
    dataset: Dataset, classes: tuple[str, ...], calibration: Calibration, answers: Answers
) -> dict[str, Any]:
    """Every metric, by slice and by patient."""
    rows, labels, probabilities, margins, sets = answers
    groups, positive = dataset.groups[rows], calibration.positive
    cases = labels, groups, dataset.rows["known_patient"].to_numpy(str)[rows]
    called = metrics.per_patient(margins, *cases)[0].argmax(1)
    by_patient = metrics.per_patient(probabilities, *cases)
    return metrics.summarize(probabilities, labels, groups, classes, answers.called, positive) | {
        "per_patient": metrics.summarize(*by_patient, classes, called, positive),
        "conformal": {
            "aim": calibration.coverage,
            "coverage": float(sets[np.arange(len(labels)), labels].mean()),
            "mean_size": float(sets.sum(1).mean()),
        },
        "set_aside": metrics.accuracy_without_doubtful(probabilities, labels),
    }


def score_subgroups(
    dataset: Dataset, headings: tuple[str, ...], answers: Answers, scores: Callable[[Answers], Any]
) -> dict[str, dict[str, Any]]:
    """`scores` for each value of each of these columns."""
    columns = {heading: dataset.column(heading)[answers.rows] for heading in headings}
    return {
        heading: {
            value or "not given": scores(answers.take(cells == value))
            for value in sorted(set(cells.tolist()), key=natural_order)
        }
        for heading, cells in columns.items()
    }
