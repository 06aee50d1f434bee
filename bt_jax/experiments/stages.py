"""Stored stages that the pipelines share: embeddings, trained networks and their outputs."""

import dataclasses
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from bt_jax import progress, store
from bt_jax.data.dataset import Dataset, pixels
from bt_jax.evaluation.metrics import number
from bt_jax.experiments.members import Start
from bt_jax.inference.model import Member
from bt_jax.models.classifier import Classifier
from bt_jax.models.head import HeadOutput
from bt_jax.models.layers import Variables
from bt_jax.models.weights import load_variables, save_variables
from bt_jax.settings import AugmentSettings, HeadSettings, Settings
from bt_jax.training import devices, forward, loop
from bt_jax.training.step import Recipe


class Job(NamedTuple):
    settings: Settings
    dataset: Dataset

    @property
    def dtype(self) -> str:
        return devices.compute_dtype(self.settings.train.precision)

    @property
    def units(self) -> np.ndarray:
        """What no fold may divide: groups, or single images under the paper protocol."""
        groups = self.dataset.groups
        return groups if self.settings.protocol == "grouped" else np.arange(len(groups))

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

    def member(self) -> Member:
        return Member(self.classifier, self.variables())


def embeddings(job: Job, start: Start, classifier: Classifier) -> np.ndarray:
    """The frozen backbone's output for every row. No label, split or seed goes into it."""
    head = HeadSettings(pooling=classifier.pooling)
    extractor = dataclasses.replace(classifier, head=head, classes=0)

    def compute() -> np.ndarray:
        images = job.images(classifier)
        progress.say(f"{start.name}: extracting features from {len(images):,} images")
        return forward.embed(extractor, job.dtype, start.variables("trunk"), images)

    return store.stored_array("features", [job.input_key(), start.key(), extractor], compute)


def plan_stages(job: Job, start: Start, classifier: Classifier) -> list[loop.Stage]:
    """The head alone, then all layers. A network without published weights is never frozen."""
    train, augment = job.settings.train, job.settings.augment
    phases: list[tuple[frozenset[str] | None, int, float]]
    if start.spec.weights is None:
        phases = [(frozenset(), train.head_epochs + train.epochs, train.head_learning_rate)]
    else:
        phases = [(None, train.head_epochs, train.head_learning_rate)]
        if train.epochs:
            frozen = classifier.leading_layers(train.frozen_convolutions)
            phases.append((frozen, train.epochs, train.learning_rate))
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
            )
        )
    return [stage for stage in stages if stage.epochs]


def run_stage(
    job: Job, network: Network, stage: loop.Stage, train: np.ndarray, validation: np.ndarray | None
) -> Network:
    start, classifier, is_frozen = network.start, network.classifier, stage.recipe.frozen is None
    examples = job.examples(train), None if validation is None else job.examples(validation)

    def fill(folder: Path) -> None:
        runs_backbone = not is_frozen or stage.recipe.augment.probability
        if network.folders:
            variables = network.variables()
        else:
            head = classifier.initial_head(jax.random.key(stage.seed))
            variables = {"head": head} | (
                {"trunk": start.variables("trunk")} if runs_backbone else {}
            )
        inputs = job.images(classifier) if runs_backbone else embeddings(job, start, classifier)
        progress.say(f"{start.name}: training {'the head' if is_frozen else 'all layers'}")
        checkpoints, seconds = folder / "checkpoints", job.settings.train.checkpoint_seconds
        result = loop.fit(stage, variables, inputs, *examples, checkpoints, seconds)
        kept = {"head": result.variables["head"]} if is_frozen else result.variables
        save_variables(folder / "variables.safetensors", kept)
        epochs = [
            dict(zip(loop.HISTORY_COLUMNS, map(number, row), strict=True)) for row in result.history
        ]
        store.write_json(
            folder / "history.json", {"epochs": epochs, "kept_epoch": result.kept_epoch}
        )

    folder = store.stored("networks", [job.input_key(), network.key(), stage, examples], fill)
    shutil.rmtree(folder / "checkpoints", ignore_errors=True)
    return Network(start, classifier, (*network.folders, folder), is_frozen)


def train_network(job: Job, start: Start, train: np.ndarray, validation: np.ndarray) -> Network:
    network = Network(start, start.classifier(job.settings, len(job.dataset.classes)))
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
    classifier = network.classifier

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

    folder = store.stored("outputs", [job.input_key(), network.key(), rows, with_hidden], fill)
    return HeadOutput(np.load(folder / "logits.npy"), np.load(folder / "hidden.npy"))
