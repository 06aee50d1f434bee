"""Tables for people and for programs: text in pages and LaTeX, and numbers in CSV."""

import dataclasses
import math
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from bt_jax.data.csv_files import write_csv

NOT_PERCENT = "auc", "log_loss", "brier_score", "calibration_error"
LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$"}
    | {"[": "{[}", "*": "{*}", "\n": " ", "−": "$-$"}  # `\\` would take a `[` or `*` as its own
)
LATEX_ROWS, HEADING_WIDTH, TEXT_WIDTH = 36, 16, 34  # lines of a page; characters of a line
FIT_TO_PAGE = r"\noindent\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"


@dataclasses.dataclass(frozen=True)
class Estimate:
    """A table's cell that holds a number, and perhaps its interval."""

    value: float | None
    digits: int = 1
    interval: Sequence[float] = ()
    least: float = -math.inf  # a smaller value is shown as under this

    def spell(self, value: float) -> str:
        return f"{value:z,.{self.digits}f}".replace("-", "−")

    @property
    def point(self) -> str:
        if self.value is None or math.isnan(self.value):
            return "undefined"
        return f"<{self.spell(self.least)}" if self.value < self.least else self.spell(self.value)

    @property
    def range(self) -> str:
        return f"({' to '.join(map(self.spell, self.interval))})" if self.interval else ""

    def __str__(self) -> str:
        return f"{self.point} {self.range}".strip()


def scaled(metric: str, value: float | None, interval: Sequence[float] | None = None) -> Estimate:
    """Rates are in percent."""
    scale, digits = (1, 3) if metric in NOT_PERCENT else (100, 1)
    return Estimate(value and scale * value, digits, tuple(scale * end for end in interval or ()))


def shown(scores: dict[str, Any], name: str) -> Estimate:
    """One of the scores of `metrics.json`, with its interval if it has one."""
    return scaled(name, scores.get(name), scores.get(f"{name}_interval"))


def p_value(value: float | None) -> Estimate:
    return Estimate(value, 3, least=0.001)


def numeric(table: pd.DataFrame) -> pd.DataFrame:
    """Each estimate as a number, and the ends of its interval in two more columns."""
    columns = []
    for heading, cells in table.items():
        values = [cell.value if isinstance(cell, Estimate) else cell for cell in cells]
        columns.append(pd.Series(values, name=heading, dtype=object))
        if any(ends := [getattr(cell, "interval", ()) for cell in cells]):
            ends = [pair or (None, None) for pair in ends]
            columns.append(pd.DataFrame(ends, columns=[f"{heading}, low", f"{heading}, high"]))
    return pd.concat(columns, axis=1) if columns else table


def latex(table: pd.DataFrame, note: str = "") -> str:
    """Needs booktabs and graphicx. A long table comes in parts that each fit a page."""

    def lines_of(cell: Any, width: int) -> list[str]:
        return [str(cell)] if isinstance(cell, Estimate) else textwrap.wrap(str(cell), width)

    def row(cells: Any, width: int, place: str) -> str:
        texts = []
        for side, cell in zip(sides, cells, strict=True):
            text = r"\\ ".join(line.translate(LATEX_ESCAPES) for line in lines_of(cell, width))
            stack = rf"\begin{{tabular}}[{place}]{{@{{}}{side}@{{}}}}{text}\end{{tabular}}"
            texts.append(stack if len(lines_of(cell, width)) > 1 else text)
        return " & ".join(texts) + r" \\"

    sides = "".join("l" if is_text else "r" for is_text in text_columns(table))
    parts: list[list[str]] = [[]]
    height = 0
    for cells in table.itertuples(index=False):
        height += (own := max(len(lines_of(cell, TEXT_WIDTH)) for cell in cells))
        if height > LATEX_ROWS and parts[-1]:
            parts, height = [*parts, []], own
        parts[-1].append(row(cells, TEXT_WIDTH, "t"))
    top = [FIT_TO_PAGE, rf"\begin{{tabular}}{{{sides}}}", r"\toprule"]
    top += [row(table.columns, HEADING_WIDTH, "b"), r"\midrule"]
    blocks = ["\n".join([*top, *part, r"\bottomrule", r"\end{tabular}}"]) for part in parts]
    if note:
        blocks.append(rf"\noindent{{\footnotesize {note.translate(LATEX_ESCAPES)}}}")
    return "\n\n".join(blocks) + "\n"


def text_columns(table: pd.DataFrame) -> list[bool]:
    return [all(isinstance(cell, str) for cell in cells) for _, cells in table.items()]


def write_tables(folder: Path, tables: dict[str, pd.DataFrame], note: str = "") -> None:
    """`note` is what must stay with the figures wherever they are copied."""
    folder.mkdir(exist_ok=True)
    for name, table in tables.items():
        numbers = numeric(table)
        if note:
            numbers["Note"] = [note] + [""] * (len(table) - 1)
        write_csv(folder / f"{name}.csv", numbers)
        (folder / f"{name}.tex").write_text(latex(table, note), "utf-8", "backslashreplace")
