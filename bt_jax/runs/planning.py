"""All that comes before training: the data, the starting weights and the splits."""

import dataclasses
import functools
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from bt_jax import identity, progress, store
from bt_jax.data.bags import bag_numbers
from bt_jax.data.dataset import Dataset, build_dataset
from bt_jax.data.listing import Listing
from bt_jax.data.masks import tumour_masks
from bt_jax.data.names import positive_class
from bt_jax.data.phantoms import phantom_folder
from bt_jax.data.public import DS3_VERSIONS, PUBLIC_SETS, fetch_public
from bt_jax.data.sources import list_source
from bt_jax.data.splits import Split, make_splits
from bt_jax.errors import UserError
from bt_jax.inference.combiners import COMBINERS
from bt_jax.pipelines import PIPELINES
from bt_jax.pso.fitness import FITNESSES
from bt_jax.runs import cost, results
from bt_jax.settings import DataSettings, Settings
from bt_jax.stages.job import Job, without_test_answers
from bt_jax.stages.members import Start, require_weights, resolve_members
from bt_jax.training.losses import LOSSES
from bt_jax.training.optimizers import OPTIMIZERS
from bt_jax.training.step import traced_code


@dataclasses.dataclass(frozen=True)
class ReadData:
    dataset: Dataset
    crop: str

    @functools.cached_property
    def masks(self) -> np.ndarray | None:
        """Read on first use, because a run that needs no masks must not fail on a bad one."""
        return tumour_masks(self.dataset, self.crop)


Datasets = dict[tuple[DataSettings, bool], ReadData]


class Plan(NamedTuple):
    settings: Settings
    dataset: Dataset
    masks: np.ndarray | None  # (rows, side, side), if the settings use them
    starts: tuple[Start, ...]
    splits: list[Split]
    inputs: dict[str, str]  # hashes of the data, the starting weights and the code
    bags: np.ndarray | None  # (rows,) numbers, where labels belong to bags of slices

    def jobs(self, events: Path | None = None) -> list[Job]:
        """One for each split. `events` is the folder for TensorBoard."""
        codes: dict[tuple, str] = {}
        jobs = (
            Job(
                self.settings,
                self.dataset,
                self.starts,
                split,
                self.masks,
                events,
                self.bags,
                codes,
            )
            for split in self.splits
        )
        return list(jobs if self.settings.protocol == "paper" else map(without_test_answers, jobs))


def as_read(settings: Settings) -> DataSettings:
    return dataclasses.replace(settings.data, subgroups=settings.subgroups)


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
    if not (data.path or data.name):
        raise UserError("Give the data as --config.data.path=DATA.")
    if data.path:
        listing = list_source(data.path, as_read(settings))
        warn_if_slow(len(listing.entries), len({entry.fold for entry in listing.entries} - {""}))
    else:
        warn_if_slow(PUBLIC_SETS[data.name].images, 5 * (data.name == "ds1"))
        listing = list_source(str(folder := fetch_public(data.name)))
        if (found := len(listing.entries)) != (expected := PUBLIC_SETS[data.name].images):
            note = f"{data.name} should have {expected:,} images, but {folder} holds {found:,}."
            listing = listing._replace(notes=(note, *listing.notes))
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


def named_code(settings: Settings) -> list[Any]:
    """What the settings name besides the backbones. A name that is not registered is an error."""
    optimizers = settings.train.optimizer, *(settings.search.optimizers * settings.search.enabled)
    return [
        PIPELINES[settings.pipeline],
        FITNESSES[settings.pso.fitness],
        None if settings.combiner == "swarm" else COMBINERS[settings.combiner],
        LOSSES[settings.train.loss],
        *(OPTIMIZERS[name] for name in optimizers),
    ]


def code_digests(settings: Settings, starts: tuple[Start, ...]) -> dict[str, str]:
    """Of all the code that decides a run's numbers, from its files to its metrics."""
    backbones = [(s.spec.trunk, s.spec.top, s.spec.normalization, s.input_size) for s in starts]
    around = build_dataset, tumour_masks, make_splits, results.calibrated, results.run_metrics
    digests = {"code": identity.of_code(*around, *named_code(settings), *backbones).digest}
    # Tracing also sees what a user's code reads, but its result holds for one platform alone.
    loss, optimizer = settings.train.loss, settings.train.optimizer
    traced = [start.code for start in starts]
    if not (LOSSES.is_packaged(loss) and OPTIMIZERS.is_packaged(optimizer)):
        traced.append(traced_code(LOSSES[loss], OPTIMIZERS[optimizer], 2))
    platform = f"{jax.default_backend()}, JAX {jax.__version__}"
    return digests | {f"code as traced on {platform}": store.digest(traced)}


def plan(settings: Settings, known: Datasets, given: Dataset | None = None) -> Plan:
    """Everything that can go wrong before training goes wrong here.

    A data set that is read is kept in `known`, so that the trials of a sweep read their files once.
    """
    named_code(settings)
    members, data = resolve_members(settings), settings.data
    source = as_read(settings), settings.split.only_training_folder
    if given is not None:
        known[source] = ReadData(given, data.crop)
    listing = None if source in known else find_data(settings, members)
    starts = require_weights(members)  # before the images are read, which takes longer
    if listing:
        read = build_dataset(listing, data)
        known[source] = ReadData(read, data.crop)
    dataset, is_grouped = known[source].dataset, settings.protocol == "grouped"
    splits = make_splits(dataset, settings.split, is_grouped, settings.split_seed)
    if positive_class(dataset.classes, settings.positive_class) is None and (
        settings.positive_class or settings.target_sensitivity or settings.target_specificity
    ):
        raise UserError("positive_class and a target sensitivity or specificity need two classes.")
    bags = bag_numbers(dataset.rows, settings.train.bags) if settings.takes_bags else None
    masks = known[source].masks if settings.train.mask_weight else None
    images = data_digest(dataset)
    inputs = {
        "columns": store.digest([dataset.column(x).tolist() for x in settings.subgroups]),
        "data": images if masks is None else store.digest(images, masks),
        "images": images,  # by which runs with and without masks can be compared
        "weights": store.digest([start.origin for start in starts]),
    }
    return Plan(
        settings, dataset, masks, starts, splits, inputs | code_digests(settings, starts), bags
    )
