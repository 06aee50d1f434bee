"""Running a network over many rows, in batches of one shape that are shared among all devices."""

import collections
import functools
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import jax
import numpy as np

from bt_jax import progress
from bt_jax.compiling import tuned_jit
from bt_jax.host import on_cpu
from bt_jax.models.classifier import Classifier
from bt_jax.models.layers import Variables
from bt_jax.training import cluster, devices

BATCHES_IN_FLIGHT = 4


class Prediction(NamedTuple):
    logits: Any = None  # (n, classes)
    features: Any = None  # (n, channels): the feature map's average
    hidden: Any = None  # (n, units): the head's layer before its output
    patches: Any = None  # (n, rows, columns, kinds): a locating head's logits
    feature_map: Any = None  # (n, rows, columns, channels)


def batch_size(inputs: np.ndarray) -> int:
    if inputs.ndim == 2:
        return 256 if inputs.shape[1] < 8192 else 32
    # On a CPU a few images' activations stay in the cache, and a full batch's do not.
    return max(2, 2**17 // inputs[0].size) if on_cpu() else 64


def map_rows(
    function: Callable[[jax.Array], Any], inputs: np.ndarray, rows: np.ndarray, title: str
) -> Any:
    """The pytree that `function` would give for `inputs[rows]`, as NumPy arrays."""
    size, sharding = batch_size(inputs) * jax.device_count(), devices.by_rows()
    waiting: collections.deque = collections.deque()
    results = []
    with progress.bar(title, total=len(rows), unit="image", leave=False, disable=not title) as bar:
        for start in range(0, len(rows), size):
            batch = rows[start : start + size]
            filled = inputs[np.resize(batch, size)]  # repeats fill the last one
            waiting.append(
                function(jax.make_array_from_callback(filled.shape, sharding, filled.__getitem__))
            )
            if len(waiting) > BATCHES_IN_FLIGHT:
                results.append(cluster.fetch(waiting.popleft()))
            bar.update(len(batch))
        results += cluster.fetch(list(waiting))
    return jax.tree.map(lambda *parts: np.concatenate(parts)[: len(rows)], *results)


@tuned_jit(static_argnums=(0, 1))
def embed_batch(
    classifier: Classifier, dtype: str, trunk: Variables, pixels: jax.Array
) -> jax.Array:
    return classifier.embed(classifier.run_trunk(trunk, pixels, dtype)[0])


@tuned_jit(static_argnums=(0, 1))
def predict_batch(
    classifier: Classifier, dtype: str, variables: Variables, inputs: jax.Array
) -> Prediction:
    with jax.default_matmul_precision("highest"):  # so that in float32 a GPU answers as a CPU does
        output, maps, _ = classifier.apply(variables, inputs, dtype)
    maps = maps.astype("float32")
    return Prediction(output.logits, maps.mean((1, 2)), output.hidden, output.patches, maps)


def embed(classifier: Classifier, dtype: str, trunk: Variables, images: np.ndarray) -> np.ndarray:
    """(rows, size, size) images → (rows, values): what the head takes."""
    run = functools.partial(embed_batch, classifier, dtype, devices.replicate(trunk))
    return map_rows(run, images, np.arange(len(images)), classifier.backbone)


def predict(
    classifier: Classifier,
    dtype: str,
    variables: Variables,
    inputs: np.ndarray,
    rows: np.ndarray,
    wanted: Collection[str] = ("logits",),
    title: str = "",
) -> Prediction:
    """From images or from stored embeddings. The fields that are not `wanted` are None."""
    variables = devices.replicate(variables)

    def run(batch: jax.Array) -> Prediction:
        prediction = predict_batch(classifier, dtype, variables, batch)
        return Prediction(**{name: getattr(prediction, name) for name in wanted})

    return map_rows(run, inputs, rows, title)
