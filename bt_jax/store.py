"""Results kept on disk under a hash of all that determines them, their code included."""

import contextlib
import contextvars
import dataclasses
import errno
import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from bt_jax import progress
from bt_jax.errors import UserError

CHECKSUMS = ".checksums.json"  # in each entry, for its other files
NO_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG, None  # NumPy's short write has no number
ONLY_LOOKING = contextvars.ContextVar("only_looking", default=False)
# While a run goes on, this collects the entries that it uses.
USED: contextvars.ContextVar[set[Path] | None] = contextvars.ContextVar("used", default=None)
# The sizes and times of an entry's files when this process last found them whole.
verified: dict[Path, Any] = {}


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
    return cache_folder() / kind / digest(inputs)


def files(folder: Path) -> dict[str, Path]:
    found = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path for path in found}


def checksums(entry: Path) -> dict[str, str]:
    """The SHA-256 of each of an entry's files, as they were written."""
    return read_json(entry / CHECKSUMS)


def stamps(entry: Path) -> Any:
    facts = {name: path.stat() for name, path in files(entry).items()}
    return {name: (fact.st_size, fact.st_ctime_ns) for name, fact in facts.items()}


def damage(entry: Path) -> str:
    """What is wrong with an entry, or ""."""
    try:
        if (now := stamps(entry)) != verified.get(entry):
            for name, checksum in checksums(entry).items():
                if name not in now or file_digest(entry / name) != checksum:
                    return f"{name} {'has changed' if name in now else 'is missing'}"
            verified[entry] = now
    except (OSError, ValueError):
        return "its checksums cannot be read"
    return ""


def seal(partial: Path, final: Path) -> None:
    written = {name: file_digest(path) for name, path in files(partial).items()}
    write_json(partial / CHECKSUMS, {name: x for name, x in written.items() if name != CHECKSUMS})
    partial.rename(final)
    verified[final] = stamps(final)


def discard(entry: Path) -> None:
    """Its name goes first, so that nobody finds half of it."""
    doomed = entry.with_suffix(".discarded")
    shutil.rmtree(doomed, ignore_errors=True)
    with contextlib.suppress(FileNotFoundError):
        entry.rename(doomed)
    shutil.rmtree(doomed, ignore_errors=True)


def make_folder(kind: str) -> Path:
    (cache_folder() / kind).mkdir(parents=True, exist_ok=True)
    if not os.environ.get("BT_JAX_CACHE"):  # it holds copies of the user's scans
        cache_folder().chmod(0o700)
    return cache_folder() / kind


@contextlib.contextmanager
def naming_a_full_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if type(error) is not OSError or error.errno not in NO_ROOM:
            raise
        raise UserError(
            f"Cannot write to the cache in {cache_folder()}: {error}. If the disk is full, make "
            "room with `bt-jax cache --prune --limit=GB`, or point BT_JAX_CACHE at a larger one. "
            "The same command goes on from here."
        ) from error


@contextlib.contextmanager
def producing(kind: str, inputs: Any) -> Iterator[Path | None]:
    """The folder to fill for these inputs, or None if some process has done so.

    It takes its final name only when the block succeeds. After an interruption it still holds its
    earlier files, so that work can resume from a checkpoint.
    """
    final = location(kind, inputs)
    with naming_a_full_disk(), contextlib.ExitStack() as stack:
        if not final.exists() or damage(final):
            if ONLY_LOOKING.get():
                raise NotStored
            make_folder(kind)
            stack.enter_context(FileLock(final.with_suffix(".lock")))
            if final.exists() and (fault := damage(final)):
                progress.say(f"The cache's {final} is damaged ({fault}), so it is made again.")
                discard(final)
        if final.exists():
            with contextlib.suppress(OSError):  # a cache may be read-only
                os.utime(final)  # pruning goes by the last use
            yield None
        else:
            partial = final.with_suffix(".partial")
            partial.mkdir(exist_ok=True)
            yield partial
            seal(partial, final)
    if (used := USED.get()) is not None:
        used.add(final)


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
