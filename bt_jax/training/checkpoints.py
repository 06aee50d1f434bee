"""Checkpoints of any pytree, as plain arrays that load on any number of devices."""

import contextlib
import logging
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np

from bt_jax import progress, store
from bt_jax.errors import UserError, first_line

Tree = TypeVar("Tree")


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Orbax logs each write that fails, and its absl would give a bare root logger a handler."""
    loggers = [logging.getLogger(name) for name in ("absl", "asyncio", "concurrent.futures")]
    with contextlib.ExitStack() as stack:
        logging.root.addHandler(placeholder := logging.NullHandler())
        stack.callback(logging.root.removeHandler, placeholder)
        for logger in loggers:
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        yield


@contextlib.contextmanager
def manager(folder: Path) -> Iterator[Any]:
    import orbax.checkpoint as orbax  # takes seconds, and short stages never need it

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
    with (
        quietly(),
        orbax.CheckpointManager(folder.resolve(), options=options, item_handlers=plain) as opened,
    ):
        yield opened, orbax.args


def numbered(tree: Any) -> dict[str, np.ndarray]:
    """The leaves by number, and their checksum, since Orbax reads damaged values as they are."""
    leaves = [np.asarray(leaf) for leaf in jax.tree.leaves(tree)]
    checksum = np.frombuffer(store.digest(leaves).encode(), np.uint8)
    return {str(number): leaf for number, leaf in enumerate(leaves)} | {"checksum": checksum}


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


def read(folder: Path, initial: Tree) -> Tree:
    with manager(folder) as (opened, arguments):
        if opened.latest_step() is None:
            return initial
        target = numbered(initial)
        found = opened.restore(opened.latest_step(), args=arguments.PyTreeRestore(target))
    leaves = [found[name] for name in target if name != "checksum"]
    if not np.array_equal(numbered(leaves)["checksum"], found["checksum"]):
        raise ValueError("its checksum is wrong")
    return jax.tree.unflatten(jax.tree.structure(initial), leaves)


def restore(folder: Path, initial: Tree) -> Tree:
    """The latest checkpoint in the form of `initial`, or `initial` if there is no whole one."""
    try:
        return read(folder, initial) if folder.exists() else initial
    except MemoryError:
        raise
    except Exception as error:  # Orbax and TensorStore have many, for many kinds of damage
        cause = first_line(error)[:100]
        progress.say(f"The checkpoint in {folder} is damaged ({cause}). Its stage starts again.")
        shutil.rmtree(folder)
        return initial
