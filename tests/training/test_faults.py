"""A run under kills and a full disk. Each attempt is a new process, forked after its imports."""

import multiprocessing
import os
import resource
import time

import numpy as np
import pytest

from bt_jax.errors import UserError
from bt_jax.host import on_cpu
from bt_jax.training import checkpoints
from tests.helpers import run, tiny_settings

pytestmark = pytest.mark.skipif(not on_cpu(), reason="only the CPU repeats bit for bit")
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(
    ["bt_jax.runs.run", "bt_jax.reports.report", "orbax.checkpoint", "pytest"]
)


def attempt(data, folder, checkpoint_seconds, is_disk_full):
    import jax

    jax.config.update("jax_compilation_cache_dir", str(folder.parent / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    os.environ["BT_JAX_CACHE"] = str(folder / "cache")
    save = checkpoints.save

    def save_without_room(*arguments):
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # the limit would hit a captured stderr too
        resource.setrlimit(resource.RLIMIT_FSIZE, (200, resource.RLIM_INFINITY))
        save(*arguments)

    checkpoints.save = save_without_room if is_disk_full else save
    training = {"train.head_epochs": 0, "train.epochs": 70, "train.patience": 70}
    training["train.checkpoint_seconds"] = checkpoint_seconds
    try:
        run(tiny_settings(data, members=("tiny",), **training), folder / "run")
    except UserError as error:
        os._exit(3 if "disk is full" in str(error) else 1)


def test_twenty_kills_and_a_full_disk_leave_the_unbroken_result(phantoms, tmp_path):
    rng, folder, torn = np.random.default_rng(0), tmp_path / "broken", 0

    def launch(checkpoint_seconds=1e9, is_disk_full=False, folder=folder):
        arguments = phantoms, folder, checkpoint_seconds, is_disk_full
        (process := CONTEXT.Process(target=attempt, args=arguments)).start()
        return process

    def saved():
        try:
            return [path.name for path in folder.glob("cache/networks/*/checkpoints/*")]
        except FileNotFoundError:
            return []

    def last_step():
        return max((int(name) for name in saved() if name.isdigit()), default=0)

    def kill_after(process, has_happened, delay):
        while not has_happened():
            assert process.is_alive()
            time.sleep(0.001)
        time.sleep(rng.uniform(0, delay))
        process.kill()
        process.join()

    launch(folder=tmp_path / "unbroken").join()
    for early in ("cache/surveys", "run/split.csv"):
        kill_after(launch(), (folder / early).exists, 0.05)
    for kill in range(15):
        before, in_a_write = last_step(), kill % 2

        def is_time(before=before, in_a_write=in_a_write):
            return last_step() > before and (not in_a_write or "tmp" in "".join(saved()))

        kill_after(launch(0), is_time, 0.01 if in_a_write else 0.08)
        torn += "tmp" in "".join(saved())
    assert torn >= 4

    before = last_step()
    (full := launch(0, is_disk_full=True)).join()
    assert full.exitcode == 3 and last_step() == before
    for late in ("run/model", "run/tables", "run/figures"):
        kill_after(launch(), (folder / late).exists, 0.02)
    assert not (folder / "run/metrics.json").exists()
    launch().join()
    for name in ("metrics.json", "predictions.csv", "split.csv", "model/model.json"):
        assert (folder / "run" / name).read_bytes() == (
            tmp_path / "unbroken/run" / name
        ).read_bytes()
