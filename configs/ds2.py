"""The PSO-weighted ensemble on DS2: Sartaj Bhuvaji's 3,264 images in four classes.

    python scripts/train.py --config=configs/ds2.py[:quick,paper,search]
    python scripts/train.py --config=configs/ds2.py:best[,quick]    # our own recipe
    python scripts/train.py --config=configs/ds2.py:cnn[,quick]     # a faster one of ours

Five CNNs are fine-tuned, and a particle swarm weights their probabilities. The members are those of
the paper's Table 5. Both published folders are pooled, and 20% is held out.
"""

from ml_collections import ConfigDict

from bt_jax.recipes import pso_ensemble


def get_config(variant: str = "") -> ConfigDict:
    members = ("densenet121", "densenet169", "densenet201", "inception_resnet_v2", "resnetrs101")
    config = pso_ensemble("ds2", variant, members)
    config.published_accuracy = 0.9877
    return config
