"""Flax ports of ImageNet CNNs, with weights converted from their publishers' files."""

from bt_jax.models.backbone import Backbone, load_backbone
from bt_jax.models.layers import LinearTop, Network
from bt_jax.models.registry import BACKBONES
from bt_jax.models.spec import BackboneSpec, HubWeights, Normalization, UrlWeights

__all__ = [
    "BACKBONES",
    "Backbone",
    "BackboneSpec",
    "HubWeights",
    "LinearTop",
    "Network",
    "Normalization",
    "UrlWeights",
    "load_backbone",
]
