"""What the cache holds, what a run took from it, and keeping it within its limit."""

import collections
import contextlib
import os
import re
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import filelock

from bt_jax import progress, store
from bt_jax.errors import UserError

DEFAULT_LIMIT_GB = 50.0
# A machine without internet could not get these back.
NEVER_PRUNED = "weights", "downloads"
# Only what we wrote is ever deleted, in case BT_JAX_CACHE names a folder with other things in it.
OUR_NAMES = re.compile(r"[0-9a-f]{20}(\.partial|\.discarded)?|.+-[0-9a-f]{64}-cache")


class Entry(NamedTuple):
    kind: str
    path: Path
    size: int  # in bytes
    last_used: float


def limit_gb() -> float:
    text = os.environ.get("BT_JAX_CACHE_GB") or str(DEFAULT_LIMIT_GB)
    if not re.fullmatch(r"\d+\.?\d*|\.\d+", text):
        raise UserError(f"BT_JAX_CACHE_GB must be a number of gigabytes, not {text!r}.")
    return float(text)


def entries() -> list[Entry]:
    """The longest unused first."""
    found = []
    for path in store.cache_folder().glob("*/*"):
        with contextlib.suppress(OSError):  # another process has just moved it
            if OUR_NAMES.fullmatch(path.name):
                files = store.files(path).values() if path.is_dir() else [path]
                size = sum(file.stat().st_size for file in files)
                found.append(Entry(path.parent.name, path, size, path.stat().st_mtime))
    return sorted(found, key=lambda entry: entry.last_used)


def oldest_run() -> float:
    """When the earliest of the runs that are going on began."""
    starts = [float("inf")]
    for marker in store.cache_folder().glob("running/*.run"):
        try:
            with filelock.FileLock(marker.with_suffix(".lock"), timeout=0):  # its run was killed
                marker.unlink(missing_ok=True)
        except filelock.Timeout:
            with contextlib.suppress(FileNotFoundError):
                starts.append(marker.stat().st_mtime)
    return min(starts)


def prune(gigabytes: float) -> int:
    """Delete the longest unused entries, but none that a run is using. Gives the bytes freed."""
    found, spared_from, freed = entries(), oldest_run(), 0
    excess = sum(entry.size for entry in found) - gigabytes * 1e9
    for kind, path, size, last_used in found:
        if freed >= excess or kind in NEVER_PRUNED or last_used >= spared_from:
            continue
        if path.is_file():
            path.unlink(missing_ok=True)
        else:
            try:
                with filelock.FileLock(path.with_suffix(".lock"), timeout=0):
                    store.discard(path)
            except filelock.Timeout:  # it is being written
                continue
        freed += size
    return freed


def reuse_line(used: set[Path], began: float) -> str:
    total = collections.Counter(entry.parent.name for entry in used)
    reused = collections.Counter(
        entry.parent.name for entry in used if (entry / store.CHECKSUMS).stat().st_mtime < began
    )
    counts = [f"{kind} ({reused[kind]} of {total[kind]})" for kind in sorted(reused)]
    return f"Reused from the cache: {', '.join(counts) or 'nothing'}."


@contextlib.contextmanager
def in_use() -> Iterator[None]:
    """For the length of a run. It ends by saying what was reused, and by pruning to the limit."""
    limit, used = limit_gb(), set[Path]()
    marker = store.cache_folder() / "running" / f"{uuid.uuid4().hex}.run"
    with contextlib.ExitStack() as stack:
        with store.naming_a_full_disk():
            store.make_folder("running")
            stack.callback(marker.with_suffix(".lock").unlink, missing_ok=True)
            stack.enter_context(filelock.FileLock(marker.with_suffix(".lock")))
            marker.touch()  # its time is the file system's, as those of the entries are
        stack.callback(marker.unlink, missing_ok=True)
        stack.callback(store.USED.reset, store.USED.set(used))
        yield
        progress.say(reuse_line(used, marker.stat().st_mtime))
        if freed := prune(limit):
            progress.say(f"Pruned {freed / 1e9:.1f} GB, to keep the cache within {limit:g} GB.")
