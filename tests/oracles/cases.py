"""Seeded checkpoints and inputs, for the parity tests and the script that stores their answers.

A manifest lists an original's own tensor names and shapes. Filled from a seed, it is a checkpoint
in the original's format without the original's library.
"""

import json
import math
import zlib
from pathlib import Path

import cv2
import h5py
import numpy as np
import onnx
import safetensors.numpy

FOLDER = Path(__file__).parent / "outputs"
SUFFIXES = {"xception": ".h5", "resnet152v2": ".h5", "googlenet": ".onnx"}
GRADIENT_CASES = ("resnet18", "mobilenetv2_100")


def sizes(name):
    """An even and an odd side. GoogLeNet's graph ends in a pool of fixed size."""
    return {"googlenet": (224, 227)}.get(name, (128, 107) if "inception" in name else (96, 75))


def images(size, count=2):
    """Colour noise, each image at its own scale so that their outputs differ."""
    rng = np.random.default_rng(size)
    noise = [rng.integers(0, 256, (side, side, 3), np.uint8) for side in (size, 3, 9, 27)[:count]]
    resized = [cv2.resize(x, (size, size), interpolation=cv2.INTER_NEAREST) for x in noise]
    return np.stack(resized)


def generator(name):
    return np.random.default_rng(zlib.crc32(name.encode()))


def random_tensors(manifest, gain, suffix):
    def draw(name, shape):
        rng = generator(name)
        if name.endswith("num_batches_tracked"):
            return np.zeros(shape, np.int64)
        values = rng.random(shape, np.float32) - 0.5
        if len(shape) > 1:
            outputs = shape[-1] if suffix == ".h5" else next(side for side in shape if side > 1)
            fan_in = 9 if "depthwise" in name else math.prod(shape) // outputs
            return values * np.float32(gain * math.sqrt(12 / fan_in))
        is_positive = name.endswith(
            ("weight", "running_var", "gamma", "lambda1", "moving_variance")
        )
        return 1 + values if is_positive else values / 2

    return {name: draw(name, shape) for name, shape in manifest}


def write_checkpoint(path, tensors):
    if path.suffix == ".safetensors":
        safetensors.numpy.save_file(tensors, path)
    elif path.suffix == ".h5":
        layers = {}
        for name in tensors:
            layers.setdefault(name.split("/")[0], []).append(name)
        with h5py.File(path, "w") as file:
            file.attrs["layer_names"] = np.array(list(layers), "S")
            for layer, names in layers.items():
                file.create_group(layer).attrs["weight_names"] = np.array(names, "S")
                for name in names:
                    file[layer][name] = tensors[name]
    else:
        arrays = {**tensors, "OC2_DUMMY_1": np.array([1, 1024])}
        initializers = [onnx.numpy_helper.from_array(x, name) for name, x in arrays.items()]
        graph = onnx.helper.make_graph([], "weights", [], [], initializers)
        onnx.save(onnx.helper.make_model(graph), path)
    return path


def load_case(name, folder):
    """A network's stored answers, and its seeded checkpoint written into `folder`."""
    case = np.load(FOLDER / f"{name}.npz")
    suffix = SUFFIXES.get(name, ".safetensors")
    tensors = random_tensors(json.loads(case["manifest"].item()), case["gain"], suffix)
    return case, write_checkpoint(folder / f"{name}{suffix}", tensors)


def sketch(name, array):
    """Four random projections: any change in an array shows in them."""
    return generator(name).standard_normal((4, array.size)) @ np.ravel(array)


def relative_error(actual, expected):
    return float(np.abs(np.asarray(actual) - expected).max() / np.abs(expected).max())
