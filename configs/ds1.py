"""The PSO-weighted ensemble on DS1: Figshare's 3,064 slices of 233 patients.

    python scripts/train.py --config=configs/ds1.py[:quick,paper,search]
    python scripts/train.py --config=configs/ds1.py:best[,quick]    # our own recipe
    python scripts/train.py --config=configs/ds1.py:cnn[,quick]     # a faster one of ours

Five CNNs are fine-tuned, and a particle swarm weights their probabilities. The members are those of
the paper's Table 5. It is cross-validated over the publisher's five patient-disjoint folds.
"""

from ml_collections import ConfigDict

from bt_jax.recipes import pso_ensemble


def get_config(variant: str = "") -> ConfigDict:
    members = ("densenet121", "densenet201", "tf_efficientnetv2_s", "resnet50", "resnet101")
    config = pso_ensemble("ds1", variant, members)
    config.published_accuracy = 0.9935
    return config
