import os
import signal
import socket
import subprocess
import sys
import time
import types

import jax
import numpy as np
import pandas as pd
import pytest
from jax._src.clusters import ClusterEnv

from bt_jax.cli.train import join_cluster
from bt_jax.errors import UserError
from bt_jax.host import on_cpu
from bt_jax.training import devices, drivers
from tests.helpers import ROOT, TINY, command, run, tiny_settings

pytestmark = pytest.mark.skipif(not on_cpu(), reason="simulates devices on the CPU")
# SGD, because Adam magnifies rounding where a gradient is near zero. No device count divides 7.
CHANGES = {"members": "tiny", "train.batch_size": 7, "train.optimizer": "sgd", "train.epochs": 8}


def train(phantoms, folder, device_count, *flags):
    changes = (f"--config.{name}={value}" for name, value in CHANGES.items())
    arguments = (
        f"--config={TINY}",
        f"--config.data.path={phantoms}",
        f"--workdir={folder}",
        *changes,
    )
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(device_count)}
    return subprocess.Popen(
        command("train", *arguments, *flags), env=environment, stderr=subprocess.PIPE, text=True
    )


def finish(process, status=0):
    errors = process.communicate(timeout=300)[1]
    assert process.returncode == status, errors
    return errors


def probabilities(folder):
    return pd.read_csv(folder / "predictions.csv").filter(regex="^p_")


@pytest.fixture(scope="module")
def on_one_device(phantoms, tmp_path_factory):
    folder = tmp_path_factory.mktemp("one")
    run(tiny_settings(phantoms, **CHANGES | {"members": ("tiny",)}), folder)
    return probabilities(folder)


def test_on_four_devices():
    checks = [sys.executable, "-m", "pytest", "-q", "tests/training/on_four_devices.py"]
    result = subprocess.run(
        checks,
        cwd=ROOT,
        env=os.environ | {"JAX_NUM_CPU_DEVICES": "4"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout


def test_sigterm_saves_and_the_run_moves_between_four_devices_and_one(
    phantoms, on_one_device, tmp_path, empty_cache
):
    steps = []
    for device_count in (4, 1):
        process = train(phantoms, tmp_path / "run", device_count)
        next(line for line in process.stderr if "training all layers" in line)
        time.sleep(0.2)
        process.send_signal(signal.SIGTERM)
        assert "Saved on SIGTERM" in finish(process, 143)
        steps += [int(path.name) for path in empty_cache.glob("networks/*.partial/checkpoints/*")]
    assert 0 < steps[0] < steps[1]
    assert f"resuming from step {steps[1]}" in finish(train(phantoms, tmp_path / "run", 4))
    np.testing.assert_allclose(probabilities(tmp_path / "run"), on_one_device, atol=1e-3)


def test_two_processes_train_one_model(phantoms, on_one_device, tmp_path, empty_cache):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        flags = f"--coordinator=127.0.0.1:{probe.getsockname()[1]}", "--processes=2"
    flags += ("--config.train.checkpoint_seconds=2",)
    processes = [train(phantoms, tmp_path / "run", 1, *flags, f"--process-id={n}") for n in (0, 1)]
    try:
        for process in processes:
            finish(process)
    finally:
        for process in processes:
            process.kill()
    assert "2 × cpu" in (tmp_path / "run/config.json").read_text()
    np.testing.assert_allclose(probabilities(tmp_path / "run"), on_one_device, atol=1e-3)


@pytest.mark.parametrize(
    ("platform", "capability", "dtype"),
    [
        ("cpu", "", "float32"),
        ("tpu", "", "bfloat16"),
        *(("gpu", name, "float32") for name in ("6.0", "7.0", "7.5", "gfx906", "gfx1030")),
        *(
            ("gpu", name, "bfloat16")
            for name in ("8.0", "9.0", "12.0", "gfx90a", "gfx942", "gfx1100")
        ),
    ],
)
def test_auto_precision_is_bfloat16_only_in_hardware(platform, capability, dtype, monkeypatch):
    device = types.SimpleNamespace(platform=platform, compute_capability=capability)
    monkeypatch.setattr(jax, "local_devices", lambda: [device])
    assert devices.compute_dtype("auto") == dtype
    assert devices.compute_dtype("bfloat16") == "bfloat16"


@pytest.mark.parametrize(("tasks", "gpus"), [(2, [0, 1, 2, 3]), (8, [0])])
def test_slurms_tasks_use_every_gpu_of_their_nodes(tasks, gpus, monkeypatch):
    step = {"JOB_ID": 1, "STEP_NODELIST": "localhost", "STEP_NUM_NODES": 2, "NTASKS": tasks}
    for name, value in (step | {"PROCID": 0, "LOCALID": 0}).items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6,7")
    chosen = []

    def resolve(*given):  # JAX's own rule, without its connection
        chosen.extend(ClusterEnv.auto_detect_unset_distributed_params(*given, "slurm", None)[3])

    monkeypatch.setattr(jax.distributed, "initialize", resolve)
    join_cluster(types.SimpleNamespace(coordinator=None, processes=None, process_id=None))
    assert chosen == gpus


def test_an_idle_gpu_gets_a_notice(tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "GPU_DEVICE_FILES", (tmp_path / "absent",))
    assert not devices.idle_gpu_notice()
    monkeypatch.setattr(devices, "GPU_DEVICE_FILES", (tmp_path,))
    assert ("bt_jax[cuda]" in devices.idle_gpu_notice()) == (jax.config.jax_platforms != "cpu")


def test_out_of_memory_names_the_setting(phantoms, tmp_path, monkeypatch):
    monkeypatch.setattr(
        drivers, "fit", lambda _: jax.numpy.zeros((2**24, 2**24)).block_until_ready()
    )
    with pytest.raises(UserError, match=r"Out of memory.*train.batch_size from 16"):
        run(tiny_settings(phantoms, seed=77), tmp_path)
