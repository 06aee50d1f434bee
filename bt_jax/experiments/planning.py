"""All that comes before training: the data, the starting weights and the splits."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np

from bt_jax import progress, store
from bt_jax.data.dataset import Dataset, build_dataset
from bt_jax.data.listing import Listing
from bt_jax.data.masks import tumour_masks
from bt_jax.data.phantoms import phantom_folder
from bt_jax.data.public import DS3_VERSIONS, PUBLIC_SETS, fetch_public
from bt_jax.data.sources import list_source
from bt_jax.data.splits import Split, make_splits
from bt_jax.errors import UserError
from bt_jax.experiments import cost
from bt_jax.experiments.members import Start, require_weights, resolve_members
from bt_jax.experiments.stages import Job
from bt_jax.settings import DataSettings, Settings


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
    job: Job
    starts: list[Start]
    splits: list[Split]
    inputs: dict[str, str]  # hashes of the data and of the starting weights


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


def plan(settings: Settings, known: Datasets) -> Plan:
    """Everything that can go wrong before training goes wrong here.

    The data set is kept in `known`, so that the trials of a sweep read their files once.
    """
    starts, data = resolve_members(settings), settings.data
    source = data, settings.split.only_training_folder
    listing = None if source in known else find_data(settings, starts)
    weights = require_weights(starts)  # before the images are read, which takes longer
    if listing:
        read = build_dataset(listing, data.skip_unreadable, data.link_figshare)
        known[source] = ReadData(read, data.crop)
    dataset = known[source].dataset
    splits = make_splits(dataset, settings.split, settings.protocol == "grouped", settings.seed)
    inputs = {"data": data_digest(dataset), "weights": store.digest(weights)}
    masks = known[source].masks if settings.train.mask_weight else None
    if masks is not None:
        inputs["data"] = store.digest(inputs["data"], masks)
    return Plan(Job(settings, dataset, masks), starts, splits, inputs)
