"""Training under kills and a full disk. Each attempt is a new process, forked after its imports."""

import multiprocessing
import os
import resource
import time

import numpy as np
import pytest

from bt_jax.errors import UserError
from bt_jax.training import devices

pytestmark = pytest.mark.skipif(not devices.on_cpu(), reason="only the CPU repeats bit for bit")
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["bt_jax.experiments.run", "orbax.checkpoint", "pytest"])


def attempt(folder, checkpoint_seconds=0, largest_file=resource.RLIM_INFINITY):
    import jax

    jax.config.update("jax_compilation_cache_dir", str(folder.parent / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    from bt_jax.training import drivers, loop
    from tests.training.on_four_devices import task

    folder.mkdir(exist_ok=True)
    order = task(folder, 30, batch_size=2, epochs=40, patience=40)
    order = order._replace(
        checkpoint_folder=folder / "checkpoints", checkpoint_seconds=checkpoint_seconds
    )
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # the limit would hit a captured stderr too
    resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, resource.RLIM_INFINITY))
    try:
        trained: loop.Trained = drivers.fit([order])[0]
    except UserError as error:
        os._exit(3 if "disk is full" in str(error) else 1)
    np.savez(folder / "result.npz", *jax.tree.leaves(trained))


def launch(*arguments):
    process = CONTEXT.Process(target=attempt, args=arguments)
    process.start()
    return process


def saved_steps(folder):
    return {int(path.name) for path in folder.glob("checkpoints/*") if path.name.isdigit()}


def test_twenty_kills_and_a_full_disk_leave_the_unbroken_result(tmp_path):
    rng, folder, torn = np.random.default_rng(0), tmp_path / "broken", 0
    unbroken = launch(tmp_path / "unbroken", np.inf)
    unbroken.join()
    for kill in range(20):
        before, process = max(saved_steps(folder), default=0), launch(folder)
        while max(saved_steps(folder), default=0) <= before or (
            kill % 2 and not any(folder.glob("checkpoints/*tmp*"))
        ):
            assert process.is_alive()
            time.sleep(0.001)
        time.sleep(rng.uniform(0, 0.01 if kill % 2 else 0.08))
        process.kill()
        process.join()
        torn += any(folder.glob("checkpoints/*tmp*"))
    assert torn >= 5  # kills in the middle of a write

    before = max(saved_steps(folder))
    (full := launch(folder, 0, 200)).join()  # writes fail past 200 bytes
    assert full.exitcode == 3 and max(saved_steps(folder)) == before
    launch(folder, np.inf).join()
    np.testing.assert_equal(
        dict(np.load(folder / "result.npz")), dict(np.load(tmp_path / "unbroken/result.npz"))
    )
