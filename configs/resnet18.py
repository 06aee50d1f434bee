"""One ResNet18, fine-tuned for six epochs: a strong and cheap baseline.

    python scripts/train.py --config=configs/resnet18.py [--config.data.path=DATA]

Without a path it is cross-validated over DS1's publisher's folds.
"""

from ml_collections import ConfigDict

from bt_jax.recipes import new_config


def get_config(variant: str = "") -> ConfigDict:
    config, _ = new_config("resnet18", variant, ())
    config.pipeline = "fine_tune"
    config.members = ("resnet18",)
    config.data.name = "ds1"
    config.train.update(head_epochs=0, epochs=6, batch_size=32, learning_rate=1e-3)
    config.train.update(schedule="one_cycle", weight_decay=0.05, label_smoothing=0.1)
    config.augment.update(probability=1.0, rotation=10.0, zoom=0.1, shift=0.05)
    config.augment.update(horizontal_flip=True, brightness=(0.85, 1.15))
    return config
