"""Many heads of one shape, trained at once on stored features by vmapping the usual step."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from bt_jax.models.layers import Variables
from bt_jax.training import loop, step

WEIGHTS_AT_ONCE = 2**26  # with gradients and Adam's moments, about 1 GiB


@jax.jit(static_argnums=(0, 1))
def train_heads(
    recipe: step.Recipe,
    at_once: int,
    head: Variables,
    hyper: step.Hyperparameters,
    trials: jax.Array,
    features: jax.Array,
    labels: jax.Array,
    epochs: jax.Array,
    validation: loop.Examples,
    key: jax.Array,
) -> jax.Array:
    def run_trial(trial: jax.Array) -> jax.Array:
        rate: Any = trial[0]
        settings = dataclasses.replace(hyper.settings, learning_rate=rate)
        own = hyper._replace(settings=settings, dropout=trial[1])

        def run_step(state: step.TrainState, batch: jax.Array) -> tuple[step.TrainState, None]:
            rows = step.Batch(features[batch], labels[batch])
            return step.train_step(recipe, state, own, rows, key), None

        def run_epoch(
            state: step.TrainState, batches: jax.Array
        ) -> tuple[step.TrainState, jax.Array]:
            state = jax.lax.scan(run_step, state, batches)[0]
            output = recipe.classifier.apply(state.variables(), features[validation.rows]).output
            # Slice by slice even with bags, which is enough to rank heads.
            return state, optax.softmax_cross_entropy_with_integer_labels(
                output.logits, validation.labels
            ).mean()

        losses = jax.lax.scan(run_epoch, step.init(recipe, settings, {"head": head}), epochs)[1]
        return jnp.where(jnp.isnan(losses), jnp.inf, losses).min()

    return jax.lax.map(run_trial, trials, batch_size=at_once)


def screen_heads(
    stage: loop.Stage,
    trials: np.ndarray,
    features: np.ndarray,
    train: loop.Examples,
    validation: loop.Examples,
) -> np.ndarray:
    """The lowest validation loss of each trial, which is a (learning rate, dropout) pair."""
    key = jax.random.key(stage.seed)
    head = stage.recipe.classifier.initial_head(key)
    at_once = int(
        np.clip(WEIGHTS_AT_ONCE // sum(x.size for x in jax.tree.leaves(head)), 1, len(trials))
    )
    epochs = np.stack([loop.batches(stage, train, epoch) for epoch in range(1, stage.epochs + 1)])
    hyper, labels = loop.hyperparameters(stage, train), loop.spread(train, features).labels
    return np.asarray(
        train_heads(
            stage.recipe, at_once, head, hyper, trials, features, labels, epochs, validation, key
        )
    )
