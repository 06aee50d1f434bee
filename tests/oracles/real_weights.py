"""Check published weights on real images. Needs the `oracles` extra and the hub.

python -m tests.oracles.real_weights FOLDER_OF_JPEGS NAME...
"""

import sys
from pathlib import Path

import cv2
import numpy as np

from bt_jax.models import load_backbone
from bt_jax.models.weights import checkpoint
from tests.oracles.cases import relative_error
from tests.oracles.originals import original

if __name__ == "__main__":
    files = sorted(Path(sys.argv[1]).rglob("*.jpg"))
    pictures = [cv2.imread(path, cv2.IMREAD_COLOR_RGB) for path in files[:: len(files) // 4][:4]]
    for name in sys.argv[2:]:
        backbone, errors = load_backbone(name), []
        for size in (backbone.spec.input_size, backbone.spec.input_size + 13):
            images = np.stack([cv2.resize(picture, (size, size)) for picture in pictures])
            feature_map, logits = original(name).run(checkpoint(backbone.spec), images)
            if backbone.spec.top:
                errors.append(relative_error(backbone.logits(images), logits))
            else:
                errors.append(relative_error(backbone.feature_map(images), feature_map))
        print(f"{name}: {max(errors):.1e}", flush=True)
