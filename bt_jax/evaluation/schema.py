"""What `metrics.json` holds, for a run and for a score on outside data."""

import dataclasses
from dataclasses import field
from pathlib import Path
from typing import Any, Self

from bt_jax import store
from bt_jax.errors import UserError

PROTOCOL_LABELS = {
    "grouped": "Grouped protocol",
    "paper": "Paper protocol, optimistic",
    "outside": "Outside data, new to the model",
    "seen": "Not outside data, optimistic",
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Metrics:
    """A field that is added later needs a default, which earlier files then get."""

    name: str
    protocol: str  # in `PROTOCOL_LABELS`
    synthetic: bool
    development: bool = False
    method: str  # the name of what `test` scores
    classes: list[str]
    test: dict[str, Any]  # from `answers.score`
    subsets: dict[str, dict[str, Any]] = field(default_factory=dict)  # likewise, for some rows
    subgroups: dict[str, dict[str, Any]] = field(default_factory=dict)  # by column, then value
    validation: dict[str, float] = field(default_factory=dict)  # the folds' mean, of `brief`
    overlap: dict[str, int]  # `test_images`, and those `with_copy` and `with_relative` in training
    methods: list[dict[str, Any]] = field(default_factory=list)  # from `metrics.compare`
    notes: list[str]
    skipped: dict[str, str]  # the cause for each file that could not be read
    passed_over: dict[str, str] = field(default_factory=dict)  # what each file is that is no scan
    folds: list[dict[str, Any]] = field(default_factory=list)  # each split's members and counts

    def save(self, folder: Path) -> None:
        store.write_json(folder / "metrics.json", vars(self))

    @classmethod
    def load(cls, folder: Path) -> Self:
        try:
            return cls(**store.read_json(folder / "metrics.json"))
        except (ValueError, TypeError) as error:
            raise UserError(f"{folder / 'metrics.json'} is damaged.") from error
