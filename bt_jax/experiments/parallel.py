"""On a CPU, a run's networks train at the same time, in worker processes.

One network's step cannot keep a second core busy, whereas a second network can.
The workers only fill the store. The pipeline then runs as it always does, and finds its stages.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from bt_jax import host, progress, store
from bt_jax.data.splits import Split
from bt_jax.experiments import cost, stages
from bt_jax.experiments.candidates import train_candidate, trial_rows
from bt_jax.experiments.cvg_net import hidden_layer
from bt_jax.experiments.fusion import imagenet_logits
from bt_jax.experiments.members import Start, resolve_members
from bt_jax.experiments.packaging import familiar_features
from bt_jax.experiments.stages import Job
from bt_jax.training.workers import Task, work_through

MEMORY_SHARE = 0.8  # of what is free


class Workers(NamedTuple):
    prepare: Callable[[], object]  # registers the config's own backbones in a new process
    most: int = 0  # 0 leaves it to the cores and the memory


def extract(job: Job, start: Start) -> None:
    stages.embeddings(job, start, stages.untrained(job, start).classifier)


def try_out(job: Job, start: Start, train: np.ndarray, validation: np.ndarray) -> None:
    stages.outputs(job, stages.train_network(job, start, train, validation), validation)


def finish(job: Job, start: Start, split: Split, leads_the_model: bool) -> None:
    network = train_candidate(job, start, split).network
    if job.settings.pipeline == "cvg_net":
        hidden_layer(job, network)
    if leads_the_model:
        familiar_features(job, network, split)


def for_member(function: Callable, job: Job, name: str, *arguments: Any) -> None:
    """By name, because a backbone that a config file defines cannot be pickled."""
    (start,) = (start for start in resolve_members(job.settings) if start.name == name)
    function(job, start, *arguments)


def member_tasks(
    job: Job, start: Start, splits: list[Split], is_first: bool
) -> tuple[dict[str, Task], int]:
    """A member's tasks by name, and how many that run its backbone can go on at once."""

    def call(function: Callable, *arguments: Any) -> Callable[[], None]:
        return partial(for_member, function, job, start.name, *arguments)

    if job.settings.pipeline == "fusion_svm":
        return {start.name: Task(call(imagenet_logits))}, 1
    planned = stages.plan_stages(job, start, stages.untrained(job, start).classifier)
    tasks = {} if planned[0].recipe.runs_backbone else {start.name: Task(call(extract))}
    features, width = frozenset(tasks), 0
    for split in splits:
        fold, trials = f"fold {split.fold}, " if split.fold else "", {}
        for number, rows in enumerate(trial_rows(split), 1):
            prefix = f"{fold}inner fold {number}, " if split.inner_folds else fold
            trials[f"{fold}{start.name}, {number}"] = Task(call(try_out, *rows), features, prefix)
        last = call(finish, split, is_first and split is splits[0])
        tasks |= {f"{fold}{start.name}, last": Task(last, frozenset(trials), fold)} | trials
        width += len(trials)
    return tasks, width if planned[-1].recipe.runs_backbone else 1


def worker_count(seconds: list[float], sizes: list[int], cores: int, memory: float) -> int:
    """For networks that take these times, and these many bytes."""
    count, long = min(cores, len(seconds)), sum(2 * s >= max(seconds) for s in seconds)
    if cores < long < 4 * cores:
        # Three like networks take two rounds on two cores, or one and a half if they share them.
        count = math.ceil(long / (long // cores))
    fitting = int(np.sum(np.cumsum(sorted(sizes, reverse=True)) <= memory))
    return max(min(count, fitting), 1) if cores > 1 else 1


def train_ahead(job: Job, starts: list[Start], splits: list[Split], workers: Workers) -> None:
    """Store all that the pipeline will ask of its networks, if several can train at once."""
    if not host.on_cpu() or jax.device_count() > 1 or job.settings.search.enabled:
        return  # several devices share each step, and a search chooses its networks as it goes
    missing: dict[str, Task] = {}
    networks, untrained = [], []
    for start in sorted(starts, key=cost.image_seconds, reverse=True):  # short ones fill the gaps
        tasks, width = member_tasks(job, start, splits, is_first=start is starts[0])
        tasks = {name: task for name, task in tasks.items() if not store.has_all(task.call)}
        missing |= tasks
        networks += [start] * width
        untrained += [start] * bool(tasks)
    if not missing or len(networks) < 2:
        return
    # Finished networks count too: threads change the rounding, and a resumed run must not.
    sizes = {
        start: cost.worker_bytes(job.settings, start, len(job.dataset.rows)) for start in starts
    }
    count = min(workers.most, len(networks)) or worker_count(
        [cost.image_seconds(start) for start in networks],
        [sizes[start] for start in networks],
        host.usable_cores(),
        MEMORY_SHARE * host.free_memory(),
    )
    if count > 1:
        for start in untrained:  # here, where the reader has every core
            job.images(stages.untrained(job, start).classifier)
        progress.say(f"Training in {count} worker processes.")
        work_through(missing, count, workers.prepare)
