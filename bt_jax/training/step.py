"""The train step: a pure function of state, data and a key."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax.traverse_util import flatten_dict, unflatten_dict

from bt_jax import programs
from bt_jax.data.augment import augment, without_lighting
from bt_jax.errors import UserError
from bt_jax.models.bag_pooling import top_k
from bt_jax.models.classifier import Classifier, Training
from bt_jax.models.layers import Variables
from bt_jax.settings import AugmentSettings, TrainSettings
from bt_jax.training import optimizers
from bt_jax.training.losses import Loss, healthy_loss, mask_loss, patch_loss, pointed_logits

Flat = dict[tuple[str, ...], jax.Array]  # keyed by part, collection, layer and tensor

# The other settings are traced, so that they can change without compiling again.
STATIC = ["optimizer", "loss", "schedule", "precision", "bags", "clip_norm", "weight_averaging"]
jax.tree_util.register_dataclass(
    TrainSettings,
    [field.name for field in dataclasses.fields(TrainSettings) if field.name not in STATIC],
    STATIC,
)


@dataclasses.dataclass(frozen=True)
class Recipe:
    """What shapes the compiled step."""

    classifier: Classifier
    frozen: frozenset[str] | None  # layers of the trunk; None is all of them
    augment: AugmentSettings
    dtype: str
    loss: Loss
    optimizer: optimizers.Optimizer
    code: str = ""  # a hash of the step's code, so that `jit` notices an edit
    bag_slices: int = 0  # a batch is bags of this many slices, one after another; 0 without bags

    @property
    def runs_backbone(self) -> bool:
        """If not, the head trains on stored embeddings."""
        return self.frozen is not None or self.augment.probability > 0


class Hyperparameters(NamedTuple):
    """A stage's settings, and what follows from its rows."""

    settings: TrainSettings
    total_steps: int  # the schedule's length
    class_weights: Any  # (classes,)
    dropout: jax.Array | None = None  # (): in place of the head's own rate


class Batch(NamedTuple):
    inputs: Any  # (n, size, size) grey pixels, or (n, values) stored embeddings
    labels: Any  # (n,) class numbers
    masks: Any = None  # (n, any, any) uint8: the tumours, and black where there is no mask


class TrainState(NamedTuple):
    step: jax.Array  # (): steps taken
    trained: Flat  # the parameters that get gradients
    kept: Flat  # frozen parameters, and all batch statistics
    average: Flat  # of the trained parameters and the statistics; empty without weight averaging
    moments: optax.OptState
    totals: jax.Array  # (2,): loss and accuracy, summed over this epoch's steps

    def variables(self) -> Variables:
        """Those to predict with."""
        return unflatten_dict(self.trained | self.kept | self.average)


def traced_code(loss: Loss, optimizer: optimizers.Optimizer, classes: int) -> str:
    """A hash of what a user's loss and optimiser compute, whatever they read to do so."""

    def one_step(logits: jax.Array, targets: jax.Array, rate: jax.Array) -> Any:
        if loss(logits, targets).shape != logits.shape[:1]:
            raise UserError("A loss must give one number for each row of its logits.")
        path, rule = ("head", "params", "output", "kernel"), optax.chain(optimizer(rate))
        start: Flat = {path: logits}
        return descend(lambda x: (loss(x[path], targets).mean(), ()), rule, start, rule.init(start))

    logits = jnp.zeros((3, classes))
    return programs.of_function(one_step, logits, logits, jnp.zeros(()))


def descend(
    objective: Callable, rule: optax.GradientTransformationExtraArgs, trained: Flat, moments: Any
) -> tuple[Any, Any, Any]:
    """The parameters and moments after one update, and what `objective` gave before it."""
    result, gradients = jax.value_and_grad(objective, has_aux=True)(trained)
    # Line searches and Polyak's step size ask for these.
    extras = {"value": result[0], "grad": gradients, "value_fn": lambda x: objective(x)[0]}
    updates, moments = rule.update(gradients, moments, trained, **extras)
    return optax.apply_updates(trained, updates), moments, result


def init(recipe: Recipe, settings: TrainSettings, variables: Variables) -> TrainState:
    """The state before the first step."""

    def is_trained(part: str, collection: str, layer: str, *_: str) -> bool:
        is_free = part == "head" or (recipe.frozen is not None and layer not in recipe.frozen)
        return collection == "params" and is_free

    flat = flatten_dict(variables)
    trained = {key: value for key, value in flat.items() if is_trained(*key)}
    kept = {key: value for key, value in flat.items() if key not in trained}
    moving = {key: x for key, x in flat.items() if key in trained or key[1] == "batch_stats"}
    average = jax.tree.map(jnp.copy, moving) if settings.weight_averaging else {}
    moments = optimizers.chain(recipe.optimizer, settings, 0.0).init(trained)
    return TrainState(jnp.zeros((), jnp.int32), trained, kept, average, moments, jnp.zeros(2))


def batch_loss(
    recipe: Recipe, variables: Variables, hyper: Hyperparameters, batch: Batch, key: jax.Array
) -> tuple[jax.Array, tuple[jax.Array, Flat]]:
    """The loss, and beside it the accuracy and the new batch statistics."""
    classifier, settings, (inputs, labels, masks) = recipe.classifier, hyper.settings, batch
    augment_key, dropout_key = jax.random.split(key)
    if inputs.ndim == 3 and recipe.augment.probability:
        inputs = augment(inputs, augment_key, recipe.augment)
        if masks is not None:
            masks = augment(masks, augment_key, without_lighting(recipe.augment))
    training = Training(dropout_key, recipe.frozen, hyper.dropout)
    output, feature_map, statistics = classifier.apply(variables, inputs, recipe.dtype, training)

    logits, penalty = output.logits, output.penalty
    if masks is not None and output.patches is not None:
        background = classifier.background
        logits = pointed_logits(output.patches, masks, labels, background)[:, : classifier.classes]
        penalty += settings.mask_weight * patch_loss(output.patches, masks, labels, background)
        penalty += settings.healthy_weight * healthy_loss(output.patches, masks, background)
    elif masks is not None:
        penalty += settings.mask_weight * mask_loss(feature_map, masks)
    answers = output.logits
    if size := recipe.bag_slices:
        logits = answers = top_k(answers.reshape(-1, size, classifier.classes))
        labels = labels[::size]
    targets = jax.nn.one_hot(labels, classifier.classes)
    losses = recipe.loss(logits, optax.smooth_labels(targets, settings.label_smoothing))
    loss = (losses * hyper.class_weights[labels]).mean() + penalty
    return loss, ((answers.argmax(1) == labels).mean(), flatten_dict(statistics))


def train_step(
    recipe: Recipe, state: TrainState, hyper: Hyperparameters, batch: Batch, key: jax.Array
) -> TrainState:
    """One update. `key` is the stage's own, and the step's number is folded into it."""

    def objective(trained: Flat) -> tuple[jax.Array, tuple[jax.Array, Flat]]:
        variables = unflatten_dict(trained | state.kept)
        return batch_loss(recipe, variables, hyper, batch, jax.random.fold_in(key, state.step))

    rule = optimizers.chain(recipe.optimizer, hyper.settings, state.step / hyper.total_steps)
    trained, moments, result = descend(objective, rule, state.trained, state.moments)
    loss, (accuracy, statistics) = result
    kept = state.kept | statistics

    # Until the decay takes over, this is the plain mean of the steps so far.
    share = jnp.maximum(1 - hyper.settings.weight_averaging, 1 / (state.step + 1))
    latest = {key: x for key, x in (trained | kept).items() if key in state.average}
    average: Any = optax.incremental_update(latest, state.average, share)
    totals = state.totals + jnp.stack([loss, accuracy])
    return TrainState(state.step + 1, trained, kept, average, moments, totals)
