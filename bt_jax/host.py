"""What Python can see and set on the host."""

import ctypes
import os
import platform

import jax

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # from glibc's malloc.h


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def is_concrete(*values: object) -> bool:
    """Whether the values can be looked at, which under `jit` and `vmap` they cannot."""
    return not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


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
