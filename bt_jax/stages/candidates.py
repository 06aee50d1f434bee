"""A trained member with its predictions, as the pipelines compare and combine them."""

from typing import NamedTuple

import numpy as np

from bt_jax.evaluation.metrics import brief
from bt_jax.inference.combiners import member_probabilities
from bt_jax.models.bag_pooling import bag_logits
from bt_jax.stages.job import Job
from bt_jax.stages.members import Start
from bt_jax.stages.networks import Network, Order, chain, train_network
from bt_jax.stages.outputs import evenly_spaced, outputs
from bt_jax.training.forward import Prediction

SCORED_TRAINING_ROWS = 250  # all of them would take a third of an epoch


class Scores(NamedTuple):
    """(rows, columns) values for a split's two held-out parts."""

    validation: np.ndarray  # for `split.held_out`, each from a network that did not train on it
    test: np.ndarray


class Candidate(NamedTuple):
    network: Network
    trial: Network  # the one that held out `split.validation`; `network` may have been refitted
    probabilities: Scores  # (rows, classes)
    features: Scores  # (rows, channels)
    train_scores: dict[str, float] | None = None  # on a sample of its own training rows

    @property
    def name(self) -> str:
        return self.network.start.name


def trial_chains(job: Job, start: Start, role: str = "") -> list[list[Order]]:
    """A member's network for the validation rows, or one for each inner fold."""
    split = job.split
    if not split.inner_folds:
        return [chain(job, start, split.train, split.validation, role)]
    return [
        chain(job, start, np.setdiff1d(split.known, rows), rows, f"{role} inner {number}".strip())
        for number, rows in enumerate(split.inner_folds, 1)
    ]


def refit(job: Job, trials: list[Network], role: str) -> Network:
    """Train afresh on all known rows, for as many epochs as the trials kept."""
    kept = np.median([[stage["kept_epoch"] for stage in trial.stages()] for trial in trials], 0)
    cuts, role = np.ceil(kept).astype(int).tolist(), f"{role} refit".strip()
    return train_network(chain(job, trials[0].start, job.split.known, None, role, cuts))


def train_candidate(job: Job, start: Start, role: str = "") -> Candidate:
    """One member, with its predictions for validation or out-of-fold rows and for test rows."""
    split = job.split
    trials = list(map(train_network, trial_chains(job, start, role)))
    is_refitted = job.settings.train.refit or split.inner_folds
    network = refit(job, trials, role) if is_refitted else trials[0]

    def answers(network: Network, rows: np.ndarray) -> Prediction:
        """With bags, each slice has its bag's logits."""
        found = outputs(job, network, rows)
        if job.bags is None:
            return found
        return found._replace(logits=bag_logits(found.logits, job.bags[rows]))

    pairs = zip(trials, split.inner_folds or [split.validation], strict=True)
    held_out, test = [answers(*pair) for pair in pairs], answers(network, split.test)

    train_scores = None
    if job.settings.pipeline == "fine_tune" and job.bags is None:
        rows = evenly_spaced(split.train, SCORED_TRAINING_ROWS)
        probabilities = member_probabilities(outputs(job, network, rows))
        train_scores = brief(probabilities, job.dataset.labels[rows])
    return Candidate(
        network,
        trials[0],
        Scores(np.vstack(list(map(member_probabilities, held_out))), member_probabilities(test)),
        Scores(np.vstack([part.features for part in held_out]), test.features),
        train_scores,
    )


def fitting_rows(job: Job) -> tuple[str, np.ndarray]:
    """The part on which members are ranked and weighted. The ensemble paper uses its test set."""
    if (job.settings.protocol, job.settings.pipeline) == ("paper", "ensemble"):
        return "test", job.split.test
    return "validation", job.split.held_out


def ranking_loss(job: Job, candidate: Candidate) -> float:
    part, rows = fitting_rows(job)
    return brief(getattr(candidate.probabilities, part), job.dataset.labels[rows])["log_loss"]
