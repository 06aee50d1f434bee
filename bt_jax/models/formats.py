"""Readers of published checkpoints. None of these formats can hold code.

Each reader returns arrays in Flax's layout under the keys of our own variables. A tensor that has
no place there keeps a key of its own, so that the converter can report it.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import safetensors.numpy

Key = tuple[str, ...]  # collection, layer, tensor
Shapes = dict[Key, tuple[int, ...]]  # in the order in which the network runs
Tensors = dict[Key, np.ndarray]

TORCH_NAMES = {
    "kernel": "weight",
    "scale": "weight",
    "embedding": "weight",
    "bias": "bias",
    "mean": "running_mean",
    "variance": "running_var",
    "var": "running_var",
}


def outputs_last(array: np.ndarray) -> np.ndarray:
    """(out, in, height, width) → (height, width, in, out), and (out, in) → (in, out)."""
    return array.transpose(2, 3, 1, 0) if array.ndim == 4 else array.T


def as_ours(array: np.ndarray, key: Key, shape: tuple[int, ...] | None) -> np.ndarray:
    """Only kernels are transposed. Flax's attention splits their axes by head."""
    array = outputs_last(array) if key[-1] == "kernel" else array
    if shape and array.ndim < len(shape) and array.size == math.prod(shape):
        return array.reshape(shape)
    return array


def read_safetensors(path: Path, shapes: Shapes) -> Tensors:
    """A PyTorch state dict, as timm and transformers publish them."""
    keys = {".".join([*key[1:-1], TORCH_NAMES.get(key[-1], key[-1])]): key for key in shapes}
    tensors = {
        keys.get(name, (name,)): array
        for name, array in safetensors.numpy.load_file(path).items()
        if not name.endswith("num_batches_tracked")  # a counter, not a weight
    }
    return {key: as_ours(array, key, shapes.get(key)) for key, array in tensors.items()}


def read_keras(path: Path, shapes: Shapes) -> Tensors:
    """A Keras Applications file. As in Keras, order decides: names vary between its versions."""
    import h5py

    with h5py.File(path) as file:
        arrays = [
            (f"{layer.name}/{name}", layer[name][()])
            for layer in (file[name] for name in file.attrs["layer_names"])
            for name in layer.attrs["weight_names"]
        ]
    keys: Iterator[Key | None] = itertools.chain(shapes, itertools.repeat(None))
    return {
        key or (name,): array.swapaxes(2, 3) if array.ndim == 4 and array.shape[3] == 1 else array
        for (name, array), key in zip(arrays, keys, strict=False)  # depthwise kernels end in 1
    }


def read_onnx(path: Path, shapes: Shapes) -> Tensors:
    """A Caffe model from the ONNX model zoo, whose tensors are `LAYER_w_0` and `LAYER_b_0`."""
    import onnx

    keys = {
        f"{key[1].replace('.', '/')}_{'b' if key[2] == 'bias' else 'w'}_0": key for key in shapes
    }
    tensors = {}
    for tensor in onnx.load(path, load_external_data=False).graph.initializer:
        if tensor.data_type != onnx.TensorProto.INT64:  # those are arguments of Reshape
            key, array = keys.get(tensor.name, (tensor.name,)), onnx.numpy_helper.to_array(tensor)
            is_dense = len(shapes.get(key, ())) == 2  # stored with leading axes of length one
            tensors[key] = outputs_last(array.squeeze() if is_dense else array)
    return tensors


READERS: dict[str, Callable[[Path, Shapes], Tensors]] = {
    ".safetensors": read_safetensors,
    ".h5": read_keras,
    ".onnx": read_onnx,
}
