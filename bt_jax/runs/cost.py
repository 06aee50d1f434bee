"""A rough forecast of a run's time and memory."""

import math

import jax

from bt_jax.host import on_cpu, usable_cores
from bt_jax.settings import Settings
from bt_jax.stages.members import Start

# One training image on two recent x86 cores: a part for memory traffic and a part for arithmetic.
SECONDS_AT_224, SECONDS_PER_GIGAMAC = 0.04, 0.03
FORWARD_SHARE = 0.15
TYPICAL_CHANNELS, SECONDS_PER_HEAD_WEIGHT = 1500, 1e-10
GPU_SPEEDUP = 100
# A worker's memory: the process; the compiler's, which grows with the layers; the weights with
# their gradients, moments and checkpoints; and the activations of each pixel in a batch.
PROCESS_BYTES, BYTES_PER_TENSOR, WEIGHT_COPIES, BYTES_PER_PIXEL = 2**30, 2**22, 8, 3500


def image_seconds(start: Start) -> float:
    gigamacs = start.spec.gigamacs * (start.input_size / start.spec.input_size) ** 2
    return SECONDS_AT_224 * (start.input_size / 224) ** 2 + SECONDS_PER_GIGAMAC * gigamacs


def worker_bytes(settings: Settings, start: Start, images: int) -> int:
    """A generous estimate of the memory that a process needs for one of this member's networks."""
    tensors, pixels = jax.tree.leaves(start.variables("trunk")), start.input_size**2
    extracting = PROCESS_BYTES + pixels * images + 2 * sum(tensor.nbytes for tensor in tensors)
    if not passes(settings):
        return extracting
    network = sum(BYTES_PER_TENSOR + WEIGHT_COPIES * tensor.nbytes for tensor in tensors)
    return extracting + network + BYTES_PER_PIXEL * pixels * settings.train.batch_size


def passes(settings: Settings) -> float:
    """Training passes over the data for one member and one split, if no stage stops early."""
    train, augment, split = settings.train, settings.augment, settings.split
    trained = 1 - (1 - 2 * FORWARD_SHARE) * train.frozen_share  # no gradients for the others
    head_passes = (
        train.head_epochs * FORWARD_SHARE * (augment.head_stage and augment.probability > 0)
    )
    fits = split.inner_folds + 1 if split.inner_folds else 1 + train.refit
    return (train.epochs * trained + head_passes) * fits * (1 - split.test_fraction)


def duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("hours", 3600)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{max(seconds / 60, 2):.0f} minutes"


def screening_seconds(settings: Settings, start: Start) -> float:
    """For one training image, over the whole grid of heads."""
    search, side = settings.search, start.input_size // 32
    inputs = sum(TYPICAL_CHANNELS * (side * side if p == "flatten" else 1) for p in search.poolings)
    weights = inputs * sum(search.widths) * len(search.depths)
    heads = len(search.dropouts) * len(search.optimizers) * len(search.learning_rates)
    return settings.train.head_epochs * heads * weights * SECONDS_PER_HEAD_WEIGHT


def forecast(settings: Settings, starts: list[Start], images: int, splits: int) -> str:
    """What a long run will cost, or "" for one that needs no warning."""
    search, lines = settings.search, []
    repeats = search.repeats if search.enabled else 1
    seconds = sum(map(image_seconds, starts)) * (
        FORWARD_SHARE + splits * repeats * passes(settings)
    )
    if search.enabled:
        seconds += splits * sum(screening_seconds(settings, start) for start in starts)
        axes = search.poolings, search.depths, search.widths, search.dropouts, search.optimizers
        heads = math.prod(map(len, axes)) * len(search.learning_rates)
        each = f", in each of {splits} folds" if splits > 1 else ""
        lines.append(
            f"The search screens {heads:,} heads on each of {len(starts)} backbones, then trains "
            f"{len(starts) * repeats} networks{each}. "
            "--config.search.budget_minutes=N cuts it short."
        )
    less, cores = ", less if it stops early" if settings.train.patience else "", usable_cores()
    if on_cpu() and (search.enabled or passes(settings)):
        hint = " For a laptop, use a :quick variant, as in --config=configs/ds3.py:quick."
        lines.append(
            f"No accelerator was found. On {cores} CPU core{'s' if cores > 1 else ''} this run "
            f"takes roughly {duration(images * seconds / (cores / 2) ** 0.7)}{less}."
            f"{'' if 'quick' in settings.name else hint}"
        )
    elif search.enabled:
        lines.append(
            f"On one recent GPU that is roughly {duration(images * seconds / GPU_SPEEDUP)}{less}."
        )
    return "\n".join(lines)
