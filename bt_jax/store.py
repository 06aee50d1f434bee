"""Results kept on disk under a hash of all that determines them."""

import contextlib
import contextvars
import dataclasses
import hashlib
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

# A kind of result that is not listed has version 1. Raise its version with any change that alters
# what it computes from the same inputs; the other kinds, such as converted weights, stay in use.
STAGE_VERSIONS = {"selections": 2}
ONLY_LOOKING = contextvars.ContextVar("only_looking", default=False)


class NotStored(Exception):
    pass


def cache_folder() -> Path:
    """Where weights, downloads and stage results are kept."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "bt_jax")
    return Path(os.environ.get("BT_JAX_CACHE") or default).expanduser().resolve()


def digest(*values: Any) -> str:
    """A hash of nested plain values, dataclasses and arrays."""

    def plain(value: Any) -> Any:
        if dataclasses.is_dataclass(value):
            return vars(value)
        if isinstance(value, frozenset):
            return sorted(value)
        array = np.ascontiguousarray(value)
        if array.dtype.hasobject:
            raise TypeError(f"cannot hash a {type(value).__name__}")
        return [
            str(array.dtype),
            array.shape,
            hashlib.sha256(array.view(np.uint8).data).hexdigest(),
        ]

    text = json.dumps(values, sort_keys=True, default=plain)
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def location(kind: str, inputs: Any) -> Path:
    return cache_folder() / kind / digest(STAGE_VERSIONS.get(kind, 1), inputs)


@contextlib.contextmanager
def producing(kind: str, inputs: Any) -> Iterator[Path | None]:
    """The folder to fill for these inputs, or None if some process has done so.

    It takes its final name only when the block succeeds. After an interruption it still holds its
    earlier files, so that work can resume from a checkpoint.
    """
    final = location(kind, inputs)
    with contextlib.ExitStack() as stack:
        if not final.exists():
            if ONLY_LOOKING.get():
                raise NotStored
            final.parent.mkdir(parents=True, exist_ok=True)
            if not os.environ.get("BT_JAX_CACHE"):  # it holds copies of the user's scans
                cache_folder().chmod(0o700)
            stack.enter_context(FileLock(final.with_suffix(".lock")))
        if final.exists():
            yield None
        else:
            partial = final.with_suffix(".partial")
            partial.mkdir(exist_ok=True)
            yield partial
            partial.rename(final)


def stored(
    kind: str, inputs: Any, compute: Callable[[Path], object], guard: Callable = producing
) -> Path:
    """The folder that `compute` fills for these inputs, computed once among all processes."""
    with guard(kind, inputs) as folder:
        if folder is not None:
            compute(folder)
    return location(kind, inputs)


def has_all(call: Callable[[], object]) -> bool:
    """Whether every result that `call` asks for is stored. Nothing is computed."""
    token = ONLY_LOOKING.set(True)
    try:
        call()
    except NotStored:
        return False
    finally:
        ONLY_LOOKING.reset(token)
    return True


def stored_array(
    kind: str, inputs: Any, compute: Callable[[], np.ndarray], guard: Callable = producing
) -> np.ndarray:
    """`stored` for a single array, which comes back memory-mapped."""
    folder = stored(kind, inputs, lambda folder: np.save(folder / "array.npy", compute()), guard)
    return np.load(folder / "array.npy", mmap_mode="r")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch path that replaces `path` in one step when the block succeeds."""
    scratch = path.with_name(f".partial-{path.name}")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    with replacing(path) as scratch:
        text = json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False)
        scratch.write_text(text + "\n", encoding="utf-8")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())
