"""What the config files share."""

import dataclasses

from ml_collections import ConfigDict

from bt_jax.errors import UserError, suggest
from bt_jax.settings import Settings

# fmt: off
CANDIDATES = (
    "densenet121", "densenet169", "densenet201", "vgg16", "vgg19", "resnet50", "resnet101",
    "resnet152", "resnetrs50", "resnetrs101", "inception_resnet_v2", "inception_v3", "xception",
    "mobilenetv2_100", "tf_efficientnetv2_b3", "tf_efficientnetv2_s", "tf_efficientnetv2_m",
    "regnetx_008", "regnety_008",
)
# fmt: on


def new_config(name: str, variant: str, known: tuple[str, ...]) -> tuple[ConfigDict, set[str]]:
    """Every setting at its default, locked against mistyped names, and the variants asked for."""
    variants = set(filter(None, variant.split(",")))
    for unknown in sorted(variants - set(known)):
        offer = suggest(unknown, known) if known else "It has none."
        raise UserError(f"{name} has no variant {unknown!r}. {offer}")
    config = ConfigDict(dataclasses.asdict(Settings())).lock()
    config.name = f"{name}:{','.join(sorted(variants))}" if variants else name
    config.protocol = "paper" if "paper" in variants else "grouped"
    config.pso.prior_groups = 20.0  # the setting's own default is that of runs that predate it
    return config, variants


def halve_test_folder(config: ConfigDict) -> None:
    """Train on all of `Training/`, and cut `Testing/` into validation and test."""
    config.split.update(keep_test_folder=True, validate_on_half_of_test=True)


def short_fine_tune(config: ConfigDict) -> None:
    """Six epochs of AdamW in one cycle, with mild augmentation."""
    config.pipeline = "fine_tune"
    config.train.update(head_epochs=0, epochs=6, batch_size=32, learning_rate=1e-3)
    config.train.update(schedule="one_cycle", weight_decay=0.05, label_smoothing=0.1)
    config.augment.update(probability=1.0, rotation=10.0, zoom=0.1, shift=0.05)
    config.augment.update(horizontal_flip=True, brightness=(0.85, 1.15))


def cnn(config: ConfigDict, quick: bool) -> ConfigDict:
    """Our recipe without the locating head, which is faster (docs/methods/best.md)."""
    short_fine_tune(config)
    config.train.mask_weight, config.mirror_at_test = 0.5, True
    if quick:
        config.members, config.train.frozen_convolutions = ("mobilenetv2_100",), 5
    else:
        config.pipeline, config.split.inner_folds = "ensemble", 4
        config.members = ("tf_efficientnetv2_s", "mobilenetv2_100", "densenet121")
        config.train.update(epochs=20, learning_rate=5e-4)
    return config


def best(config: ConfigDict, quick: bool) -> ConfigDict:
    """Find the tumour, then name it (docs/methods/best.md)."""
    config.pipeline, config.members = "fine_tune", ("dinov2_small",)
    config.data.normalization = "tissue"
    config.head.update(pooling="locate", input_dropout=0.1)
    config.train.update(head_epochs=0, epochs=4, batch_size=16, frozen_share=0.51)  # 6 of 12 blocks
    config.train.update(learning_rate=1e-4, head_rate_factor=20.0, schedule="one_cycle")
    config.train.update(weight_decay=0.05, label_smoothing=0.1, clip_norm=2.0, mask_weight=8.0)
    config.augment.update(probability=1.0, rotation=20.0, zoom=0.18, shift=0.06)
    config.augment.update(horizontal_flip=True, brightness=(0.75, 2.2), bias_field=0.15)
    config.augment.update(gamma=0.5, sharpness=1.0, noise=0.03)
    if not quick:
        config.pipeline, config.split.inner_folds = "ensemble", 4
        config.members = ("dinov2_base", "convnext_tiny", "tf_efficientnetv2_s")
        config.train.update(epochs=15, frozen_share=1 / 3, learning_rate=5e-5)
    return config


def pso_ensemble(name: str, variant: str, members: tuple[str, ...]) -> ConfigDict:
    """The ensemble paper's recipe for one of its three data sets (docs/methods/pso_ensemble.md)."""
    config, variants = new_config(name, variant, ("quick", "paper", "search", "best", "cnn"))
    config.data.name = name
    for own, recipe in (("best", best), ("cnn", cnn)):
        if own in variants and variants - {own, "quick"}:
            raise UserError(f"The variant `{own}` is our own recipe, and goes only with `quick`.")
        if own in variants:
            return recipe(config, "quick" in variants)
    config.members = members
    config.head.update(units=(256,), dropout=0.3)
    config.train.update(batch_size=16, head_epochs=5, head_learning_rate=1e-3)
    config.train.update(epochs=50, learning_rate=1e-4, patience=10)
    config.pso.update(particles=100, iterations=1000, inertia=0.7, cognitive=1.5, social=1.5)
    config.augment.update(probability=1.0, rotation=15.0, zoom=0.1, shift=0.05)
    config.augment.update(horizontal_flip=True, brightness=(0.8, 1.2))

    if "search" in variants:
        config.members = CANDIDATES
        config.search.enabled = True
    if "paper" in variants:
        config.data.crop = "paper"
        config.split.use_fold_column = False
        config.augment.probability = 0.0
        config.train.patience = 0
        config.pso.tolerance = 0.0
    if "quick" in variants:
        config.members = ("resnet18", "mobilenetv2_100", "densenet121")
        # Heads are cheap, so the swarm gets every training row out of fold, not a tenth of them.
        config.split.inner_folds = 0 if "paper" in variants else 4
        config.search.update(poolings=("average",), depths=(1, 2), widths=(64, 256), repeats=1)
        config.head.update(standardize=True, input_dropout=0.3)
        config.train.update(batch_size=64, head_epochs=10, epochs=0, patience=0)
        config.train.update(schedule="cosine", weight_decay=1.0, label_smoothing=0.1)
        config.augment.probability = 0.0
    return config
