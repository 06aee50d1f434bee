"""Every setting of an experiment, with its default, its meaning and the values that it may take.

Configs hold the same tree as a `ConfigDict`; it becomes these frozen dataclasses at the edge.
"""

import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from bt_jax.errors import UserError, suggest

KINDS: dict[Any, str] = {
    bool: "True or False",
    int: "a whole number",
    float: "a number",
    str: "text",
}


def setting(
    default: Any, meaning: str, *choices: str, least: float = 0, below: float = math.inf
) -> Any:
    facts = {"meaning": meaning, "choices": choices, "least": least, "below": below}
    return dataclasses.field(default=default, metadata=facts)


# fmt: off
@dataclass(frozen=True)
class DataSettings:
    path: str = setting("", "A folder, a zip archive, a label table or `tfds:NAME`.")
    name: str = setting("", "The set to download or generate when there is no path.",
                        "", "ds1", "ds2", "ds3", "crystal_clean", "phantoms")
    crop: str = setting("head", "What is kept of each slice.", "head", "paper", "none")
    image_size: int = setting(0, "Side of the input; 0 is each backbone's own.", below=2049)
    normalization: str = setting(
        "weights", "That of the weights; pixels / 255; that less each image's mean; or a log scale "
                   "on which each image's brain is equally bright.",
        "weights", "unit", "centred", "tissue")
    patient_column: str = setting("", "A table's column of patients, or `none` if it has none.")
    label_column: str = setting("", "A table's column of labels, if its heading is unusual.")
    sequence: tuple[str, ...] = setting(
        (), "Where patients have several sequences, the names of the one to use, or `all`.")
    subgroups: tuple[str, ...] = setting((), "A table's columns whose values are scored apart.")
    skip_unreadable: bool = setting(False, "Go on without files that cannot be read.")
    link_figshare: bool = setting(True, "Group copies of DS1 slices by their patients.")
    phantom_patients: int = setting(30, "Generated patients in each class.", least=3)


@dataclass(frozen=True)
class SplitSettings:
    seed: int = setting(-1, "Seeds the split alone; -1 follows `seed`.", least=-1, below=2**31 - 2)
    test_fraction: float = setting(0.2, "Share of all rows for the test.", least=0.01, below=1)
    validation_fraction: float = setting(
        0.1, "Share of the other rows for validation.", least=0.01, below=1)
    folds: int = setting(0, "Cross-validate over this many folds of our own.")
    use_fold_column: bool = setting(True, "Cross-validate over the data's folds if it has them.")
    folds_as_published: bool = setting(
        False, "Train on relatives of a fold's test rows too, as the literature does. Optimistic.")
    hold_out: str = setting("", "Cross-validate by holding out each value of this column in turn.")
    test_fold: str = setting("", "Run only this fold.")
    inner_folds: int = setting(
        0, "Fit ensemble weights on out-of-fold predictions, then refit the members.")
    develop: bool = setting(
        False, "Leave the test rows out altogether, and score on a share of the others.")
    keep_test_folder: bool = setting(False, "Test on the `Testing/` folder.")
    only_training_folder: bool = setting(False, "Ignore the `Testing/` folder.")
    validate_on_half_of_test: bool = setting(False, "Take validation rows from the test rows.")


@dataclass(frozen=True)
class HeadSettings:
    pooling: str = setting(
        "average", "How the feature map becomes an answer. `locate` classifies each of its patches "
                   "against background.", "average", "flatten", "locate")
    nothing_found: str = setting(
        "notumor", "`locate`: the class of images in which all is background, if the data has one.")
    standardize: bool = setting(False, "Batch-normalise that vector.")
    input_dropout: float = setting(0.0, "Dropout on that vector.", below=1)
    units: tuple[int, ...] = setting((), "Widths of the hidden ReLU layers.", least=1)
    batch_norm: bool = setting(False, "Batch norm after each hidden layer.")
    dropout: float = setting(0.0, "Dropout after each hidden layer.", below=1)
    kernel_l2: float = setting(0.0, "L2 penalty on the hidden layers' kernels.")
    bias_l1: float = setting(0.0, "L1 penalty on their biases.")
    activity_l1: float = setting(0.0, "L1 penalty on their outputs.")


@dataclass(frozen=True)
class AugmentSettings:
    probability: float = setting(0.0, "Chance that an image is changed; 0 is off.", below=1.001)
    head_stage: bool = setting(False, "Augment in the head's stage too, which is much slower.")
    rotation: float = setting(0.0, "Largest rotation, in degrees.")
    shear: float = setting(0.0, "Largest shear, in degrees.", below=90)
    zoom: float = setting(0.0, "Largest change of scale along each axis.", below=1)
    shift: float = setting(0.0, "Largest shift, as a share of the side.", below=1)
    horizontal_flip: bool = setting(False, "Mirror half of the images left to right.")
    vertical_flip: bool = setting(False, "Mirror half of the images top to bottom.")
    brightness: tuple[float, ...] = setting((1.0, 1.0), "Least and greatest factor on the pixels.")
    contrast: float = setting(0.0, "Largest change of contrast.", below=1)
    bias_field: float = setting(0.0, "Deviation of the log of a smooth, uneven gain.")
    gamma: float = setting(0.0, "Largest log of an exponent on the pixels.")
    sharpness: float = setting(0.0, "Largest blur or sharpening; 1 is a full blur.", below=1.001)
    noise: float = setting(0.0, "Largest deviation of noise, as a share of white, on half of them.")
    fill: str = setting("constant", "Black or the edge's value outside.", "constant", "nearest")


@dataclass(frozen=True)
class TrainSettings:
    head_epochs: int = setting(10, "Epochs of the first stage, with the backbone frozen.")
    head_learning_rate: float = setting(1e-3, "Peak learning rate of the first stage.")
    epochs: int = setting(0, "Epochs of the second stage, which trains the backbone too.")
    learning_rate: float = setting(1e-4, "Peak learning rate of the second stage.")
    head_rate_factor: float = setting(1.0, "In that stage, the head's rate over the backbone's.")
    frozen_convolutions: int = setting(
        0, "Leading convolutions and dense layers that stay frozen throughout.")
    frozen_share: float = setting(0.0, "The same, as a share of each member's own.", below=1)
    batch_size: int = setting(16, "Images in one step, over all devices.", least=2)
    optimizer: str = setting("adam", "`adam`, `sgd` (with momentum 0.9), or one of your own.")
    loss: str = setting("cross_entropy", "`cross_entropy`, `focal`, or one of your own.")
    schedule: str = setting("constant", "How the learning rate moves within a stage.",
                            "constant", "cosine", "one_cycle")
    weight_decay: float = setting(0.0, "Decoupled decay of kernels, as in AdamW.")
    clip_norm: float = setting(0.0, "Largest norm of a step's gradients; 0 is no limit.")
    weight_averaging: float = setting(
        0.0, "Keep a moving average of the weights, with this decay for each step; 0 is off, and 1 "
             "is the plain mean.", below=1.0000001)
    label_smoothing: float = setting(0.0, "Share of the target spread over all classes.", below=1)
    balance_classes: bool = setting(False, "Weight the loss so that all classes count alike.")
    patience: int = setting(
        0, "Stop after this many epochs without a lower validation loss, and keep the best "
           "weights; 0 runs every epoch and keeps the last.")
    mask_weight: float = setting(
        0.0, "Weight of a loss that draws the features, or the locating head's map, into the "
             "tumour, where a training image has a mask.")
    healthy_weight: float = setting(
        0.0, "With a locating head and `mask_weight`: weight of a loss that asks for nothing to be "
             "found in the rest of a scan, away from its mask.")
    bags: str = setting(
        "auto", "Give one answer for all slices of a volume or a patient. `auto` is `volumes` "
                "where most slices come from volumes that were labelled as a whole.",
        "auto", "volumes", "patients", "off")
    refit: bool = setting(False, "Train once more on training and validation rows together.")
    precision: str = setting("auto", "`auto` is bfloat16 on TPUs and recent GPUs, else float32.",
                             "auto", "float32", "bfloat16")
    checkpoint_seconds: float = setting(60.0, "Time between checkpoints.")


@dataclass(frozen=True)
class SwarmSettings:
    particles: int = setting(100, "Size of the swarm.", least=2)
    iterations: int = setting(1000, "Most iterations.", least=1)
    inertia: float = setting(0.7, "Share of its velocity that a particle keeps.")
    cognitive: float = setting(1.5, "Pull toward a particle's own best point (c1).")
    social: float = setting(1.5, "Pull toward the swarm's best point (c2).")
    tolerance: float = setting(1e-5, "Ensembles: stop when the proven gap is under this.")
    fitness: str = setting(
        "log_loss", "Ensembles: what the weights optimise. `log_loss`, `macro_f1`, or your own.")
    prior_groups: float = setting(
        0.0, "Grouped ensembles: draw the weights toward the average, by a prior that counts as "
             "this many groups. Every config starts from 20.")


@dataclass(frozen=True)
class FusionSettings:
    folds: int = setting(10, "Folds of the swarm's fitness, and of CVG-Net's table.", least=2)
    patience: int = setting(10, "Generations without a better accuracy before the search ends.")
    max_features: int = setting(0, "Most features that the swarm may keep; 0 is no limit.")


@dataclass(frozen=True)
class SearchSettings:
    enabled: bool = setting(False, "Choose heads, optimisers and the ensemble's members.")
    poolings: tuple[str, ...] = setting(
        ("average", "flatten"), "Poolings to try.", "average", "flatten")
    depths: tuple[int, ...] = setting((1, 2, 3), "Numbers of hidden layers to try.", least=1)
    widths: tuple[int, ...] = setting((64, 128, 256, 512, 1024), "Their widths.", least=1)
    dropouts: tuple[float, ...] = setting(
        (0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6), "Dropout rates.", below=1)
    optimizers: tuple[str, ...] = setting(("adam", "sgd"), "Optimisers to try.")
    learning_rates: tuple[float, ...] = setting((1e-3, 1e-4), "Learning rates to try.")
    repeats: int = setting(5, "Trainings of each backbone, whose mean loss ranks it.", least=1)
    keep: int = setting(5, "Backbones in the ensemble.", least=1)
    budget_minutes: float = setting(0.0, "Start no more trials after this long; 0 is no limit.")


@dataclass(frozen=True)
class Settings:
    name: str = setting("experiment", "Shown in reports, and in the default run folder's name.")
    pipeline: str = setting("ensemble", "What follows the split: `ensemble`, `fine_tune`, "
                                        "`fusion_svm`, `cvg_net`, or one of your own.")
    combiner: str = setting(
        "swarm", "How an ensemble joins its members: `swarm`, `stacking`, or one of your own.")
    protocol: str = setting("grouped", "`paper` splits image by image and fits on test labels "
                                       "where the paper did.", "grouped", "paper")
    seed: int = setting(0, "Seeds training, the swarm and the split.", below=2**31 - 2)
    members: tuple[str, ...] = setting(("resnet18",), "Backbones, each `NAME` or `NAME.TAG`.")
    weight_files: tuple[str, ...] = setting((), "Local checkpoints, each `NAME=FILE`.")
    random_weights: tuple[str, ...] = setting((), "Members with random weights, or `all`.")
    mirror_at_test: bool = setting(
        False, "Predict from the mean of each image's features and its mirror image's.")
    coverage: float = setting(0.95, "How often conformal sets should hold the truth.", below=1)
    positive_class: str = setting(
        "", "Of two classes, the one that sensitivity is about; by default not the healthy one.")
    target_sensitivity: float = setting(
        0.0, "Two classes: fit the threshold that gives this on validation rows.", below=1.001)
    target_specificity: float = setting(0.0, "The same, for specificity.", below=1.001)
    published_accuracy: float = setting(0.0, "The paper's figure, for comparisons.", below=1.001)
    data: DataSettings = DataSettings()
    split: SplitSettings = SplitSettings()
    head: HeadSettings = HeadSettings()
    augment: AugmentSettings = AugmentSettings()
    train: TrainSettings = TrainSettings()
    pso: SwarmSettings = SwarmSettings()
    fusion: FusionSettings = FusionSettings()
    search: SearchSettings = SearchSettings()

    def __post_init__(self) -> None:
        check(self)

    @property
    def split_seed(self) -> int:
        return self.seed if self.split.seed < 0 else self.split.seed

    @property
    def subgroups(self) -> tuple[str, ...]:
        """A column that is held out is scored by its values too."""
        return tuple(dict.fromkeys(filter(None, (*self.data.subgroups, self.split.hold_out))))

    @property
    def takes_bags(self) -> bool:
        return self.protocol == "grouped" and self.pipeline not in ("fusion_svm", "cvg_net")

    @property
    def is_synthetic(self) -> bool:
        return self.data.name == "phantoms" and not self.data.path

    @property
    def prior_groups(self) -> float:
        """`pso.prior_groups`, where it applies."""
        applies = (self.pipeline, self.protocol) == ("ensemble", "grouped")
        return self.pso.prior_groups if applies else 0.0
# fmt: on


def leaves(group: Any, prefix: str = "") -> Iterator[tuple[str, dataclasses.Field, Any]]:
    """Each single setting's dotted name, field and value."""
    for field in dataclasses.fields(group):
        value = getattr(group, field.name)
        if dataclasses.is_dataclass(value):
            yield from leaves(value, f"{prefix}{field.name}.")
        else:
            yield prefix + field.name, field, value


def plain(value: Any) -> Any:
    """Lists as tuples, and NumPy's numbers as Python's."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return tuple(map(plain, value)) if isinstance(value, list | tuple) else value


def from_dict(kind: Any, values: dict[str, Any], prefix: str = "") -> Any:
    """A settings dataclass from nested plain values. Absent ones keep their defaults."""
    types = {field.name: field.type for field in dataclasses.fields(kind)}

    def convert(name: str, value: Any) -> Any:
        if name not in types:
            raise UserError(f"There is no setting {prefix}{name}. {suggest(name, types)}")
        if dataclasses.is_dataclass(types[name]):
            return from_dict(types[name], value, f"{prefix}{name}.")
        return plain(value)

    return kind(**{name: convert(name, value) for name, value in values.items()})


def has_type(value: Any, kind: Any) -> bool:
    if kind not in KINDS:
        return isinstance(value, tuple) and all(has_type(x, kind.__args__[0]) for x in value)
    return isinstance(value, int | float if kind is float else kind)


def check(settings: Settings) -> None:
    for name, field, value in leaves(settings):
        choices, least, below = (field.metadata[fact] for fact in ("choices", "least", "below"))
        if not has_type(value, field.type):
            raise UserError(f"{name} must be {KINDS.get(field.type, 'a tuple')}, not {value!r}.")
        if value == () and name.startswith("search."):
            raise UserError(f"{name} cannot be empty.")
        for item in value if isinstance(value, tuple) else [value]:
            if choices and item not in choices:
                raise UserError(
                    f"{name} cannot be {item!r}. {suggest(item, filter(None, choices))}"
                )
            if isinstance(item, int | float) and not least <= item < below:
                limit = f" and under {below:g}" if below < math.inf else ""
                raise UserError(f"{name} must be at least {least:g}{limit}, not {item}.")
    split, train = settings.split, settings.train
    faults = {
        "members must name at least one backbone.": not settings.members,
        "split.folds and split.inner_folds cannot be 1.": 1 in (split.folds, split.inner_folds),
        "augment.brightness takes two numbers.": len(settings.augment.brightness) != 2,
        "train.head_epochs and train.epochs cannot both be 0.": not train.head_epochs
        + train.epochs,
        "The fusion pipelines take no split.inner_folds, train.refit or search.": (
            settings.pipeline in ("fusion_svm", "cvg_net")
            and (split.inner_folds or train.refit or settings.search.enabled)
        ),
        "split.develop cannot go with split.validate_on_half_of_test.": (
            split.develop and split.validate_on_half_of_test
        ),
        "Give target_sensitivity or target_specificity, not both.": (
            settings.target_sensitivity and settings.target_specificity
        ),
        "split.hold_out makes the folds, so it takes no split.folds.": split.hold_out
        and split.folds,
        "train.bags needs the grouped protocol, and no pipeline that fuses features.": (
            train.bags in ("volumes", "patients") and not settings.takes_bags
        ),
        "head.pooling=locate takes no search, and no pipeline that fuses features.": (
            settings.head.pooling == "locate"
            and (settings.search.enabled or settings.pipeline in ("fusion_svm", "cvg_net"))
        ),
    }
    for message, is_wrong in faults.items():
        if is_wrong:
            raise UserError(message)
