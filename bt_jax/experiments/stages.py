"""Stored stages that the pipelines share: embeddings, trained networks and their outputs."""

import contextlib
import dataclasses
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from bt_jax import progress, store
from bt_jax.data.dataset import Dataset, pixels
from bt_jax.data.splits import indivisible
from bt_jax.evaluation.metrics import number
from bt_jax.experiments.members import Start
from bt_jax.models.classifier import Classifier
from bt_jax.models.head import HeadOutput
from bt_jax.models.layers import Variables
from bt_jax.models.weights import load_variables, save_variables
from bt_jax.settings import AugmentSettings, HeadSettings, Settings
from bt_jax.training import cluster, devices, drivers, forward, loop
from bt_jax.training.step import Recipe


class Job(NamedTuple):
    settings: Settings
    dataset: Dataset
    masks: np.ndarray | None = None  # of the tumours, if the settings use them

    @property
    def dtype(self) -> str:
        return devices.compute_dtype(self.settings.train.precision)

    @property
    def units(self) -> np.ndarray:
        return indivisible(self.dataset, self.settings.protocol == "grouped")

    def images(self, classifier: Classifier) -> np.ndarray:
        return pixels(self.dataset, self.settings.data.crop, classifier.input_size)

    def input_key(self) -> Any:
        return self.dataset.key, self.settings.data.crop, self.dtype, jax.default_backend()

    def examples(self, rows: np.ndarray) -> loop.Examples:
        return loop.Examples(rows, self.dataset.labels[rows])


class Network(NamedTuple):
    """A member after training. Its weights stay on disk until they are asked for."""

    start: Start
    classifier: Classifier
    folders: tuple[Path, ...] = ()  # the result of each stage
    is_frozen: bool = True

    def key(self) -> Any:
        return self.folders[-1].name if self.folders else (self.start.key(), self.classifier)

    def variables(self) -> Variables:
        if not self.folders:
            return {"trunk": self.start.variables("trunk"), "head": self.start.variables("top")}
        trained = load_variables(self.folders[-1] / "variables.safetensors")
        return {"trunk": self.start.variables("trunk")} | trained if self.is_frozen else trained

    def stages(self) -> list[dict[str, Any]]:
        return [store.read_json(folder / "history.json") for folder in self.folders]


def untrained(job: Job, start: Start) -> Network:
    return Network(start, start.classifier(job.settings, len(job.dataset.classes)))


def predicting(job: Job, network: Network) -> Classifier:
    """The classifier as it predicts. Training never sees this, so a change of it trains nothing."""
    return dataclasses.replace(network.classifier, mirrored=job.settings.mirror_at_test)


def embeddings(job: Job, start: Start, classifier: Classifier) -> np.ndarray:
    """The frozen backbone's output for every row. No label, split or seed goes into it."""
    head = HeadSettings(pooling=classifier.pooling)
    extractor = dataclasses.replace(classifier, head=head, classes=0)

    def compute() -> np.ndarray:
        images = job.images(classifier)
        progress.say(f"{start.name}: extracting features from {len(images):,} images")
        return forward.embed(extractor, job.dtype, start.variables("trunk"), images)

    return store.stored_array(
        "features", [job.input_key(), start.key(), extractor], compute, cluster.producing
    )


def plan_stages(job: Job, start: Start, classifier: Classifier) -> list[loop.Stage]:
    """The head alone, then all layers. A network without published weights is never frozen."""
    train, augment = job.settings.train, job.settings.augment
    phases: list[tuple[frozenset[str] | None, int, float]]
    if start.spec.weights is None:
        phases = [(frozenset(), train.head_epochs + train.epochs, train.head_learning_rate)]
    else:
        phases = [(None, train.head_epochs, train.head_learning_rate)]
        if train.epochs:
            leading = classifier.leading_layers(train.frozen_convolutions)
            phases.append((leading, train.epochs, train.learning_rate))
    stages = []
    for frozen, epochs, learning_rate in phases:
        changes = augment if frozen is not None or augment.head_stage else AugmentSettings()
        stages.append(
            loop.Stage(
                Recipe(classifier, frozen, changes, train.optimizer, train.schedule, job.dtype),
                epochs,
                epochs,
                train.batch_size,
                learning_rate,
                train.weight_decay,
                train.label_smoothing,
                train.balance_classes,
                train.patience,
                job.settings.seed,
                0.0 if frozen is None or job.masks is None else train.mask_weight,
            )
        )
    return [stage for stage in stages if stage.epochs]


class Order(NamedTuple):
    """One stage to run on one network."""

    job: Job
    network: Network
    stage: loop.Stage
    train: np.ndarray
    validation: np.ndarray | None

    def examples(self) -> tuple[loop.Examples, loop.Examples | None]:
        job, train = self.job, self.job.examples(self.train)
        if self.stage.mask_weight and job.masks is not None:
            train = train._replace(masks=job.masks[self.train])
        return train, None if self.validation is None else job.examples(self.validation)

    def key(self) -> Any:
        return self.job.input_key(), self.network.key(), self.stage, self.examples()

    def folder(self) -> Path:
        return store.location("networks", self.key())

    def trained(self) -> Network:
        folders = *self.network.folders, self.folder()
        return self.network._replace(folders=folders, is_frozen=self.stage.recipe.frozen is None)


def as_task(order: Order, folder: Path) -> loop.Task:
    job, (start, classifier, *_), stage, *_ = order
    runs_backbone = stage.recipe.runs_backbone
    if order.network.folders:
        variables = order.network.variables()
    else:
        variables = {"head": classifier.initial_head(jax.random.key(stage.seed))}
        variables |= {"trunk": start.variables("trunk")} if runs_backbone else {}
    inputs = job.images(classifier) if runs_backbone else embeddings(job, start, classifier)
    seconds = job.settings.train.checkpoint_seconds
    return loop.Task(stage, variables, inputs, *order.examples(), folder / "checkpoints", seconds)


def save_trained(folder: Path, stage: loop.Stage, result: loop.Trained) -> None:
    kept = {"head": result.variables["head"]} if stage.recipe.frozen is None else result.variables
    save_variables(folder / "variables.safetensors", kept)
    epochs = [
        dict(zip(loop.HISTORY_COLUMNS, map(number, row), strict=True)) for row in result.history
    ]
    store.write_json(folder / "history.json", {"epochs": epochs, "kept_epoch": result.kept_epoch})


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
    for order in orders:
        shutil.rmtree(order.folder() / "checkpoints", ignore_errors=True)


def run_stage(
    job: Job, network: Network, stage: loop.Stage, train: np.ndarray, validation: np.ndarray | None
) -> Network:
    order = Order(job, network, stage, train, validation)
    fulfil([order])
    return order.trained()


def train_network(job: Job, start: Start, train: np.ndarray, validation: np.ndarray) -> Network:
    network = untrained(job, start)
    for stage in plan_stages(job, start, network.classifier):
        network = run_stage(job, network, stage, train, validation)
    return network


def refit_network(job: Job, trials: Sequence[Network], rows: np.ndarray) -> Network:
    """Train afresh on all these rows, for as many epochs as the trials kept."""
    network = Network(trials[0].start, trials[0].classifier)
    kept = np.median([[stage["kept_epoch"] for stage in trial.stages()] for trial in trials], 0)
    for stage, epochs in zip(
        plan_stages(job, network.start, network.classifier), kept, strict=True
    ):
        shortened = dataclasses.replace(stage, epochs=int(np.ceil(epochs)), patience=0)
        network = run_stage(job, network, shortened, rows, None)
    return network


def outputs(job: Job, network: Network, rows: np.ndarray, with_hidden: bool = False) -> HeadOutput:
    classifier = predicting(job, network)

    def fill(folder: Path) -> None:
        inputs = (
            embeddings(job, network.start, classifier)
            if network.is_frozen
            else job.images(classifier)
        )
        output = forward.predict(
            classifier, job.dtype, network.variables(), inputs, rows, with_hidden
        )
        np.save(folder / "logits.npy", output.logits)
        np.save(folder / "hidden.npy", output.hidden if with_hidden else np.zeros((len(rows), 0)))

    inputs = job.input_key(), network.key(), classifier, rows, with_hidden
    folder = store.stored("outputs", inputs, fill, cluster.producing)
    return HeadOutput(np.load(folder / "logits.npy"), np.load(folder / "hidden.npy"))
