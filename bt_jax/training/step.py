"""The train step: a pure function of state, data and a key."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax.traverse_util import flatten_dict, unflatten_dict

from bt_jax.data.augment import augment, without_lighting
from bt_jax.models.classifier import Classifier
from bt_jax.models.head import Head
from bt_jax.models.layers import Variables
from bt_jax.settings import AugmentSettings

Flat = dict[tuple[str, ...], jax.Array]  # keyed by part, collection, layer and tensor

SCHEDULE_STEPS = 1000
SCHEDULES = {
    "constant": optax.constant_schedule(1.0),
    "cosine": optax.warmup_cosine_decay_schedule(0.01, 1.0, SCHEDULE_STEPS // 10, SCHEDULE_STEPS),
    "one_cycle": optax.cosine_onecycle_schedule(SCHEDULE_STEPS, 1.0),
}


@dataclasses.dataclass(frozen=True)
class Recipe:
    """What shapes the compiled step."""

    classifier: Classifier
    frozen: frozenset[str] | None  # layers of the trunk; None is all of them
    augment: AugmentSettings
    optimizer: str
    schedule: str
    dtype: str

    @property
    def runs_backbone(self) -> bool:
        """If not, the head trains on stored embeddings."""
        return self.frozen is not None or self.augment.probability > 0


class Rates(NamedTuple):
    """What can change without compiling again."""

    learning_rate: float | jax.Array
    weight_decay: float
    label_smoothing: float
    total_steps: int
    class_weights: jax.Array
    dropout: jax.Array | None = None  # in place of the head's own
    mask_weight: float = 0.0


class Batch(NamedTuple):
    inputs: Any  # images or stored embeddings
    labels: Any
    masks: Any = None  # of the tumours, at any size; black where there is none


class TrainState(NamedTuple):
    step: jax.Array
    trained: Flat  # the parameters that get gradients
    kept: Flat  # frozen parameters, and all batch statistics
    moments: optax.OptState
    totals: jax.Array  # loss and accuracy, summed over this epoch's steps

    def variables(self) -> Variables:
        return unflatten_dict(self.trained | self.kept)


def direction(recipe: Recipe) -> optax.GradientTransformation:
    return optax.scale_by_adam() if recipe.optimizer == "adam" else optax.trace(0.9)


def init(recipe: Recipe, variables: Variables) -> TrainState:
    def is_trained(part: str, collection: str, layer: str, *_: str) -> bool:
        is_free = part == "head" or (recipe.frozen is not None and layer not in recipe.frozen)
        return collection == "params" and is_free

    flat = flatten_dict(variables)
    trained = {key: value for key, value in flat.items() if is_trained(*key)}
    kept = {key: value for key, value in flat.items() if key not in trained}
    moments = direction(recipe).init(trained)
    return TrainState(jnp.zeros((), jnp.int32), trained, kept, moments, jnp.zeros(2))


def mask_loss(feature_map: jax.Array, masks: jax.Array) -> jax.Array:
    """The KL divergence from where the tumour is to where the features' energy is."""
    energy = jnp.square(feature_map.astype(jnp.float32)).mean(-1) + 1e-6
    tumour = jax.image.resize(masks.astype(jnp.float32), energy.shape, "linear")
    tumour /= jnp.maximum(tumour.sum((1, 2), keepdims=True), 1e-6)
    shares = energy / energy.sum((1, 2), keepdims=True)
    return optax.kl_divergence(jnp.log(shares), tumour).sum(1).mean()


def forward(
    recipe: Recipe, variables: Variables, rates: Rates, batch: Batch, key: jax.Array
) -> tuple[jax.Array, jax.Array, Flat]:
    """Logits, penalty and new batch statistics, from images or from stored embeddings."""
    classifier, (inputs, _, masks) = recipe.classifier, batch
    statistics, penalty = {}, jnp.zeros(())
    augment_key, dropout_key = jax.random.split(key)
    if inputs.ndim == 3:
        if recipe.augment.probability:
            inputs = augment(inputs, augment_key, recipe.augment)
        trunk = classifier.spec.trunk.clone(
            training=recipe.frozen is not None, frozen=recipe.frozen or frozenset()
        )
        feature_map, statistics["trunk"] = trunk.apply(
            variables["trunk"],
            classifier.network_input(inputs, recipe.dtype),
            mutable="batch_stats",
            rngs={"dropout": jax.random.fold_in(dropout_key, 1)},
        )
        inputs = classifier.embed(feature_map)
        if masks is not None:
            masks = augment(masks, augment_key, without_lighting(recipe.augment))
            penalty = rates.mask_weight * mask_loss(feature_map, masks)
    assert classifier.head is not None
    output, statistics["head"] = Head(classifier.head, classifier.classes, training=True).apply(
        variables["head"],
        inputs,
        rates.dropout,
        mutable="batch_stats",
        rngs={"dropout": dropout_key},
    )
    return output.logits, penalty + output.penalty, flatten_dict(statistics)


def train_step(
    recipe: Recipe, state: TrainState, rates: Rates, batch: Batch, key: jax.Array
) -> TrainState:
    labels = batch.labels
    targets = jax.nn.one_hot(labels, recipe.classifier.classes)
    targets = optax.smooth_labels(targets, rates.label_smoothing)

    def objective(trained: Flat) -> tuple[jax.Array, tuple[Flat, jax.Array]]:
        variables = state._replace(trained=trained).variables()
        step_key = jax.random.fold_in(key, state.step)
        logits, penalty, statistics = forward(recipe, variables, rates, batch, step_key)
        losses = optax.softmax_cross_entropy(logits, targets) * rates.class_weights[labels]
        loss = losses.mean() + penalty
        return loss, (statistics, jnp.stack([loss, (logits.argmax(1) == labels).mean()]))

    gradients, (statistics, scores) = jax.grad(objective, has_aux=True)(state.trained)
    directions, moments = direction(recipe).update(gradients, state.moments)
    elapsed = state.step / rates.total_steps
    rate = rates.learning_rate * SCHEDULES[recipe.schedule](SCHEDULE_STEPS * elapsed)
    trained = {
        name: value - rate * (directions[name] + (value.ndim > 1) * rates.weight_decay * value)
        for name, value in state.trained.items()
    }
    return TrainState(
        state.step + 1, trained, state.kept | statistics, moments, state.totals + scores
    )
