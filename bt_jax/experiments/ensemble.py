"""The ensemble pipeline, and the fine-tune pipeline, which keeps the best network alone."""

from typing import Any

import jax
import numpy as np

from bt_jax import pso
from bt_jax.data.splits import Split
from bt_jax.experiments.candidates import (
    Candidate,
    fitting_part,
    held_out_rows,
    ranking_loss,
    train_candidate,
)
from bt_jax.experiments.members import Start
from bt_jax.experiments.outcome import Outcome, Scores
from bt_jax.experiments.search import search_members
from bt_jax.experiments.stages import Job
from bt_jax.inference.combiners import WeightedMean
from bt_jax.pso.ensemble import greedy_weights


def train_members(
    job: Job, starts: list[Start], split: Split
) -> tuple[list[Candidate], dict[str, Any]]:
    if job.settings.search.enabled:
        return search_members(job, starts, split)
    return [train_candidate(job, start, split) for start in starts], {}


def mix(candidates: list[Candidate], weights: np.ndarray) -> Scores:
    parts = zip(*(candidate.scores for candidate in candidates), strict=True)
    return Scores(*(np.tensordot(weights, part, 1) for part in parts))


def best_alone(job: Job, candidates: list[Candidate]) -> np.ndarray:
    losses = [ranking_loss(job, candidate) for candidate in candidates]
    return np.eye(len(candidates))[np.argmin(losses)]


def weighted_outcome(
    split: Split,
    candidates: list[Candidate],
    weights: dict[str, np.ndarray],
    details: dict[str, Any],
) -> Outcome:
    """The first weights make the model, and members with none are left out of it."""
    chosen = next(iter(weights.values()))
    methods = {name: mix(candidates, values) for name, values in weights.items()}
    methods |= {candidate.facts["name"]: candidate.scores for candidate in candidates}
    members = [c.facts | {"weight": float(w)} for c, w in zip(candidates, chosen, strict=True)]
    networks = [c.network for c, weight in zip(candidates, chosen, strict=True) if weight > 0]
    combiner = WeightedMean(chosen[chosen > 0])
    return Outcome(
        methods, held_out_rows(split), networks, combiner, details | {"members": members}
    )


def fine_tune(job: Job, starts: list[Start], split: Split) -> Outcome:
    candidates, searched = train_members(job, starts, split)
    name = starts[0].name if len(starts) == 1 else "Best network on validation"
    return weighted_outcome(split, candidates, {name: best_alone(job, candidates)}, searched)


def weigh(job: Job, candidates: list[Candidate], split: Split) -> Outcome:
    """The swarm's ensemble of these members, and its baselines."""
    part, swarm = fitting_part(job), job.settings.pso
    probabilities = np.stack([getattr(candidate.scores, part) for candidate in candidates])
    rows = split.test if part == "test" else held_out_rows(split)
    labels, groups = job.dataset.labels[rows], len(set(job.dataset.groups[rows]))

    def fit_weights(shrinkage: float | None) -> pso.EnsembleFit:
        return pso.fit_ensemble_weights(
            probabilities,
            labels,
            jax.random.key(job.settings.seed),
            swarm.particles,
            swarm.iterations,
            swarm.tolerance,
            shrinkage=shrinkage,
            coefficients=pso.Coefficients(swarm.inertia, swarm.cognitive, swarm.social),
            mesh=jax.sharding.Mesh(np.array(jax.local_devices()), ("particles",)),
        )

    # Slices of one patient are not independent evidence, so the prior is weighed against groups.
    shrinkage = job.settings.prior_groups / groups
    fit = fit_weights(shrinkage or None)
    weights = {
        "PSO ensemble": np.asarray(fit.weights, float),
        "Best single member": best_alone(job, candidates),
        "Plain average": np.full(len(candidates), 1 / len(candidates)),
        "Greedy selection": np.asarray(greedy_weights(probabilities, labels), float),
    }
    loss, prior = "log loss", ""
    if shrinkage:
        weights["Unshrunk PSO weights"] = np.asarray(fit_weights(0.0).weights, float)
        loss = "penalised log loss"
        prior = (
            f" The penalty draws them toward equal weights, and counts as {swarm.prior_groups:g} "
            f"groups beside these rows' {groups:,}."
        )
    kind = "out-of-fold" if split.inner_folds and part != "test" else part
    details = {
        "objective": f"{loss.capitalize()} on {kind} rows",
        "loss": float(fit.loss),
        "gap": float(fit.gap),
        "iterations": int(fit.iterations),
        "history": fit.history[: max(int(fit.iterations), 1)].tolist(),
        "summary": f"After {int(fit.iterations)} iterations the {loss} on {len(labels):,} {kind} "
        f"rows is {fit.loss:.5f}. No weights can beat that by more than {fit.gap:.1e}.{prior}",
    }
    return weighted_outcome(split, candidates, weights, {"swarm": details})


def ensemble(job: Job, starts: list[Start], split: Split) -> Outcome:
    candidates, searched = train_members(job, starts, split)
    outcome = weigh(job, candidates, split)
    return outcome._replace(details=outcome.details | searched)
