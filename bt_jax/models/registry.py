"""Every backbone by name. Names are timm's where it has the network."""

import dataclasses
import re

from bt_jax.errors import UserError, suggest
from bt_jax.models.convnext import ConvNeXt, ConvNeXtTop
from bt_jax.models.densenet import DenseNet
from bt_jax.models.dinov2 import DINOv2
from bt_jax.models.efficientnet import InvertedResiduals, efficientnet_v2
from bt_jax.models.googlenet import GoogLeNet
from bt_jax.models.inception import InceptionResNetV2, InceptionV3
from bt_jax.models.layers import LinearTop
from bt_jax.models.regnet import RegNet
from bt_jax.models.resnet import ResNet, ResNetV2
from bt_jax.models.small_cnn import SmallCNN
from bt_jax.models.spec import CAFFE, HALVES, IMAGENET, BackboneSpec, HubWeights, UrlWeights
from bt_jax.models.vgg import VGG, VGGTop
from bt_jax.models.xception import Xception
from bt_jax.registry import Registry

APACHE, BSD, MIT = "Apache-2.0", "BSD-3-Clause", "MIT"
FC, CLASSIFIER, HEAD = LinearTop("fc"), LinearTop("classifier"), LinearTop("head.fc")
KERAS = "https://storage.googleapis.com/tensorflow/keras-applications"
ONNX_ZOO = "https://huggingface.co/onnxmodelzoo"


def timm(name: str) -> HubWeights:
    return HubWeights(f"timm/{name}")


# fmt: off
BACKBONES = Registry[BackboneSpec]("members", **{
    "resnet18": BackboneSpec(
        ResNet(depths=(2, 2, 2, 2), bottleneck=False), FC, timm("resnet18.a1_in1k"),
        licence=APACHE, gigamacs=1.8),
    "resnet50": BackboneSpec(
        ResNet(depths=(3, 4, 6, 3)), FC, timm("resnet50.a1_in1k"), licence=APACHE, gigamacs=4.1),
    "resnet101": BackboneSpec(
        ResNet(depths=(3, 4, 23, 3)), FC, timm("resnet101.a1_in1k"), licence=APACHE, gigamacs=7.8),
    "resnet152": BackboneSpec(
        ResNet(depths=(3, 8, 36, 3)), FC, timm("resnet152.a1_in1k"), licence=APACHE, gigamacs=11.5),
    "resnet152v2": BackboneSpec(
        ResNetV2(), LinearTop("predictions"),
        UrlWeights(f"{KERAS}/resnet/resnet152v2_weights_tf_dim_ordering_tf_kernels.h5",
                   "md5:a49b44d1979771252814e80f8ec446f9"),
        224, HALVES, APACHE, gigamacs=10.9),
    "resnetrs50": BackboneSpec(
        ResNet(depths=(3, 4, 6, 3), revised=True), FC, timm("resnetrs50.tf_in1k"),
        licence=APACHE, gigamacs=4.5),
    "resnetrs101": BackboneSpec(
        ResNet(depths=(3, 4, 23, 3), revised=True), FC, timm("resnetrs101.tf_in1k"), 288,
        licence=APACHE, gigamacs=13.5),
    "densenet121": BackboneSpec(
        DenseNet(depths=(6, 12, 24, 16)), CLASSIFIER, timm("densenet121.ra_in1k"),
        licence=APACHE, gigamacs=2.6),
    "densenet169": BackboneSpec(
        DenseNet(depths=(6, 12, 32, 32)), CLASSIFIER, timm("densenet169.tv_in1k"),
        licence=APACHE, gigamacs=3.1),
    "densenet201": BackboneSpec(
        DenseNet(depths=(6, 12, 48, 32)), CLASSIFIER, timm("densenet201.tv_in1k"),
        licence=APACHE, gigamacs=3.9),
    "vgg16": BackboneSpec(
        VGG(depths=(2, 2, 3, 3, 3)), VGGTop(), timm("vgg16.tv_in1k"), licence=BSD, gigamacs=15.3),
    "vgg19": BackboneSpec(
        VGG(depths=(2, 2, 4, 4, 4)), VGGTop(), timm("vgg19.tv_in1k"), licence=BSD, gigamacs=19.5),
    "inception_v3": BackboneSpec(
        InceptionV3(), FC, timm("inception_v3.tf_in1k"), 299, HALVES, APACHE,
        smallest_input=75, gigamacs=5.7, other_normalizations={"gluon_in1k": IMAGENET}),
    "inception_resnet_v2": BackboneSpec(
        InceptionResNetV2(), LinearTop("classif"), timm("inception_resnet_v2.tf_in1k"),
        299, HALVES, APACHE, smallest_input=75, gigamacs=13.2),
    "xception": BackboneSpec(
        Xception(), LinearTop("predictions"),
        UrlWeights(f"{KERAS}/xception/xception_weights_tf_dim_ordering_tf_kernels.h5",
                   "md5:0a58e3b7378bc2990ea3b43d5981f1f6"),
        299, HALVES, MIT, gigamacs=8.4),
    "mobilenetv2_100": BackboneSpec(
        InvertedResiduals(), CLASSIFIER, timm("mobilenetv2_100.ra_in1k"),
        licence=APACHE, gigamacs=0.3),
    "tf_efficientnetv2_b3": BackboneSpec(
        efficientnet_v2((2, 3, 3, 5, 7, 12), (16, 40, 56, 112, 136, 232), 40, 1536),
        CLASSIFIER, timm("tf_efficientnetv2_b3.in1k"), 300, IMAGENET, APACHE,
        gigamacs=3.0, other_normalizations={"in21k_ft_in1k": HALVES}),
    "tf_efficientnetv2_s": BackboneSpec(
        efficientnet_v2((2, 4, 4, 6, 9, 15), (24, 48, 64, 128, 160, 256), 24, 1280),
        CLASSIFIER, timm("tf_efficientnetv2_s.in21k_ft_in1k"), 300, HALVES, APACHE, gigamacs=5.4),
    "tf_efficientnetv2_m": BackboneSpec(
        efficientnet_v2((3, 5, 5, 7, 14, 18, 5), (24, 48, 80, 160, 176, 304, 512), 24, 1280),
        CLASSIFIER, timm("tf_efficientnetv2_m.in21k_ft_in1k"), 384, HALVES, APACHE, gigamacs=15.8),
    "regnetx_008": BackboneSpec(
        RegNet(depths=(1, 3, 7, 5), widths=(64, 128, 288, 672)), HEAD,
        timm("regnetx_008.pycls_in1k"), licence=MIT, gigamacs=0.8),
    "regnety_008": BackboneSpec(
        RegNet(depths=(1, 3, 8, 2), widths=(64, 128, 320, 768), excite=True), HEAD,
        timm("regnety_008.pycls_in1k"), licence=MIT, gigamacs=0.8),
    "googlenet": BackboneSpec(
        GoogLeNet(), LinearTop("loss3.classifier"),
        UrlWeights(f"{ONNX_ZOO}/inception-v1-12/resolve/main/inception-v1-12.onnx",
                   "sha256:814b31a6316873bd03d2d808415ce1f40a7bf48ad88eab5ecc3cdc8dc6cf38ec"),
        224, CAFFE, MIT, smallest_input=61, gigamacs=1.4),
    "convnext_tiny": BackboneSpec(
        ConvNeXt(), ConvNeXtTop(), timm("convnext_tiny.in12k_ft_in1k"),
        licence=APACHE, gigamacs=4.5),
    "dinov2_small": BackboneSpec(
        DINOv2(width=384), None, HubWeights("facebook/dinov2-small"),
        licence=APACHE, smallest_input=14, gigamacs=6.1),
    "dinov2_base": BackboneSpec(
        DINOv2(width=768), None, HubWeights("facebook/dinov2-base"),
        licence=APACHE, smallest_input=14, gigamacs=23.2),
    "small_cnn": BackboneSpec(SmallCNN(), None, None, 128, HALVES, "none", 16, gigamacs=0.06),
})
# fmt: on

ALIASES = {"resnetrs100": "resnetrs101", "mobilenetv2": "mobilenetv2_100", "2dcnn": "small_cnn"}


def letters(name: str) -> str:
    return re.sub(r"^tf_|[\W_]", "", name.lower())


def canonical_name(name: str) -> str:
    """`NAME` or `NAME.TAG`, with the name as `BACKBONES` has it, from any usual spelling."""
    architecture, dot, tag = name.partition(".")
    known = {letters(key): key for key in BACKBONES} | ALIASES
    if letters(architecture) not in known:
        raise UserError(f"There is no backbone named {name!r}. {suggest(architecture, BACKBONES)}")
    return known[letters(architecture)] + dot + tag


def find_spec(name: str) -> BackboneSpec:
    architecture, _, tag = canonical_name(name).partition(".")
    spec = BACKBONES[architecture]
    if not tag:
        return spec
    if not (isinstance(spec.weights, HubWeights) and spec.weights.repository.startswith("timm/")):
        raise UserError(f"{architecture} has no tags, because its weights are not from timm.")
    weights = timm(f"{architecture}.{tag}")
    return dataclasses.replace(
        spec,
        weights=weights,
        normalization=spec.other_normalizations.get(tag, spec.normalization),
        licence=spec.licence if weights == spec.weights else f"see {weights.repository}",
    )
