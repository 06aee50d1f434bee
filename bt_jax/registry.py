"""The tables in which settings find what they name."""

from typing import TypeVar

from bt_jax.errors import UserError, suggest

Entry = TypeVar("Entry")


class Registry(dict[str, Entry]):
    """A dict that users add to. Only the entries that a run uses count as its code."""

    def __init__(self, setting: str, **packaged: Entry) -> None:
        super().__init__(packaged)
        self.setting, self.packaged = setting, packaged

    def __missing__(self, name: str) -> Entry:
        raise UserError(f"{self.setting} cannot be {name!r}. {suggest(name, self)}")

    def is_packaged(self, name: str) -> bool:
        return self[name] is self.packaged.get(name)
