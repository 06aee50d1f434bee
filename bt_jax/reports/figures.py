"""The figures of a report."""

import io
import math
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from cycler import cycler
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bt_jax.evaluation.metrics import confidence_bins, roc_points
from bt_jax.reports.pages import data_uri

# Okabe and Ito's colours stay distinct to colour-blind readers.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
STYLE: Any = {
    "axes.prop_cycle": cycler(linestyle=["-", "--", ":"]) * cycler(color=COLOURS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 10,
    "font.size": 9,
    "legend.frameon": False,
    "pdf.fonttype": 42,
    "svg.fonttype": "none",  # the browser has fonts for every script
    "text.parse_math": False,  # a `$` in a class name is text
}


def panels(count: int, width: float = 3.6, height: float = 3.1) -> tuple[Figure, list[Any]]:
    columns = min(count, 3)
    rows = math.ceil(count / columns)
    figure = Figure((width * columns, height * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def confusion_matrices(matrices: dict[str, Any], classes: tuple[str, ...]) -> Figure:
    side = max(3.6, 0.4 * len(classes) + 1.5)
    figure, axes = panels(len(matrices), side, side)
    for axis, (title, rows) in zip(axes, matrices.items(), strict=True):
        counts = np.array(rows)
        shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
        axis.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        for (row, column), count in np.ndenumerate(counts):
            colour = "white" if shares[row, column] > 0.55 else "black"
            axis.text(column, row, count, ha="center", va="center", color=colour)
        axis.set_xticks(range(len(classes)), classes, rotation=30, ha="right")
        axis.set_yticks(range(len(classes)), classes)
        axis.set(title=title, xlabel="Predicted", ylabel="True")
    return figure


def roc(probabilities: np.ndarray, labels: np.ndarray, classes: tuple[str, ...]) -> Figure:
    figure, (axis,) = panels(1)
    present = [index for index in range(len(classes)) if 0 < np.sum(labels == index) < len(labels)]
    lines = [axis.plot(*roc_points(probabilities[:, i], labels == i))[0] for i in present]
    axis.plot([0, 1], [0, 1], ":", color="grey")
    axis.legend(lines, [classes[index] for index in present], loc="lower right")
    axis.set(
        title="ROC, each class against the rest", xlabel="1 − specificity", ylabel="Sensitivity"
    )
    return figure


def reliability(probabilities: np.ndarray, labels: np.ndarray) -> Figure:
    figure, (axis,) = panels(1)
    bins = confidence_bins(probabilities)
    bins = bins[:, bins.any(0)]
    counts = bins.sum(0)
    confidence = probabilities.max(1) @ bins / counts
    accuracy = (probabilities.argmax(1) == labels) @ bins / counts
    axis.plot([0, 1], [0, 1], ":", color="grey")
    axis.scatter(confidence, accuracy, 8 + 300 * counts / counts.sum(), alpha=0.8, clip_on=False)
    axis.set(title="Reliability (area shows the count)", xlabel="Confidence", ylabel="Accuracy")
    return figure


def training_curves(members: list[dict[str, Any]], column: str) -> Figure:
    figure, axes = panels(len(members), height=2.6)
    for axis, member in zip(axes, members, strict=True):
        epochs = [epoch for stage in member["stages"] for epoch in stage["epochs"]]
        for part in ("train", "validation"):
            values = [epoch[f"{part}_{column}"] for epoch in epochs]
            axis.plot(range(1, len(epochs) + 1), values, ".-", markersize=3, label=part)
        if len(member["stages"]) > 1:
            unfrozen = len(member["stages"][0]["epochs"]) + 0.5
            axis.axvline(unfrozen, color="grey", linestyle=":", label="backbone unfrozen")
        axis.xaxis.set_major_locator(MaxNLocator(integer=True))
        axis.set(title=member["name"], xlabel="Epoch", ylabel=column.capitalize())
    axes[0].legend()
    return figure


def convergence(swarms: dict[str, dict[str, Any]]) -> Figure:
    figure, (axis,) = panels(1, width=4.6, height=2.8)
    for name, swarm in swarms.items():
        axis.plot(
            range(1, len(swarm["history"]) + 1), swarm["history"], ".-", markersize=3, label=name
        )
        axis.set(title="The swarm's best value", xlabel="Iteration", ylabel=swarm["objective"])
    axis.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axis.ticklabel_format(axis="y", useOffset=False)
    if len(swarms) > 1:
        axis.legend()
    return figure


def publish(figure: Figure, path: Path, caveat: str) -> str:
    """Write the figure as a PDF that carries the caveat, and return it as an inline picture."""
    picture = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(
            picture, format="svg", metadata={"Date": None, "Creator": None, "Type": None}
        )
        if caveat:
            figure.suptitle(caveat, fontsize=7, color="#a33")
        else:
            figure.set_layout_engine("none")  # it would take as long again to find the same layout
        figure.savefig(path, metadata={"CreationDate": None})
    return data_uri(picture.getvalue(), "svg+xml")
