"""Running a sweep's trials, each as a process of its own: here, or through Slurm."""

import os
import queue
import signal
import subprocess
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from bt_jax import progress
from bt_jax.errors import UserError, first_line
from bt_jax.host import local_gpus
from bt_jax.sweeps.trials import Trial

REQUEUE_WAIT_SECONDS, POLL_SECONDS = 120, 10


def start(command: Sequence[str], log: Path, **variables: str) -> subprocess.Popen:
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("ab") as file:
        return subprocess.Popen(command, stdout=file, stderr=file, env=os.environ | variables)


def run_locally(trials: Sequence[Trial], workers: int) -> None:
    """One worker on each GPU, or `workers` (by default one) where there is none."""
    gpus = local_gpus()
    slots = [{"CUDA_VISIBLE_DEVICES": gpu} for gpu in gpus[: workers or None]] or [{}] * (
        workers or 1
    )
    free: queue.SimpleQueue[dict[str, str]] = queue.SimpleQueue()
    for slot in slots:
        free.put(slot)
    processes = []

    def work(trial: Trial) -> None:
        slot = free.get()
        try:
            progress.say(f"Starting {trial.describe()}")
            processes.append(process := start(trial.command, trial.log, **slot))
            process.wait()
        finally:
            free.put(slot)

    pool = ThreadPoolExecutor(len(slots))
    try:
        for _ in progress.bar("Trials", pool.map(work, trials), total=len(trials)):
            pass
    finally:  # an interrupted sweep leaves no trial running
        pool.shutdown(wait=False, cancel_futures=True)
        for process in processes:
            process.terminate()


class SlurmTrial:
    """What submitit runs on a node. It calls `checkpoint` on pre-emption and at the time limit."""

    def __call__(self, command: Sequence[str], log: Path) -> None:
        # Slurm's warning of the time limit reaches the trial too, and would kill it unsaved.
        handler = signal.signal(signal.SIGUSR2, signal.SIG_IGN)
        self.process = start(command, log)  # it inherits "ignore"
        signal.signal(signal.SIGUSR2, handler)
        if self.process.wait() in (-signal.SIGTERM, 128 + signal.SIGTERM):
            time.sleep(REQUEUE_WAIT_SECONDS)  # ending now would mark the job done, not pre-empted
        if self.process.returncode:
            raise RuntimeError(f"The trial failed. See {log}")

    def checkpoint(self, *arguments: Any) -> Any:
        from submitit.helpers import DelayedSubmission

        if self.process.returncode is None:
            os.kill(self.process.pid, signal.SIGTERM)
            os.waitpid(self.process.pid, 0)  # this handler interrupts `wait`, which holds a lock
        return DelayedSubmission(SlurmTrial(), *arguments)


def run_on_slurm(
    trials: Sequence[Trial], folder: Path, workers: int, minutes: int, sbatch: dict[str, Any]
) -> None:
    """One job array, which this waits for."""
    import submitit

    try:
        executor = submitit.SlurmExecutor(folder / "logs/slurm", max_num_timeout=100)
        executor.update_parameters(
            job_name="bt_jax",
            time=minutes,
            array_parallelism=workers or len(trials),
            additional_parameters=sbatch,
        )
        jobs = executor.map_array(
            SlurmTrial(), [t.command for t in trials], [t.log for t in trials]
        )
    except RuntimeError as error:
        raise UserError(f"Cannot submit to Slurm: {first_line(error)}") from error
    progress.say(f"Submitted {', '.join(job.job_id for job in jobs)}. They go on if you stop this.")
    while is_queued(jobs[0].job_id.partition("_")[0]):
        time.sleep(POLL_SECONDS)


def is_queued(array_id: str) -> bool:
    """submitit's own `wait` needs Slurm's accounting, which not every cluster has."""
    listed = subprocess.run(
        ["squeue", "--me", "--all", "--noheader", "--format=%F"], capture_output=True, text=True
    )
    return listed.returncode != 0 or array_id in listed.stdout.split()
