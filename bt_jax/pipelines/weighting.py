"""The swarm's weights for an ensemble, and the account of them that a report gives."""

from typing import Any

import jax
import numpy as np

from bt_jax import pso
from bt_jax.errors import UserError
from bt_jax.pipelines.outcome import SwarmRecord
from bt_jax.pso import fitness
from bt_jax.stages.candidates import fitting_rows
from bt_jax.stages.job import Job


def swarm_weights(
    job: Job, probabilities: np.ndarray, prior_groups: float
) -> tuple[np.ndarray, SwarmRecord]:
    """(members,) weights for the (members, rows, classes) probabilities of the fitting rows."""
    (part, rows), swarm = fitting_rows(job), job.settings.pso
    labels, groups = job.dataset.labels[rows], len(set(job.dataset.groups[rows]))
    # Slices of one patient are not independent evidence, so the prior is weighed against groups.
    shrinkage = prior_groups / groups
    options: dict[str, Any] = {
        "key": jax.random.key(job.settings.seed),
        "particles": swarm.particles,
        "iterations": swarm.iterations,
        "coefficients": pso.Coefficients(swarm.inertia, swarm.cognitive, swarm.social),
        "mesh": jax.sharding.Mesh(np.array(jax.local_devices()), ("particles",)),
    }
    if (measure := fitness.FITNESSES[swarm.fitness]) is fitness.log_loss:
        # Without shrinkage the swarm skips the penalty, which a second compilation has to repay.
        penalty = shrinkage if job.settings.prior_groups else None
        weights, loss, bound, history, iterations = pso.fit_ensemble_weights(
            probabilities, labels, tolerance=swarm.tolerance, shrinkage=penalty, **options
        )
        name, gap = "log loss", float(bound)
    else:
        found = fitness.fit_weights(measure, probabilities, labels, shrinkage, **options)
        (weights, loss, history, iterations), name, gap = found, f"{swarm.fitness} cost", None
    if not np.isfinite(loss):
        raise UserError(f"pso.fitness={swarm.fitness} gave no finite number for any weights.")

    name = f"penalised {name}" if shrinkage else name
    kind = "out-of-fold" if job.split.inner_folds and part != "test" else part
    summary = (
        f"After {iterations} iterations the {name} on {len(rows):,} {kind} rows is {loss:.5f}."
    )
    if gap is not None:
        summary += f" No weights can beat that by more than {gap:.1e}."
    if shrinkage:
        summary += (
            f" The penalty draws them toward equal weights, and counts as {prior_groups:g} groups "
            f"beside these rows' {groups:,}."
        )
    bests = np.asarray(history)[: max(int(iterations), 1)].tolist()
    objective = f"{name.capitalize()} on {kind} rows"
    record = SwarmRecord(objective, bests, int(iterations), summary, float(loss), gap)
    return np.asarray(weights, float), record
