"""One stage of training: epochs, validation, early stopping and checkpoints."""

import contextlib
import dataclasses
import math
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import log_softmax

from bt_jax import progress
from bt_jax.errors import UserError
from bt_jax.models.bag_pooling import bag_logits
from bt_jax.models.layers import Variables
from bt_jax.settings import TrainSettings
from bt_jax.training import checkpoints, cluster, forward, step

HISTORY_COLUMNS = ("train_loss", "train_accuracy", "validation_loss", "validation_accuracy")
BAG_SLICES, LEAST_BAGS = 12, 4  # drawn from each bag in a step; bags in a step
TERMINATED = threading.Event()

compiled_init = jax.jit(step.init, static_argnums=0)


@dataclasses.dataclass(frozen=True)
class Stage:
    recipe: step.Recipe
    settings: TrainSettings  # with this stage's own `epochs` and `learning_rate`
    seed: int
    cut_at: int | None = None  # a refit ends at this epoch of the schedule

    @property
    def epochs(self) -> int:
        return self.settings.epochs if self.cut_at is None else self.cut_at

    @property
    def rate_setting(self) -> str:
        """The name of the setting from which its learning rate came."""
        is_fresh = self.recipe.frozen is None or self.recipe.classifier.spec.weights is None
        return "head_learning_rate" if is_fresh else "learning_rate"

    def key(self) -> Any:
        """All that decides the result, but for the network and the rows."""
        recipe = self.recipe
        shape = recipe.classifier.description(), recipe.frozen, recipe.augment, recipe.dtype
        return shape, recipe.code, self.settings, self.seed, self.cut_at


class Examples(NamedTuple):
    rows: np.ndarray  # (n,) row numbers
    labels: np.ndarray  # (n,): of those rows alone, so that no other label can have any effect
    masks: np.ndarray | None = None  # (n, side, side)
    bags: np.ndarray | None = None  # (n,) numbers, where the labels belong to bags of slices


class Task(NamedTuple):
    stage: Stage
    variables: Variables
    inputs: np.ndarray  # images or stored embeddings, for every row
    train: Examples
    validation: Examples | None
    checkpoint_folder: Path
    checkpoint_seconds: float
    after_epoch: Callable[[np.ndarray], object] | None = None  # given the history so far


class Progress(NamedTuple):
    """All that a checkpoint needs."""

    state: step.TrainState
    history: np.ndarray  # (epochs, HISTORY_COLUMNS); NaN where not reached
    best: Variables  # empty without early stopping
    best_loss: float
    best_epoch: int


class Trained(NamedTuple):
    variables: Variables
    history: np.ndarray  # (epochs run, HISTORY_COLUMNS)
    kept_epoch: int  # from 1; 0 if no epoch did better than the start


def hyperparameters(stage: Stage, train: Examples) -> step.Hyperparameters:
    classes, settings = stage.recipe.classifier.classes, stage.settings
    counts = np.maximum(np.bincount(train.labels, minlength=classes), 1)
    weights = len(train.rows) / (classes * counts) if settings.balance_classes else np.ones(classes)
    steps = len(batches(stage, train, 1)) * settings.epochs
    return step.Hyperparameters(settings, steps, jnp.asarray(weights))


def bag_batches(stage: Stage, train: Examples, epoch: int) -> np.ndarray:
    """(steps, bags × slices) rows. Each bag gives evenly spaced slices, from a random offset."""
    generator, slices = np.random.default_rng([stage.seed, epoch]), stage.recipe.bag_slices
    bag_of_row = np.unique([train.bags, train.labels], axis=1, return_inverse=True)[1].ravel()
    bags = [train.rows[bag_of_row == bag] for bag in range(bag_of_row.max() + 1)]
    at_once = min(max(stage.settings.batch_size // slices, LEAST_BAGS), len(bags))
    steps = math.ceil(max(len(train.rows) / slices, len(bags)) / at_once)
    rounds = math.ceil(steps * at_once / len(bags))
    order = np.concatenate([generator.permutation(len(bags)) for _ in range(rounds)])
    places = (np.arange(slices) + generator.random((steps * at_once, 1))) / slices
    drawn = [
        bags[bag][(len(bags[bag]) * at).astype(int)] for bag, at in zip(order, places, strict=False)
    ]
    return np.reshape(drawn, (steps, -1))


def batches(stage: Stage, train: Examples, epoch: int) -> np.ndarray:
    """(steps, batch) rows. Real rows fill the last batch: padding would skew batch statistics."""
    if stage.recipe.bag_slices:
        return bag_batches(stage, train, epoch)
    size = min(stage.settings.batch_size, len(train.rows))
    order = np.random.default_rng([stage.seed, epoch]).permutation(train.rows)
    return np.resize(order, (math.ceil(len(order) / size), size))


def spread(train: Examples, inputs: np.ndarray) -> step.Batch:
    """Targets for every row. Only training rows have theirs, and only they are ever drawn."""

    def everywhere(values: np.ndarray) -> np.ndarray:
        padded = np.zeros((len(inputs), *values.shape[1:]), values.dtype)
        padded[train.rows] = values
        return padded

    return step.Batch(inputs, *jax.tree.map(everywhere, (train.labels, train.masks)))


@contextlib.contextmanager
def saving_on_sigterm() -> Iterator[None]:
    """Let SIGTERM wait for the next checkpoint, then exit as if it had killed the process."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, lambda *_: TERMINATED.set())
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous or signal.SIG_DFL)
    if TERMINATED.is_set():
        TERMINATED.clear()
        progress.say("Saved on SIGTERM. The same command goes on from here.")
        sys.exit(128 + signal.SIGTERM)


class Run:
    """The books of one task, for a driver that takes the steps.

    All randomness follows from the seed and the step, so a resumed run repeats the unbroken one.
    """

    def __init__(self, task: Task) -> None:
        stage, variables = task.stage, task.variables
        self.task, self.steps = task, len(batches(stage, task.train, 1))
        self.hyper, self.data = hyperparameters(stage, task.train), spread(task.train, task.inputs)
        self.patience = stage.settings.patience
        self.key = np.asarray(jax.random.PRNGKey(stage.seed))  # plain, so that NumPy can stack it
        history = np.full((stage.epochs, len(HISTORY_COLUMNS)), np.nan)
        best, loss = (variables, self.validate(variables)[0]) if self.patience else ({}, math.inf)
        state = compiled_init(stage.recipe, stage.settings, variables)
        start = Progress(state, history, best, loss, 0)
        self.now = cluster.writers_value(checkpoints.restore(task.checkpoint_folder, start))
        self.done, self.saved_at, self.is_stopped = (
            int(self.now.state.step),
            time.monotonic(),
            False,
        )
        name = stage.recipe.classifier.backbone
        title = f"{name}: training {'the head' if stage.recipe.frozen is None else 'all layers'}"
        progress.say(f"{title}, resuming from step {self.done}" if self.done else title)
        self.bar = progress.bar(
            name, total=self.steps * stage.epochs, initial=self.done, unit="step"
        )

    def next_batches(self) -> np.ndarray:
        """The rest of this epoch, or nothing if training is over."""
        stage, epoch = self.task.stage, self.done // self.steps + 1
        has_stalled = self.patience and epoch - self.now.best_epoch > self.patience
        if epoch > stage.epochs or has_stalled or self.is_stopped:
            return np.zeros(0, int)
        return batches(stage, self.task.train, epoch)[self.done % self.steps :]

    def is_due(self) -> bool:
        return (
            TERMINATED.is_set() or time.monotonic() - self.saved_at >= self.task.checkpoint_seconds
        )

    def record(self, state: step.TrainState, count: int) -> None:
        """Take in the state after `count` of the next batches."""
        self.now, self.done = self.now._replace(state=state), self.done + count
        if self.done % self.steps == 0:
            self.now = self.end_epoch(self.done // self.steps)
        self.bar.update(count)
        self.is_stopped = bool(cluster.writers_value(TERMINATED.is_set()))
        if self.is_stopped:
            TERMINATED.set()
        if self.is_due() and cluster.is_writer():
            checkpoints.save(self.task.checkpoint_folder, self.done, self.now)
            self.saved_at = time.monotonic()

    def validate(self, variables: Variables) -> tuple[float, float]:
        if self.task.validation is None:
            return math.nan, math.nan
        recipe, (rows, labels, _, bags) = self.task.stage.recipe, self.task.validation
        logits = forward.predict(
            recipe.classifier, recipe.dtype, variables, self.task.inputs, rows
        ).logits
        logits = logits if bags is None else bag_logits(logits, bags)
        loss = -log_softmax(logits, 1)[np.arange(len(rows)), labels].mean()
        return float(loss), float(np.mean(logits.argmax(1) == labels))

    def end_epoch(self, epoch: int) -> Progress:
        stage, now = self.task.stage, self.now
        history, variables = now.history.copy(), now.state.variables()
        scores = history[epoch - 1]
        scores[:] = *np.asarray(now.state.totals) / self.steps, *self.validate(variables)
        if not np.isfinite(scores[: 2 if self.task.validation is None else 4]).all():
            raise UserError(
                f"The loss of {stage.recipe.classifier.backbone} diverged in epoch {epoch}. "
                f"Lower --config.train.{stage.rate_setting} from {stage.settings.learning_rate:g}."
            )
        if self.task.after_epoch:
            self.task.after_epoch(history[:epoch])
        validated = "" if self.task.validation is None else f", validation {scores[3]:.1%}"
        self.bar.set_postfix_str(f"epoch {epoch}, loss {scores[0]:.3f}{validated}", refresh=False)
        now = now._replace(state=now.state._replace(totals=jnp.zeros(2)), history=history)
        if not self.patience:
            return now._replace(best_epoch=epoch)
        if scores[2] < now.best_loss:
            # Copied, because the next step takes over the state's buffers.
            return now._replace(best=copy(variables), best_loss=scores[2], best_epoch=epoch)
        return now

    def result(self) -> Trained:
        self.bar.close()
        kept = self.now.best if self.patience else self.now.state.variables()
        return Trained(
            jax.device_get(kept),
            self.now.history[: self.done // self.steps],
            int(self.now.best_epoch),
        )


@jax.jit
def copy(variables: Variables) -> Variables:
    return jax.tree.map(jnp.copy, variables)
