"""Progress on stderr."""

import sys
from collections.abc import Callable, Iterable
from typing import Any

from tqdm import tqdm

# In a worker process, this takes ("say", text) and ("bar", text) to the one that has the display.
relay: Callable[[str, str], None] | None = None


class RelayedBar(tqdm):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, gui=True, ncols=0, **options)  # with `gui`, it prints nothing

    def display(self, *_: Any, **__: Any) -> None:
        if relay and not self.disable:
            relay("bar", str(self))

    def close(self) -> None:
        was_shown = not self.disable and self.last_print_t >= self.start_t + self.delay
        if relay and was_shown:
            relay("bar", "")
            if self.leave:
                relay("say", str(self))
        super().close()


def say(message: str) -> None:
    if relay:
        relay("say", message)
    else:
        tqdm.write(message, file=sys.stderr)


def bar(description: str, items: Iterable[Any] | None = None, **options: Any) -> tqdm:
    """A bar with the time left. Short jobs show none, and log files get few updates."""
    interval = 0.2 if sys.stderr.isatty() else 15
    kind = RelayedBar if relay else tqdm
    return kind(items, description, mininterval=interval, maxinterval=60, delay=1, **options)


class Board:
    """The count of finished tasks, above a line for each worker's bar. Logs get plain lines."""

    def __init__(self, tasks: int, workers: int) -> None:
        form = "{n} of {total} tasks done [{elapsed}]"
        self.count = tqdm(total=tasks, bar_format=form, disable=None, dynamic_ncols=True)
        self.lines = [
            tqdm(bar_format="  {desc}", leave=False, disable=None, dynamic_ncols=True)
            for _ in range(workers)
        ]

    def show(self, worker: int, text: str) -> None:
        if sys.stderr.isatty():
            self.lines[worker].set_description_str(text)
            self.count.refresh()
        elif text:
            say(text)

    def advance(self) -> None:
        self.count.update()

    def close(self) -> None:
        for line in (*self.lines, self.count):
            line.close()
