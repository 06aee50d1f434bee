"""Runs side by side: seeds averaged, paired differences, and each protocol beside the paper's."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import pandas as pd

from bt_jax.data.public import PUBLIC_SETS
from bt_jax.evaluation import differences
from bt_jax.evaluation.schema import PROTOCOL_LABELS
from bt_jax.reports import figures
from bt_jax.reports.pages import caveats, write_page
from bt_jax.reports.run_tables import TITLES
from bt_jax.reports.tables import Estimate, p_value, scaled, shown, write_tables
from bt_jax.runs.experiments import Experiment, find_runs, gather, shared_splits
from bt_jax.runs.record import Run

COLUMNS = ["Experiment", "Reference", "Metric", "Difference", "p", "Corrected p", "Verdict"]
NOT_COMPARABLE = "not comparable"
PROTOCOLS = {"grouped": "Grouped", "paper": PROTOCOL_LABELS["paper"]}


def accuracy(runs: Sequence[Run]) -> tuple[Any, Any]:
    """The mean and deviation over seeds, or else one run's score with its interval."""
    if len(runs) < 2:
        return shown(runs[0].metrics["test"], "accuracy") if runs else "not run", ""
    scores = [run.metrics["test"]["accuracy"] for run in runs]
    return scaled("accuracy", np.mean(scores)), scaled("accuracy", np.std(scores, ddof=1))


def overlap(runs: Sequence[Run]) -> Any:
    shares = [(o := run.metrics["overlap"])["with_relative"] / o["test_images"] for run in runs]
    return Estimate(100 * np.mean(shares), 0) if runs else ""


def is_on_published_data(run: Run) -> bool:
    """Whether it read the config's own set, or a copy that has as many images."""
    if (public := PUBLIC_SETS.get(run.settings.data.name)) is None:
        return False
    first = run.metrics["folds"][0]
    images = sum(part["images"] for part in first["counts"].values()) + first.get("left_out", 0)
    return not run.settings.data.path or images == public.images


def summary_table(experiments: Sequence[Experiment]) -> pd.DataFrame:
    rows = []
    for name in dict.fromkeys(experiment.name for experiment in experiments):
        by_protocol = {e.protocol: e.runs for e in experiments if e.name == name}
        grouped, paper = by_protocol.get("grouped", []), by_protocol.get("paper", [])
        row: dict[str, Any] = {"Experiment": name}
        for protocol, heading in PROTOCOLS.items():
            if any(experiment.protocol == protocol for experiment in experiments):
                runs = by_protocol.get(protocol, [])
                row[f"{heading}, %"], row[f"{heading}, deviation"] = accuracy(runs)
        published = (grouped + paper)[0].settings.published_accuracy
        is_shown = published and all(map(is_on_published_data, grouped + paper))
        row["Its overlap, %"] = overlap(paper)
        row["Seeds"] = " and ".join(str(len(runs)) for runs in (grouped, paper) if runs)
        row["Published, %"] = Estimate(100 * published, 2) if is_shown else ""
        rows.append(row)
    table = pd.DataFrame(rows)
    return table.loc[:, (table != "").any()]


def difference_table(experiments: Sequence[Experiment]) -> pd.DataFrame:
    """Each experiment against the first that shares test rows with it."""
    rows: list[dict[str, Any]] = []
    for number, experiment in enumerate(experiments[1:], 1):
        earlier = ((other, shared_splits(experiment, other)) for other in experiments[:number])
        reference, splits = next((pair for pair in earlier if pair[1]), (experiments[0], []))
        names: dict[str, Any] = {"Experiment": experiment.title, "Reference": reference.title}
        if not splits:
            rows.append(names | {"Verdict": NOT_COMPARABLE})
            continue
        for metric, found in differences.paired_differences(splits).items():
            is_better = (found.value < 0) == (metric == "log_loss")
            names |= {"Metric": TITLES[metric].replace("%", "points"), "p": found.p_value}
            verdict = {"Verdict": "better" if is_better else "worse"}
            rows.append(names | verdict | {"Difference": scaled(metric, *found[:2])})
    table = pd.DataFrame(rows, columns=COLUMNS)
    table["Corrected p"] = differences.holm(table["p"])
    is_tested = table["Verdict"] != NOT_COMPARABLE
    is_clear = table["Corrected p"] < differences.SIGNIFICANT
    table["Verdict"] = table["Verdict"].mask(is_tested & ~is_clear, "no clear difference")
    for column in ("p", "Corrected p"):
        table[column] = table[column].map(p_value).where(is_tested, "")
    return table.astype(object).fillna("")


def verdicts(table: pd.DataFrame) -> list[str]:
    lines = []
    for (name, reference), rows in table.groupby(["Experiment", "Reference"], sort=False):
        first, pair = rows.iloc[0], f"{name} against {reference}"
        if first["Verdict"] == NOT_COMPARABLE:
            lines.append(f"{pair}: {NOT_COMPARABLE}, since they share no set of test rows.")
            continue
        metrics = rows["Metric"].str.split(",").str[0].str.lower().replace("auc", "AUC")
        found = metrics.groupby(rows["Verdict"], sort=False).agg(", ".join)
        outcome = "; ".join(f"{verdict} in {names}" for verdict, names in found.items())
        lines.append(f"{pair}: {outcome}. Accuracy differs by {first['Difference']} points.")
    return lines


def draw_differences(folder: Path, table: pd.DataFrame, caveat: str) -> dict[str, str]:
    folder.mkdir(exist_ok=True)
    for earlier in folder.glob("*.pdf"):
        earlier.unlink()
    tested, drawn = table[table["Metric"] != ""], {}
    with matplotlib.rc_context(figures.STYLE):
        by_metric = tested.groupby("Metric", sort=False)
        for name, (title, rows) in zip(differences.COMPARED, by_metric, strict=False):
            figure = figures.forest(title, rows[["Experiment", "Difference"]].to_numpy())
            drawn[name] = figures.publish(figure, folder / f"{name}.pdf", caveat)
    return drawn


def compare_runs(folders: Sequence[Path], out: Path) -> tuple[pd.DataFrame, list[str]]:
    """Write the page and its files, and return the summary with a verdict on each pair."""
    experiments = gather([Run.load(run) for folder in folders for run in find_runs(folder)])
    tables = {
        "comparison": summary_table(experiments),
        "differences": difference_table(experiments),
        "runs": pd.DataFrame(
            {
                "Run": run.folder.resolve().name,
                "Experiment": experiment.title,
                "Seed": run.settings.seed,
                "Accuracy, %": shown(run.metrics["test"], "accuracy"),
                "F1, %": shown(run.metrics["test"], "f1"),
                "Overlap, %": overlap([run]),
            }
            for experiment in experiments
            for run in experiment.runs
        ),
    }
    write_tables(out / "tables", tables)
    warnings = (text.split(":")[0] for e in experiments for text in caveats(e.runs[0].metrics))
    drawn = draw_differences(
        out / "figures", tables["differences"], ". ".join(dict.fromkeys(warnings))
    )
    lines = verdicts(tables["differences"])
    write_page(
        out / "report.html",
        "comparison.html",
        tables=tables,
        verdicts=lines,
        figures=drawn,
        descriptions={name: f"Differences in {name.replace('_', ' ')}" for name in drawn},
    )
    return tables["comparison"], lines
