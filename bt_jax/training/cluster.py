"""Several processes as one run. All compute the same things; only the first writes."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import jax
from jax.experimental import multihost_utils

from bt_jax import store
from bt_jax.host import local_gpus

Tree = TypeVar("Tree")


def own_gpus() -> list[int] | None:
    """All of them, for a Slurm task that has its node to itself. None leaves the choice to JAX.

    JAX gives a Slurm task one GPU, which is right only with a task for each.
    """
    tasks, nodes = os.environ.get("SLURM_NTASKS"), os.environ.get("SLURM_STEP_NUM_NODES")
    if tasks is None or tasks != nodes or "JAX_LOCAL_DEVICE_IDS" in os.environ:
        return None
    return list(range(len(local_gpus()))) or None


def is_writer() -> bool:
    return jax.process_index() == 0


def writers_value(value: Tree) -> Tree:
    """Every process must call this, and all get the writer's arrays."""
    return value if jax.process_count() == 1 else multihost_utils.broadcast_one_to_all(value)


def fetch(tree: Tree) -> Tree:
    """Arrays as NumPy, wherever their shards are."""
    if jax.process_count() == 1:
        return jax.device_get(tree)
    return multihost_utils.process_allgather(tree, tiled=True)


@contextlib.contextmanager
def producing(kind: str, inputs: Any) -> Iterator[Path | None]:
    """`store.producing` for work on all devices, which would hang if some waited on the lock."""
    if is_writer():
        with store.producing(kind, inputs) as folder:
            writers_value(folder is not None)
            yield folder
    else:
        with tempfile.TemporaryDirectory() as scratch:
            yield Path(scratch) if writers_value(False) else None
    writers_value(True)  # the others go on only once the result is in place
