"""The two ways to put the one train step on many devices."""

import collections
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bt_jax.compiling import tuned_jit
from bt_jax.training import devices, loop, step

STEPS_IN_FLIGHT = 8


def take(data: step.Batch, rows: Any) -> step.Batch:
    return jax.tree.map(lambda values: values[rows], data)


@tuned_jit(static_argnums=0, donate_argnums=1)
def sharded_step(
    recipe: step.Recipe,
    state: step.TrainState,
    hyper: step.Hyperparameters,
    data: step.Batch,
    rows: jax.Array,
    key: jax.Array,
) -> step.TrainState:
    """Each device takes a share of the batch. Batch statistics are those of the whole batch."""
    # One step a call: inside a compiled loop, XLA's CPU gradients of convolutions are naive loops.
    batch = jax.lax.with_sharding_constraint(take(data, rows), devices.by_rows())
    state = step.train_step(recipe, state, hyper, batch, key)
    return jax.lax.with_sharding_constraint(state, devices.everywhere())


def steps_on_mesh(run: loop.Run) -> Iterator[int]:
    """One run over all devices. Yields the steps done, every few and at the end of an epoch."""
    recipe = run.task.stage.recipe
    hyper, key, state = devices.replicate((run.hyper, run.key, run.now.state))
    # All rows go to the device, so that every split shares one compiled step.
    resident = devices.replicate(run.data) if devices.fits_on_device(run.data.inputs) else None
    while len(batches := run.next_batches()[:STEPS_IN_FLIGHT]):
        for rows in batches:
            data = (resident, rows) if resident else (take(run.data, rows), np.arange(len(rows)))
            state = sharded_step(recipe, state, hyper, *data, key)
        run.record(jax.block_until_ready(state), len(batches))
        state = run.now.state._replace(totals=devices.replicate(np.asarray(run.now.state.totals)))
        yield run.done


def step_if_active(
    recipe: step.Recipe, state: step.TrainState, active: jax.Array, *arguments: Any
) -> step.TrainState:
    updated = step.train_step(recipe, state, *arguments)
    return jax.tree.map(lambda new, old: jnp.where(active, new, old), updated, state)


pmapped_step = jax.pmap(step_if_active, static_broadcasted_argnums=0, donate_argnums=1)


def fit_by_pmap(runs: Sequence[loop.Run]) -> None:
    """One run on each device. They share a recipe and a batch size, and end epochs together."""

    def stack(trees: list) -> Any:
        return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)

    recipe, hyper, keys = (
        runs[0].task.stage.recipe,
        stack([r.hyper for r in runs]),
        stack([r.key for r in runs]),
    )
    while max(lengths := [len(plan) for plan in (run.next_batches() for run in runs)]):
        # A run that has nothing left to do repeats a batch, and its update is dropped.
        plans = [
            run.next_batches() if n else loop.batches(run.task.stage, run.task.train, 1)
            for run, n in zip(runs, lengths, strict=True)
        ]
        states = stack([run.now.state for run in runs])
        for number in range(max(lengths)):
            batches = [plan[number % len(plan)] for plan in plans]
            data = stack([take(run.data, rows) for run, rows in zip(runs, batches, strict=True)])
            states = pmapped_step(recipe, states, number < np.array(lengths), hyper, data, keys)
            if number % STEPS_IN_FLIGHT == 0:
                jax.block_until_ready(states)
                if any(run.is_due() for run, n in zip(runs, lengths, strict=True) if n):
                    break
        states = jax.device_get(states)
        for index, (run, length) in enumerate(zip(runs, lengths, strict=True)):
            if length:
                run.record(
                    jax.tree.map(lambda x, index=index: x[index], states), min(length, number + 1)
                )


def fit(tasks: Sequence[loop.Task]) -> list[loop.Trained]:
    """Train, or go on from the checkpoints."""
    with loop.saving_on_sigterm():
        runs = [loop.Run(task) for task in tasks]
        if len(runs) == 1:
            collections.deque(steps_on_mesh(runs[0]), maxlen=0)
        else:
            fit_by_pmap(runs)
    return [run.result() for run in runs]
