"""`report.html`, with its tables as CSV and LaTeX and its figures as PDF."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import pandas as pd

from bt_jax.data.dataset import Dataset, map_images
from bt_jax.evaluation.answers import Answers
from bt_jax.evaluation.metrics import PER_CLASS, row_log_losses
from bt_jax.evaluation.schema import PROTOCOL_LABELS
from bt_jax.reports import figures
from bt_jax.reports.pages import (
    Picture,
    caveats,
    jpeg_uri,
    shown,
    write_page,
    write_tables,
)

# A grey image and its position among the scored rows → RGB, with a locating head's map on it.
Draw = Callable[[np.ndarray, int], np.ndarray]

MISTAKES_SHOWN = 12
TITLES = {
    "accuracy": "Accuracy, %",
    "balanced_accuracy": "Balanced accuracy, %",
    "precision": "Precision, %",
    "sensitivity": "Sensitivity, %",
    "specificity": "Specificity, %",
    "positive_predictive_value": "Positive predictive value, %",
    "negative_predictive_value": "Negative predictive value, %",
    "f1": "F1, %",
    "auc": "AUC",
    "log_loss": "Log loss",
    "brier_score": "Brier score",
    "calibration_error": "Calibration error",
}


def score_tables(metrics: dict[str, Any]) -> dict[str, pd.DataFrame]:
    test = metrics["test"]
    columns = {"Per slice": test, "Per patient": test["per_patient"], **metrics["subsets"]}
    titles = TITLES | {"one_vs_rest_accuracy": "Accuracy, %"}
    names = [name for name in TITLES if name in test]
    brief = ["accuracy", "balanced_accuracy", "auc"]
    brief += ["sensitivity", "specificity"] if "positive_class" in test else []
    subgroups = pd.DataFrame(
        {"Subgroup": f"{heading}: {value}", "Images": scores["count"], "Groups": scores["groups"]}
        | {TITLES[name]: shown(scores, name) for name in brief}
        for heading, values in metrics["subgroups"].items()
        for value, scores in values.items()
    )
    return ({"subgroups": subgroups} if len(subgroups) else {}) | {
        "scores": pd.DataFrame(
            {"Metric": ["Count", *(TITLES[name] for name in names)]}
            | {
                heading: [f"{scores['count']:,}", *(shown(scores, name) for name in names)]
                for heading, scores in columns.items()
            }
        ),
        "classes": pd.DataFrame(
            {"Class": name, "Images": scores["count"]}
            | {titles[metric]: shown(scores, metric) for metric in PER_CLASS}
            for name, scores in test["per_class"].items()
        ),
        "set_aside": pd.DataFrame(
            {
                "Set aside, %": f"{100 * row['share']:.0f}",
                "Least confidence kept, %": shown(row, "least_confidence"),
                "Accuracy on the rest, %": shown(row, "accuracy"),
            }
            for row in test["set_aside"]
        ),
    }


def run_tables(metrics: dict[str, Any]) -> dict[str, pd.DataFrame]:
    folds = metrics["folds"]
    is_cross_validated = len(folds) > 1

    def member_row(fold: dict[str, Any], member: dict[str, Any]) -> dict[str, Any]:
        row = {"Fold": fold["fold"]} if is_cross_validated else {}
        row |= {"Network": member["name"], "Start": member["start"]}
        if "weight" in member:
            row["Weight"] = f"{member['weight']:.3f}"
        for part, scores in member["scores"].items():
            row[f"{part.capitalize()}, %"] = shown(scores, "accuracy")
            row[f"{part.capitalize()} loss"] = shown(scores, "log_loss")
        return row

    tables = {
        "methods": pd.DataFrame(
            {
                "Method": method["name"],
                TITLES["accuracy"]: shown(method, "accuracy"),
                TITLES["log_loss"]: shown(method, "log_loss"),
                "Lead of the first, points": shown(method, "lead") if index else "",
            }
            for index, method in enumerate(metrics["methods"])
        ),
        "members": pd.DataFrame(member_row(f, member) for f in folds for member in f["members"]),
        "counts": pd.DataFrame(
            [part.capitalize(), *counts["classes"].values(), counts["images"], counts["groups"]]
            for part, counts in folds[0]["counts"].items()
        ).set_axis(["Part", *metrics["classes"], "All images", "All groups"], axis=1),
    }
    if is_cross_validated:
        tables["folds"] = pd.DataFrame(
            {
                "Fold": fold["fold"],
                "Test images": fold["counts"]["test"]["images"],
                "Validation, %": shown(fold["validation"], "accuracy"),
                "Test, %": shown(fold["test"], "accuracy"),
            }
            for fold in folds
        )
    for name, rows in folds[0].get("tables", {}).items():
        tables[name] = pd.DataFrame(rows)
    return tables


def draw_figures(
    folder: Path, metrics: dict[str, Any], probabilities: np.ndarray, labels: np.ndarray
) -> dict[str, str]:
    classes, test, folds = tuple(metrics["classes"]), metrics["test"], metrics["folds"]
    matrices = {"Per slice": test["confusion"], "Per patient": test["per_patient"]["confusion"]}
    folder.mkdir(exist_ok=True)
    with matplotlib.rc_context(figures.STYLE):
        drawn = {
            "confusion": figures.confusion_matrices(matrices, classes),
            "roc": figures.roc(probabilities, labels, classes),
            "reliability": figures.reliability(probabilities, labels),
        }
        if trained := [
            member for fold in folds[:1] for member in fold["members"] if member["stages"]
        ]:
            drawn |= {name: figures.training_curves(trained, name) for name in ("loss", "accuracy")}
        if swarms := {f"Fold {fold['fold']}": fold["swarm"] for fold in folds if "swarm" in fold}:
            drawn["swarm"] = figures.convergence(swarms)
        caveat = "\n".join(caveats(metrics)).replace(": ", ":\n")
        return {
            name: figures.publish(f, folder / f"{name}.pdf", caveat) for name, f in drawn.items()
        }


def worst_mistakes(
    dataset: Dataset, answers: Answers, classes: list[str], draw: Draw | None
) -> list[Picture]:
    """The most confident errors, one for each group."""
    positions = np.arange(len(answers.rows))
    errors = dataset.rows.iloc[answers.rows].assign(
        label=np.array(classes)[answers.labels],
        loss=row_log_losses(answers.probabilities, answers.labels),
        called=answers.called,
        confidence=answers.probabilities[positions, answers.called],
        position=positions,
    )[answers.called != answers.labels]
    worst = errors.sort_values("loss", ascending=False).drop_duplicates("group")[:MISTAKES_SHOWN]
    # A file that was saved again during training must not cost the whole report.
    images = dict(map_images(np.asarray, worst.drop(columns="checksum"), "Drawing"))
    return [
        Picture(
            jpeg_uri(draw(images[at], row.position) if draw else images[at]),
            f"{row.label}, called {classes[row.called]} ({row.confidence:.0%})",
            row.path,
        )
        for at, row in enumerate(worst.itertuples())
    ]


def write_report(
    folder: Path,
    metrics: dict[str, Any],
    dataset: Dataset,
    answers: Answers,
    facts: dict[str, Any],
    draw: Draw | None = None,
) -> None:
    """`facts` are the settings and versions to list at the end."""
    tables = score_tables(metrics) | (run_tables(metrics) if metrics["folds"] else {})
    warning = " ".join(caveats(metrics))
    exported = {name: t.assign(Note=[warning] + [""] * (len(t) - 1)) for name, t in tables.items()}
    write_tables(folder / "tables", exported if warning else tables)
    write_page(
        folder / "report.html",
        "report.html",
        metrics=metrics,
        protocol=PROTOCOL_LABELS[metrics["protocol"]],
        caveats=caveats(metrics),
        tables=tables,
        figures=draw_figures(folder / "figures", metrics, answers.probabilities, answers.labels),
        mistakes=worst_mistakes(dataset, answers, metrics["classes"], draw),
        has_maps=draw is not None,
        facts=facts,
    )
