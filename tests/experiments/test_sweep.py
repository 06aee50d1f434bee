import os
import statistics
import sys

import pandas as pd
import pytest

from bt_jax import store
from bt_jax.cli import sweep
from bt_jax.errors import UserError
from bt_jax.runs.planning import plan
from bt_jax.sweeps import launchers
from bt_jax.sweeps.trials import Trial, combinations
from tests.helpers import TINY, script, tiny_settings


def test_a_dry_run_lists_a_configs_grid_and_writes_nothing(tmp_path, capsys):
    config = tmp_path / "mine.py"
    config.write_text(
        "from tests.tiny import get_config\nget_sweep = lambda: {'head.units': [(8,), (8, 4)]}\n"
    )
    flags = [
        f"--config={config}",
        f"--workdir={tmp_path / 'out'}",
        "--config.data.path=x",
        "--dry-run",
    ]
    sweep.main([*flags, "--grid", "seed", "0", "1", "1"])
    listed = [line.split(maxsplit=1)[1] for line in capsys.readouterr().out.splitlines()]
    assert listed == [
        f"head.units={units} seed={seed}" for units in ("8", "8,4") for seed in (0, 1)
    ]
    assert not (tmp_path / "out").exists()
    with pytest.raises(UserError, match="Did you mean seed"):
        sweep.main([*flags, "--grid", "sead", "0"])


def test_trials_whose_short_hashes_collide_get_a_folder_each(tmp_path, capsys):
    flags = "--config=ds3", f"--workdir={tmp_path}", "--dry-run"
    same = ["--config.pso.prior_groups=0", "--grid", "seed", "4097", "4882"]  # as 0.2.0 had it
    sweep.main([*flags, *same])
    first, second = (line.split()[0] for line in capsys.readouterr().out.splitlines())
    assert first[:10] == second[:10] and first != second


def test_a_larger_sample_extends_a_smaller_one():
    space = dict.fromkeys("abcdefgh", range(10))
    assert combinations(space, 9)[:4] == combinations(space, 4)
    assert len(combinations({"a": [1, 2]}, 5)) == 2
    with pytest.raises(UserError, match="--samples"):
        combinations(space, 0)


def test_trials_share_a_data_set_only_if_they_read_it_alike(phantoms):
    known = {}
    first, reseeded, unlinked = (
        plan(tiny_settings(phantoms, **changes), known)
        for changes in ({}, {"seed": 1}, {"data__link_figshare": False})
    )
    assert first.dataset is reseeded.dataset is not unlinked.dataset
    assert list(first.splits[0].test) != list(reseeded.splits[0].test)
    assert reseeded.inputs == plan(reseeded.settings, {}).inputs


def test_each_gpu_gets_one_trial_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    program = f"""
import os, pathlib, time
mine = pathlib.Path({str(tmp_path)!r}, os.environ["CUDA_VISIBLE_DEVICES"])
mine.mkdir(); time.sleep(0.2); mine.rmdir(); print(mine.name)
"""
    trials = [
        Trial({}, None, tmp_path / f"trial{n}", (sys.executable, "-c", program)) for n in range(5)
    ]
    launchers.run_locally(trials, 0)
    assert {trial.log.read_text() for trial in trials} == {"3\n", "5\n"}


def test_trials_share_networks_survive_a_failure_and_are_not_repeated(
    phantoms, tmp_path, empty_cache
):
    folder = tmp_path / "sweep"
    flags = [
        f"--config={TINY}",
        f"--workdir={folder}",
        f"--config.data.path={phantoms}",
        "--workers=2",
    ]
    flags += [
        "--config.train.epochs=0",
        "--grid",
        "pso.inertia",
        "0.5",
        "0.7",
        "--grid",
        "members",
        "tiny,wider",
    ]
    result = script("sweep", *flags, "no_such_net")
    assert result.returncode == 1 and "2 of 4 trials failed" in result.stderr
    assert "no backbone named 'no_such_net'" in result.stderr
    assert (
        "".join(log.read_text() for log in folder.glob("logs/*.log")).count("training the head")
        == 2
    )
    board = pd.read_csv(folder / "leaderboard.csv")
    assert len(board) == 2 and board["validation_loss"].is_monotonic_increasing
    assert not board.filter(like="test").size
    again = script("sweep", *flags)
    assert (
        again.returncode == 0
        and "2 are finished" in again.stderr
        and "Starting" not in again.stderr
    )


def test_pmap_trains_seeds_side_by_side_and_averages_them(phantoms, tmp_path, empty_cache):
    flags = [
        f"--config={TINY}",
        f"--workdir={tmp_path / 'sweep'}",
        f"--config.data.path={phantoms}",
        "--pmap",
    ]
    flags += ["--config.members=tiny", "--config.train.epochs=2", "--grid", "seed", "0", "1"]
    result = script("sweep", *flags, env=os.environ | {"JAX_NUM_CPU_DEVICES": "2"})
    assert result.returncode == 0, result.stderr
    before, after = result.stderr.split("images in", 1)
    assert before.count("training all layers") == 2 and "tiny: training" not in after
    (row,) = pd.read_csv(tmp_path / "sweep/leaderboard.csv").to_dict("records")
    losses = [
        store.read_json(tmp_path / "sweep" / run / "metrics.json")["validation"]["log_loss"]
        for run in row["runs"].split()
    ]
    assert row["validation_loss"] == pytest.approx(sum(losses) / 2, abs=1e-4)
    assert row["validation_loss_std"] == pytest.approx(statistics.stdev(losses), abs=1e-4)
