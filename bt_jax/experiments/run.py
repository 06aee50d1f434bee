"""One run, from its plan to its folder: train, combine, evaluate, save."""

import contextlib
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np

from bt_jax import progress, store
from bt_jax.data.splits import Split, describe_splits
from bt_jax.errors import UserError
from bt_jax.experiments import results, run_folder
from bt_jax.experiments.cvg_net import cvg_net
from bt_jax.experiments.ensemble import ensemble, fine_tune
from bt_jax.experiments.fusion import fusion_svm
from bt_jax.experiments.members import Start
from bt_jax.experiments.packaging import package_model
from bt_jax.experiments.parallel import Workers, train_ahead
from bt_jax.experiments.planning import Plan, plan
from bt_jax.experiments.stages import Job
from bt_jax.inference.model import save_model
from bt_jax.settings import Settings, leaves
from bt_jax.training import cluster, devices

PIPELINES = {
    "ensemble": ensemble,
    "fine_tune": fine_tune,
    "fusion_svm": fusion_svm,
    "cvg_net": cvg_net,
}


def write_results(job: Job, folds: list[results.Fold], metrics: dict, folder: Path) -> None:
    from bt_jax.evaluation.report import write_report  # matplotlib is slow to import

    settings, dataset, _ = job
    rows, methods = results.pool(folds)
    scored, probabilities = dataset.rows.iloc[rows], methods[metrics["method"]]
    names = np.concatenate([[fold.split.fold] * len(fold.split.test) for fold in folds])
    more = {"fold": names} if folds[0].split.fold else {}
    results.write_predictions(folder, scored, probabilities, dataset.classes, **more)

    results.write_events(folder / "tensorboard", metrics["folds"])

    facts = {name: value for name, _, value in leaves(settings)} | run_folder.versions()
    write_report(
        folder,
        metrics,
        scored,
        probabilities,
        dataset.labels[rows],
        facts | {"device": devices.describe()},
    )


def describe(job: Job, starts: list[Start], splits: list[Split]) -> list[str]:
    settings, dataset, masks = job
    notes = [*dataset.notes, *describe_splits(dataset, splits, settings.split)]
    if random := [
        s.name for s in starts if s.random_seed is not None and s.spec.weights is not None
    ]:
        notes.append(f"These start from random weights, as was asked: {', '.join(random)}.")
    if masks is not None:
        count = masks.any((1, 2)).sum()
        notes.append(f"{count:,} images have a tumour mask, which only training uses.")
    elif settings.train.mask_weight:
        notes.append("The data has no tumour masks, so the mask loss is off.")
    if settings.train.refit or settings.split.inner_folds:
        notes.append(
            "The final networks are refitted on the training and validation rows together."
        )
    return notes


def execute(
    job: Job, starts: list[Start], splits: list[Split], folder: Path, workers: Workers | None
) -> dict[str, Any]:
    (settings, dataset, _), began = job, time.monotonic()
    notes = describe(job, starts, splits)
    sizes = f"{len(dataset.rows):,} images in {len(set(dataset.groups)):,} groups"
    progress.say("\n".join([f"{sizes}; classes: {', '.join(dataset.classes)}.", *notes]))
    if cluster.is_writer():
        results.write_split(folder, dataset, splits)
    for split in splits:
        sizes = ", ".join(f"{len(rows):,} {part}" for part, rows in split.parts().items())
        progress.say(f"{f'Fold {split.fold}' if split.fold else 'Split'}: {sizes}.")
    if workers:
        train_ahead(job, starts, splits, workers)
    folds = []
    for split in splits:
        if len(splits) > 1:
            progress.say(f"Fold {split.fold}.")
        outcome = PIPELINES[settings.pipeline](job, starts, split)
        folds.append(results.calibrated(job, split, outcome))
    metrics = results.run_metrics(job, folds, notes)
    model = package_model(job, folds[0], metrics, run_folder.versions())
    if cluster.is_writer():
        save_model(folder / "model", model)
        write_results(job, folds, metrics, folder)
        store.write_json(folder / "metrics.json", metrics)
    progress.say(f"Trained and scored in {time.monotonic() - began:.0f} s.")
    return metrics


def carry_out(planned: Plan, folder: Path, workers: Workers | None = None) -> dict[str, Any]:
    job, starts, splits, inputs = planned
    settings = job.settings
    with contextlib.ExitStack() as stack:
        if cluster.is_writer():
            stack.enter_context(run_folder.claim(folder, settings, inputs, devices.describe()))
        if cluster.writers_value(run_folder.is_finished(folder)):
            progress.say(f"{folder} already holds this run.")
            return store.read_json(folder / "metrics.json")
        try:
            return execute(job, starts, splits, folder, workers)
        except (MemoryError, jax.errors.JaxRuntimeError) as error:
            if not (isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error)):
                raise
            raise UserError(
                f"Out of memory. Lower --config.train.batch_size from {settings.train.batch_size}, "
                "or --config.data.image_size, and use a new --workdir."
            ) from error


def run(settings: Settings, folder: Path, workers: Workers | None = None) -> dict[str, Any]:
    """Run or resume an experiment, and return its `metrics.json`."""
    if cluster.is_writer():
        run_folder.check_free(folder, settings)
    if notice := devices.idle_gpu_notice():
        progress.say(notice)
    return carry_out(plan(settings, {}), folder, workers)
