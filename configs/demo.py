"""The ensemble pipeline, fine-tuning included, on synthetic head phantoms.

    python scripts/train.py --config=configs/demo.py

It downloads no data, only two small pretrained networks. Its scores say nothing about real MRI.
"""

from ml_collections import ConfigDict

from bt_jax.recipes import new_config


def get_config(variant: str = "") -> ConfigDict:
    config, _ = new_config("demo", variant, ())
    config.data.update(name="phantoms", image_size=64)
    config.split.validation_fraction = 0.2
    config.members = ("resnet18", "mobilenetv2_100")
    config.train.update(batch_size=16, head_epochs=5, head_learning_rate=3e-3, label_smoothing=0.05)
    config.train.update(epochs=5, learning_rate=5e-4, schedule="cosine", patience=3)
    config.augment.update(probability=1.0, rotation=10.0, zoom=0.05, horizontal_flip=True)
    return config
