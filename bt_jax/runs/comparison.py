"""Runs side by side: seeds averaged, and each protocol beside the published figure."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bt_jax.evaluation.schema import PROTOCOL_LABELS
from bt_jax.reports.pages import (
    mean_and_deviation,
    shown,
    write_page,
    write_tables,
)
from bt_jax.runs import run_folder
from bt_jax.runs.record import Run


def read_run(folder: Path) -> dict[str, Any]:
    run = Run.load(folder)
    # Runs are repeats of one experiment only if nothing but the seed differs.
    inputs = run.config["inputs"]
    made_from = {"seed": None, "data": inputs["data"][:6], "code": inputs.get("code", "")[:6]}
    recipe = run_folder.decisive(run.settings) | made_from
    return {"folder": folder, "settings": run.settings, "recipe": recipe, "metrics": run.metrics}


def base_name(run: dict[str, Any]) -> str:
    return re.sub(r"(?<=[:,])paper(,|$)", "", run["settings"].name).rstrip(":,")


def label(run: dict[str, Any], runs: Sequence[dict[str, Any]]) -> str:
    """The config's name without `paper`, and the settings that vary within either protocol."""
    recipes = [other["recipe"] for other in runs if base_name(other) == base_name(run)]
    pairs = [(a, b) for a in recipes for b in recipes if a["protocol"] == b["protocol"]]
    varied = [
        f"{key}={value}"
        for key, value in run["recipe"].items()
        # Other settings often name other code, and say more than its hash does.
        if any(a[key] != b[key] and (key != "code" or a | {key: b[key]} == b) for a, b in pairs)
    ]
    marks = {"(synthetic data)": "synthetic", "(development split)": "development"}
    return " ".join([base_name(run), *varied, *(m for m in marks if run["metrics"][marks[m]])])


def summary(repeats: Sequence[dict[str, Any]]) -> str:
    tests = [run["metrics"]["test"] for run in repeats]
    if len(tests) < 2:
        return shown(tests[0], "accuracy") if tests else "not run"
    return f"{mean_and_deviation([test['accuracy'] for test in tests])} ({len(tests)} seeds)"


def leak(repeats: Sequence[dict[str, Any]]) -> str:
    overlaps = [run["metrics"]["overlap"] for run in repeats]
    return (
        f"{100 * np.mean([o['with_relative'] / o['test_images'] for o in overlaps]):.0f}"
        if overlaps
        else ""
    )


def compare_runs(folders: Sequence[Path], out: Path) -> pd.DataFrame:
    runs = [read_run(folder) for folder in folders]
    experiments: dict[str, dict[tuple[str, int], dict[str, Any]]] = {}
    for run in runs:  # the same run given twice counts once
        key = run["settings"].protocol, run["settings"].seed
        experiments.setdefault(label(run, runs), {})[key] = run

    def row(name: str, found: dict[tuple[str, int], dict[str, Any]]) -> dict[str, str]:
        grouped, paper = (
            [run for key, run in found.items() if key[0] == p] for p in ("grouped", "paper")
        )
        published = (grouped + paper)[0]["settings"].published_accuracy
        return {
            "Config": name,
            "Grouped, %": summary(grouped),
            f"{PROTOCOL_LABELS['paper']}, %": summary(paper),
            "Its overlap, %": leak(paper),
            "Published, %": f"{100 * published:.2f}" if published else "",
        }

    tables = {
        "comparison": pd.DataFrame(row(*experiment) for experiment in experiments.items()),
        "runs": pd.DataFrame(
            {
                "Run": run["folder"].resolve().name,
                "Config": label(run, runs),
                "Protocol": PROTOCOL_LABELS[run["settings"].protocol],
                "Seed": run["settings"].seed,
                "Accuracy, %": shown(run["metrics"]["test"], "accuracy"),
                "F1, %": shown(run["metrics"]["test"], "f1"),
                "Overlap, %": leak([run]),
            }
            for run in runs
        ),
    }
    write_tables(out, tables)
    write_page(out / "report.html", "comparison.html", tables=tables)
    return tables["comparison"]
