"""The PSO-weighted ensemble on DS3: Masoud Nickparvar's 7,023 images in four classes.

    python scripts/train.py --config=configs/ds3.py[:quick,paper,search]
    python scripts/train.py --config=configs/ds3.py:best[,quick]    # our own recipe
    python scripts/train.py --config=configs/ds3.py:cnn[,quick]     # a faster one of ours

Five CNNs are fine-tuned, and a particle swarm weights their probabilities. The members are those of
the paper's Table 5. A grouped 20% is held out; `:paper` tests on the published folder.
"""

from ml_collections import ConfigDict

from bt_jax.recipes import pso_ensemble


def get_config(variant: str = "") -> ConfigDict:
    members = ("densenet201", "inception_resnet_v2", "mobilenetv2_100", "regnetx_008", "resnet101")
    config = pso_ensemble("ds3", variant, members)
    config.published_accuracy = 0.9992
    config.split.keep_test_folder = config.protocol == "paper"
    return config
