"""Fused ImageNet outputs, a swarm's feature mask, and a linear SVM, on DS3.

    python scripts/train.py --config=configs/fusion_svm.py[:quick,paper]

The swarm searches the mask and C together, by 10-fold accuracy on the training rows.
"""

from ml_collections import ConfigDict

from bt_jax.recipes import new_config


def get_config(variant: str = "") -> ConfigDict:
    config, variants = new_config("fusion_svm", variant, ("quick", "paper"))
    config.update(pipeline="fusion_svm", published_accuracy=0.993)
    config.data.update(name="ds3", image_size=224)
    config.members = ("vgg19", "resnet50", "googlenet")
    config.pso.update(particles=30, iterations=50, inertia=0.7, cognitive=1.5, social=1.5)
    config.fusion.update(folds=10, patience=10)
    if "paper" in variants:
        config.data.crop = "none"
        config.split.only_training_folder = True
    if "quick" in variants:
        config.members = ("resnet50", "densenet121", "mobilenetv2_100")
        config.pso.update(particles=10, iterations=5)
    return config
