"""Five backbones under one regularised head, on DS3.

    python scripts/train.py --config=configs/transfer_comparison.py[:quick,paper]

Each is trained whole and scored alone. The best on validation becomes the model.
"""

from ml_collections import ConfigDict

from bt_jax.recipes import halve_test_folder, new_config


def get_config(variant: str = "") -> ConfigDict:
    config, variants = new_config("transfer_comparison", variant, ("quick", "paper"))
    config.update(pipeline="fine_tune", published_accuracy=0.9817)
    config.data.update(name="ds3", image_size=224)
    config.members = ("resnet50", "xception", "tf_efficientnetv2_s", "resnet152v2", "vgg16")
    config.head.update(
        pooling="flatten", input_dropout=0.3, units=(256,), batch_norm=True, dropout=0.3
    )
    config.head.update(kernel_l2=0.015, activity_l1=0.005, bias_l1=0.005)
    config.train.update(batch_size=32, head_epochs=0, epochs=10, learning_rate=1e-4, patience=2)
    config.augment.update(probability=1.0, brightness=(0.8, 1.0), rotation=20.0, fill="nearest")
    config.augment.update(zoom=0.2, shift=0.2, shear=0.2, horizontal_flip=True, vertical_flip=True)
    if "paper" in variants:
        config.data.update(crop="none", normalization="centred")
        halve_test_folder(config)
    if "quick" in variants:
        config.members = ("resnet50", "tf_efficientnetv2_s", "vgg16")
        config.data.image_size = 96
        config.train.update(head_epochs=10, head_learning_rate=1e-4, epochs=0)
        config.augment.probability = 0.0
    return config
