"""Offline HTML pages, and the pictures and sentences that they share with the commands."""

import base64
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import jinja2
import numpy as np

from bt_jax import store
from bt_jax.evaluation.schema import PROTOCOL_LABELS
from bt_jax.reports.tables import shown, text_columns


class Picture(NamedTuple):
    source: str  # a data URI
    caption: str
    detail: str = ""


def data_uri(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def scaled_to(image: np.ndarray, side: int) -> np.ndarray:
    """A grey or RGB image, scaled so that its longer side is `side`."""
    size = [max(round(length * side / max(image.shape[:2])), 1) for length in image.shape[1::-1]]
    return cv2.resize(
        image, size, interpolation=cv2.INTER_AREA if side < max(image.shape) else cv2.INTER_LINEAR
    )


def jpeg_uri(image: np.ndarray, side: int = 160) -> str:
    scaled = scaled_to(image, side)
    encoded = cv2.imencode(".jpg", scaled[..., ::-1] if scaled.ndim == 3 else scaled)[1]
    return data_uri(encoded.tobytes(), "jpeg")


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


def write_page(path: Path, template: str, **content: Any) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bt_jax.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    page = environment.get_template(template).render(
        content,
        shown=shown,
        subset_lines=subset_lines,
        detection_lines=detection_lines,
        text_columns=text_columns,
    )
    with store.replacing(path) as scratch:
        scratch.write_text(page, "utf-8", "backslashreplace")
