"""Published weights: download, check, convert and cache."""

import shutil
from pathlib import Path

import numpy as np
import safetensors.numpy
from flax.traverse_util import flatten_dict, unflatten_dict

from bt_jax import identity, store
from bt_jax.errors import UserError, first_line
from bt_jax.models.formats import READERS, Shapes, Tensors
from bt_jax.models.layers import Variables
from bt_jax.models.spec import BackboneSpec, HubWeights, layout, network_code


def save_variables(path: Path, variables: Variables) -> None:
    flat = flatten_dict(variables, sep="/")
    arrays = {key: np.asarray(array, order="C") for key, array in flat.items()}
    path.write_bytes(safetensors.numpy.save(arrays))  # `save_file` would ignore the umask


def load_variables(path: Path) -> Variables:
    return unflatten_dict(safetensors.numpy.load_file(path), sep="/")


def mismatches(tensors: Tensors, shapes: Shapes) -> str:
    """How a set of tensors differs from what a network needs. Empty if it fits."""
    faults = {
        "missing": [key for key in shapes if key not in tensors],
        "unused": [key for key in tensors if key not in shapes],
        "of the wrong shape": [
            key for key in shapes if key in tensors and tensors[key].shape != shapes[key]
        ],
    }
    return "; ".join(
        f"{len(keys)} tensors {fault}, such as {'.'.join(keys[0][-2:])}"
        for fault, keys in faults.items()
        if keys
    )


def convert(spec: BackboneSpec, path: Path) -> tuple[Variables, Variables]:
    """The trunk's variables and the top's, from a checkpoint that holds exactly those."""
    if path.suffix not in READERS:
        raise UserError(
            f"{path} is not a {', '.join(READERS)} file. PyTorch's own files can run code when "
            "they are loaded, so save the state dict with safetensors first."
        )
    trunk, top = layout(spec)
    try:
        tensors = READERS[path.suffix](path, trunk | top)
    except Exception as error:  # each library has its own errors for a damaged file
        raise UserError(f"Cannot read the weights in {path}: {first_line(error)}") from error
    if faults := mismatches(tensors, trunk | top):
        raise UserError(f"The weights in {path} do not fit the network: {faults}.")

    def gather(shapes: Shapes) -> Variables:
        return unflatten_dict({key: np.asarray(tensors[key], np.float32) for key in shapes})

    return gather(trunk), gather(top)


def checkpoint(spec: BackboneSpec) -> Path:
    """The file as it was published, or the user's own. No code of ours decides where it is kept."""
    source = spec.weights
    if isinstance(source, Path):
        if not source.is_file():
            raise UserError(f"There is no weights file at {source}.")
        return source
    assert source is not None
    name = "model.safetensors" if isinstance(source, HubWeights) else source.url.rpartition("/")[2]

    def fill(folder: Path) -> None:
        from bt_jax import downloads  # slow to import

        if isinstance(source, HubWeights):
            shutil.copyfile(downloads.from_hub(source.repository, name), folder / name)
        else:
            downloads.fetch(source.url, source.checksum, folder / name)

    return store.stored("weights", source, fill) / name


def origin(spec: BackboneSpec) -> str:
    """The SHA-256 of the checkpoint."""
    path = checkpoint(spec)
    if isinstance(spec.weights, Path):
        return store.file_digest(path)
    return store.checksums(path.parent)[path.name]


def converted_folder(spec: BackboneSpec, source: str = "") -> Path:
    """The cache folder with `trunk.safetensors` and `top.safetensors`, made on first use.

    `source` is the `origin` that the checkpoint must have; by default, the one that it has now.
    """
    source = source or origin(spec)

    def fill(folder: Path) -> None:
        trunk, top = convert(spec, checkpoint(spec))
        if origin(spec) != source:
            raise UserError(f"{spec.weights} changed while it was in use. Start again.")
        save_variables(folder / "trunk.safetensors", trunk)
        save_variables(folder / "top.safetensors", top)

    code = network_code(spec, spec.input_size), identity.of_code(convert).digest
    return store.stored("converted", [source, code], fill)
