"""Bags against the mean of slices, on phantoms that show a tumour in a tenth of their slices.

python -m tests.experiments.bags NEW_FOLDER
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import bt_jax
from bt_jax.data.phantoms import patient_slices
from tests.data.test_decoding import nifti

SLICES = 20


def write_volumes(folder, patients, labels=("notumor", "glioma", "meningioma")):
    """NIfTI files of phantoms, and their table."""
    rows = []
    for number in range(patients):
        label, first = labels[number % len(labels)], number * 7 % (SLICES - 1)
        clear, ill = (
            patient_slices(name, SLICES, np.random.default_rng(number))
            for name in ("notumor", label)
        )
        clear[first : first + SLICES // 10] = ill[first : first + SLICES // 10]
        (folder / f"{number}.nii").write_bytes(nifti(np.stack(clear)))
        rows.append((f"{number}.nii", label, f"P{number}", "AB"[number // len(labels) % 2]))
    table = pd.DataFrame(rows, columns=["path", "label", "patient", "site"])
    table.to_csv(folder / "labels.csv", index=False)
    return folder / "labels.csv"


if __name__ == "__main__":
    (folder := Path(sys.argv[1])).mkdir()
    data = write_volumes(folder, 150)
    for bags in ("auto", "off"):
        changes = {"train.bags": bags, "data.image_size": 64, "split.test_fraction": 0.4}
        scores = bt_jax.train("resnet18", data, folder / bags, changes).metrics["test"][
            "per_patient"
        ]
        print(bags, *(scores[name] for name in ("count", "accuracy", "accuracy_interval", "auc")))
