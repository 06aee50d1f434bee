"""Trained networks, stored stage by stage."""

import contextlib
import dataclasses
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from bt_jax import store
from bt_jax.evaluation.metrics import number
from bt_jax.models.classifier import Classifier
from bt_jax.models.layers import Variables
from bt_jax.models.weights import load_variables, save_variables
from bt_jax.settings import AugmentSettings, TrainSettings
from bt_jax.stages.events import log_epochs
from bt_jax.stages.features import embeddings
from bt_jax.stages.job import Job
from bt_jax.stages.members import Start
from bt_jax.training import cluster, drivers, loop, step
from bt_jax.training.losses import LOSSES
from bt_jax.training.optimizers import OPTIMIZERS

# These decide which stages there are, and nothing within one. Reset, they keep keys from differing.
BETWEEN_STAGES: dict[str, Any] = {
    name: getattr(TrainSettings, name)
    for name in (
        *("head_epochs", "head_learning_rate", "frozen_convolutions", "frozen_share"),
        *("bags", "refit", "precision", "checkpoint_seconds"),
    )
}


class Network(NamedTuple):
    """A member after some stages of training. Its weights stay on disk until they are asked for."""

    start: Start
    classifier: Classifier
    folders: tuple[Path, ...] = ()  # the result of each stage
    is_frozen: bool = True

    def key(self) -> Any:
        if self.folders:
            return self.folders[-1].name
        return self.start.key(), self.classifier.description()

    def own_variables(self) -> Variables:
        """The head's, and the trunk's unless it is frozen."""
        if not self.folders:
            return {"head": self.start.variables("top")}
        return load_variables(self.folders[-1] / "variables.safetensors")

    def variables(self) -> Variables:
        trunk = {"trunk": self.start.variables("trunk")} if self.is_frozen else {}
        return trunk | self.own_variables()

    def stages(self) -> list[dict[str, Any]]:
        """Each stage's `epochs`, with their scores, and its `kept_epoch`."""
        return [store.read_json(folder / "history.json") for folder in self.folders]

    def learned_nothing(self) -> bool:
        """Whether early stopping kept the weights that it started with."""
        return bool(self.folders) and not any(stage["kept_epoch"] for stage in self.stages())

    def epochs(self) -> list[dict[str, float | None]]:
        return [epoch for stage in self.stages() for epoch in stage["epochs"]]


class Order(NamedTuple):
    """One stage to run on one network."""

    job: Job
    network: Network
    stage: loop.Stage
    train: np.ndarray
    validation: np.ndarray | None
    role: str = ""  # among the member's networks, such as "refit"

    def examples(self) -> tuple[loop.Examples, loop.Examples | None]:
        job, train = self.job, self.job.examples(self.train)
        if self.stage.settings.mask_weight and job.masks is not None:
            train = train._replace(masks=job.masks[self.train])
        return train, None if self.validation is None else job.examples(self.validation)

    def key(self) -> Any:
        return self.job.input_key(), self.network.key(), self.stage.key(), self.examples()

    def folder(self) -> Path:
        return store.location("networks", self.key())

    def trained(self) -> Network:
        folders = *self.network.folders, self.folder()
        return self.network._replace(folders=folders, is_frozen=self.stage.recipe.frozen is None)

    def log(self, epochs: list[dict[str, float | None]]) -> None:
        if self.job.events and cluster.is_writer():
            fold = self.job.split.fold and f"fold {self.job.split.fold}"
            name = " ".join(filter(None, (fold, self.network.start.name, self.role)))
            log_epochs(self.job.events / re.sub(r"[^\w.]+", "-", name), epochs)


def untrained(job: Job, start: Start) -> Network:
    return Network(start, start.classifier(job.settings, job.dataset.classes))


def plan_stages(job: Job, start: Start, classifier: Classifier) -> list[loop.Stage]:
    """The head alone, then all layers. A network without published weights is never frozen."""
    train, augment = job.settings.train, job.settings.augment
    loss, optimizer = LOSSES[train.loss], OPTIMIZERS[train.optimizer]
    code = job.code(fulfil, loss, optimizer)
    if not (LOSSES.is_packaged(train.loss) and OPTIMIZERS.is_packaged(train.optimizer)):
        code += step.traced_code(loss, optimizer, classifier.classes)

    slices = 0 if job.bags is None else loop.BAG_SLICES

    def stage(frozen: frozenset[str] | None, **changes: Any) -> loop.Stage:
        augments = frozen is not None or augment.head_stage
        changed = augment if augments else AugmentSettings()
        if job.masks is None or (frozen is None and classifier.pooling != "locate"):
            changes["mask_weight"] = 0.0
        recipe = step.Recipe(classifier, frozen, changed, job.dtype, loss, optimizer, code, slices)
        settings = dataclasses.replace(train, **BETWEEN_STAGES, **changes)
        return loop.Stage(recipe, settings, job.settings.seed)

    fresh = {"learning_rate": train.head_learning_rate, "head_rate_factor": 1.0}
    if start.spec.weights is None:
        return [stage(frozenset(), epochs=train.head_epochs + train.epochs, **fresh)]
    stages = [stage(None, epochs=train.head_epochs, **fresh)] if train.head_epochs else []
    if train.epochs:
        frozen = classifier.leading_layers(train.frozen_convolutions, train.frozen_share)
        stages.append(stage(frozen))
    return stages


def chain(
    job: Job,
    start: Start,
    train: np.ndarray,
    validation: np.ndarray | None,
    role: str = "",
    cuts: Sequence[int] = (),
) -> list[Order]:
    """A network's stages, each of which starts from the last one's result. Nothing is trained.

    With `cuts`, each stage ends at that epoch of its schedule.
    """
    network, orders = untrained(job, start), []
    for index, stage in enumerate(plan_stages(job, start, network.classifier)):
        if cuts:
            settings = dataclasses.replace(stage.settings, patience=0)
            stage = dataclasses.replace(stage, settings=settings, cut_at=cuts[index])
        orders.append(Order(job, network, stage, train, validation, role))
        network = orders[-1].trained()
    return orders


def as_epochs(history: np.ndarray) -> list[dict[str, float | None]]:
    return [dict(zip(loop.HISTORY_COLUMNS, map(number, row), strict=True)) for row in history]


def as_task(order: Order, folder: Path) -> loop.Task:
    job, network, stage = order.job, order.network, order.stage
    start, classifier, runs_backbone = network.start, network.classifier, stage.recipe.runs_backbone
    if network.folders:
        variables = network.variables()
    else:
        variables = {"head": classifier.initial_head(jax.random.key(stage.seed))}
        variables |= {"trunk": start.variables("trunk")} if runs_backbone else {}
    return loop.Task(
        stage,
        variables,
        job.images(classifier) if runs_backbone else embeddings(job, start, classifier),
        *order.examples(),
        checkpoint_folder=folder / "checkpoints",
        checkpoint_seconds=job.settings.train.checkpoint_seconds,
        after_epoch=lambda history: order.log(network.epochs() + as_epochs(history)),
    )


def save_trained(folder: Path, stage: loop.Stage, result: loop.Trained) -> None:
    kept = {"head": result.variables["head"]} if stage.recipe.frozen is None else result.variables
    save_variables(folder / "variables.safetensors", kept)
    history = {"epochs": as_epochs(result.history), "kept_epoch": result.kept_epoch}
    store.write_json(folder / "history.json", history)
    shutil.rmtree(folder / "checkpoints", ignore_errors=True)


def fulfil(orders: Sequence[Order]) -> None:
    """Train those that are not yet stored: one over all devices, or several with one on each."""
    with contextlib.ExitStack() as stack:
        # In one order, so that two processes cannot each hold a lock that the other needs.
        claims = [
            (o, stack.enter_context(cluster.producing("networks", o.key())))
            for o in sorted(orders, key=Order.folder)
        ]
        if wanted := [(order, folder) for order, folder in claims if folder is not None]:
            results = drivers.fit([as_task(*claim) for claim in wanted])
            for (order, folder), result in zip(wanted, results, strict=True):
                save_trained(folder, order.stage, result)


def train_network(orders: Sequence[Order]) -> Network:
    """The network at the end of a `chain`."""
    for order in orders:
        fulfil([order])
    network = orders[-1].trained()
    orders[-1].log(network.epochs())
    return network
