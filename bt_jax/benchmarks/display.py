"""Races as text and as a plot."""

from pathlib import Path
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from bt_jax.benchmarks.timing import Work
from bt_jax.reports.figures import COLOURS, STYLE


def rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def as_text(work: Work, rows: list[dict[str, Any]]) -> str:
    def cells(row: dict[str, Any]) -> dict[str, str]:
        rate = row.get(f"{work.unit}_per_second")
        return {
            "seconds": rounded(row["seconds"]),
            "range": f"{rounded(row['fastest'])} to {rounded(row['slowest'])}",
            f"{work.unit}/s": rounded(rate) if rate else "",
            "ratio": rounded(row["ratio"]) if "ratio" in row else "",
            "compile, s": f"{row['compile_seconds']:.1f}",
            "peak MiB": rounded(row["peak_mib"]),
        } | ({"quality": f"{row['quality']:.6g}"} if work.quality else {})

    timed = {row["name"]: cells(row) for row in rows if "seconds" in row}
    lines = ["", f"{work.title} (quality is {work.quality})" if work.quality else work.title]
    lines += [pd.DataFrame(timed).T.to_string()] if timed else []
    lines += [f"{row['name']}: skipped, {row['skipped']}" for row in rows if "skipped" in row]
    return "\n".join(lines)


def plot(rows: list[dict[str, Any]], title: str, path: Path) -> None:
    """Each contender's time over ours, with the range of its repeats."""
    table = pd.DataFrame([row for row in rows if "ratio" in row])
    works = list(dict.fromkeys(table["work"]))
    with matplotlib.rc_context(STYLE):
        figure = Figure((11, 1.9 + 0.27 * len(works)), layout="constrained")
        axis = figure.add_subplot(xscale="log", ylim=(len(works) - 0.5, -0.5))
        axis.axvline(1, color="grey", linewidth=1)
        ours = table.drop_duplicates("work")
        others = [("bt_jax", ours), *table.drop(ours.index).groupby("name", sort=False)]
        for number, (name, own) in enumerate(others):
            scale = own["ratio"] / own["seconds"]
            spread = [
                (own["seconds"] - own["fastest"]) * scale,
                (own["slowest"] - own["seconds"]) * scale,
            ]
            style: Any = {
                "fmt": "|osD^v<>P"[number % 9],
                "color": COLOURS[(number - 1) % len(COLOURS)],
            }
            places = own["work"].map(works.index)
            axis.errorbar(own["ratio"], places, xerr=spread, label=name, markersize=5, **style)
        axis.set_yticks(range(len(works)), works)
        axis.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5), numticks=30))
        axis.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axis.xaxis.set_minor_formatter(NullFormatter())
        axis.tick_params("x", labelrotation=90)
        axis.grid(color="#eee")
        axis.set(title=title, xlabel="Time over ours (right of 1: slower than bt_jax)")
        figure.legend(loc="outside lower center", ncols=4)
        figure.savefig(path, dpi=110)
