"""Checkpoints of any pytree, as plain arrays that load on any number of devices."""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np

from bt_jax.errors import UserError, first_line

Tree = TypeVar("Tree")


@contextlib.contextmanager
def manager(folder: Path) -> Iterator[Any]:
    import orbax.checkpoint as orbax  # takes seconds, and short stages never need it

    for name in ("absl", "asyncio", "concurrent.futures"):  # each pending write would log a failure
        logging.getLogger(name).setLevel(logging.CRITICAL)
    alone = {jax.process_index()}  # the other processes must not be waited for
    options = orbax.CheckpointManagerOptions(
        max_to_keep=1,
        create=False,
        cleanup_tmp_directories=True,
        enable_async_checkpointing=False,
        multiprocessing_options=orbax.options.MultiprocessingOptions(min(alone), alone),
    )
    folder.mkdir(exist_ok=True)
    plain = orbax.PyTreeCheckpointHandler(use_compression=False)  # weights hardly compress
    with orbax.CheckpointManager(folder.resolve(), options=options, item_handlers=plain) as opened:
        yield opened, orbax.args


def numbered(tree: Any) -> dict[str, np.ndarray]:
    return {str(number): np.asarray(leaf) for number, leaf in enumerate(jax.tree.leaves(tree))}


def save(folder: Path, step: int, tree: Any) -> None:
    """The previous checkpoint is removed only once this one is whole."""
    try:
        with manager(folder) as (opened, arguments):
            opened.save(step, args=arguments.PyTreeSave(numbered(tree)))
    except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError
        raise UserError(
            f"Cannot write a checkpoint in {folder}: {first_line(error)[:200]}\n"
            "If the disk is full, make room. The same command goes on from the last checkpoint."
        ) from error


def restore(folder: Path, initial: Tree) -> Tree:
    """The latest checkpoint in the form of `initial`, or `initial` if there is none."""
    if not folder.exists():
        return initial
    with manager(folder) as (opened, arguments):
        if opened.latest_step() is None:
            return initial
        target = numbered(initial)
        leaves = opened.restore(opened.latest_step(), args=arguments.PyTreeRestore(target))
    return jax.tree.unflatten(jax.tree.structure(initial), [leaves[name] for name in target])
