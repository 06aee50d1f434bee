"""The ensemble pipeline, and the fine-tune pipeline, which keeps the best network alone."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from bt_jax.errors import UserError
from bt_jax.inference.combiners import COMBINERS, Learned, WeightedMean
from bt_jax.pipelines.outcome import Outcome
from bt_jax.pipelines.search import search_members
from bt_jax.pipelines.weighting import swarm_weights
from bt_jax.pso.ensemble import greedy_weights
from bt_jax.pso.features import make_folds
from bt_jax.stages.candidates import Candidate, Scores, fitting_rows, ranking_loss, train_candidate
from bt_jax.stages.job import Job

CROSS_FITS = 5


def train_members(job: Job) -> list[Candidate]:
    """Every member of the config, trained, with its probabilities for the held-out rows."""
    return [train_candidate(job, start) for start in job.starts]


def train_or_search(job: Job) -> tuple[list[Candidate], dict[str, Any]]:
    return search_members(job) if job.settings.search.enabled else (train_members(job), {})


def stacked(members: list[Candidate]) -> Scores:
    """(members, rows, classes) for each part."""
    return Scores(*map(np.stack, zip(*(member.probabilities for member in members), strict=True)))


def mix(members: list[Candidate], weights: np.ndarray) -> Scores:
    return Scores(*(np.tensordot(weights, part, 1) for part in stacked(members)))


def best_alone(job: Job, members: list[Candidate]) -> np.ndarray:
    return np.eye(len(members))[np.argmin([ranking_loss(job, member) for member in members])]


def weighted_outcome(method: str, members: list[Candidate], weights: Any) -> Outcome:
    """The mean of the members under (members,) weights. Those with none stay out of the model."""
    weights = np.asarray(weights, float)
    if weights.shape != (len(members),) or not (weights.min() >= 0 and 0 < weights.sum() < np.inf):
        raise UserError(f"{method} needs a weight for each member, none negative, not {weights}.")
    weights = weights / weights.sum()
    return Outcome(
        method,
        mix(members, weights),
        members,
        [member for member, weight in zip(members, weights, strict=True) if weight > 0],
        WeightedMean(weights[weights > 0]),
        weights={member.name: float(w) for member, w in zip(members, weights, strict=True)},
    )


def learned_outcome(job: Job, members: list[Candidate]) -> Outcome:
    """The members under the rule that `combiner` names."""
    name, (validation, test) = job.settings.combiner, stacked(members)
    rule, labels, units = COMBINERS[name], job.validation_labels, job.units[job.split.held_out]

    def fitted(rows: Any) -> Learned:
        return Learned(name, rule, rule.fit(validation[:, rows], labels[rows], units[rows]))

    # Calibration needs answers for rows that the rule has not seen.
    count = min(CROSS_FITS, len(set(units)))
    folds = make_folds(labels, units, count, jax.random.key(job.settings.seed))
    unseen = np.zeros(validation.shape[1:])
    for fold in np.unique(folds):
        unseen[folds == fold] = fitted(folds != fold).combine(validation[:, folds == fold])
    combiner = fitted(slice(None))
    return Outcome(
        name.capitalize(), Scores(unseen, combiner.combine(test)), members, members, combiner
    )


def weigh(job: Job, members: list[Candidate]) -> Outcome:
    """The ensemble of these members, and its baselines."""
    part, rows = fitting_rows(job)
    probabilities, labels = getattr(stacked(members), part), job.dataset.labels[rows]
    weights, record = swarm_weights(job, probabilities, job.settings.prior_groups)
    outcome = replace(weighted_outcome("PSO ensemble", members, weights), swarm=record)
    others = {
        "Best single member": best_alone(job, members),
        "Plain average": np.full(len(members), 1 / len(members)),
        "Greedy selection": np.asarray(greedy_weights(probabilities, labels), float),
    }
    if job.settings.prior_groups:
        others["Unshrunk PSO weights"] = swarm_weights(job, probabilities, 0.0)[0]
    if job.settings.combiner != "swarm":
        outcome, others = learned_outcome(job, members), {outcome.method: weights} | others
    return replace(outcome, baselines={name: mix(members, w) for name, w in others.items()})


def ensemble(job: Job) -> Outcome:
    members, tables = train_or_search(job)
    return replace(weigh(job, members), tables=tables)


def fine_tune(job: Job) -> Outcome:
    members, tables = train_or_search(job)
    name = job.starts[0].name if len(job.starts) == 1 else "Best network on validation"
    return replace(weighted_outcome(name, members, best_alone(job, members)), tables=tables)
