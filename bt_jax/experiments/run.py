"""One run: read, group, split, train, combine, evaluate, save."""

import time
from pathlib import Path
from typing import Any

import numpy as np

from bt_jax import progress, store
from bt_jax.data.dataset import Dataset, build_dataset
from bt_jax.data.listing import Listing
from bt_jax.data.phantoms import phantom_folder
from bt_jax.data.public import DS3_VERSIONS, PUBLIC_SETS, fetch_public
from bt_jax.data.sources import list_source
from bt_jax.data.splits import Split, describe_splits, make_splits
from bt_jax.errors import UserError
from bt_jax.experiments import cost, results, run_folder
from bt_jax.experiments.cvg_net import cvg_net
from bt_jax.experiments.ensemble import ensemble, fine_tune
from bt_jax.experiments.fusion import fusion_svm
from bt_jax.experiments.members import Start, require_weights, resolve_members
from bt_jax.experiments.packaging import package_model
from bt_jax.experiments.stages import Job
from bt_jax.inference.model import save_model
from bt_jax.settings import Settings, leaves
from bt_jax.training import devices

PIPELINES = {
    "ensemble": ensemble,
    "fine_tune": fine_tune,
    "fusion_svm": fusion_svm,
    "cvg_net": cvg_net,
}


def find_data(settings: Settings, starts: list[Start]) -> Listing:
    """List the data. On a CPU, say first how long the run will take."""
    data, split = settings.data, settings.split

    def warn_if_slow(images: int, given_folds: int) -> None:
        folds = 1 if split.test_fold else given_folds * split.use_fold_column or split.folds or 1
        if notice := cost.forecast(settings, starts, images, folds):
            progress.say(notice)

    if settings.is_synthetic:
        progress.say("The data is synthetic: generated head phantoms, not real MRI.")
        return list_source(str(phantom_folder(data.phantom_patients)))
    if data.path:
        listing = list_source(data.path)
        warn_if_slow(len(listing.entries), len({entry.fold for entry in listing.entries} - {""}))
    else:
        warn_if_slow(PUBLIC_SETS[data.name].images, 5 * (data.name == "ds1"))
        listing = list_source(str(fetch_public(data.name)))
    if data.name == "ds3" and (version := DS3_VERSIONS.get(len(listing.entries))):
        note = f"By its {len(listing.entries):,} images, this is version {version} of DS3."
        listing = listing._replace(notes=(note, *listing.notes))
    if split.only_training_folder:
        listing = listing._replace(entries=[e for e in listing.entries if e.published != "test"])
        if not listing.entries:
            raise UserError("split.only_training_folder is set, and there are only test images.")
    return listing


def data_digest(dataset: Dataset) -> str:
    columns = ["path", "label", "group", "patient", "fold", "split", "published"]
    return store.digest(dataset.key, dataset.rows[columns].to_numpy().tolist())


def write_results(
    job: Job, folds: list[results.Fold], metrics: dict, folder: Path, config: dict
) -> None:
    from bt_jax.evaluation.report import write_report  # matplotlib is slow to import

    settings, dataset = job
    rows, methods = results.pool(folds)
    scored, probabilities = dataset.rows.iloc[rows], methods[metrics["method"]]
    names = np.concatenate([[fold.split.fold] * len(fold.split.test) for fold in folds])
    more = {"fold": names} if folds[0].split.fold else {}
    results.write_predictions(folder, scored, probabilities, dataset.classes, **more)

    save_model(folder / "model", package_model(job, folds[0], metrics, config["versions"]))
    results.write_events(folder / "tensorboard", metrics["folds"])

    facts = {name: value for name, _, value in leaves(settings)} | config["versions"]
    write_report(
        folder,
        metrics,
        scored,
        probabilities,
        dataset.labels[rows],
        facts | {"device": config["device"]},
    )


def describe(
    dataset: Dataset, splits: list[Split], settings: Settings, starts: list[Start]
) -> list[str]:
    notes = [*dataset.notes, *describe_splits(dataset, splits, settings.split)]
    if random := [
        s.name for s in starts if s.random_seed is not None and s.spec.weights is not None
    ]:
        notes.append(f"These start from random weights, as was asked: {', '.join(random)}.")
    if settings.train.refit or settings.split.inner_folds:
        notes.append(
            "The final networks are refitted on the training and validation rows together."
        )
    return notes


def run(settings: Settings, folder: Path) -> dict[str, Any]:
    """Run or resume an experiment, and return its `metrics.json`."""
    began = time.monotonic()
    run_folder.check_free(folder, settings)
    starts = resolve_members(settings)
    listing = find_data(settings, starts)
    weights = require_weights(starts)
    dataset = build_dataset(listing, settings.data.skip_unreadable, settings.data.link_figshare)
    splits = make_splits(dataset, settings.split, settings.protocol == "grouped", settings.seed)
    inputs = {"data": data_digest(dataset), "weights": store.digest(weights)}

    with run_folder.claim(folder, settings, inputs, devices.describe()) as config:
        if run_folder.is_finished(folder):
            progress.say(f"{folder} already holds this run.")
            return store.read_json(folder / "metrics.json")
        job, notes = Job(settings, dataset), describe(dataset, splits, settings, starts)
        sizes = f"{len(dataset.rows):,} images in {len(set(dataset.groups)):,} groups"
        progress.say("\n".join([f"{sizes}; classes: {', '.join(dataset.classes)}.", *notes]))
        results.write_split(folder, dataset, splits)
        folds = []
        for split in splits:
            sizes = ", ".join(f"{len(rows):,} {part}" for part, rows in split.parts().items())
            progress.say(f"{f'Fold {split.fold}' if split.fold else 'Split'}: {sizes}.")
            outcome = PIPELINES[settings.pipeline](job, starts, split)
            folds.append(results.calibrated(job, split, outcome))
        metrics = results.run_metrics(job, folds, notes)
        write_results(job, folds, metrics, folder, config)
        store.write_json(folder / "metrics.json", metrics)
        progress.say(f"Finished in {time.monotonic() - began:.0f} s.")
        return metrics
