import os
import signal
import subprocess
import time

import psutil
import pytest

from bt_jax import host, store
from bt_jax.runs import parallel
from bt_jax.runs.planning import plan
from tests.helpers import TINY, command, run, script, stored, tiny_settings

pytestmark = pytest.mark.skipif(not host.on_cpu(), reason="workers are for the CPU")
RESULTS = "metrics.json", "predictions.csv", "model/network-0.safetensors"


def arguments(phantoms, folder, *flags):
    return f"--config={TINY}", f"--config.data.path={phantoms}", f"--workdir={folder}", *flags


def test_stopped_workers_resume_to_the_result_of_one_process(phantoms, tmp_path, monkeypatch):
    flags = "--config.train.epochs=20", "--config.train.patience=0", "--config.split.inner_folds=2"
    monkeypatch.setenv("BT_JAX_CACHE", str(tmp_path / "first-cache"))
    threads = os.environ | {"PJRT_NPROC": str(max(host.usable_cores() // 2, 1))}
    alone = script(
        "train", *arguments(phantoms, tmp_path / "alone", *flags, "--workers=1"), env=threads
    )
    assert alone.returncode == 0 and "worker" not in alone.stderr, alone.stderr

    monkeypatch.setenv("BT_JAX_CACHE", str(cache := tmp_path / "cache"))
    flags = arguments(phantoms, tmp_path / "run", *flags, "--workers=2")

    def saved():
        try:
            return set(cache.glob("networks/*.partial/checkpoints/*[0-9]"))
        except FileNotFoundError:
            return set()

    def stopped(stop):
        before = saved()
        process = subprocess.Popen(
            command("train", *flags, "--config.train.checkpoint_seconds=0"),
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        while not any(int(path.name) > 12 for path in saved() - before):  # past the head's stage
            assert process.poll() is None
            time.sleep(0.01)
        workers = psutil.Process(process.pid).children()
        assert len(workers) == 2
        stop(process, workers)
        errors = process.communicate(timeout=60)[1]  # the workers too hold this pipe until they end
        assert "Traceback" not in errors
        return process.returncode, errors

    status, errors = stopped(lambda run, _: os.killpg(run.pid, signal.SIGINT))
    assert status == 130 and errors.count("Interrupted") == 1
    status, errors = stopped(lambda run, _: run.terminate())
    assert status == 143 and errors.count("Saved on SIGTERM") == 1
    status, errors = stopped(lambda _, workers: workers[0].kill())
    assert status == 1 and "--workers=1" in errors
    assert stopped(lambda run, _: run.kill())[0] == -signal.SIGKILL
    assert "resuming from step" in script("train", *flags).stderr
    for name in RESULTS:
        assert (tmp_path / "run" / name).read_bytes() == (tmp_path / "alone" / name).read_bytes()


def test_a_workers_error_is_the_runs_one_message(phantoms, tmp_path):
    flags = "--config.train.head_learning_rate=1e30", "--workers=2"
    result = script("train", *arguments(phantoms, tmp_path, *flags))
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert result.stderr.count("diverged") == 1


@pytest.mark.parametrize(
    "changes",
    [
        {"split__folds": 2, "train__refit": True},
        {"pipeline": "cvg_net", "train__epochs": 0, "train__patience": 0, "fusion__folds": 2},
        {"pipeline": "fusion_svm", "fusion__folds": 2, "pso__particles": 2, "pso__iterations": 1},
    ],
    ids=lambda changes: changes.get("pipeline", "folds"),
)
def test_the_tasks_leave_no_network_to_the_pipeline(changes, phantoms, tmp_path, monkeypatch):
    rounds, left = [], []

    def work_through(tasks, count, prepare):
        rounds.append(count)
        while tasks:
            tasks.pop(next(n for n, task in tasks.items() if not task.after & set(tasks))).call()
        left.append(stored("features", "networks", "outputs"))

    monkeypatch.setattr(parallel, "work_through", work_through)
    settings, workers = tiny_settings(phantoms, seed=31, **changes), parallel.Workers(int, 2)
    run(settings, tmp_path, workers)
    parallel.train_ahead(plan(settings, {}).jobs(), workers)
    assert rounds == [2]  # none starts once all is stored
    assert left == [stored("features", "networks", "outputs")]


def test_looking_for_a_result_computes_nothing(empty_cache):
    def call():
        return store.stored("kind", 1, lambda _: None)

    assert not store.has_all(call) and not empty_cache.exists()
    assert call() and store.has_all(call)


@pytest.mark.parametrize(
    ("seconds", "cores", "memory", "count"),
    [
        ([1], 8, 99, 1),
        ([1] * 5, 1, 99, 1),
        ([1] * 4, 2, 99, 2),
        ([1] * 5, 2, 99, 3),
        ([5, 1, 1], 2, 99, 2),
        ([1] * 25, 2, 99, 2),
        ([1] * 5, 16, 99, 5),
        ([1] * 5, 16, 11, 2),
        ([1] * 5, 16, 1, 1),
    ],
)
def test_workers_fit_the_cores_and_the_memory(seconds, cores, memory, count):
    assert parallel.worker_count(seconds, [4] * len(seconds), cores, memory) == count


@pytest.mark.parametrize(
    ("line", "file"),
    [("0::/job/step", "job/memory.max"), ("4:memory:/job", "memory/memory.limit_in_bytes")],
)
def test_free_memory_heeds_a_jobs_limit(line, file, tmp_path, monkeypatch):
    monkeypatch.setattr(host, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(host, "CGROUPS", tmp_path)
    (tmp_path / "own").write_text(f"1:cpu:/\n{line}\n")
    (tmp_path / file).parent.mkdir()
    (tmp_path / "memory.max").write_text("max\n")
    assert host.free_memory() > 2**27
    (tmp_path / file).write_text(f"{psutil.Process().memory_info().rss + 2**26}\n")
    assert 0 < host.free_memory() < 2**27
