"""The tables of a run's report, from its metrics."""

from typing import Any

import pandas as pd

from bt_jax.evaluation.metrics import PER_CLASS
from bt_jax.reports.tables import Estimate, p_value, scaled, shown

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
    titles = TITLES | {"one_vs_rest_accuracy": "Accuracy against the rest, %"}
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
                heading: [Estimate(scores["count"], 0), *(shown(scores, name) for name in names)]
                for heading, scores in columns.items()
            }
        ),
        "classes": pd.DataFrame(
            {"Class": name, "Images": scores["count"], "Right": test["confusion"][index][index]}
            | {titles[metric]: shown(scores, metric) for metric in PER_CLASS}
            for index, (name, scores) in enumerate(test["per_class"].items())
        ),
        "set_aside": pd.DataFrame(
            {
                "Set aside, %": Estimate(100 * row["share"], 0),
                "Least confidence kept, %": shown(row, "least_confidence"),
                "Accuracy on the rest, %": shown(row, "accuracy"),
            }
            for row in test["set_aside"]
        ),
    }


def flow_table(metrics: dict[str, Any], used: int) -> pd.DataFrame:
    """What became of each file, and of each of the `used` images that those gave."""
    steps = {
        "Files that could not be read": len(metrics["skipped"]),
        "Files passed over, such as localisers and blank slices": len(metrics["passed_over"]),
        "Images read from the other files": used,
    }
    scored, folds = metrics["test"]["count"], metrics["folds"]
    if len(folds) == 1:
        counts = {part: own["images"] for part, own in folds[0]["counts"].items()}
        steps["Of those, for training"] = counts["train"]
        steps["For validation"] = counts["validation"]
        steps["Left out, as relatives of held-out images"] = folds[0]["left_out"]
        steps["In no part of this run"] = used - sum(counts.values()) - folds[0]["left_out"]
    elif folds:
        steps["Of those, in no test fold"] = used - scored
    else:
        steps["Of those, scored apart since they overlap training"] = used - scored
    rows = [(step, Estimate(count, 0)) for step, count in steps.items()]
    return pd.DataFrame([*rows, ("Scored", Estimate(scored, 0))], columns=["Step", "Count"])


def method_row(method: dict[str, Any], is_baseline: bool) -> dict[str, Any]:
    behind = [-end for end in reversed(method["lead_interval"] or [])]
    return {
        "Method": method["name"],
        TITLES["accuracy"]: shown(method, "accuracy"),
        "Difference, points": scaled("lead", -method["lead"], behind) if is_baseline else "",
        "Corrected p": p_value(method["p_value"]) if is_baseline else "",
        TITLES["log_loss"]: shown(method, "log_loss"),
    }


def run_tables(metrics: dict[str, Any], is_out_of_fold: bool) -> dict[str, pd.DataFrame]:
    folds = metrics["folds"]
    is_cross_validated = len(folds) > 1
    held_out = "Out of fold" if is_out_of_fold else "Validation"
    parts = {"train": "Training", "validation": held_out, "test": "Test"}

    def member_row(fold: dict[str, Any], member: dict[str, Any]) -> dict[str, Any]:
        row = {"Fold": fold["fold"]} if is_cross_validated else {}
        row |= {"Network": member["name"], "Start": member["start"]}
        if "weight" in member:
            row["Weight"] = Estimate(member["weight"], 3)
        for part, scores in member["scores"].items():
            row[f"{parts[part]}, %"] = shown(scores, "accuracy")
            if part != "test":  # the baselines' table has that, after calibration
                row[f"{parts[part]} loss"] = shown(scores, "log_loss")
        return row

    counts = {
        part.capitalize(): [*own["classes"].values(), own["images"], own["groups"]]
        for part, own in folds[0]["counts"].items()
    }
    tables = {
        "methods": pd.DataFrame(method_row(m, n > 0) for n, m in enumerate(metrics["methods"])),
        "members": pd.DataFrame(member_row(f, member) for f in folds for member in f["members"]),
        "counts": pd.DataFrame(
            {"Class": [*metrics["classes"], "All images", "All groups"]} | counts
        ),
    }
    if is_cross_validated:
        tables["folds"] = pd.DataFrame(
            {
                "Fold": fold["fold"],
                "Test images": fold["counts"]["test"]["images"],
                "Left out": fold["left_out"],
                f"{held_out}, %": shown(fold["validation"], "accuracy"),
                "Test, %": shown(fold["test"], "accuracy"),
            }
            for fold in folds
        )
    return tables | {name: pd.DataFrame(rows) for name, rows in folds[0]["tables"].items()}
