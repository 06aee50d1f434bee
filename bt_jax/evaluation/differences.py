"""Paired differences between methods that answered the same test rows.

Each difference is a sum of parts, one for each row, whose signs flip when the two methods are
swapped there. So a permutation test that swaps them within random groups needs only those parts.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bt_jax.evaluation import intervals, metrics

COMPARED = "accuracy", "balanced_accuracy", "auc", "log_loss"
SIGNIFICANT = 0.05
DRAWS = 20_000
DIGITS = 12  # so that parts which cancel give exactly zero


class Scored(NamedTuple):
    """One run's answers."""

    probabilities: np.ndarray  # (rows, classes)
    called: np.ndarray  # (rows,) class numbers
    labels: np.ndarray  # (rows,)
    groups: np.ndarray  # (rows,) numbers, which mean the same in all runs that are compared


class Difference(NamedTuple):
    value: float
    interval: intervals.Interval
    p_value: float  # two-sided


def ranks_among(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The share of `others` that lie below each value, with ties counted as half."""
    ordered = np.sort(others, None)
    return (ordered.searchsorted(values) + ordered.searchsorted(values, "right")) / (
        2 * ordered.size
    )


def area_parts(first: np.ndarray, second: np.ndarray, positive: np.ndarray) -> np.ndarray:
    """(rows,) parts of the difference in AUC. Only ranks are swapped, since scales may differ."""
    ranks = np.stack([ranks_among(scores, scores) for scores in (first, second)])
    above, below = (
        ranks_among(ranks, ranks[:, ~positive]),
        1 - ranks_among(ranks, ranks[:, positive]),
    )
    wins = np.where(positive, above / positive.sum(), below / (~positive).sum())
    return wins[0] - wins[1]


def row_shares(labels: np.ndarray) -> np.ndarray:
    """(metrics, rows): each row's weight in each of `COMPARED`."""
    even, counts = np.full(len(labels), 1 / len(labels)), np.bincount(labels)
    balanced = 1 / (counts[labels] * np.count_nonzero(counts))
    return np.stack([even, balanced, (even + balanced) / 2, even])


def row_parts(first: Scored, second: Scored) -> np.ndarray:
    """(metrics, rows), which sum to the first run's scores less the second's."""
    labels, shares = first.labels, row_shares(first.labels)
    lead = 1.0 * (first.called == labels) - (second.called == labels)
    own, other = (metrics.row_log_losses(run.probabilities, labels) for run in (first, second))
    areas = np.full(len(labels), np.nan)
    if len(present := np.unique(labels)) > 1:
        columns = (
            (first.probabilities[:, k], second.probabilities[:, k], labels == k) for k in present
        )
        areas = np.mean([area_parts(*column) for column in columns], 0)
    return np.stack([lead * shares[0], lead * shares[1], areas, (own - other) * shares[3]])


def seed_variance(parts: np.ndarray, shares: np.ndarray) -> float:
    """What training's randomness adds to the variance of a mean over (runs, blocks) parts.

    Some of the runs' spread comes from the choice of groups, which the permutations cover.
    """
    runs, deviations = len(parts), parts - parts.mean(0)
    totals = deviations.sum(1, keepdims=True)
    excess = np.square(totals).sum() - np.square(deviations - shares * totals).sum()
    return max(excess, 0) / (runs * (runs - 1)) if runs > 1 else 0.0


@functools.lru_cache(4)
def halves(count: int) -> np.ndarray:
    """(DRAWS, count) zeros and ones: each draw takes each block with even odds."""
    return np.random.default_rng(0).integers(0, 2, (DRAWS, count), np.uint8).astype(float)


def flip_test(
    parts: np.ndarray, shares: np.ndarray, repeats: Sequence[np.ndarray] = ()
) -> Difference:
    """From (blocks,) parts and weights, and the sets of runs whose means the parts are.

    Swapping a random half of the groups gives as large a difference exactly when that half alone
    shows the opposite one. So the middle 95% of the halves' differences is the matching interval.
    """
    if math.isnan(value := float(parts.sum().round(DIGITS))):
        return Difference(value, None, math.nan)
    chosen, rng = halves(len(shares)), np.random.default_rng(1)
    draws = metrics.ratio(chosen @ parts, chosen @ shares).round(DIGITS)
    for runs in repeats:
        if variance := seed_variance(runs, shares):
            draws += math.sqrt(variance) * rng.standard_t(len(runs) - 1, DRAWS)
    # An empty half says nothing, and so counts against either end.
    lows, highs = (np.where(np.isnan(draws), end, draws) for end in (-math.inf, math.inf))
    p_value = min(2 * (1 + min(np.sum(lows <= 0), np.sum(highs >= 0))) / (1 + DRAWS), 1)
    tail = round(DRAWS * intervals.TAIL)
    ends = [float(np.sort(lows)[tail - 1]), float(np.sort(highs)[-tail])]
    return Difference(value, ends if np.isfinite(ends).all() else None, float(p_value))


def paired_differences(
    splits: Sequence[tuple[Sequence[Scored], Sequence[Scored]]],
) -> dict[str, Difference]:
    """For each of `COMPARED`, the first method's score less the second's.

    Each split gives both methods' runs on one set of test rows. A group is swapped in all splits at
    once, so splits may overlap.
    """
    groups = np.concatenate([first[0].groups for first, _ in splits])
    blocks = np.zeros(groups.max() + 1, int)
    blocks[groups] = intervals.blocks_of(groups)

    def by_block(values: np.ndarray, run: Scored) -> np.ndarray:
        return np.stack([np.bincount(blocks[run.groups], x, blocks.max() + 1) for x in values])

    # Each is (first runs, second runs, metrics, blocks).
    pairs = [
        np.array([[by_block(row_parts(a, b), a) for b in second] for a in first])
        for first, second in splits
    ]
    by_split = np.stack([parts.mean((0, 1)) for parts in pairs])
    shares = np.mean([by_block(row_shares(run.labels), run) for (run, *_), _ in splits], 0)
    repeats = [by_split] if len(splits) > 1 else [pairs[0].mean(1), pairs[0].mean(0)]
    return {
        name: flip_test(by_split[:, n].mean(0), shares[n], [runs[:, n] for runs in repeats])
        for n, name in enumerate(COMPARED)
    }


def holm(p_values: Sequence[float]) -> np.ndarray:
    """Holm's correction for making all of these tests. One that is NaN was not made."""
    values = np.asarray(p_values, float)
    order, tests = np.argsort(values), np.sum(~np.isnan(values))
    corrected = np.maximum.accumulate(values[order] * (tests - np.arange(len(values))))
    return np.minimum(corrected, 1)[np.argsort(order)]


def compare(
    methods: dict[str, np.ndarray], labels: np.ndarray, groups: np.ndarray
) -> list[dict[str, Any]]:
    """The scores of each method's (rows, classes) probabilities, and the first one's lead on it."""
    correct = np.stack([scores.argmax(1) == labels for scores in methods.values()], 1)
    blocks, count = intervals.blocks_of(groups), intervals.effective_groups(groups)
    chunks = intervals.jackknife_weights(blocks, blocks.max() + 1)
    samples = np.vstack([metrics.ratio(w @ correct, w.sum(1, keepdims=True)) for w in chunks]).T
    parts = np.stack([np.bincount(blocks, own) for own in correct.T]) / len(labels)
    leads = [flip_test(parts[0] - own, np.bincount(blocks) / len(labels)) for own in parts]
    p_values = holm([math.nan, *(lead.p_value for lead in leads[1:])])
    return [
        {
            "name": name,
            **metrics.brief(methods[name], labels),
            "accuracy_interval": intervals.rate_interval(own, count),
            "lead": lead.value,
            "lead_interval": lead.interval,
            "p_value": metrics.number(p_value),
        }
        for name, own, lead, p_value in zip(methods, samples, leads, p_values, strict=True)
    ]
