"""The CSV files that we write."""

import re
from pathlib import Path
from typing import TextIO

import pandas as pd

from bt_jax import store

FORMULA = re.compile(r"(?!-?[\d.]+$)'*[=+\-@\t\r]")


def as_text(cell: object) -> object:
    """A cell that no spreadsheet runs as a formula. Reading a table undoes this."""
    return f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell


def write_csv(target: Path | TextIO, table: pd.DataFrame) -> None:
    safe = table.map(as_text).rename(columns=as_text)
    if isinstance(target, Path):
        with store.replacing(target) as scratch:
            safe.to_csv(scratch, index=False, lineterminator="\n", errors="backslashreplace")
    else:
        safe.to_csv(target, index=False, lineterminator="\n")
