"""Synthetic head phantoms, for the demo and the tests. They model no real anatomy or disease."""

from pathlib import Path

import cv2
import numpy as np
import pandas as pd

from bt_jax import identity, store
from bt_jax.data.csv_files import write_csv
from bt_jax.data.names import KNOWN_CLASSES

SIZE = 160
ROWS, COLUMNS = np.mgrid[-1 : 1 : SIZE * 1j, -1 : 1 : SIZE * 1j]


def texture(rng: np.random.Generator, coarseness: float) -> np.ndarray:
    noise = cv2.GaussianBlur(rng.standard_normal((SIZE, SIZE)), (0, 0), coarseness)
    return noise / noise.std()


def patient_slices(label: str, count: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Neighbouring slices of one invented head, with a lesion whose look gives the class."""
    height, width = rng.uniform(0.78, 0.92), rng.uniform(0.62, 0.8)
    bumps, folds, next_folds = texture(rng, 16), texture(rng, 3), texture(rng, 3)
    angle, lesion_size = rng.uniform(0, 2 * np.pi), rng.uniform(0.17, 0.27)
    distance = {"glioma": 0.4, "meningioma": 0.68}.get(label, 0.1)
    y, x = distance * height * np.sin(angle), distance * width * np.cos(angle)
    slices = []
    for depth in np.linspace(-1, 1, count):
        radius = np.hypot(ROWS / height, COLUMNS / width) * (1 + 0.05 * depth**2) + 0.02 * bumps
        cortex = np.tanh(2 * (np.cos(depth) * folds + np.sin(depth) * next_folds))
        image = np.select([radius < 0.86, radius < 0.93, radius < 1], [95 + 26 * cortex, 25, 190])
        lesion = np.hypot(ROWS - y, COLUMNS - x) / (lesion_size * (1 - 0.25 * depth**2))
        if label == "glioma":  # a ragged bright ring around a dark core
            lesion = lesion / 1.2 + 0.12 * folds
            image = np.select([lesion < 0.65, lesion < 1], [35, 205], image)
        elif label == "meningioma":  # a smooth bright mass against the skull
            image = np.where((lesion < 1.2) & (radius < 0.9), 220, image)
        elif label == "pituitary":  # a small mottled mass in the middle
            image = np.where(lesion < 0.8, 195 + 25 * next_folds, image)
        noisy = cv2.GaussianBlur(image, (0, 0), 0.8) + 4 * rng.standard_normal(image.shape)
        slices.append(np.clip(noisy, 0, 255).astype(np.uint8))
    return slices


def write_phantoms(folder: Path, patients_per_class: int, slices: int = 4, seed: int = 0) -> None:
    """Class folders and `labels.csv`. Some slices come again, mirrored and without a patient."""
    rng, rows = np.random.default_rng(seed), []
    for label in KNOWN_CLASSES:
        (folder / label).mkdir(parents=True, exist_ok=True)
        for number in range(patients_per_class):
            patient, images = f"synthetic-{label}-{number}", patient_slices(label, slices, rng)
            for index, image in enumerate(images):
                rows.append((f"{label}/{patient}-{index}.png", label, patient))
                cv2.imwrite(folder / rows[-1][0], image)
            if number % 5 == 0:
                rows.append((f"{label}/{patient}-copy.jpg", label, ""))
                cv2.imwrite(folder / rows[-1][0], cv2.resize(images[0][:, ::-1], (128, 128)))
    write_csv(folder / "labels.csv", pd.DataFrame(rows, columns=["path", "label", "patient"]))


def phantom_folder(patients_per_class: int) -> Path:
    inputs = patients_per_class, identity.of_code(write_phantoms).digest
    return store.stored("phantoms", inputs, lambda f: write_phantoms(f, patients_per_class))
