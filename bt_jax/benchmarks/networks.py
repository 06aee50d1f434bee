"""Training and prediction of a backbone: ours, timm's and Keras's. All weights are random."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from bt_jax.benchmarks import keras_peer, timm_peer
from bt_jax.benchmarks.network_task import AUGMENT, CLASSES, LEARNING_RATE, WEIGHT_DECAY, Task
from bt_jax.benchmarks.timing import Contender, Maker, Work
from bt_jax.models import load_backbone
from bt_jax.models.classifier import Classifier
from bt_jax.models.layers import Variables
from bt_jax.models.spec import network_code
from bt_jax.settings import HeadSettings, TrainSettings
from bt_jax.training import drivers, forward, loop, step
from bt_jax.training.losses import LOSSES
from bt_jax.training.optimizers import OPTIMIZERS

FAMILIES = (
    "resnet50",
    "densenet121",
    "vgg16",
    "inception_v3",
    "xception",
    "mobilenetv2_100",
    "tf_efficientnetv2_s",
    "regnetx_008",
)


def network(task: Task) -> tuple[Classifier, Variables]:
    backbone = load_backbone(task.backbone, random_seed=0)
    spec, code = backbone.spec, network_code(backbone.spec, task.size)
    classifier = Classifier(
        task.backbone, spec, code, task.size, spec.normalization, HeadSettings(), CLASSES
    )
    return classifier, {"trunk": backbone.trunk, "head": classifier.initial_head(jax.random.key(0))}


def train(task: Task) -> Contender:
    """One more epoch of a run, as `train.py` takes it."""
    (classifier, variables), (images, labels) = network(task), task.examples()
    update = LOSSES["cross_entropy"], OPTIMIZERS["adam"]
    recipe = step.Recipe(classifier, frozenset(), AUGMENT, task.dtype, *update)
    rates: dict[str, Any] = {"learning_rate": LEARNING_RATE, "weight_decay": WEIGHT_DECAY}
    stage = loop.Stage(recipe, TrainSettings(epochs=1000, batch_size=task.batch_size, **rates), 0)
    examples, scratch = loop.Examples(np.arange(len(labels)), labels), tempfile.TemporaryDirectory()
    run = loop.Run(loop.Task(stage, variables, images, examples, None, Path(scratch.name), np.inf))
    run.bar.close()
    progress = drivers.steps_on_mesh(run)

    def epoch() -> float:
        done = next(done for done in progress if done % run.steps == 0)
        return float(run.now.history[done // run.steps - 1, 0])

    return epoch


def predict(task: Task) -> Contender:
    (classifier, variables), images = network(task), task.examples()[0]

    def run() -> Any:
        rows = np.arange(len(images))
        return forward.predict(classifier, task.dtype, variables, images, rows).logits

    return run


def network_work(task: Task, training: bool, peers: list[str]) -> Work:
    timm, keras = (peer.train if training else peer.predict for peer in (timm_peer, keras_peer))
    makers: dict[str, Maker] = {
        "timm": partial(timm, task, False),
        "compiled": partial(timm, task, True),
        "keras": partial(keras, task),
    }
    names = {"timm": "timm", "compiled": "timm, torch.compile", "keras": "Keras on JAX"}
    what = f"training at batch {task.batch_size}" if training else "prediction"
    return Work(
        f"{task.backbone}, {what}, {task.images:,} synthetic images, {task.size} px, {task.dtype}",
        task.images,
        "images",
        "the first epoch's loss" if training else "",
        {"bt_jax": partial(train if training else predict, task)}
        | {names[peer]: makers[peer] for peer in peers},
    )
