"""Timing several implementations of one piece of work."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import jax

from bt_jax import progress

# Does the work once, and returns the quality that it reached.
Contender = Callable[[], Any]
ENOUGH_SECONDS, MOST_REPEATS = 2.0, 15


def timed(contender: Contender) -> tuple[float, float]:
    began = time.perf_counter()
    quality = jax.block_until_ready(contender())
    return time.perf_counter() - began, float(quality)


def race(
    work: str, evaluations: int, makers: dict[str, Callable[[], Contender]]
) -> list[dict[str, Any]]:
    """A row for each contender. The first is ours, and `ratio` is the others' time over its."""
    rows: list[dict[str, Any]] = []
    for name, make in makers.items():
        progress.say(f"{work}: {name}")
        try:
            contender = make()
        except ModuleNotFoundError as error:
            rows.append({"work": work, "name": name, "skipped": f"{error.name} is not installed"})
            continue
        first, quality = timed(contender)  # with compilation, where there is any
        times = [timed(contender)[0]]
        while sum(times) < ENOUGH_SECONDS and len(times) < MOST_REPEATS:
            times.append(timed(contender)[0])
        median = statistics.median(times)
        rows.append(
            {
                "work": work,
                "name": name,
                "seconds": median,
                "fastest": min(times),
                "slowest": max(times),
                "repeats": len(times),
                "first_call": first,
                "evaluations_per_second": evaluations / median,
                "quality": quality,
                "ratio": median / (rows[0]["seconds"] if rows else median),
            }
        )
    return rows
