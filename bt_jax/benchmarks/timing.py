"""Timing several implementations of one piece of work, each in a process of its own."""

import contextlib
import functools
import multiprocessing
import resource
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any, NamedTuple, TypeVar

from bt_jax import progress
from bt_jax.host import keep_freed_memory, on_cpu, usable_cores
from bt_jax.training import devices

Result = TypeVar("Result")
# Does the work once, waits for it, and returns the quality that it reached or None.
Contender = Callable[[], float | None]
# Sets up a contender, or several ways to write it, of which the fastest counts.
Maker = Callable[[], Contender | list[Contender]]

ENOUGH_SECONDS, LONG_SECONDS = 1.0, 25.0
USUAL_REPEATS, MOST_REPEATS = 5, 40
READY: dict[str, Contender] = {}  # in a contender's own process, between its turns


class Unavailable(Exception):
    """A peer cannot do this work."""


class Work(NamedTuple):
    title: str
    amount: int
    unit: str
    quality: str  # what the contenders return
    makers: dict[str, Maker]  # ours first
    # Contenders that do another amount of the work. Their times are scaled up; None has no rate.
    amounts: dict[str, int | None] | None = None


def own_process() -> ProcessPoolExecutor:
    """So that no library inherits another's threads, memory, caches or accelerator."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("forkserver"))


def in_own_process(function: Callable[..., Result], *arguments: Any) -> Result:
    with own_process() as process:
        return process.submit(function, *arguments).result()


def platform(precision: str) -> tuple[str, bool, str]:
    name = f"{devices.describe()}, {usable_cores()} CPU cores"
    return name, on_cpu(), devices.compute_dtype(precision)


@functools.cache
def probe(precision: str) -> tuple[str, bool, str]:
    """The device's name, whether it is a CPU, and the dtype, without taking the accelerator."""
    return in_own_process(platform, precision)


def timed(contender: Contender) -> tuple[float, float | None]:
    began = time.perf_counter()
    quality = contender()
    return time.perf_counter() - began, quality


def wants_more(times: list[float]) -> bool:
    if len(times) < USUAL_REPEATS:
        return len(times) < 2 or sum(times) < LONG_SECONDS
    return sum(times) < ENOUGH_SECONDS and len(times) < MOST_REPEATS


def peak_mebibytes() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (2**20 if sys.platform == "darwin" else 2**10)


def prepare(name: str, make: Maker) -> dict[str, Any]:
    """In the contender's process: set it up and call it once."""
    keep_freed_memory()  # as train.py does, and so for the peers too
    try:
        made = make()
        ways = made if isinstance(made, list) else [made]
        firsts = [timed(way) for way in ways]
    except ModuleNotFoundError as error:
        return {"skipped": f"{str(error.name).partition('.')[0]} is not installed"}
    except (Unavailable, MemoryError) as error:
        return {"skipped": str(error)}
    best = min(range(len(ways)), key=lambda n: timed(ways[n])[0]) if len(ways) > 1 else 0
    READY[name] = ways[best]
    quality = firsts[best][1]  # a network's answers are not a figure to show
    return {
        "first_call": firsts[best][0],
        "quality": quality if isinstance(quality, float | int) else None,
    }


def repeat(name: str) -> tuple[float, float]:
    return timed(READY[name])[0], peak_mebibytes()


def heat(title: str, makers: dict[str, Maker]) -> dict[str, dict[str, Any]]:
    """The contenders take turns, so that a busy spell on the machine slows them all."""
    rows: dict[str, dict[str, Any]] = {}
    times: dict[str, list[float]] = {name: [] for name in makers}
    with contextlib.ExitStack() as stack:
        processes = {name: stack.enter_context(own_process()) for name in makers}
        waiting = list(makers)
        while waiting:
            for name in waiting:
                try:
                    if name in rows:
                        seconds, rows[name]["peak_mib"] = (
                            processes[name].submit(repeat, name).result()
                        )
                        times[name].append(seconds)
                    else:
                        progress.say(f"{title}: {name}")
                        rows[name] = processes[name].submit(prepare, name, makers[name]).result()
                except BrokenProcessPool:
                    rows[name] = {"skipped": "its process died, perhaps for lack of memory"}
            waiting = [n for n in makers if "skipped" not in rows[n] and wants_more(times[n])]
    for name, row in rows.items():
        if "skipped" not in row:
            median = statistics.median(own := times[name])
            row |= {
                "seconds": median,
                "fastest": min(own),
                "slowest": max(own),
                "repeats": len(own),
            }
            row["compile_seconds"] = max(row["first_call"] - median, 0)
    return rows


def race(work: Work, together: bool) -> list[dict[str, Any]]:
    """A row for each contender. `ratio` is its time over that of the first.

    An accelerator holds one process at a time, so there the contenders cannot be `together`.
    """
    heats = [work.makers] if together else [dict([pair]) for pair in work.makers.items()]
    rows: list[dict[str, Any]] = [
        {"work": work.title, "name": name} | row
        for makers in heats
        for name, row in heat(work.title, makers).items()
    ]
    for row in (row for row in rows if "seconds" in row):
        if amount := (work.amounts or {}).get(row["name"], work.amount):
            for key in ("seconds", "fastest", "slowest"):
                row[key] *= work.amount / amount
            row[f"{work.unit}_per_second"] = work.amount / row["seconds"]
        if "seconds" in rows[0]:
            row["ratio"] = row["seconds"] / rows[0]["seconds"]
    return rows
