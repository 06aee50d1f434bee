"""The figures of a report. Each has one panel, as wide as a journal's column or a phone."""

import io
import textwrap
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from cycler import cycler
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bt_jax.evaluation.metrics import confidence_bins, precision_recall_points, roc_points
from bt_jax.reports.pages import data_uri
from bt_jax.reports.tables import Estimate, shown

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
WIDTH, LINE = 3.5, 0.19  # inches: of a figure, and between lines of text
FEW_CLASSES = 5


def short(name: str, length: int = 24) -> str:
    """Long names lose their middle, since they often differ only at one end."""
    return name if len(name) <= length else f"{name[: length // 2]}…{name[1 - length // 2 :]}"


def panel(title: str, height: float = 2.9, width: float = WIDTH) -> tuple[Figure, Any]:
    figure = Figure((width, height), layout="constrained")
    figure.suptitle(title, fontsize=10)
    return figure, figure.add_subplot()


def add_legend(figure: Figure, lines: Sequence[Any], names: Sequence[str]) -> Figure:
    """Below the panel, where any number of lines leaves the curves in view."""
    figure.set_figheight(figure.get_figheight() + LINE * len(names))
    figure.legend(lines, names, loc="outside lower center")
    return figure


def confusion_matrix(title: str, rows: Any, classes: Sequence[str]) -> Figure:
    counts, numbers = np.array(rows), range(len(classes))
    side = max(WIDTH, 0.3 * len(classes) + 1.9)
    figure, axis = panel(title, side - 0.7, side)
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    axis.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    for (row, column), count in np.ndenumerate(counts):
        if count or len(classes) <= FEW_CLASSES:
            colour = "white" if shares[row, column] > 0.55 else "black"
            axis.text(column, row, count, ha="center", va="center", color=colour)
    if len(classes) <= FEW_CLASSES and max(map(len, classes)) <= 12:
        axis.set_xticks(numbers, classes, rotation=30, ha="right")
        axis.set_yticks(numbers, classes)
    else:
        axis.set_xticks(numbers, [n + 1 for n in numbers])
        axis.set_yticks(numbers, [f"{short(classes[n], 16)} ({n + 1})" for n in numbers])
    axis.set(xlabel="Predicted", ylabel="True")
    return figure


def class_curves(
    probabilities: np.ndarray, labels: np.ndarray, per_class: dict[str, Any]
) -> dict[str, Figure]:
    """The ROC and the precision-recall curve of each class against the rest."""
    roc, roc_axis = panel("ROC, each class against the rest")
    recall, recall_axis = panel("Precision and recall")
    roc_axis.set(xlabel="1 − specificity", ylabel="Sensitivity")
    recall_axis.set(xlabel="Recall (sensitivity)", ylabel="Precision", ylim=(0, 1.03))
    areas, precisions = [], []
    for index, (name, scores) in enumerate(per_class.items()):
        if scores["auc"] is not None:
            own = probabilities[:, index], labels == index
            recalled, precision = precision_recall_points(*own)
            roc_axis.plot(*roc_points(*own))
            recall_axis.plot([0, *recalled], [precision[0], *precision], drawstyle="steps-pre")
            areas.append(f"{short(name)}, AUC {shown(scores, 'auc').point}")
            precisions.append(f"{short(name)}, area {np.diff(recalled, prepend=0) @ precision:.3f}")
    add_legend(roc, list(roc_axis.lines), areas)
    roc_axis.plot([0, 1], [0, 1], ":", color="grey")
    return {"roc": roc, "precision_recall": add_legend(recall, recall_axis.lines, precisions)}


def reliability(probabilities: np.ndarray, labels: np.ndarray) -> Figure:
    figure, axis = panel("Reliability (area shows the count)")
    bins = confidence_bins(probabilities)
    bins = bins[:, bins.any(0)]
    counts = bins.sum(0)
    confidence = probabilities.max(1) @ bins / counts
    accuracy = (probabilities.argmax(1) == labels) @ bins / counts
    axis.plot([0, 1], [0, 1], ":", color="grey")
    axis.scatter(confidence, accuracy, 8 + 300 * counts / counts.sum(), alpha=0.8, clip_on=False)
    axis.set(xlabel="Confidence", ylabel="Accuracy")
    return figure


def training_curves(members: list[dict[str, Any]], column: str) -> Figure:
    figure, axis = panel("Held-out rows (solid) and training (dotted)", 2.6)
    lines = []
    for number, member in enumerate(members):
        epochs = [epoch for stage in member["stages"] for epoch in stage["epochs"]]
        steps, colour = range(1, len(epochs) + 1), COLOURS[number % len(COLOURS)]
        marker = "os^"[number // len(COLOURS) % 3]
        held_out, train = (
            [e[f"{part}_{column}"] for e in epochs] for part in ("validation", "train")
        )
        lines += axis.plot(steps, held_out, "-", color=colour, marker=marker, markersize=2.5)
        axis.plot(steps, train, ":", color=colour)
        if len(member["stages"]) > 1:
            axis.axvline(len(member["stages"][0]["epochs"]) + 0.5, color=colour, linewidth=0.5)
    axis.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axis.set(xlabel="Epoch", ylabel=column.capitalize())
    return add_legend(figure, lines, [short(member["name"], 36) for member in members])


def ensemble_weights(folds: list[dict[str, Any]]) -> Figure:
    """A dot for each fold."""
    dots = [(m["name"], m["weight"]) for fold in folds for m in fold["members"]]
    names = list(dict(dots))
    figure, axis = panel("The members' weights", 1.1 + 1.3 * LINE * len(names))
    axis.axvline(1 / len(folds[0]["members"]), color="grey", linestyle=":")
    axis.plot([x for _, x in dots], [names.index(name) for name, _ in dots], "o", clip_on=False)
    axis.set_yticks(range(len(names)), [short(name, 20) for name in names])
    axis.set(xlabel="Weight (dotted: equal)", xlim=(0, 1), ylim=(len(names) - 0.5, -0.5))
    return figure


def convergence(swarms: dict[str, dict[str, Any]]) -> Figure:
    figure, axis = panel("The swarm's best value")
    for swarm in swarms.values():
        axis.plot(range(1, len(swarm["history"]) + 1), swarm["history"], ".-", markersize=3)
        axis.set(xlabel="Iteration", ylabel=textwrap.fill(swarm["objective"], 30))
    axis.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axis.ticklabel_format(axis="y", useOffset=False)
    return add_legend(figure, axis.lines, list(swarms)) if len(swarms) > 1 else figure


def forest(title: str, estimates: Sequence[tuple[str, Estimate]]) -> Figure:
    """Named differences with their intervals, beside a line at zero."""
    names = [textwrap.wrap(name, 52) for name, _ in estimates]
    rows = np.cumsum([len(lines) + 1.2 for lines in names])
    figure, axis = panel(title, 0.9 + LINE * (rows[-1] + 0.5))
    axis.axvline(0, color="grey", linestyle=":")
    for row, lines, (_, estimate) in zip(rows, names, estimates, strict=True):
        axis.text(0, row - 0.5, "\n".join(lines), size=8, transform=axis.get_yaxis_transform())
        axis.plot(estimate.interval, [row] * len(estimate.interval), "-", color=COLOURS[0])
        axis.plot(estimate.value, row, "o", color=COLOURS[0])
    axis.spines["left"].set_visible(False)
    axis.set(xlabel="Difference, with its 95% interval", ylim=(rows[-1] + 0.7, 0.5), yticks=[])
    axis.xaxis.set_major_locator(MaxNLocator(4))
    return figure


def publish(figure: Figure, path: Path, caveat: str) -> str:
    """Write the figure as a PDF that carries the caveat, and return it as an inline picture."""
    picture = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(
            picture, format="svg", metadata={"Date": None, "Creator": None, "Type": None}
        )
        figure.set_layout_engine("none")  # it would take as long again to find the same layout
        if caveat:
            figure.text(0.5, 1.01, textwrap.fill(caveat, 60), ha="center", size=7, color="#a33")
        figure.savefig(
            path, metadata={"CreationDate": None}, bbox_inches="tight" if caveat else None
        )
    return data_uri(picture.getvalue(), "svg+xml")
