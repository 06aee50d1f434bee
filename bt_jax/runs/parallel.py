"""On a CPU, a run's networks train at the same time, in worker processes.

One network's step cannot keep a second core busy, whereas a second network can.
The workers only fill the store. The pipeline then runs as it always does, and finds its stages.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from bt_jax import host, progress, store
from bt_jax.pipelines import PIPELINES
from bt_jax.pipelines.cvg_net import hidden_layer
from bt_jax.pipelines.fusion import imagenet_network, imagenet_outputs
from bt_jax.runs import cost
from bt_jax.runs.packaging import familiar, training_features
from bt_jax.stages.candidates import train_candidate, trial_chains
from bt_jax.stages.features import embeddings
from bt_jax.stages.job import Job
from bt_jax.stages.members import Start, resolve_members
from bt_jax.stages.networks import plan_stages, train_network, untrained
from bt_jax.stages.outputs import outputs
from bt_jax.training.losses import LOSSES
from bt_jax.training.optimizers import OPTIMIZERS
from bt_jax.training.workers import Task, work_through

MEMORY_SHARE = 0.8  # of what is free


class Workers(NamedTuple):
    # Registers a config file's own code in a new process. Without it, such code trains in this one.
    prepare: Callable[[], object] | None
    most: int = 0  # 0 leaves it to the cores and the memory


def extract(job: Job, start: Start) -> None:
    embeddings(job, start, untrained(job, start).classifier)


def extract_to_fuse(job: Job, start: Start, leads_the_model: bool) -> None:
    imagenet_outputs(job, start)
    if leads_the_model:
        training_features(job, imagenet_network(job, start))


def try_out(job: Job, start: Start, number: int) -> None:
    orders = trial_chains(job, start)[number]
    assert orders[0].validation is not None
    outputs(job, train_network(orders), orders[0].validation)


def finish(job: Job, start: Start, leads_the_model: bool) -> None:
    member = train_candidate(job, start)
    if job.settings.pipeline == "cvg_net":
        hidden_layer(job, member.network)
    if leads_the_model:
        familiar(job, member)


def in_worker(function: Callable, job: Job, name: str, origin: str, *arguments: Any) -> None:
    (start,) = (start for start in resolve_members(job.settings) if start.name == name)
    function(job, start._replace(origin=origin), *arguments)


def portable(task: Task) -> Task:
    """The task with its member by name, and no hash of code: a worker must hash what it runs."""
    call: Any = task.call
    job, start, *arguments = call.args
    bare = dataclasses.replace(job, starts=(), codes={})
    return task._replace(
        call=partial(in_worker, call.func, bare, start.name, start.origin, *arguments)
    )


def member_tasks(jobs: list[Job], start: Start) -> tuple[dict[str, Task], int]:
    """A member's tasks by name, and how many that run its backbone can go on at once."""
    first = jobs[0]
    if first.settings.pipeline == "fusion_svm":
        call = partial(extract_to_fuse, first, start, start is first.starts[0])
        return {start.name: Task(call)}, 1
    stages = plan_stages(first, start, untrained(first, start).classifier)
    extracting = {start.name: Task(partial(extract, first, start))}
    tasks = {} if stages[0].recipe.runs_backbone else extracting
    features, width = frozenset(tasks), 0
    for job in jobs:
        split, trials = job.split, {}
        fold = f"fold {split.fold}, " if split.fold else ""
        for number in range(len(split.inner_folds) or 1):
            prefix = f"{fold}inner fold {number + 1}, " if split.inner_folds else fold
            call = partial(try_out, job, start, number)
            trials[f"{fold}{start.name}, {number}"] = Task(call, features, prefix)
        last = partial(finish, job, start, job is first and start is first.starts[0])
        tasks |= {f"{fold}{start.name}, last": Task(last, frozenset(trials), fold)} | trials
        width += len(trials)
    return tasks, width if stages[-1].recipe.runs_backbone else 1


def is_packaged(job: Job) -> bool:
    train = job.settings.train
    is_usual = LOSSES.is_packaged(train.loss) and OPTIMIZERS.is_packaged(train.optimizer)
    return is_usual and all(start.is_packaged for start in job.starts)


def worker_count(seconds: list[float], sizes: list[int], cores: int, memory: float) -> int:
    """For networks that take these times, and these many bytes."""
    count, long = min(cores, len(seconds)), sum(2 * s >= max(seconds) for s in seconds)
    if cores < long < 4 * cores:
        # Three like networks take two rounds on two cores, or one and a half if they share them.
        count = math.ceil(long / (long // cores))
    fitting = int(np.sum(np.cumsum(sorted(sizes, reverse=True)) <= memory))
    return max(min(count, fitting), 1) if cores > 1 else 1


def train_ahead(jobs: list[Job], workers: Workers) -> None:
    """Store all that the pipeline will ask of its networks, if several can train at once."""
    job, starts = jobs[0], jobs[0].starts
    is_known_there = workers.prepare or is_packaged(job)
    if not (is_known_there and PIPELINES.is_packaged(job.settings.pipeline)):
        return
    if not host.on_cpu() or jax.device_count() > 1 or job.settings.search.enabled:
        return  # several devices share each step, and a search chooses its networks as it goes
    missing: dict[str, Task] = {}
    networks, unfinished = [], []
    for start in sorted(starts, key=cost.image_seconds, reverse=True):  # short ones fill the gaps
        tasks, width = member_tasks(jobs, start)
        tasks = {name: task for name, task in tasks.items() if not store.has_all(task.call)}
        missing |= tasks
        networks += [start] * width
        unfinished += [start] if tasks else []
    if not missing or len(networks) < 2:
        return
    # Finished networks count too: threads change the rounding, and a resumed run must not.
    size = functools.cache(partial(cost.worker_bytes, job.settings, images=len(job.dataset.rows)))
    count = min(workers.most, len(networks)) or worker_count(
        [cost.image_seconds(start) for start in networks],
        list(map(size, networks)),
        host.usable_cores(),
        MEMORY_SHARE * host.free_memory(),
    )
    if count > 1:
        for start in unfinished:  # here, where the reader has every core
            job.images(untrained(job, start).classifier)
        progress.say(f"Training in {count} worker processes.")
        work_through({n: portable(task) for n, task in missing.items()}, count, workers.prepare)
