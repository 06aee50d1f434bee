"""A rough forecast of how long a run takes on a CPU."""

from bt_jax.host import usable_cores
from bt_jax.experiments.members import Start
from bt_jax.settings import Settings

# One training image on two recent x86 cores: a part for memory traffic and a part for arithmetic.
SECONDS_AT_224, SECONDS_PER_GIGAMAC = 0.04, 0.03
FORWARD_SHARE = 0.15


def image_seconds(start: Start) -> float:
    gigamacs = start.spec.gigamacs * (start.input_size / start.spec.input_size) ** 2
    seconds = SECONDS_AT_224 * (start.input_size / 224) ** 2 + SECONDS_PER_GIGAMAC * gigamacs
    return seconds / (usable_cores() / 2) ** 0.7


def passes(settings: Settings) -> float:
    """Training passes over the data for one member and one split, if no stage stops early."""
    train, augment, split = settings.train, settings.augment, settings.split
    head_passes = (
        train.head_epochs * FORWARD_SHARE * (augment.head_stage and augment.probability > 0)
    )
    fits = split.inner_folds + 1 if split.inner_folds else 1 + train.refit
    return (train.epochs + head_passes) * fits * (1 - split.test_fraction)


def duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("hours", 3600)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{max(seconds / 60, 2):.0f} minutes"


def cpu_notice(settings: Settings, starts: list[Start], images: int, splits: int) -> str:
    seconds = images * sum(map(image_seconds, starts)) * (FORWARD_SHARE + splits * passes(settings))
    return (
        f"No accelerator was found. On {usable_cores()} CPU cores this run takes roughly "
        f"{duration(seconds)}{', less if it stops early' * bool(settings.train.patience)}. "
        "For a laptop, add :quick to the config's name, as in --config=configs/ds3.py:quick."
    )
