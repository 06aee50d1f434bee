"""Gathering a run's folds into one model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from bt_jax.data.dataset import Dataset
from bt_jax.evaluation.schema import Metrics
from bt_jax.inference.combiners import COMBINERS, FoldMean, FoldModel, Learned
from bt_jax.inference.familiarity import Familiar, fit_familiar
from bt_jax.inference.model import Member, Model
from bt_jax.inference.predictor import Predictor
from bt_jax.reports.prose import data_name
from bt_jax.runs.results import Fold
from bt_jax.stages.candidates import Candidate
from bt_jax.stages.job import Job
from bt_jax.stages.networks import Network
from bt_jax.stages.outputs import evenly_spaced, outputs, predicting

FAMILIAR_ROWS = 1000


def training_features(job: Job, network: Network) -> np.ndarray:
    """(rows, channels), for a sample of the training rows."""
    return outputs(job, network, evenly_spaced(job.split.train, FAMILIAR_ROWS)).features


def familiar(job: Job, member: Candidate) -> Familiar:
    """A network's own training rows seem more familiar than new ones, so they never set the limit.

    A refitted network has no other rows, and takes the limit of the trial that came before it.
    """
    unseen = member.features.validation[: len(job.split.validation)]

    def fit(network: Network) -> Familiar:
        return fit_familiar(training_features(job, network), unseen)

    of_trial = fit(member.trial)
    if member.network.is_frozen or member.network == member.trial:
        return of_trial
    return fit(member.network)._replace(limit=of_trial.limit)


def fingerprints(dataset: Dataset, rows: np.ndarray) -> dict[str, np.ndarray]:
    """Sorted by content, so that their order does not give away classes or patients."""
    rows = rows[np.unique(dataset.discs[rows].reshape(len(rows), -1), axis=0, return_index=True)[1]]
    matches = np.unique(dataset.rows["figshare_row"].to_numpy()[rows])
    prints = {"heads": dataset.heads[rows], "discs": dataset.discs[rows]}
    return prints | {"figshare_rows": matches[matches >= 0]}


def summed_counts(metrics: Metrics) -> dict[str, Any]:
    def total(counts: list[dict[str, Any]]) -> dict[str, Any]:
        sums = {name: sum(count[name] for count in counts) for name in ("images", "groups")}
        return sums | {"classes": pd.DataFrame(c["classes"] for c in counts).sum().to_dict()}

    parts = metrics.folds[0]["counts"]
    counts = {part: total([fold["counts"][part] for fold in metrics.folds]) for part in parts}
    counts["test"]["groups"] = metrics.test["groups"]
    return counts


def has_own_code(fold: Fold) -> bool:
    combiner = fold.outcome.combiner
    is_own_rule = isinstance(combiner, Learned) and not COMBINERS.is_packaged(combiner.name)
    return is_own_rule or not all(used.network.start.is_packaged for used in fold.outcome.used)


def members_of(fold: Fold) -> tuple[Member, ...]:
    networks = (member.network for member in fold.outcome.used)
    return tuple(Member(predicting(fold.job, network), network.variables()) for network in networks)


def package_model(folds: Sequence[Fold], metrics: Metrics, versions: dict[str, str]) -> Model:
    job, combiner, calibration = folds[0].job, folds[0].outcome.combiner, folds[0].calibration
    if len(folds) > 1:
        parts = (FoldModel(len(f.outcome.used), f.outcome.combiner, f.calibration) for f in folds)
        limits = {
            name: float(np.mean([getattr(fold.calibration, name) for fold in folds]))
            for name in ("threshold", "cutoff")
        }
        combiner = FoldMean(tuple(parts))
        calibration = calibration._replace(temperature=1.0, **limits)  # type: ignore[arg-type]
    starts = [member.network.start for fold in folds for member in fold.outcome.used]
    shown = "name", "protocol", "synthetic", "development", "method"
    about = {name: getattr(metrics, name) for name in shown} | {
        "test": {
            name: metrics.test[name] for name in ("accuracy", "accuracy_interval", "log_loss")
        },
        # A path of the user's own could name people, and a model may be shared.
        "data": "" if job.settings.data.path else data_name(job.settings),
        "folds": len(folds),
        "counts": summed_counts(metrics),
        "versions": versions,
        "starts": [f"{s.name}: {s.description}, licence {s.spec.licence}" for s in starts],
    }
    known = np.unique(np.concatenate([fold.job.split.known for fold in folds]))
    model = Model(
        classes=job.dataset.classes,
        crop=job.settings.data.crop,
        members=tuple(member for fold in folds for member in members_of(fold)),
        combiner=combiner,
        calibration=calibration,
        familiar=familiar(job, folds[0].outcome.used[0]),
        seen=fingerprints(job.dataset, known),
        bags="" if job.bags is None else job.settings.train.bags.replace("auto", "volumes"),
        sequence=job.settings.data.sequence,
        about=about,
    )
    return (
        model._replace(probe=Predictor(model).probe()) if any(map(has_own_code, folds)) else model
    )
