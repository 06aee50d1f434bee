"""Store the originals' outputs for the parity tests. Needs the `oracles` extra.

python -m tests.oracles.regenerate [NAME...]
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

from bt_jax.models import BACKBONES
from tests.oracles import cases
from tests.oracles.originals import original


def training_step(network, checkpoint):
    """Sketches of one step's gradients and new batch statistics, in double precision."""
    inputs = network.load(checkpoint, cases.images(64, count=4))
    model = network.model.double().train()
    torch.nn.functional.cross_entropy(model(inputs), torch.arange(4)).backward()
    tensors = {name: x.grad for name, x in model.named_parameters()}
    tensors |= {name: x for name, x in model.named_buffers() if "running" in name}
    return np.array([cases.sketch(name, tensors[name].numpy()) for name in sorted(tensors)])


def regenerate(name, folder):
    network, suffix = original(name), cases.SUFFIXES.get(name, ".safetensors")
    # Small weights forget the input and large ones drown the biases; either would hide a mistake.
    for gain in np.arange(1.0, 2.0, 0.05):
        tensors = cases.random_tensors(network.manifest, gain, suffix)
        checkpoint = cases.write_checkpoint(folder / f"{name}{suffix}", tensors)
        outputs = {size: network.run(checkpoint, cases.images(size)) for size in cases.sizes(name)}
        sensitivity = min(cases.relative_error(*maps) for maps, _ in outputs.values())
        if sensitivity > 0.1:
            break
    else:
        sys.exit(f"{name}: no gain makes the output depend on the input")
    case = {"manifest": json.dumps(network.manifest).encode(), "gain": gain}
    for size, (feature_map, logits) in outputs.items():
        case[f"map_{size}"], case[f"logits_{size}"] = feature_map[..., :16], logits[..., :250]
    if name in cases.GRADIENT_CASES:
        case["step"] = training_step(network, checkpoint)
    np.savez_compressed(cases.FOLDER / f"{name}.npz", **case)
    print(f"{name}: gain {gain:.2f}, the two images differ by {sensitivity:.2f}", flush=True)


if __name__ == "__main__":
    for name in sys.argv[1:] or BACKBONES:
        with tempfile.TemporaryDirectory() as folder:
            regenerate(name, Path(folder))
