"""Checkpoints of any pytree, as plain arrays that load on any number of devices."""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np

Tree = TypeVar("Tree")


@contextlib.contextmanager
def manager(folder: Path) -> Iterator[Any]:
    import orbax.checkpoint as orbax  # takes seconds, and short stages never need it

    logging.getLogger("absl").setLevel(logging.ERROR)
    options = orbax.CheckpointManagerOptions(
        max_to_keep=1, cleanup_tmp_directories=True, enable_async_checkpointing=False
    )
    with orbax.CheckpointManager(folder.resolve(), options=options) as opened:
        yield opened, orbax.args


def numbered(tree: Any) -> dict[str, np.ndarray]:
    return {str(number): np.asarray(leaf) for number, leaf in enumerate(jax.tree.leaves(tree))}


def save(folder: Path, step: int, tree: Any) -> None:
    """The previous checkpoint is removed only once this one is whole."""
    with manager(folder) as (opened, arguments):
        opened.save(step, args=arguments.StandardSave(numbered(tree)))


def restore(folder: Path, initial: Tree) -> Tree:
    """The latest checkpoint in the form of `initial`, or `initial` if there is none."""
    if not folder.exists():
        return initial
    with manager(folder) as (opened, arguments):
        if opened.latest_step() is None:
            return initial
        target = numbered(initial)
        leaves = opened.restore(opened.latest_step(), args=arguments.StandardRestore(target))
    return jax.tree.unflatten(jax.tree.structure(initial), [leaves[name] for name in target])
