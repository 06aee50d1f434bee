"""Training many runs' networks in one program, one on each device."""

import contextlib
import itertools
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path

import jax

from bt_jax import progress
from bt_jax.errors import UserError
from bt_jax.runs.planning import Datasets, plan
from bt_jax.runs.run import carry_out
from bt_jax.stages.candidates import trial_chains
from bt_jax.stages.job import Job
from bt_jax.stages.networks import Order, fulfil
from bt_jax.sweeps.trials import Trial
from bt_jax.training import devices, loop


def compiled_shape(order: Order) -> tuple:
    """Orders that agree in this can share a step."""
    stage, settings = order.stage, order.stage.settings
    batch = loop.batches(stage, order.job.examples(order.train), 1).shape[1]
    return stage.recipe, jax.tree.structure(settings), batch, settings.mask_weight > 0


def train_side_by_side(jobs: Sequence[Job]) -> None:
    """Fill the store with all these jobs' networks, for the runs themselves to find."""
    chains = [
        orders
        for job in jobs
        # The first trains nothing, and the second does not yet know what.
        if job.settings.pipeline != "fusion_svm" and not job.settings.search.enabled
        for start in job.starts
        for orders in trial_chains(job, start)
    ]
    for stage in itertools.zip_longest(*chains):
        alike: dict[tuple, dict] = {}
        for order in filter(None, stage):
            if all(map(Path.exists, order.network.folders)) and not order.folder().exists():
                alike.setdefault(compiled_shape(order), {})[order.folder()] = order
        for orders in (list(group.values()) for group in alike.values()):
            for first in range(0, len(orders), jax.local_device_count()):
                try:
                    fulfil(orders[first : first + jax.local_device_count()])
                except (UserError, jax.errors.JaxRuntimeError) as error:
                    progress.say(
                        f"{error}\nThe networks of this group are left to their own trials."
                    )


@contextlib.contextmanager
def logging_failure(trial: Trial) -> Iterator[None]:
    """As in a process of its own, an error ends this trial alone."""
    try:
        yield
    except Exception as error:
        cause = f"error: {error}\n" if isinstance(error, UserError) else traceback.format_exc()
        trial.log.parent.mkdir(exist_ok=True)
        trial.log.write_text(cause, encoding="utf-8")


def run_in_this_program(trials: Sequence[Trial]) -> None:
    if notice := devices.idle_gpu_notice():
        progress.say(notice)
    known: Datasets = {}
    ready = []
    for trial in trials:
        with logging_failure(trial):
            ready.append((trial, plan(trial.settings, known)))
    train_side_by_side([job for _, planned in ready for job in planned.jobs()])
    for trial, planned in ready:
        with logging_failure(trial):
            carry_out(planned, trial.folder)
