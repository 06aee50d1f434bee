"""Claiming a run folder. One that holds another run, or other files, is never written to."""

import contextlib
import dataclasses
import platform
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from bt_jax import __version__, identity, store
from bt_jax.errors import UserError
from bt_jax.settings import Settings, from_dict, leaves

FORMAT_VERSION = 3
HASH_DIGITS = 12
LIBRARIES = ("jax", "jaxlib", "flax", "optax", "numpy", "scikit-learn", "opencv-python-headless")
# These change no result. The data is known by its contents, wherever it lies.
FREE_SETTINGS = ("data.path", "train.checkpoint_seconds")


def decisive(settings: Settings) -> dict[str, Any]:
    values = {name: value for name, _, value in leaves(settings) if name not in FREE_SETTINGS}
    return values | {"pso.prior_groups": settings.prior_groups}


def default_folder(settings: Settings, parent: Path) -> Path:
    """`NAME-HASH` in `parent`."""
    # Only departures from the defaults count, so that a release with new settings finds old runs.
    changed = dict(decisive(settings).items() - decisive(Settings()).items())
    name, digest = re.sub(r"[^\w.]+", "-", settings.name), store.digest(changed, settings.data.path)
    with contextlib.suppress(UserError):  # formats 1 and 2 had six digits, which could collide
        if decisive(read_config(short := parent / f"{name}-{digest[:6]}")[0]) == decisive(settings):
            return short
    return parent / f"{name}-{digest[:HASH_DIGITS]}"


def versions(*more: str) -> dict[str, str]:
    own = {"bt_jax": __version__, "python": platform.python_version()}
    return own | identity.versions(LIBRARIES + more)


def read_config(folder: Path) -> tuple[Settings, dict[str, Any]]:
    try:
        config = store.read_json(folder / "config.json")
        if config["format_version"] > FORMAT_VERSION:
            raise UserError(f"{folder} was written by a newer bt_jax. Upgrade to open it.")
        if config["format_version"] < 3 and is_finished(folder):  # DS1's were always kept then
            was_kept = b"publisher's folds" in (folder / "metrics.json").read_bytes()
            config["settings"]["split"]["folds_as_published"] = was_kept
        return from_dict(Settings, config["settings"]), config
    except UserError:
        raise
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UserError(f"{folder} is not a run folder: it has no readable config.json.") from error


def check_free(folder: Path, settings: Settings, inputs: dict[str, str] | None = None) -> None:
    """Raise unless the folder is new, empty, or this very run's."""
    advice = "Choose another --workdir, or delete that folder."
    if not (folder / "config.json").exists():
        if folder.is_file() or any(not file.name.startswith(".") for file in folder.glob("*")):
            raise UserError(f"{folder} exists and is not a run folder. Choose another --workdir.")
        return
    earlier_settings, config = read_config(folder)
    earlier, now = decisive(earlier_settings), decisive(settings)
    if changes := [f"{n} was {earlier[n]!r}, not {now[n]!r}" for n in now if earlier[n] != now[n]]:
        raise UserError(f"{folder} holds a run with other settings: {'; '.join(changes)}. {advice}")
    recorded = config["inputs"]
    if config["format_version"] < 3:  # its hash of the weights was that of a folder in the cache
        recorded = {"data": recorded["data"]}
    for name, value in (inputs or {}).items():
        # An unfinished run takes its stages from the cache, where other code finds none.
        if recorded.get(name, value) != value and (is_finished(folder) or "code" not in name):
            raise UserError(f"{folder} holds a run made with other {name}. {advice}")


@contextlib.contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    lock = filelock.FileLock(folder / ".lock")
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout as error:
        raise UserError(f"Another run is using {folder}.") from error
    try:
        yield
    finally:
        lock.release()


@contextlib.contextmanager
def claim(folder: Path, settings: Settings, inputs: dict[str, str], device: str) -> Iterator[None]:
    """Hold the folder, and write its `config.json`. `inputs` are those of its plan."""
    folder.mkdir(parents=True, exist_ok=True)
    with exclusive(folder):
        check_free(folder, settings, inputs)
        config = {
            "format_version": FORMAT_VERSION,
            "settings": dataclasses.asdict(settings),
            "inputs": inputs,
            "versions": versions(),
            "device": device,
        }
        if not is_finished(folder):
            store.write_json(folder / "config.json", config)
        yield


def is_finished(folder: Path) -> bool:
    return (folder / "metrics.json").exists()  # it is written last
