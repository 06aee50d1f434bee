"""One stage of training: epochs, validation, early stopping and checkpoints."""

import dataclasses
import math
import time
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import log_softmax

from bt_jax import progress
from bt_jax.errors import UserError
from bt_jax.models.layers import Variables
from bt_jax.training import checkpoints, devices, forward, step

HISTORY_COLUMNS = ("train_loss", "train_accuracy", "validation_loss", "validation_accuracy")
STEPS_IN_FLIGHT = 8

compiled_init = jax.jit(step.init, static_argnums=0)
compiled_step = devices.tuned_jit(static_argnums=0, donate_argnums=1)(step.train_step)


@dataclasses.dataclass(frozen=True)
class Stage:
    recipe: step.Recipe
    epochs: int
    schedule_epochs: int  # the schedule's length, which a refit keeps when it stops sooner
    batch_size: int
    learning_rate: float
    weight_decay: float
    label_smoothing: float
    balance_classes: bool
    patience: int
    seed: int


class Examples(NamedTuple):
    rows: np.ndarray
    labels: np.ndarray  # of those rows alone, so that no other label can have any effect


class Progress(NamedTuple):
    """All that a checkpoint needs."""

    state: step.TrainState
    history: np.ndarray  # (epochs, HISTORY_COLUMNS); NaN where not reached
    best: Variables  # empty without early stopping
    best_loss: float
    best_epoch: int


class Trained(NamedTuple):
    variables: Variables
    history: np.ndarray
    kept_epoch: int


def rates_for(stage: Stage, train: Examples) -> step.Rates:
    classes = stage.recipe.classifier.classes
    counts = np.maximum(np.bincount(train.labels, minlength=classes), 1)
    weights = len(train.rows) / (classes * counts) if stage.balance_classes else np.ones(classes)
    steps = len(batches(stage, train, 1)) * stage.schedule_epochs
    return step.Rates(
        stage.learning_rate, stage.weight_decay, stage.label_smoothing, steps, jnp.asarray(weights)
    )


def batches(stage: Stage, train: Examples, epoch: int) -> np.ndarray:
    """(steps, batch) rows. Real rows fill the last batch: padding would skew batch statistics."""
    size = min(stage.batch_size, len(train.rows))
    order = np.random.default_rng([stage.seed, epoch]).permutation(train.rows)
    return np.resize(order, (math.ceil(len(order) / size), size))


def spread_labels(train: Examples, rows: int) -> np.ndarray:
    """A label for every row. Only training rows have theirs, and only they are ever drawn."""
    labels = np.zeros(rows, np.int32)
    labels[train.rows] = train.labels
    return labels


def fit(
    stage: Stage,
    variables: Variables,
    inputs: np.ndarray,
    train: Examples,
    validation: Examples | None,
    checkpoint_folder: Path,
    checkpoint_seconds: float,
) -> Trained:
    """Train, or go on from the checkpoint. All randomness follows from the seed and the step."""
    recipe, (steps, size) = stage.recipe, batches(stage, train, 1).shape
    rates, key = jax.device_put(rates_for(stage, train)), jax.random.key(stage.seed)
    # All rows go to the device, so that every split shares one compiled step.
    labels = spread_labels(train, len(inputs))
    resident = jax.device_put((inputs, labels)) if devices.fits_on_device(inputs) else None

    def advance(state: step.TrainState, batch: np.ndarray) -> step.TrainState:
        if resident is not None:
            return compiled_step(recipe, state, rates, *resident, batch, key)
        return compiled_step(
            recipe, state, rates, inputs[batch], labels[batch], np.arange(size), key
        )

    def validate(variables: Variables) -> tuple[float, float]:
        if validation is None:
            return math.nan, math.nan
        output = forward.predict(
            recipe.classifier, recipe.dtype, variables, inputs, validation.rows
        )
        scores = log_softmax(output.logits, 1)[np.arange(len(output.logits)), validation.labels]
        return -float(scores.mean()), float(np.mean(output.logits.argmax(1) == validation.labels))

    def end_epoch(now: Progress, epoch: int) -> Progress:
        history, variables = now.history.copy(), now.state.variables()
        history[epoch - 1] = *np.asarray(now.state.totals) / steps, *validate(variables)
        if not np.isfinite(history[epoch - 1, : 2 if validation is None else 4]).all():
            setting = "head_learning_rate" if recipe.frozen is None else "learning_rate"
            raise UserError(
                f"The loss of {recipe.classifier.backbone} diverged in epoch {epoch}. "
                f"Lower --config.train.{setting} from {stage.learning_rate:g}."
            )
        now = now._replace(state=now.state._replace(totals=jnp.zeros(2)), history=history)
        if not stage.patience:
            return now._replace(best_epoch=epoch)
        if (loss := history[epoch - 1, 2]) < now.best_loss:
            # Copied, because the next step takes over the state's buffers.
            return now._replace(best=copy(variables), best_loss=loss, best_epoch=epoch)
        return now

    history = np.full((stage.epochs, len(HISTORY_COLUMNS)), np.nan)
    best, loss = (variables, validate(variables)[0]) if stage.patience else ({}, math.inf)
    start = Progress(compiled_init(recipe, variables), history, best, loss, 0)
    now = checkpoints.restore(checkpoint_folder, start)
    now, saved_at = now._replace(state=jax.device_put(now.state)), time.monotonic()
    done, title = int(now.state.step), recipe.classifier.backbone
    del start
    if done:
        progress.say(f"{title}: resuming from step {done}")
    title += " head" if recipe.frozen is None else " all layers"

    with progress.bar(title, total=steps * stage.epochs, initial=done, unit="step") as bar:
        for epoch in range(done // steps + 1, stage.epochs + 1):
            if stage.patience and epoch - now.best_epoch > stage.patience:
                break
            for batch in batches(stage, train, epoch)[done % steps :]:
                now, done = now._replace(state=advance(now.state, batch)), done + 1
                if done % STEPS_IN_FLIGHT == 0:
                    now.state.step.block_until_ready()
                if done % steps == 0:
                    now = end_epoch(now, epoch)
                    accuracy = now.history[epoch - 1, 3]
                    bar.set_postfix_str(f"epoch {epoch}, validation {accuracy:.1%}", refresh=False)
                bar.update()
                if time.monotonic() - saved_at >= checkpoint_seconds:
                    checkpoints.save(checkpoint_folder, done, now)
                    saved_at = time.monotonic()
    kept = now.best if stage.patience else now.state.variables()
    return Trained(jax.device_get(kept), now.history[: done // steps], int(now.best_epoch))


@jax.jit
def copy(variables: Variables) -> Variables:
    return jax.tree.map(jnp.copy, variables)
