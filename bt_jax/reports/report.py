"""`report.html`, with its tables as CSV and LaTeX and its figures as PDF."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np

from bt_jax.data.dataset import Dataset, map_images
from bt_jax.evaluation.answers import Answers
from bt_jax.evaluation.metrics import row_log_losses
from bt_jax.evaluation.schema import PROTOCOL_LABELS
from bt_jax.reports import figures, prose
from bt_jax.reports.pages import Picture, caveats, jpeg_uri, write_page
from bt_jax.reports.run_tables import flow_table, run_tables, score_tables
from bt_jax.reports.tables import write_tables
from bt_jax.settings import Settings

# Grey images, and their positions among the scored rows → a data URI of each under its heat map.
Draw = Callable[[Sequence[np.ndarray], Sequence[int]], list[str]]

MISTAKES_SHOWN, MAPS_SHOWN = 12, 12
LEAST_ITERATIONS = 3  # for a curve; the swarm often proves its optimum at once


def draw_figures(
    folder: Path, metrics: dict[str, Any], probabilities: np.ndarray, labels: np.ndarray
) -> dict[str, str]:
    classes, test, folds = metrics["classes"], metrics["test"], metrics["folds"]
    folder.mkdir(exist_ok=True)
    with matplotlib.rc_context(figures.STYLE):
        drawn = {
            "confusion": figures.confusion_matrix("Per slice", test["confusion"], classes),
            "confusion_per_patient": figures.confusion_matrix(
                "Per patient", test["per_patient"]["confusion"], classes
            ),
            **figures.class_curves(probabilities, labels, test["per_class"]),
            "reliability": figures.reliability(probabilities, labels),
        }
        members = folds[0]["members"] if folds else []
        if trained := [member for member in members if member["stages"]]:
            drawn |= {name: figures.training_curves(trained, name) for name in ("loss", "accuracy")}
        swarms = {f"Fold {fold['fold']}": fold["swarm"] for fold in folds if "swarm" in fold}
        if swarms and len(members) > 1 and "weight" in members[0]:
            drawn["weights"] = figures.ensemble_weights(folds)
        if any(len(swarm["history"]) >= LEAST_ITERATIONS for swarm in swarms.values()):
            drawn["swarm"] = figures.convergence(swarms)
        caveat = " ".join(caveats(metrics))
        return {
            name: figures.publish(f, folder / f"{name}.pdf", caveat) for name, f in drawn.items()
        }


def galleries(
    dataset: Dataset, answers: Answers, classes: list[str], draw: Draw | None
) -> tuple[list[Picture], list[Picture]]:
    """A random sample under its maps, even among the classes, and the most confident errors."""
    positions = np.arange(len(answers.rows))
    rows = dataset.rows.iloc[answers.rows].assign(
        label=np.array(classes)[answers.labels],
        loss=row_log_losses(answers.probabilities, answers.labels),
        called=np.array(classes)[answers.called],
        confidence=answers.probabilities[positions, answers.called],
        position=positions,
    )
    errors = rows[rows["called"] != rows["label"]].sort_values("loss", ascending=False)
    worst = errors.drop_duplicates("group")[:MISTAKES_SHOWN]
    sample = rows.sample(frac=1, random_state=0).drop_duplicates("group")
    turns = np.argsort(sample.groupby("label").cumcount().to_numpy(), kind="stable")
    sample = sample.iloc[turns[: MAPS_SHOWN if draw else 0]].sort_values("label", kind="stable")

    def gallery(chosen: Any) -> list[Picture]:
        if chosen.empty:
            return []
        # A file that was saved again during training must not cost the whole report.
        read = dict(map_images(np.asarray, chosen.drop(columns="checksum"), "Drawing"))
        images = [read[at] for at in range(len(chosen))]
        sources = draw(images, chosen["position"].tolist()) if draw else map(jpeg_uri, images)
        return [
            Picture(source, f"{row.label}, called {row.called} ({row.confidence:.0%})", row.path)
            for source, row in zip(sources, chosen.itertuples(), strict=True)
        ]

    return gallery(sample), gallery(worst)


def write_report(
    folder: Path,
    metrics: dict[str, Any],
    dataset: Dataset,
    answers: Answers,
    *,
    data: str,
    facts: dict[str, Any],
    settings: Settings | None = None,
    draw: Draw | None = None,
    locates: bool = False,
) -> None:
    """`data` is its name, and `facts` are listed at the end. Outside data has no `settings`."""
    images, groups = len(dataset.rows), len(set(dataset.groups))
    tables = score_tables(metrics) | {"flow": flow_table(metrics, images)}
    if settings:
        tables |= run_tables(metrics, is_out_of_fold=bool(settings.split.inner_folds))
    write_tables(folder / "tables", tables, " ".join(caveats(metrics)))
    sample, mistakes = galleries(dataset, answers, metrics["classes"], draw)
    write_page(
        folder / "report.html",
        "report.html",
        metrics=metrics,
        settings=settings,
        data=data,
        protocol=PROTOCOL_LABELS[metrics["protocol"]],
        caveats=caveats(metrics),
        verdict=prose.verdict(metrics["methods"]),
        intervals=prose.INTERVALS,
        paragraph=settings
        and prose.methods_paragraph(metrics, settings, images, groups, facts["bt_jax"]),
        tables=tables,
        figures=draw_figures(folder / "figures", metrics, answers.probabilities, answers.labels),
        sample=sample,
        mistakes=mistakes,
        locates=locates,
        facts=facts,
    )
