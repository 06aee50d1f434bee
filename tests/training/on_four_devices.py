"""Checks that need four devices. `test_scaling.py` runs them in a process of their own."""

import jax
import numpy as np
import pytest

from bt_jax import pso
from bt_jax.training import drivers, loop
from tests.pso.test_ensemble import problem
from tests.pso.test_features import planted
from tests.training.test_loop import IMAGES, LABELS, RECIPE, START, stage_with

KEY = jax.random.key(0)


def task(folder, rows, **changes):
    examples = (loop.Examples(part, LABELS[part]) for part in (np.arange(rows), np.arange(30, 40)))
    return loop.Task(stage_with(**changes), START, IMAGES, *examples, folder / "none", np.inf)


def test_there_are_four_and_they_share_an_uneven_batch(tmp_path):
    run = loop.Run(task(tmp_path, 30, batch_size=6))
    arguments = run.now.state, run.hyper, run.data, np.arange(6), run.key
    compiled = (
        jax.jit(drivers.sharded_step.__wrapped__, static_argnums=0)
        .lower(RECIPE, *arguments)
        .compile()
    )
    assert jax.device_count() == 4 and "all-reduce" in compiled.as_text()


def test_pmapped_runs_match_the_same_runs_made_singly(tmp_path):
    tasks = [
        task(tmp_path, 30, seed=1),
        task(tmp_path, 13, learning_rate=1e-3, epochs=2),
        task(tmp_path, 24, learning_rate=0.1, epochs=12, patience=1),
    ]
    for together, one in zip(drivers.fit(tasks), tasks, strict=True):
        (alone,) = drivers.fit([one])
        for ours, theirs in zip(*map(jax.tree.leaves, (together, alone)), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("particles", [12, 13])
def test_a_sharded_swarm_matches_one_device(particles):
    arguments, mesh = (
        (*problem(0, 5), KEY, particles, 8),
        jax.sharding.Mesh(np.array(jax.devices()), ("p",)),
    )
    alone, shared = (
        pso.fit_ensemble_weights(*arguments),
        pso.fit_ensemble_weights(*arguments, mesh=mesh),
    )
    assert len(shared.weights.devices()) == 4
    np.testing.assert_allclose(shared.history, alone.history, atol=1e-6)
    np.testing.assert_allclose(shared.weights, alone.weights, atol=1e-5)


def test_a_shared_feature_search_matches_one_device(monkeypatch):
    arguments = *planted(0, 200), KEY, None, 7, 3, 3
    shared = pso.select_features(*arguments)
    monkeypatch.setattr(jax, "local_devices", lambda: jax.devices()[:1])
    np.testing.assert_equal(
        *(jax.device_get(tuple(x)) for x in (shared, pso.select_features(*arguments)))
    )
