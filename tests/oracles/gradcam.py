"""Store pytorch-grad-cam's maps for the seeded ResNet18. Needs the `oracles` extra.

python -m tests.oracles.gradcam
"""

import tempfile
from pathlib import Path

import numpy as np
from pytorch_grad_cam import GradCAM

from tests.oracles import cases
from tests.oracles.originals import original

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        network, (_, checkpoint) = original("resnet18"), cases.load_case("resnet18", Path(folder))
        inputs = network.load(checkpoint, cases.images(192, count=4)).float()
    maps = GradCAM(network.model, [network.model.layer4])(inputs, None)  # each image's top class
    np.savez_compressed(cases.FOLDER / "gradcam.npz", maps=maps[:, ::8, ::8])
