"""The ensemble paper's search: a head and optimiser for each backbone, then the best backbones."""

import itertools
import math
import time
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bt_jax import progress, store
from bt_jax.settings import AugmentSettings, Settings
from bt_jax.stages.candidates import Candidate, ranking_loss, train_candidate
from bt_jax.stages.features import embeddings
from bt_jax.stages.job import Job
from bt_jax.stages.members import Start
from bt_jax.stages.networks import plan_stages
from bt_jax.training import cluster
from bt_jax.training.screening import screen_heads


class Choice(NamedTuple):
    loss: float
    settings: Settings


def screen(job: Job, start: Start, shape: tuple[str, int, int, str]) -> Choice:
    """The best learning rate and dropout for one shape of head, on validation rows."""
    (pooling, depth, width, optimizer), settings = shape, job.settings
    head = replace(settings.head, pooling=pooling, units=(width,) * depth)
    train = replace(settings.train, optimizer=optimizer)
    classifier = start.classifier(replace(settings, head=head), job.dataset.classes)
    head_only = replace(train, head_epochs=max(train.head_epochs, 1), epochs=0)
    head_job = replace(job, settings=replace(settings, train=head_only))
    (stage,) = plan_stages(head_job, start, classifier)
    stage = replace(stage, recipe=replace(stage.recipe, frozen=None, augment=AugmentSettings()))
    trials = np.array(
        list(itertools.product(settings.search.learning_rates, settings.search.dropouts))
    )
    examples = job.examples(job.split.train), job.examples(job.split.validation)
    features = embeddings(job, start, classifier)
    losses = store.stored_array(
        "screenings",
        [job.input_key(), start.key(), stage.key(), trials, examples, job.code(screen_heads)],
        lambda: screen_heads(stage, trials, features, *examples),
    )
    rate, dropout = map(float, trials[losses.argmin()])
    # A rate that suits a new head can be too high for a pretrained backbone, so it is only a cap.
    train = replace(train, head_learning_rate=rate, learning_rate=min(rate, train.learning_rate))
    return Choice(
        float(losses.min()), replace(settings, head=replace(head, dropout=dropout), train=train)
    )


def search_members(job: Job) -> tuple[list[Candidate], dict[str, Any]]:
    """The best networks, and a table of the search. A time budget always leaves `keep` of them."""
    search, starts, began = job.settings.search, job.starts, time.monotonic()
    keep = min(search.keep, len(starts))

    def has_spent(share: float) -> bool:
        limit = share * (60 * search.budget_minutes or math.inf)
        return bool(cluster.writers_value(time.monotonic() - began > limit))

    # Cheap shapes come first, each on all backbones, so that a budget cuts evenly.
    shapes = list(
        itertools.product(search.poolings, search.depths, search.widths, search.optimizers)
    )
    screened: dict[Start, list[Choice]] = {}
    for shape, start in progress.bar("Screening heads", list(itertools.product(shapes, starts))):
        if len(screened) >= keep and has_spent(0.5):
            break
        screened.setdefault(start, []).append(screen(job, start, shape))
    best = {
        start: min(choices, key=lambda choice: choice.loss) for start, choices in screened.items()
    }

    trained: dict[Start, list[Candidate]] = {}
    for repeat, start in itertools.product(
        range(search.repeats), sorted(best, key=lambda s: best[s].loss)
    ):
        if len(trained) >= keep and has_spent(1):
            break
        settings = replace(best[start].settings, seed=job.settings.seed + repeat)
        trained.setdefault(start, []).append(
            train_candidate(replace(job, settings=settings), start, f"seed {settings.seed}")
        )
    losses = {
        start: np.mean([ranking_loss(job, c) for c in repeats])
        for start, repeats in trained.items()
    }
    kept = sorted(losses, key=lambda start: losses[start])[:keep]

    def row(start: Start) -> dict[str, Any]:
        head, train = best[start].settings.head, best[start].settings.train
        return {
            "Backbone": start.name,
            "Shapes screened": f"{len(screened[start])} of {len(shapes)}",
            "Head": f"{head.pooling}, {len(head.units)} × {head.units[0]}",
            "Dropout": f"{head.dropout:g}",
            "Optimiser": f"{train.optimizer} {train.head_learning_rate:g}",
            "Trainings": len(trained.get(start, ())),
            "Mean loss": f"{losses[start]:.3f}" if start in losses else "",
            "Kept": "yes" if start in kept else "",
        }

    return [trained[start][0] for start in kept], {"search": list(map(row, best))}
