import importlib
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import cv2
import numpy as np
import pytest
from scipy.optimize import rosen

from bt_jax import store
from bt_jax.benchmarks import feature_masks, networks, reading, swarms, timing
from bt_jax.benchmarks.network_task import Task
from bt_jax.benchmarks.objectives import FUNCTIONS
from bt_jax.cli import benchmark
from bt_jax.errors import UserError
from tests import tiny  # noqa: F401 (registers its backbones)
from tests.pso.test_ensemble import convex_optimum, problem


@pytest.fixture
def in_this_process(monkeypatch):
    monkeypatch.setattr(timing, "own_process", partial(ThreadPoolExecutor, 1))
    monkeypatch.setattr(timing, "keep_freed_memory", lambda: None)
    monkeypatch.setattr(timing, "ENOUGH_SECONDS", 0)
    monkeypatch.setenv("JAX_ENABLE_COMPILATION_CACHE", "true")  # so that it is put back


def test_own_predictions_are_raced_and_missing_peers_are_skipped(
    tmp_path, monkeypatch, capsys, in_this_process
):
    for peer in ("evosax", "evosax.algorithms", "pyswarms", "pyswarms.single"):
        monkeypatch.setitem(sys.modules, peer, None)
    probabilities, labels = problem(0, 3)
    np.savez(tmp_path / "p.npz", probabilities=probabilities, labels=labels)
    arguments = ["pso", f"--predictions={tmp_path / 'p.npz'}", f"--json={tmp_path / 'out.json'}"]
    benchmark.main([*arguments, "--iterations=50", "--swarms=2", f"--plot={tmp_path / 'out.png'}"])
    ours, early, *peers = store.read_json(tmp_path / "out.json")["results"]
    for row in (ours, early):
        assert row["quality"] == pytest.approx(convex_optimum(probabilities, labels), abs=1e-4)
    assert ours["evaluations_per_second"] == pytest.approx(10_000 / ours["seconds"])
    assert "evaluations_per_second" not in early
    assert [("not installed" in peer["skipped"]) for peer in peers] == [True, True]
    assert 'pip install "bt_jax[peers]"' in capsys.readouterr().out
    assert cv2.imread(tmp_path / "out.png").std() > 0

    np.savez(tmp_path / "p.npz", probabilities)
    with pytest.raises(UserError, match="`probabilities` and `labels`"):
        benchmark.main(arguments)


def test_each_contender_has_a_process_whose_death_ends_only_its_own_row():
    makers = {
        "first": partial(partial, os.getpid),
        "dies": partial(os._exit, 1),
        "absent": partial(importlib.import_module, "no_such_peer"),
    }
    first, dies, absent = timing.race(timing.Work("work", 1, "jobs", "", makers), together=True)
    assert first["quality"] != os.getpid() and first["peak_mib"] > 1 and first["ratio"] == 1
    assert "died" in dies["skipped"] and absent["skipped"] == "no_such_peer is not installed"


def test_the_test_functions():
    points = np.random.default_rng(0).normal(size=(3, 6))
    np.testing.assert_allclose(FUNCTIONS["rosenbrock"].cost(np, points), rosen(points.T))
    for name, (cost, _) in FUNCTIONS.items():
        assert cost(np, np.full(6, float(name == "rosenbrock"))) == pytest.approx(0, abs=1e-12)
        assert (cost(np, points) > 0.1).all()
    assert swarms.ours(swarms.Case("ackley", iterations=200), None)() < 1e-3


def test_contenders_do_the_same_work(tmp_path):
    table = feature_masks.synthetic_table(200, 40)
    ours, *peers = (m()() for m in feature_masks.feature_work(table, "", 4).makers.values())
    assert ours > 0.4 and peers == pytest.approx([ours] * 2, abs=0.01)

    work = reading.reading_work(reading.write_synthetic(tmp_path, 3), "", 64)
    ours, _, plain, lean = (make()() for make in work.makers.values())
    assert plain == lean
    assert 1 <= ours / plain < 1.35  # the phantoms' brightest pixel is about 215


def test_each_timed_epoch_trains_on():
    task = Task("tiny", 16, 4, 40, "float32", True)
    epoch = networks.train(task)
    losses = [epoch() for _ in range(8)]
    assert len(set(losses)) == 8 and losses[-1] < losses[0]


def test_timed_prediction_answers_for_every_image():
    task = Task("tiny", 16, 4, 40, "float32", True)
    classifier, variables = networks.network(task)
    expected = classifier.apply(variables, task.examples()[0]).output.logits
    np.testing.assert_allclose(networks.predict(task)(), expected, atol=1e-6)


@pytest.mark.parametrize("flag", ["--plot=out.txt", "--json=absent/out.json"])
def test_outputs_are_checked_before_any_timing(flag):
    with pytest.raises(UserError, match=r"\.png|folder"):
        benchmark.main(["all", flag])
