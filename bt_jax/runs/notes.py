"""What the reader of a run's report must know about its data and its splits."""

import numpy as np

from bt_jax import identity, store
from bt_jax.data.splits import describe_splits
from bt_jax.evaluation.shortcuts import give_away_scores
from bt_jax.runs.planning import Plan

GIVEN_AWAY = 0.85  # balanced accuracy of one class against the rest, where chance is a half
LEAST_GROUPS = 5  # of that class; with fewer, such a score may be luck


def shortcut_notes(planned: Plan) -> list[str]:
    """The audit's probe of file facts, from the first split's training rows to its validation."""
    dataset, split = planned.dataset, planned.splits[0]
    parts = split.train, split.validation
    labels = [dataset.labels[rows] for rows in parts]
    inputs = dataset.key, dataset.classes, parts, labels, identity.of_code(give_away_scores).digest
    scores = store.stored_array("probes", inputs, lambda: give_away_scores(dataset, *parts))
    return [
        f"{dataset.classes[label]} can be told from the other classes by its files' size, shape "
        f"and mode alone ({scores[label]:.0%} balanced accuracy on validation rows). So a network "
        "may learn where an image came from, and do far worse on other hospitals' scans."
        for label in np.flatnonzero(scores >= GIVEN_AWAY)
        if len(set(dataset.groups[split.validation][labels[1] == label])) >= LEAST_GROUPS
    ]


def describe(planned: Plan) -> list[str]:
    settings, dataset, masks = planned.settings, planned.dataset, planned.masks
    notes = [*dataset.notes, *describe_splits(dataset, planned.splits, settings.split)]
    if random := [s.name for s in planned.starts if s.random_seed is not None and s.spec.weights]:
        notes.append(f"These start from random weights, as was asked: {', '.join(random)}.")
    if masks is not None:
        count = masks.any((1, 2)).sum()
        notes.append(f"{count:,} images have a tumour mask, which only training uses.")
    elif settings.train.mask_weight:
        notes.append("The data has no tumour masks, so the mask loss is off.")
    if planned.bags is not None:
        notes.append(
            f"Labels belong to {len(set(planned.bags)):,} bags of slices, each a volume or a "
            "patient. A bag's answer comes from its most telling slices, and is scored for "
            "each of them."
        )
    if settings.train.refit or settings.split.inner_folds:
        notes.append(
            "The final networks are refitted on the training and validation rows together."
        )
    return notes + shortcut_notes(planned)
