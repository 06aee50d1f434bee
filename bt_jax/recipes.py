"""What the config files share."""

import dataclasses

from ml_collections import ConfigDict

from bt_jax.errors import UserError, suggest
from bt_jax.settings import Settings


def new_config(name: str, variant: str, known: tuple[str, ...]) -> tuple[ConfigDict, set[str]]:
    """Every setting at its default, locked against mistyped names, and the variants asked for."""
    variants = set(filter(None, variant.split(",")))
    for unknown in sorted(variants - set(known)):
        offer = suggest(unknown, known) if known else "It has none."
        raise UserError(f"{name} has no variant {unknown!r}. {offer}")
    config = ConfigDict(dataclasses.asdict(Settings())).lock()
    config.name = f"{name}:{','.join(sorted(variants))}" if variants else name
    config.protocol = "paper" if "paper" in variants else "grouped"
    return config, variants


def pso_ensemble(name: str, variant: str, members: tuple[str, ...]) -> ConfigDict:
    """The ensemble paper's recipe for one of its three data sets (docs/methods/pso_ensemble.md)."""
    config, variants = new_config(name, variant, ("quick", "paper"))
    config.data.name = name
    config.members = members
    config.head.update(units=(256,), dropout=0.3)
    config.train.update(batch_size=16, head_epochs=5, head_learning_rate=1e-3)
    config.train.update(epochs=50, learning_rate=1e-4, patience=10)
    config.pso.update(particles=100, iterations=1000, inertia=0.7, cognitive=1.5, social=1.5)
    config.augment.update(probability=1.0, rotation=15.0, zoom=0.1, shift=0.05)
    config.augment.update(horizontal_flip=True, brightness=(0.8, 1.2))

    if "paper" in variants:
        config.data.crop = "paper"
        config.split.use_fold_column = False
        config.augment.probability = 0.0
        config.train.patience = 0
        config.pso.tolerance = 0.0
    if "quick" in variants:
        config.members = ("resnet18", "mobilenetv2_100", "densenet121")
        # Heads are cheap, so the swarm gets every training row out of fold, not a tenth of them.
        config.split.inner_folds = 4
        config.head.update(standardize=True, input_dropout=0.3, units=(), dropout=0.0)
        config.train.update(batch_size=64, head_epochs=20, head_learning_rate=3e-3, epochs=0)
        config.train.update(schedule="cosine", weight_decay=1.0, patience=0)
        config.augment.probability = 0.0
    return config
