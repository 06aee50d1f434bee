"""One run, from its plan to its folder: train, combine, evaluate, save."""

import contextlib
import os
import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

from bt_jax import cache, identity, progress, store
from bt_jax.config import Config, load_settings
from bt_jax.data.dataset import Dataset
from bt_jax.errors import UserError
from bt_jax.evaluation.schema import Metrics
from bt_jax.inference.model import Model, save_model
from bt_jax.inference.predictor import Predictor
from bt_jax.pipelines import PIPELINES
from bt_jax.reports.pages import jpeg_uri
from bt_jax.reports.prose import data_name
from bt_jax.runs import files, results, run_folder
from bt_jax.runs.notes import describe
from bt_jax.runs.packaging import package_model
from bt_jax.runs.parallel import Workers, train_ahead
from bt_jax.runs.planning import Plan, data_digest, plan
from bt_jax.runs.record import Run
from bt_jax.settings import Settings, leaves
from bt_jax.training import cluster, devices


def map_drawer(predictor: Predictor, model: Path, folds: np.ndarray) -> Callable | None:
    """Draws a row's map with the networks of its own fold, since the others trained on it."""
    # Across hosts every process must join a forward pass, and only this one is here.
    if not predictor.has_maps or jax.process_count() > 1:
        return None

    def draw(images: Sequence[np.ndarray], positions: Sequence[int]) -> list[str]:
        def fill(folder: Path) -> None:
            sources = np.empty(len(images), object)
            for fold in np.unique(numbers):
                own = np.flatnonzero(numbers == fold).tolist()
                drawn = predictor.of_fold(fold).overlays([images[n] for n in own])
                sources[own] = list(map(jpeg_uri, drawn))
            store.write_json(folder / "pictures.json", sources.tolist())

        numbers, code = folds[list(positions)], identity.of_code(Predictor, jpeg_uri).digest
        inputs = store.file_digest(model / "model.json"), images, numbers, code
        return store.read_json(store.stored("maps", inputs, fill) / "pictures.json")

    return draw


def write_results(
    planned: Plan, folds: list[results.Fold], metrics: Metrics, model: Model, folder: Path
) -> None:
    from bt_jax.reports.report import write_report  # matplotlib is slow to import

    dataset, predictor = planned.dataset, Predictor(model)
    answers = results.pool(dataset, folds)
    names = np.concatenate([[split.fold] * len(split.test) for split in planned.splits])
    more = {"fold": names} if planned.splits[0].fold else {}
    save_model(folder / "model", model)
    files.write_predictions(folder, dataset, answers, dataset.classes, **more)
    files.write_members(folder, dataset, folds)

    facts = {name: value for name, _, value in leaves(planned.settings)} | run_folder.versions()
    facts["device"] = devices.describe()
    numbers = pd.factorize(names)[0]
    write_report(
        folder,
        vars(metrics),
        dataset,
        answers,
        data=data_name(planned.settings),
        facts=facts,
        settings=planned.settings,
        draw=map_drawer(predictor, folder / "model", numbers),
        locates=predictor.locates,
    )
    metrics.save(folder)  # last, because it marks the run as finished


def execute(planned: Plan, folder: Path, workers: Workers | None) -> None:
    dataset, began, notes = planned.dataset, time.monotonic(), describe(planned)
    sizes = f"{len(dataset.rows):,} images in {len(set(dataset.groups)):,} groups"
    progress.say("\n".join([f"{sizes}; classes: {', '.join(dataset.classes)}.", *notes]))
    for split in planned.splits:
        sizes = ", ".join(f"{len(rows):,} {part}" for part, rows in split.parts().items())
        progress.say(f"{f'Fold {split.fold}' if split.fold else 'Split'}: {sizes}.")
    jobs = planned.jobs(events := folder / "tensorboard")
    if cluster.is_writer():
        files.write_split(folder, dataset, planned.splits)
        shutil.rmtree(events, ignore_errors=True)  # an earlier attempt may have had other code
    if workers:
        train_ahead(jobs, workers)
    folds = []
    for job in jobs:
        if len(jobs) > 1:
            progress.say(f"Fold {job.split.fold}.")
        outcome = PIPELINES[job.settings.pipeline](job)
        for note in results.untrained_notes(job, outcome):
            progress.say(note)
            notes.append(note)
        folds.append(results.calibrated(job, outcome))
    metrics = results.run_metrics(dataset, folds, notes)
    model = package_model(folds, metrics, run_folder.versions())
    if cluster.is_writer():
        write_results(planned, folds, metrics, model, folder)
    cluster.writers_value(True)  # the others go on only once the folder is whole
    progress.say(f"Trained and scored in {time.monotonic() - began:.0f} s.")


def carry_out(planned: Plan, folder: Path, workers: Workers | None = None) -> Run:
    settings = planned.settings
    with contextlib.ExitStack() as stack:
        if cluster.is_writer():
            claim = run_folder.claim(folder, settings, planned.inputs, devices.describe())
            stack.enter_context(claim)
        if cluster.writers_value(run_folder.is_finished(folder)):
            version = run_folder.read_config(folder)[1]["versions"]["bt_jax"]
            progress.say(f"{folder} already holds this run, as bt_jax {version} made it.")
            return Run.load(folder)
        try:
            execute(planned, folder, workers)
        except (MemoryError, jax.errors.JaxRuntimeError) as error:
            if not (isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error)):
                raise
            raise UserError(
                f"Out of memory. Lower --config.train.batch_size from {settings.train.batch_size}, "
                "or --config.data.image_size, and use a new --workdir."
            ) from error
    return Run.load(folder)


def run(
    settings: Settings,
    folder: str | os.PathLike | None = None,
    workers: Workers | None = None,
    dataset: Dataset | None = None,
) -> Run:
    """Run or resume an experiment, on `dataset` or else on the data that the settings name."""
    path = Path(folder or run_folder.default_folder(settings, Path("runs"))).expanduser()
    if cluster.is_writer():
        run_folder.check_free(path, settings)
    if notice := devices.idle_gpu_notice():
        progress.say(notice)
    with cache.in_use():
        return carry_out(plan(settings, {}, dataset), path, workers)


def train(
    config: Config,
    data: Dataset | str | os.PathLike | None = None,
    workdir: str | os.PathLike | None = None,
    overrides: Mapping[str, Any] | None = None,
    workers: int = 0,
) -> Run:
    """Train and score a config as `train.py` does, or resume that run, or open it if it is done.

    `config` is a name such as "ds3:quick", a file, or a `ConfigDict`. `data` is a `Dataset` or a
    path, and by default the config's own. `overrides` maps names such as "train.epochs" to values.
    `workers` is the number of networks that a CPU trains at once; 0 is as many as fit.
    """
    changes, dataset = dict(overrides or {}), data if isinstance(data, Dataset) else None
    if dataset is not None:
        changes["data.path"] = f"Dataset {data_digest(dataset)}"
    elif isinstance(data, str | os.PathLike):
        changes["data.path"] = os.fspath(data)
    elif data is not None:
        raise UserError("`data` must be a path or a Dataset. For arrays, use Dataset.from_arrays.")
    return run(load_settings(config, changes), workdir, Workers(None, workers), dataset)
