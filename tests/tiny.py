"""A config with backbones of its own, small enough to run the whole pipeline in seconds."""

import flax.linen as nn

from bt_jax import models
from bt_jax.recipes import new_config


class Tiny(models.Network):
    width: int = 8

    @nn.compact
    def __call__(self, x):
        x = nn.relu(self.norm(self.conv(x, "first", self.width, 3, 2), "first_norm"))
        return nn.relu(self.norm(self.conv(x, "second", 2 * self.width, 3, 2), "second_norm"))


for name, width in (("tiny", 8), ("wider", 12)):
    models.BACKBONES[name] = models.BackboneSpec(
        Tiny(width=width),
        models.LinearTop("top"),
        models.HubWeights(f"tests/{name}"),
        input_size=32,
        smallest_input=8,
    )


def get_config(variant=""):
    config, _ = new_config("tiny", variant, ("paper",))
    config.members, config.random_weights = ("tiny", "wider"), ("all",)
    config.split.validation_fraction = 0.2
    config.head.update(units=(16,), dropout=0.1)
    config.train.update(head_epochs=2, epochs=15, learning_rate=1e-2, patience=8)
    config.augment.update(probability=1.0, rotation=10.0, horizontal_flip=True)
    return config
