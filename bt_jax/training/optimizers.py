"""The update rule, as one optax chain."""

import functools
from collections.abc import Callable
from typing import Any

import optax

from bt_jax.registry import Registry
from bt_jax.settings import TrainSettings

# This step's learning rate → an optax optimiser.
Optimizer = Callable[[Any], optax.GradientTransformation]

OPTIMIZERS = Registry[Optimizer](
    "train.optimizer", adam=optax.adam, sgd=functools.partial(optax.sgd, momentum=0.9)
)

SCHEDULE_STEPS = 1000


def schedule(name: str) -> optax.Schedule:
    """The factor on the learning rate, over `SCHEDULE_STEPS`."""
    if name == "cosine":
        return optax.warmup_cosine_decay_schedule(0.01, 1.0, SCHEDULE_STEPS // 10, SCHEDULE_STEPS)
    if name == "one_cycle":
        return optax.cosine_onecycle_schedule(SCHEDULE_STEPS, 1.0)
    return optax.constant_schedule(1.0)


def chain(
    optimizer: Optimizer, settings: TrainSettings, elapsed: Any
) -> optax.GradientTransformationExtraArgs:
    """The update once the share `elapsed` of a stage is over, for parameters keyed by their paths.

    It is built in each step, so that its rates can be traced, and differ between vmapped runs.
    """
    rate = settings.learning_rate * schedule(settings.schedule)(SCHEDULE_STEPS * elapsed)
    return optax.chain(
        optax.clip_by_global_norm(settings.clip_norm) if settings.clip_norm else optax.identity(),
        optimizer(rate),
        optax.masked(
            optax.add_decayed_weights(-rate * settings.weight_decay),
            lambda parameters: {path: path[-1] == "kernel" for path in parameters},
        ),
        optax.masked(
            optax.scale(settings.head_rate_factor),
            lambda parameters: {path: path[0] == "head" for path in parameters},
        ),
    )
