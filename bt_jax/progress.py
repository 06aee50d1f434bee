"""Progress on stderr."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def say(message: str) -> None:
    tqdm.write(message, file=sys.stderr)


def bar(description: str, items: Iterable[Any] | None = None, **options: Any) -> tqdm:
    """A bar with the time left. Short jobs show none, and log files get few updates."""
    interval = 0.2 if sys.stderr.isatty() else 15
    return tqdm(items, description, mininterval=interval, maxinterval=60, delay=1, **options)
