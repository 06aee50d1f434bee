"""Stratified assignment of whole groups to parts of any sizes."""

from collections.abc import Sequence

import numpy as np


def assign_groups(
    labels: np.ndarray, groups: np.ndarray, shares: Sequence[float], seed: int
) -> np.ndarray:
    """The part of each row, such that each part has about its share of every class.

    scikit-learn's `StratifiedGroupKFold` makes equal parts only, and places the largest groups
    alike for every seed. Here groups come in random order, and each goes to the part that would be
    least full of its classes, counted halfway through adding it.
    """
    group_names, group_of_row = np.unique(groups, return_inverse=True)
    class_names, class_of_row = np.unique(labels, return_inverse=True)
    counts = np.zeros((len(group_names), len(class_names)))
    np.add.at(counts, (group_of_row, class_of_row), 1)
    wanted = np.outer(shares, counts.sum(0))
    filled, part_of_group = np.zeros_like(wanted), np.zeros(len(counts), int)
    for group in np.random.default_rng(seed).permutation(len(counts)):
        fullness = ((filled + counts[group] / 2) / wanted) @ counts[group]
        part_of_group[group] = part = fullness.argmin()
        filled[part] += counts[group]

    # With few groups a small part can stay empty. It takes the smallest that another can spare.
    for part in np.setdiff1d(np.arange(len(shares)), part_of_group):
        for group in np.argsort(counts.sum(1), kind="stable"):
            donor = part_of_group[group]
            if (filled[donor] > counts[group])[counts[group] > 0].all():
                filled[donor] -= counts[group]
                filled[part] += counts[group]
                part_of_group[group] = part
                break
    return part_of_group[group_of_row]
