"""Compare published weights with timm on real images. Needs the `oracles` extra and the hub.

python -m tests.oracles.real_weights FOLDER_OF_JPEGS NAME...
"""

import sys
from pathlib import Path

import cv2
import numpy as np

from bt_jax.models import load_backbone
from bt_jax.models.weights import from_hub
from tests.oracles.cases import relative_error
from tests.oracles.originals import original

if __name__ == "__main__":
    files = sorted(Path(sys.argv[1]).rglob("*.jpg"))
    pictures = [cv2.imread(path, cv2.IMREAD_COLOR_RGB) for path in files[:: len(files) // 4][:4]]
    for name in sys.argv[2:]:
        backbone, errors = load_backbone(name), []
        for size in (backbone.spec.input_size, backbone.spec.input_size + 13):
            images = np.stack([cv2.resize(picture, (size, size)) for picture in pictures])
            _, logits = original(name).run(from_hub(backbone.spec.weights.repository), images)
            errors.append(relative_error(backbone.logits(images), logits))
        print(f"{name}: {max(errors):.1e}", flush=True)
