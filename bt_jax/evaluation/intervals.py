"""95% intervals for scores on rows that come in groups. Slices of one patient are not independent.

A score's variance comes from the jackknife: it is computed again without each group in turn.
`samples` are a score on all rows, followed by those.
"""

import math
from collections.abc import Iterator

import numpy as np
from scipy.special import betaincinv, stdtrit

TAIL = 0.025
MOST_BLOCKS, BLOCKS_AT_ONCE = 400, 100

Interval = list[float] | None


def blocks_of(groups: np.ndarray) -> np.ndarray:
    """(rows,) numbers of what is left out together: a group, or several where there are many."""
    names, numbers = np.unique(groups, return_inverse=True)
    return np.random.default_rng(0).permutation(len(names))[numbers] % MOST_BLOCKS


def jackknife_weights(blocks: np.ndarray, count: int) -> Iterator[np.ndarray]:
    """(samples, rows) weights in chunks: first every row, then all but each of `count` blocks."""
    left_out = np.arange(-1, count)
    for start in range(0, len(left_out), BLOCKS_AT_ONCE):
        yield (blocks != left_out[start : start + BLOCKS_AT_ONCE, None]).astype(float)


def variance_of(samples: np.ndarray) -> float:
    """It is 0 where there are too few groups to show any."""
    defined = samples[1:][~np.isnan(samples[1:])]
    return float(defined.var() * (len(defined) - 1)) if len(defined) else 0.0


def freedom_of(samples: np.ndarray, groups: float) -> float:
    """The degrees of freedom of that variance, which are few if a few groups make up most of it."""
    defined = samples[1:][~np.isnan(samples[1:])]
    squares = np.square(defined - defined.mean())
    spread = squares.var() / squares.mean() ** 2  # 2 for normal data
    return min(groups - 1, 2 * len(squares) / max(spread, 2))


def effective_groups(groups: np.ndarray, weights: np.ndarray | None = None) -> float:
    """How many groups of equal weight would carry as much evidence as these rows do."""
    sizes = np.bincount(np.unique(groups, return_inverse=True)[1], weights)
    return float(sizes.sum() ** 2 / np.square(sizes).sum()) if sizes.any() else 0.0


def lower_end(score: float, variance: float, groups: float, imagined: float) -> float:
    """For a score from 0 to 1, with one more group that scores `imagined`.

    A sample can miss the rare patient on whom a model fails, and then shows too little variance.
    This is a quantile of the beta distribution with the mean and variance that such a group gives.
    """
    mean = (score * groups + imagined) / (groups + 1)
    squares = variance * groups * (groups - 1) + (score - imagined) ** 2 * groups / (groups + 1)
    if not (squares and mean):
        return 0.0
    # No score varies more than one whose groups are each all right or all wrong.
    trials = max(mean * (1 - mean) * (groups + 1) * (groups + 2) / squares - 1, groups + 1)
    return float(betaincinv(mean * trials, (1 - mean) * trials, TAIL))


def rate_interval(samples: np.ndarray, groups: float, kept: float = 0.0) -> Interval:
    """Clopper and Pearson's interval, carried over to groups that can be partly right.

    The lower end imagines a group with the share `kept` of the score, and the upper a perfect one.
    """
    if math.isnan(rate := samples[0]):
        return None
    variance = variance_of(samples)
    errors = lower_end(1 - rate, variance, groups, 0)
    return [lower_end(rate, variance, groups, kept * rate), 1 - errors]


def area_interval(samples: np.ndarray, groups: float) -> Interval:
    """For an AUC, where a failure is a group that is ranked by chance, and not backwards."""
    return rate_interval(samples, groups, kept=0.5)


def loss_interval(samples: np.ndarray, groups: float) -> Interval:
    """A t interval on the log scale, because a few groups make up most of a loss."""
    loss, variance = samples[0], variance_of(samples)
    if not (loss and variance):
        return None
    spread = min(math.sqrt(variance) / loss, 1)  # what it is when one group holds all of the loss
    # Such groups can hide a larger loss, but never a smaller one.
    freedom = np.maximum([groups - 1, freedom_of(samples, groups)], 1)
    return (loss * np.exp(stdtrit(freedom, [TAIL, 1 - TAIL]) * spread)).tolist()
