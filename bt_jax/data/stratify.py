"""Stratified assignment of whole groups to parts of any sizes."""

from collections.abc import Sequence

import numpy as np


def assign_groups(
    labels: np.ndarray, groups: np.ndarray, shares: Sequence[float], seed: int
) -> np.ndarray:
    """The part of each row, such that each part has about its share of every class.

    A class's groups are laid round a circle in random order, and the circle is cut at a random
    place into arcs of the wanted shares. So a group's chance of landing in a part does not depend
    on its size. Greedy balancing lacks this: it fills small parts with small groups, which in
    pooled data sets come from other sources than the large ones.
    """
    rng = np.random.default_rng(seed)
    group_of_row = np.unique(groups, return_inverse=True)[1]
    class_of_row = np.unique(labels, return_inverse=True)[1]
    counts = np.zeros((group_of_row.max(initial=0) + 1, class_of_row.max(initial=0) + 1))
    np.add.at(counts, (group_of_row, class_of_row), 1)
    part_of_group, cuts = np.zeros(len(counts), int), np.cumsum(shares)[:-1]
    for label in np.unique(counts.argmax(1)):
        members = rng.permutation(np.flatnonzero(counts.argmax(1) == label))
        sizes = counts[members].sum(1)
        middles = ((sizes.cumsum() - sizes / 2) / max(sizes.sum(), 1) + rng.random()) % 1
        part_of_group[members] = fill_gaps(np.searchsorted(cuts, middles), np.array(shares), rng)
    for part in range(len(shares)):  # each class may have had too few groups to reach this one
        held = np.bincount(part_of_group, minlength=len(shares))
        if not held[part] and held.max() > 1:
            part_of_group[rng.choice(np.flatnonzero(part_of_group == held.argmax()))] = part
    return part_of_group[group_of_row]


def fill_gaps(parts: np.ndarray, shares: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Where a class has few groups, give one to each part that has none, the largest part first."""
    parts = parts.copy()
    largest = shares.argmax()
    for part in np.lexsort([rng.random(len(shares)), -shares]):
        held = np.bincount(parts, minlength=len(shares))
        donors = np.flatnonzero((held[parts] > 1) | (shares[parts] < shares[part]))
        if not held[part] and len(donors):
            parts[donors[0]] = part
    # The largest part is divided again, so with few groups it must hold most of them.
    for group in range(len(parts)):
        held = np.bincount(parts, minlength=len(shares))
        if held[largest] < 2 <= held[parts[group]] and shares[largest] > 0.5:
            parts[group] = largest
    return parts
