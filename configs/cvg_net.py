"""CVG-Net: a small CNN's and VGG16's features, SMOTE and KNN, on Crystal Clean.

    python scripts/train.py --config=configs/cvg_net.py[:quick,paper]

Logistic regression and a random forest are scored beside it, each with and without SMOTE.
"""

from ml_collections import ConfigDict

from bt_jax.recipes import new_config


def get_config(variant: str = "") -> ConfigDict:
    config, variants = new_config("cvg_net", variant, ("quick", "paper"))
    config.update(pipeline="cvg_net", published_accuracy=0.95)
    config.data.update(name="crystal_clean", crop="none")
    config.members = ("small_cnn", "vgg16")
    config.head.update(pooling="flatten", units=(64,), dropout=0.3)
    config.train.update(batch_size=32, head_epochs=10, epochs=10, learning_rate=1e-5)
    config.fusion.folds = 10
    if "quick" in variants:
        config.data.image_size = 64
        config.train.update(head_epochs=5, epochs=0, schedule="cosine")
    return config
