"""The sentences of a run's report: its verdict, and a methods paragraph to start from."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from bt_jax.evaluation.differences import SIGNIFICANT
from bt_jax.settings import Settings

SET_TITLES = {
    "ds1": "DS1, the Figshare brain tumour set",
    "ds2": "DS2, Sartaj Bhuvaji's set on Kaggle",
    "ds3": "DS3, Masoud Nickparvar's set on Kaggle",
    "crystal_clean": "Crystal Clean, on Kaggle",
    "phantoms": "synthetic phantoms",
}
CROPS = {"head": "cropped to the head", "paper": "cropped to its largest outline", "none": ""}
INTERVALS = (
    "Intervals are 95%, and their variances come from leaving out one group at a time (the "
    "jackknife). Rates have Clopper-Pearson intervals extended to groups, AUCs a milder form of "
    "those, and losses t intervals on the log scale."
)


def listed(names: Iterable[str]) -> str:
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last


def data_name(settings: Settings) -> str:
    """A public set's name, or the end of the path, which says enough and gives away little."""
    if not settings.data.path:
        return SET_TITLES[settings.data.name]
    path = Path(settings.data.path)
    return Path(path.parent.name, path.name).as_posix() if path.suffix else path.name or str(path)


def verdict(methods: list[dict[str, Any]]) -> list[str]:
    """Which baselines the first of the methods beat in accuracy."""
    found: dict[str, list[str]] = {"It beats": [], "It loses to": [], "It cannot be told from": []}
    for method in methods[1:]:
        if method["p_value"] is None or method["p_value"] >= SIGNIFICANT:
            found["It cannot be told from"].append(method["name"])
        else:
            found["It beats" if method["lead"] > 0 else "It loses to"].append(method["name"])
    return [f"{words}: {'; '.join(names)}." for words, names in found.items() if names]


def splitting(metrics: dict[str, Any], settings: Settings) -> str:
    folds = metrics["folds"]
    counts = {part: f"{own['images']:,}" for part, own in folds[0]["counts"].items()}
    parts = f"{counts['train']} for training, {counts['validation']} for validation and "
    parts += f"{counts['test']} for {'development' if metrics['development'] else 'testing'}"
    if len(folds) > 1:
        parts = f"{len(folds)} folds for cross-validation, and the folds' test answers were pooled"
    overlap = metrics["overlap"]["with_relative"]
    leak = f"{overlap:,} test images have" if overlap else "No test image has"
    how = "by group" if settings.protocol == "grouped" else "as the method's paper does"
    return (
        f"The images were split {how}, into {parts}. {leak} a near-copy, or a known slice of the "
        "same patient, in training."
    )


def training(metrics: dict[str, Any], settings: Settings) -> list[str]:
    train, members = settings.train, metrics["folds"][0]["members"]
    networks = listed(f"{member['name']} ({member['start']})" for member in members)
    sentences = [f"The networks were {networks}."]
    if not any(member["stages"] for member in members):
        return [*sentences, "They were not trained further."]
    if settings.search.enabled:
        return [*sentences, "They, their heads and their optimisers were chosen by a search."]
    most = "at most " if train.patience else ""
    stages = []
    if train.head_epochs:
        rate = f"at a peak learning rate of {train.head_learning_rate:g}"
        stages.append(f"for {most}{train.head_epochs} epochs with the backbone frozen, {rate}")
    if train.epochs:
        rate = f"at a peak learning rate of {train.learning_rate:g}"
        stages.append(f"for {most}{train.epochs} epochs with the backbone too, {rate}")
    changes = "random augmentation" if settings.augment.probability else "no augmentation"
    sentences.append(
        f"A new head was trained {', and then '.join(stages)}, with the optimiser "
        f"{train.optimizer}, batches of {train.batch_size}, the loss {train.loss} and {changes}."
    )
    if settings.head.pooling == "locate":
        sentences.append("The head classifies each patch of the image against background.")
    if folds := settings.split.inner_folds:
        sentences.append(f"Out-of-fold answers from {folds} inner folds served as validation.")
    if folds or train.refit:
        sentences.append("The final networks were trained again on all non-test images.")
    return sentences


def methods_paragraph(
    metrics: dict[str, Any], settings: Settings, images: int, groups: int, version: str
) -> str:
    steps = filter(None, ["made grey", "stretched to its full range", CROPS[settings.data.crop]])
    return " ".join(
        [
            f"We used {images:,} MRI slices from {data_name(settings)}, in the classes "
            f"{listed(metrics['classes'])}. Near-copies and slices of one patient were joined into "
            f"{groups:,} groups.",
            splitting(metrics, settings),
            f"Each slice was {', '.join(steps)} and resized.",
            *training(metrics, settings),
            f"The reported method is “{metrics['method']}”, with probabilities calibrated by a "
            "temperature that was fitted on validation images.",
            INTERVALS,
            "Baselines were compared by permutation tests over groups, with Holm's correction.",
            f"The run used bt_jax {version}, with seed {settings.seed}.",
        ]
    )
