"""What Python can see and set on the host."""

import atexit
import contextlib
import contextvars
import ctypes
import gc
import os
import platform
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import psutil

from bt_jax.errors import UserError, first_line

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # from glibc's malloc.h
OWN_CGROUPS, CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# The file with a control group's memory limit, in versions 2 and 1.
LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}
WANTS_STOCK_CONVOLUTIONS = contextvars.ContextVar("wants_stock_convolutions", default=False)


def usable_cores() -> int:
    from joblib import cpu_count  # it knows of affinity and of a container's quota

    return cpu_count()


def pin(process_id: int, share: int, shares: int) -> None:
    """Keep a process to one share of our cores, where the system can and each share has one."""
    if hasattr(os, "sched_setaffinity") and shares <= len(cores := os.sched_getaffinity(0)):
        os.sched_setaffinity(process_id, np.array_split(sorted(cores), shares)[share].tolist())


def free_memory() -> int:
    """In bytes. Slurm and containers set their limits in control groups, which psutil ignores."""
    limits = []
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else []:
        _, controller, group = line.split(":", 2)
        if controller in LIMIT_FILES:
            own = Path(group.lstrip("/"))
            files = (
                CGROUPS / controller / g / LIMIT_FILES[controller] for g in (own, *own.parents)
            )
            limits += [file.read_text().strip() for file in files if file.exists()]
    used = psutil.Process().memory_info().rss
    return min([psutil.virtual_memory().available, *(int(x) - used for x in limits if x != "max")])


def local_gpus() -> list[str]:
    if "CUDA_VISIBLE_DEVICES" in os.environ:
        return [
            gpu for gpu in os.environ["CUDA_VISIBLE_DEVICES"].split(",") if gpu not in ("", "-1")
        ]
    if shutil.which("nvidia-smi") is None:
        return []
    query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    listed = subprocess.run(query, capture_output=True, text=True)
    return [] if listed.returncode else listed.stdout.split()


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def rewrites_convolutions() -> bool:
    """Whether convolutions take the forms that are fast on XLA's CPU backend."""
    return on_cpu() and not WANTS_STOCK_CONVOLUTIONS.get()


@contextlib.contextmanager
def stock_convolutions() -> Iterator[None]:
    """For tracing a network that another runtime will execute."""
    token = WANTS_STOCK_CONVOLUTIONS.set(True)
    try:
        yield
    finally:
        WANTS_STOCK_CONVOLUTIONS.reset(token)


def as_numbers(values: Any, name: str) -> Any:
    """A list, a pandas table or any array as floats. What is traced, or on a device, stays so."""
    if isinstance(values, jax.Array) or not is_concrete(values):
        return jax.numpy.asarray(values, float)
    try:
        return np.asarray(values, float)
    except (TypeError, ValueError) as error:
        raise UserError(f"{name} must hold only numbers: {first_line(error)}") from error


def is_concrete(*values: object) -> bool:
    """Whether the values can be looked at, which under `jit` and `vmap` they cannot."""
    return not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def collect_garbage_seldom() -> None:
    """For a program of our own. Imports and tracing make millions of objects that stay alive."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)  # or the interpreter would spend a second on them as it ends


def keep_freed_memory() -> None:
    """For a program of our own, before JAX starts its threads.

    XLA allocates a CPU step's scratch memory anew each time. glibc would hand it back to the
    kernel, and the next step would pay a page fault for every 4 KiB of it. Only the main
    thread's arena can keep blocks so large, so steps are dispatched from that thread. One arena
    for all threads is no substitute: the compiler fragments it, and then each step is slower.
    """
    if platform.libc_ver()[0] == "glibc":
        jax.config.update("jax_cpu_enable_async_dispatch", False)
        for parameter, value in ((M_MMAP_MAX, 0), (M_TRIM_THRESHOLD, -1)):
            ctypes.CDLL(None).mallopt(parameter, value)
