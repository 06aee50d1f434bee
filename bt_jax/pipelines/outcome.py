"""What every pipeline returns for one split."""

import dataclasses
from typing import Any

from bt_jax.inference.combiners import Combiner
from bt_jax.stages.candidates import Candidate, Scores


@dataclasses.dataclass(frozen=True)
class SwarmRecord:
    objective: str  # what the history shows
    history: list[float | None]  # the best value after each iteration
    iterations: int
    summary: str
    loss: float | None = None
    gap: float | None = None  # where one is proven
    unconverged: int | None = None  # solves of the SVM


@dataclasses.dataclass(frozen=True)
class Outcome:
    method: str  # the name of the pipeline's own result
    probabilities: Scores  # (rows, classes), before calibration
    members: list[Candidate]
    used: list[Candidate]  # those that the model holds, in the combiner's order
    combiner: Combiner
    baselines: dict[str, Scores] = dataclasses.field(default_factory=dict)  # besides the members
    weights: dict[str, float] = dataclasses.field(default_factory=dict)  # by member
    swarm: SwarmRecord | None = None
    tables: dict[str, list[dict[str, Any]]] = dataclasses.field(default_factory=dict)
