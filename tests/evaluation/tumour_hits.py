"""How often the heat map's peak lies inside DS1's tumour outline, for the test rows of a run.

python -m tests.evaluation.tumour_hits RUN DS1_FOLDER

The folder holds the `.mat` files, or images beside a `tumor_outlines.json` of (x, y) polygons.
"""

import json
import sys
from pathlib import Path

import cv2
import numpy as np
import pandas as pd

from bt_jax import Predictor
from bt_jax.data import crop, decoding


def main(run, folder):
    model, rows = Predictor.load(run / "model"), pd.read_csv(run / "predictions.csv")
    folds = pd.factorize(rows["fold"])[0] if "fold" in rows else np.zeros(len(rows), int)
    outlines, found = folder / "tumor_outlines.json", []
    outlines = json.loads(outlines.read_text()) if outlines.exists() else {}
    for path, fold in zip(rows["path"], folds, strict=True):
        predictor = model.of_fold(fold)  # the networks that never saw this slice
        scan = decoding.decode((folder / path).read_bytes())
        image, mask = decoding.slices(scan)[0], scan.tumor_mask
        if mask is None:
            polygon = np.reshape(outlines[path], (-1, 2)).round().astype(np.int32)
            mask = cv2.fillPoly(np.zeros_like(image), [polygon], 1) > 0
        maps = predictor.heat_maps(image, predictor.assess([image]), 0)
        box = crop.crop_box(image, predictor.model.crop)
        guesses = {
            "random point": box.cut(mask).mean(),
            "centre": box.cut(mask)[box.height // 2, box.width // 2],
        }
        found.append({name: mask.flat[heat.argmax()] for name, heat in maps.items()} | guesses)
    print(f"{len(found)} slices\n{(100 * pd.DataFrame(found).mean()).round(1).to_string()}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
