"""Training many runs' networks in one program, one on each device."""

import contextlib
import itertools
import traceback
from collections.abc import Iterator, Sequence

import jax

from bt_jax import progress
from bt_jax.errors import UserError
from bt_jax.experiments import stages
from bt_jax.experiments.candidates import trial_rows
from bt_jax.experiments.planning import Datasets, Plan, plan
from bt_jax.experiments.run import carry_out
from bt_jax.experiments.stages import Order
from bt_jax.experiments.sweep import Trial
from bt_jax.training import devices


def train_side_by_side(plans: Sequence[Plan]) -> None:
    """Fill the store with all these runs' networks, for the runs themselves to find."""
    chains = []  # each network so far, and its stages
    for job, starts, splits, _ in plans:
        if job.settings.pipeline == "fusion_svm" or job.settings.search.enabled:
            continue  # the first trains nothing, and the second does not yet know what
        for start, split in itertools.product(starts, splits):
            network = stages.untrained(job, start)
            for rows in trial_rows(split):
                chains.append(
                    [
                        Order(job, network, s, *rows)
                        for s in stages.plan_stages(job, start, network.classifier)
                    ]
                )

    while chains:
        alike: dict[tuple, dict] = {}
        for order, *_ in chains:
            if not order.folder().exists():
                stage = order.stage
                shape = stage.recipe, min(stage.batch_size, len(order.train)), stage.mask_weight > 0
                alike.setdefault(shape, {})[order.folder()] = order
        for orders in (list(group.values()) for group in alike.values()):
            for first in range(0, len(orders), jax.local_device_count()):
                try:
                    stages.fulfil(orders[first : first + jax.local_device_count()])
                except (UserError, jax.errors.JaxRuntimeError) as error:
                    progress.say(
                        f"{error}\nThe networks of this group are left to their own trials."
                    )
        chains = [
            [rest[0]._replace(network=order.trained()), *rest[1:]]
            for order, *rest in chains
            if rest and order.folder().exists()
        ]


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
    train_side_by_side([planned for _, planned in ready])
    for trial, planned in ready:
        with logging_failure(trial):
            carry_out(planned, trial.folder)
