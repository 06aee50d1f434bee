"""VGG16 fine-tuned in two stages, on DS3.

    python scripts/train.py --config=configs/vgg16_finetune.py[:quick,paper]

First the head alone, then all but the first ten Keras layers, which hold seven convolutions.
"""

from ml_collections import ConfigDict

from bt_jax.recipes import halve_test_folder, new_config


def get_config(variant: str = "") -> ConfigDict:
    config, variants = new_config("vgg16_finetune", variant, ("quick", "paper"))
    config.update(pipeline="fine_tune", members=("vgg16",), published_accuracy=0.9924)
    config.data.update(name="ds3", image_size=224)
    config.head.update(pooling="flatten", units=(256,))
    config.train.update(batch_size=32, head_epochs=50, head_learning_rate=1e-3, patience=5)
    config.train.update(epochs=50, learning_rate=1e-4, frozen_convolutions=7)
    # Each image comes once as it is for every two changed copies. Keras's shear is in degrees.
    config.augment.update(probability=2 / 3, head_stage=True, fill="nearest")
    config.augment.update(shear=0.2, zoom=0.2, horizontal_flip=True)
    if "paper" in variants:
        config.data.update(crop="none", normalization="unit")
        halve_test_folder(config)
    if "quick" in variants:
        config.data.image_size = 96
        config.train.epochs = 0
        config.augment.probability = 0.0
    return config
