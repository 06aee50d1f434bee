"""Offline HTML pages, and the tables and pictures in them."""

import base64
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import jinja2
import numpy as np
import pandas as pd

from bt_jax import store
from bt_jax.data.csv_files import write_csv
from bt_jax.evaluation.schema import PROTOCOL_LABELS

LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$"}
    | {"[": "{[}", "*": "{*}", "\n": " ", "−": "$-$"}  # `\\` would take a `[` or `*` as its own
)


class Picture(NamedTuple):
    source: str  # a data URI
    caption: str
    detail: str = ""


def data_uri(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def jpeg_uri(image: np.ndarray, side: int = 160) -> str:
    """A grey or RGB image, scaled so that its longer side is `side`."""
    size = [max(round(length * side / max(image.shape[:2])), 1) for length in image.shape[1::-1]]
    scaled = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    encoded = cv2.imencode(".jpg", scaled[..., ::-1] if scaled.ndim == 3 else scaled)[1]
    return data_uri(encoded.tobytes(), "jpeg")


def shown(scores: dict[str, Any], name: str) -> str:
    """A metric with its interval, if it has one. Rates are in percent."""
    if scores.get(name) is None:
        return "undefined"
    scale, digits = (
        (1, 3) if name in ("auc", "log_loss", "brier_score", "calibration_error") else (100, 1)
    )
    values = [scores[name], *(scores.get(f"{name}_interval") or [])]
    point, *ends = (f"{value * scale:.{digits}f}".replace("-", "−") for value in values)
    return f"{point} ({ends[0]} to {ends[1]})" if ends else point


def subset_lines(subsets: dict[str, dict[str, Any]]) -> list[str]:
    """The name, size and accuracy of each part of the scored images."""
    return [
        f"{name} ({scores['count']:,}): {shown(scores, 'accuracy')}"
        for name, scores in subsets.items()
    ]


def detection_lines(scores: dict[str, Any]) -> list[str]:
    """Sensitivity and specificity, for the positive one of two classes or else for any tumour."""
    if "positive_class" in scores:
        title, found = f"For {scores['positive_class']}", scores
    elif "tumour_or_none" in scores:
        title, found = "Tumour or none", scores["tumour_or_none"]
    else:
        return []
    rates = (f"{name} {shown(found, name)}" for name in ("sensitivity", "specificity"))
    return [f"{title}, in %: {', '.join(rates)}"]


def mean_and_deviation(rates: Sequence[float]) -> str:
    return f"{100 * np.mean(rates):.1f} ± {100 * np.std(rates, ddof=1):.1f}"


def caveats(metrics: dict[str, Any]) -> list[str]:
    """What must stand beside every figure of this run."""
    found = []
    if metrics["synthetic"]:
        found.append("Synthetic data: these figures say nothing about real MRI.")
    if metrics["development"]:
        found.append("Development split: these are not test scores.")
    protocol, overlap = metrics["protocol"], metrics["overlap"]
    is_as_published = protocol == "grouped" and overlap["with_relative"]
    if protocol in ("paper", "seen") or is_as_published:
        label = "Folds as published, optimistic" if is_as_published else PROTOCOL_LABELS[protocol]
        found.append(
            f"{label}: {overlap['with_relative']:,} of "
            f"{overlap['test_images']:,} test images have a relative in training."
        )
    return found


def latex(table: pd.DataFrame) -> str:
    def line(cells: Any) -> str:
        return " & ".join(str(cell).translate(LATEX_ESCAPES) for cell in cells) + r" \\"

    columns = "l" + "r" * (table.shape[1] - 1)
    body = map(line, table.itertuples(index=False))
    lines = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", line(table.columns), r"\midrule"]
    return "\n".join([*lines, *body, r"\bottomrule", r"\end{tabular}", ""])


def write_tables(folder: Path, tables: dict[str, pd.DataFrame]) -> None:
    folder.mkdir(exist_ok=True)
    for name, table in tables.items():
        write_csv(folder / f"{name}.csv", table)
        (folder / f"{name}.tex").write_text(latex(table), "utf-8", "backslashreplace")


def write_page(path: Path, template: str, **content: Any) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bt_jax.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    page = environment.get_template(template).render(
        content, shown=shown, subset_lines=subset_lines, detection_lines=detection_lines
    )
    with store.replacing(path) as scratch:
        scratch.write_text(page, "utf-8", "backslashreplace")
