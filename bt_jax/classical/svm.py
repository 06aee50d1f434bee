"""Cross-validated linear SVMs over feature masks, as `sklearn.svm.SVC(kernel="linear")` fits them.

Soft margin, hinge loss, a bias, and one-vs-one votes. A held-out row has no part in its fold's
problems, and nothing is scaled or carried between folds, so it cannot affect its own prediction.
"""

import functools
import itertools
import math
import warnings
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from bt_jax.classical import dual
from bt_jax.errors import UserError
from bt_jax.host import as_numbers, is_concrete, usable_cores

MAX_ROWS = 30_000  # the Gram matrix then takes 3.6 GB
GRAM_BLOCKS = 4
WIDTH_SHARES = (0.3, 0.55, 0.75, 1.0)
CPU_BYTES = 4 * 2**30  # for the masks that are solved at once


class ConvergenceWarning(RuntimeWarning):
    """A solve stopped at the limit on rounds."""


class Problem(NamedTuple):
    """Rows are sorted by class, so that a pair's part of a Gram row is two runs of one length."""

    features: jax.Array  # with a few rows of padding
    labels: jax.Array
    pairs: jax.Array  # (pairs, 2) classes
    starts: jax.Array  # (pairs, 2): where the two runs begin
    signs: jax.Array  # (pairs, folds, both runs): ±1 for the rows trained on, else 0
    held_out: jax.Array  # (folds, rows) booleans
    place_of_row: jax.Array


class Solution(NamedTuple):
    """Each field has one entry for each mask."""

    accuracy: jax.Array  # (masks,), pooled over all rows
    converged: jax.Array  # (masks,) booleans
    predictions: jax.Array  # (masks, rows): indices into the sorted distinct labels


def prepare(features: ArrayLike, labels: ArrayLike, fold_of_row: ArrayLike) -> Problem:
    if not is_concrete(labels, fold_of_row):
        raise UserError("Labels and folds decide the shapes, so under jit they must be constants.")
    values, labels, fold_of_row = (
        jnp.asarray(as_numbers(features, "The features"), float),
        np.asarray(labels),
        np.asarray(fold_of_row),
    )
    if values.ndim != 2 or not labels.shape == fold_of_row.shape == values.shape[:1]:
        raise UserError(
            "Features must be (rows, features), and labels and folds (rows,), "
            f"not {values.shape}, {labels.shape} and {fold_of_row.shape}."
        )
    if len(labels) > MAX_ROWS:
        raise UserError(f"{len(labels):,} rows are past the SVM's limit of {MAX_ROWS:,}.")
    if is_concrete(values) and not np.isfinite(values).all():
        raise UserError("The features hold NaN or infinity.")
    (classes, labels), (folds, fold_of_row) = (
        np.unique(x, return_inverse=True) for x in (labels, fold_of_row)
    )
    if len(classes) < 2 or len(folds) < 2:
        raise UserError("Cross-validation needs at least two classes and two folds.")

    order, counts = np.argsort(labels, kind="stable"), np.bincount(labels)
    labels, held_out = labels[order], fold_of_row[order] == np.arange(len(folds))[:, None]
    pairs = np.array(list(itertools.combinations(range(len(classes)), 2)))
    starts = np.minimum(counts.cumsum() - counts, len(labels) - counts.max())[pairs]
    runs = starts[..., None] + np.arange(counts.max())
    signs = ((labels[runs] == pairs[..., None]) * [[1.0], [-1.0]]).reshape(len(pairs), 1, -1)
    signs = signs * ~held_out[:, runs.reshape(len(pairs), -1)].swapaxes(0, 1)
    # The bias absorbs any shift, so centring changes no solution. It only saves precision.
    values = jnp.pad((values - values.mean(0))[order], ((0, -len(labels) % GRAM_BLOCKS), (0, 0)))
    return Problem(
        values, *map(jnp.asarray, (labels, pairs, starts, signs, held_out, order.argsort()))
    )


def masked_gram(width: int, features: jax.Array, mask: jax.Array) -> jax.Array:
    """XXᵀ over the masked columns, of which there are at most `width`."""
    columns = jnp.argsort(~mask)[:width]
    blocks = jnp.split(features[:, columns] * mask[columns], GRAM_BLOCKS)

    @functools.cache
    def product(i: int, j: int) -> jax.Array:
        return product(j, i).T if i > j else jnp.matmul(blocks[i], blocks[j].T, precision="highest")

    return jnp.block([[product(i, j) for j in range(GRAM_BLOCKS)] for i in range(GRAM_BLOCKS)])


def predict_held_out(
    problem: Problem, gram: jax.Array, C: jax.Array, in_step: bool
) -> tuple[jax.Array, jax.Array]:
    """Each sorted row's class, and whether all solves converged."""
    pairs, folds, length = problem.signs.shape
    diagonal = gram.diagonal()

    def solve(arguments: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, ...]:
        starts, signs = arguments
        rows = (starts[:, None] + jnp.arange(length // 2)).ravel()

        def gram_row(i: jax.Array) -> jax.Array:
            runs = [lax.dynamic_slice(gram, (rows[i], starts[n]), (1, length // 2)) for n in (0, 1)]
            return jnp.concatenate(runs, 1)[0]

        beta, bias, converged = dual.solve(gram_row, diagonal[rows], signs, C)
        return jnp.zeros(len(gram)).at[rows].add(beta), bias, converged

    # An accelerator steps all problems together. On a CPU the easy ones would wait for the hardest.
    arguments = problem.starts.repeat(folds, 0), problem.signs.reshape(-1, length)
    beta, bias, converged = jax.vmap(solve)(arguments) if in_step else lax.map(solve, arguments)
    scores = jnp.matmul(beta, gram, precision="highest")[:, : len(problem.labels)] + bias[:, None]
    wins = ((scores > 0).reshape(pairs, folds, -1) & problem.held_out).any(1)
    winners = jnp.where(wins, problem.pairs[:, :1], problem.pairs[:, 1:])
    classes = math.isqrt(2 * pairs) + 1
    return jax.nn.one_hot(winners, classes).sum(0).argmax(1), converged.all()  # ties as in libsvm


@jax.jit(static_argnames="at_once")
def score_masks(problem: Problem, masks: jax.Array, C: jax.Array, at_once: int) -> Solution:
    # Shapes must be fixed, so the narrowest of a few widths that holds every mask is chosen.
    widths = np.unique(np.ceil(np.array(WIDTH_SHARES) * masks.shape[1]).astype(int))
    grams = [functools.partial(masked_gram, int(width)) for width in widths]
    choice = jnp.searchsorted(jnp.asarray(widths), masks.sum(1).max())

    def score(mask_and_c: tuple[jax.Array, jax.Array]) -> Solution:
        gram = lax.switch(choice, grams, problem.features, mask_and_c[0])
        predictions, converged = predict_held_out(problem, gram, mask_and_c[1], at_once > 0)
        return Solution(
            (predictions == problem.labels).mean(), converged, predictions[problem.place_of_row]
        )

    return lax.map(score, (masks, C), batch_size=min(at_once, len(masks)) or None)


def evaluate(problem: Problem, masks: jax.Array, C: jax.Array) -> Solution:
    """Score the masks in chunks that fit in memory, shared among this host's devices."""
    (rows, width), devices = problem.features.shape, jax.local_devices()
    mask_bytes = 4 * (3 * rows * rows + 2 * rows * width + 32 * problem.signs.size)
    memory = devices[0].memory_stats()
    at_once = max(memory["bytes_limit"] // (2 * mask_bytes), 1) if memory else 0
    if not (is_concrete(problem, masks, C, jnp.zeros(())) and len(masks)):
        return score_masks(problem, masks, C, at_once)

    # On a CPU, XLA runs a loop of small steps on one core, so each core gets masks of its own.
    workers = len(devices) if memory else min(usable_cores(), max(CPU_BYTES // mask_bytes, 1))
    chunks = np.array_split(
        np.arange(len(masks)), min(workers, len(masks)) if memory else len(masks)
    )
    copies = [jax.device_put(problem, device) for device in devices[: len(chunks)]]
    host_masks, host_c = np.asarray(masks), np.asarray(C)

    def score(number: int) -> Solution:
        chunk = chunks[number]
        return jax.device_get(
            score_masks(copies[number % len(copies)], host_masks[chunk], host_c[chunk], at_once)
        )

    with ThreadPoolExecutor(workers) as pool:
        parts = list(pool.map(score, range(len(chunks))))
    return jax.tree.map(lambda *fields: jnp.asarray(np.concatenate(fields)), *parts)


def cross_validate(
    features: ArrayLike, labels: ArrayLike, fold_of_row: ArrayLike, masks: ArrayLike, C: ArrayLike
) -> Solution:
    """Predict each row from the other folds, for (masks, features) and one C for each mask."""
    problem = prepare(features, labels, fold_of_row)
    masks, C = as_numbers(masks, "The masks"), as_numbers(C, "C")
    if is_concrete(C) and not (np.isfinite(C) & np.greater(C, 0)).all():
        raise UserError("C must be positive and finite.")
    masks, C = jnp.asarray(masks, bool), jnp.asarray(C, float)
    if masks.shape[1:] != problem.features.shape[1:] or C.shape not in ((), masks.shape[:1]):
        raise UserError(
            f"Masks must be (masks, {problem.features.shape[1]}) with one C for each, "
            f"not {masks.shape} and {C.shape}."
        )
    return evaluate(problem, masks, jnp.broadcast_to(C, len(masks)))


def warn_unconverged(count: ArrayLike) -> None:
    if count:
        message = f"The SVM did not converge for {count} masks. Lower C, or scale the features."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)


def svm_cv_accuracy(
    features: ArrayLike, labels: ArrayLike, fold_of_row: ArrayLike, masks: ArrayLike, C: ArrayLike
) -> jax.Array:
    """Each mask's accuracy over all rows. A solve that did not converge gives a warning."""
    solution = cross_validate(features, labels, fold_of_row, masks, C)
    unconverged = (~solution.converged).sum()
    if is_concrete(unconverged):
        warn_unconverged(unconverged)
    else:
        jax.debug.callback(warn_unconverged, unconverged)
    return solution.accuracy
