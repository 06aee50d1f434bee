"""The original networks: timm, transformers, Keras Applications, and the ONNX model zoo's graph.

Each gives its manifest, and `run(checkpoint, images)`, which loads the file with the original's
own code, preprocesses as the original does, and returns the last feature map and the logits.
"""

import os
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import safetensors.torch
import timm
import torch

from bt_jax.downloads import from_hub
from bt_jax.models import BACKBONES

os.environ["KERAS_BACKEND"] = "torch"


class Timm:
    def __init__(self, name):
        self.model = timm.create_model(BACKBONES[name].weights.repository.removeprefix("timm/"))
        self.manifest = [(key, list(x.shape)) for key, x in self.model.state_dict().items()]

    def load(self, checkpoint, images):
        self.model.load_state_dict(safetensors.torch.load_file(checkpoint))
        mean, deviation = (np.array(self.model.pretrained_cfg[key]) for key in ("mean", "std"))
        return torch.tensor((images / 255 - mean) / deviation).permute(0, 3, 1, 2).contiguous()

    @torch.no_grad()
    def run(self, checkpoint, images):
        inputs = self.load(checkpoint, images).float()
        feature_map = self.model.eval().forward_features(inputs)
        return feature_map.permute(0, 2, 3, 1).numpy(), self.model.forward_head(feature_map).numpy()


class SmallCNN(Timm):
    """This one has no original, so it is written again in PyTorch."""

    def __init__(self, name):
        self.model = torch.nn.Sequential()
        self.model.pretrained_cfg = {"mean": 0.5, "std": 0.5}
        for number, widths in enumerate([(3, 16), (16, 32), (32, 64), (64, 128)], 1):
            self.model.add_module(f"conv{number}", torch.nn.Conv2d(*widths, 3, 1, 1, bias=False))
            self.model.add_module(f"bn{number}", torch.nn.BatchNorm2d(widths[1]))
            self.model.add_module(f"relu{number}", torch.nn.ReLU())
            self.model.add_module(f"pool{number}", torch.nn.MaxPool2d(2))
        self.manifest = [(key, list(x.shape)) for key, x in self.model.state_dict().items()]

    @torch.no_grad()
    def run(self, checkpoint, images):
        feature_map = self.model.eval()(self.load(checkpoint, images).float())
        return feature_map.permute(0, 2, 3, 1).numpy(), np.zeros(0)


class Transformers:
    """The library renames tensors as it loads them, so a checkpoint must go through its loader."""

    def __init__(self, name):
        self.repository = BACKBONES[name].weights.repository
        published = safetensors.torch.load_file(from_hub(self.repository, "model.safetensors"))
        self.manifest = [(key, list(x.shape)) for key, x in published.items()]

    @torch.no_grad()
    def run(self, checkpoint, images):
        import transformers

        config = transformers.AutoConfig.from_pretrained(self.repository)
        tensors = safetensors.torch.load_file(checkpoint)
        model = transformers.Dinov2Model.from_pretrained(None, config=config, state_dict=tensors)
        pixels = (images / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
        tokens = model.eval()(torch.tensor(pixels).permute(0, 3, 1, 2).float()).last_hidden_state
        side = images.shape[1] // config.patch_size
        return tokens[:, 1:].reshape(len(images), side, side, -1).numpy(), np.zeros(0)


class Keras:
    def __init__(self, name):
        import keras

        applications = keras.applications
        build, self.preprocess = {
            "xception": (applications.Xception, applications.xception.preprocess_input),
            "resnet152v2": (applications.ResNet152V2, applications.resnet_v2.preprocess_input),
        }[name]
        trunk = build(weights=None, include_top=False)  # with its top, the size would be fixed
        logits = keras.layers.Dense(1000)(keras.layers.GlobalAveragePooling2D()(trunk.output))
        self.model = keras.Model(trunk.input, [trunk.output, logits])
        self.manifest = [
            (f"{layer.name}/{weight.name}", list(weight.shape))
            for layer in self.model.layers
            for weight in layer.weights
        ]

    @torch.no_grad()
    def run(self, checkpoint, images):
        self.model.load_weights(checkpoint)
        outputs = self.model(self.preprocess(images.astype(np.float32)), training=False)
        return [output.numpy() for output in outputs]


class Onnx:
    """The zoo's own graph, which the `onnx` package ships with its large tensors left out."""

    def __init__(self, name):
        path = Path(onnx.__file__).parent / "backend/test/data/light/light_inception_v1.onnx"
        self.model = onnx.load(path)
        stored = {x.name: onnx.numpy_helper.to_array(x) for x in self.model.graph.initializer}
        self.reshapes = [x for x in self.model.graph.initializer if x.name.startswith("OC2")]
        self.manifest = [
            (key.removesuffix("__SHAPE"), x.tolist() if key.endswith("__SHAPE") else list(x.shape))
            for key, x in stored.items()
            if not key.startswith("OC2")
        ]

    def run(self, checkpoint, images):
        nodes = [node for node in self.model.graph.node if node.op_type != "ConstantOfShape"]
        inputs_of = {node.op_type: node.input[0] for node in nodes}
        source, *outputs = (
            onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)
            for name in ("data_0", inputs_of["AveragePool"], inputs_of["Softmax"])
        )
        weights = [x for x in onnx.load(checkpoint).graph.initializer if "OC2" not in x.name]
        graph = onnx.helper.make_graph(nodes, "zoo", [source], outputs, weights + self.reshapes)
        model = onnx.helper.make_model(graph, opset_imports=self.model.opset_import, ir_version=7)
        session = onnxruntime.InferenceSession(model.SerializeToString())
        inputs = (images - [123.68, 116.779, 103.939])[..., ::-1].transpose(0, 3, 1, 2)
        results = [session.run(None, {"data_0": x[None].astype(np.float32)}) for x in inputs]
        feature_maps, logits = (np.concatenate(part) for part in zip(*results, strict=True))
        return feature_maps.transpose(0, 2, 3, 1), logits


def original(name):
    kinds = {"xception": Keras, "resnet152v2": Keras, "googlenet": Onnx, "small_cnn": SmallCNN}
    return kinds.get(name, Transformers if "dinov2" in name else Timm)(name)
