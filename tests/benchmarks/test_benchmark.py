import sys

import numpy as np
import pytest

from bt_jax import store
from bt_jax.cli import benchmark
from bt_jax.errors import UserError
from tests.pso.test_ensemble import convex_optimum, problem


def test_own_predictions_are_raced_and_missing_peers_are_skipped(tmp_path, monkeypatch):
    for peer in ("evosax", "evosax.algorithms", "pyswarms", "pyswarms.single"):
        monkeypatch.setitem(sys.modules, peer, None)
    probabilities, labels = problem(0, 3)
    np.savez(tmp_path / "p.npz", probabilities=probabilities, labels=labels)
    arguments = ["pso", f"--predictions={tmp_path / 'p.npz'}", f"--json={tmp_path / 'out.json'}"]
    benchmark.main([*arguments, "--iterations=50"])
    ours, early, *peers = store.read_json(tmp_path / "out.json")["results"]
    for row in (ours, early):
        assert row["quality"] == pytest.approx(convex_optimum(probabilities, labels), abs=1e-4)
    assert ours["evaluations_per_second"] == pytest.approx(5000 / ours["seconds"])
    assert [("not installed" in peer["skipped"]) for peer in peers] == [True, True]

    np.savez(tmp_path / "p.npz", probabilities)
    with pytest.raises(UserError, match="`probabilities` and `labels`"):
        benchmark.main(arguments)
