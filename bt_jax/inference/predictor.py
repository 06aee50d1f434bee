"""Predictions from a model folder."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import jax
import numpy as np
import pandas as pd

from bt_jax import progress
from bt_jax.data import crop
from bt_jax.errors import UserError, first_line
from bt_jax.inference import maps
from bt_jax.inference.combiners import FoldMean, member_probabilities, network_weights
from bt_jax.inference.inputs import Inputs, Slice, expand, read_slices
from bt_jax.inference.model import OWN_CODE, Model, load_model
from bt_jax.training import devices, forward

SLICES_AT_ONCE = 64
PROBE_TOLERANCE = 1e-3  # of the largest value; platforms differ by far less


class Assessment(NamedTuple):
    probabilities: np.ndarray  # (images, classes), calibrated
    unfamiliar: np.ndarray  # (images,) booleans
    outputs: list[forward.Prediction]  # of each network


def raise_error(error: UserError) -> None:
    raise error


def probe_images() -> list[np.ndarray]:
    """Patterns that every model with a probe depends on, so they must never change."""
    rows, columns = np.indices((128, 128))
    return [(x % 256).astype(np.uint8) for x in (rows * columns // 9, rows**2 // 5 + 3 * columns)]


class Predictor:
    """A model's answers. It keeps no state between calls, so threads can share it."""

    def __init__(self, model: Model) -> None:
        self.model, self.classes = model, model.classes
        self.locates = all(member.classifier.pooling == "locate" for member in model.members)

    @property
    def nothing_found(self) -> int | None:
        """The number of the class that means "no tumour", if there is one."""
        if self.locates:
            background = self.model.members[0].classifier.background
            return background if background < len(self.classes) else None
        return self.classes.index("notumor") if "notumor" in self.classes else None

    @classmethod
    def load(cls, folder: str | os.PathLike) -> Self:
        """From `RUN/model`. A backbone or combiner of the user's own must be registered first."""
        model = load_model(Path(folder).expanduser())
        members = (m._replace(variables=devices.replicate(m.variables)) for m in model.members)
        predictor = cls(model._replace(members=tuple(members)))
        if fault := predictor.departure_from_probe():
            raise UserError(
                f"The model in {folder} was trained with other code than is registered now: "
                f"{fault}. Restore that code, or train again. {OWN_CODE}"
            )
        return predictor

    def of_fold(self, number: int) -> "Predictor":
        """One fold's part of a cross-validated model, from 0. Any other model is its only fold."""
        model = self.model
        if not isinstance(model.combiner, FoldMean):
            return self
        fold, members = list(model.combiner.shares(model.members))[number]
        own = {"members": members, "combiner": fold.combiner, "calibration": fold.calibration}
        return Predictor(model._replace(**own))

    def probe(self) -> dict[str, np.ndarray]:
        """Answers that show, on any platform, whether the code still computes the same."""
        assessment = self.assess(probe_images())
        features = {f"network {n}": x.features for n, x in enumerate(assessment.outputs)}
        return features | {"the model": assessment.probabilities}

    def departure_from_probe(self) -> str:
        if self.model.probe is None:
            return ""
        try:
            found = self.probe()
        except Exception as error:  # the user's code can fail in any way on these weights
            return first_line(error)
        for name, values in found.items():
            expected = self.model.probe[name]
            if not np.abs(values - expected).max() <= PROBE_TOLERANCE * np.abs(expected).max():
                return f"{name} gives other answers"
        return ""

    def assess(self, images: Sequence[np.ndarray]) -> Assessment:
        """For grey uint8 images of any sizes. Batches have one shape, so this compiles once."""
        model, outputs, rows = self.model, [], np.arange(len(images))
        crops = [crop.crop_box(image, model.crop).cut(image) for image in images]
        for classifier, variables in model.members:
            pixels = np.stack([crop.resize(cropped, classifier.input_size) for cropped in crops])
            wanted = forward.Prediction._fields
            outputs.append(forward.predict(classifier, "float32", variables, pixels, rows, wanted))
        probabilities = model.calibration.apply(model.combiner.probabilities(outputs))
        is_far = model.familiar.distances(outputs[0].features) > model.familiar.limit
        return Assessment(probabilities, is_far | list(map(crop.is_blank, images)), outputs)

    def backbones(self) -> dict[str, list[int]]:
        """The numbers of each backbone's networks. Cross-validation gives one for each fold."""
        numbers: dict[str, list[int]] = {}
        for number, member in enumerate(self.model.members):
            numbers.setdefault(member.classifier.backbone, []).append(number)
        return numbers

    def votes(
        self, assessment: Assessment, index: int
    ) -> list[tuple[str, np.ndarray, float | None]]:
        """The name, own probabilities and weight of each backbone that classifies by itself."""
        if self.model.members[0].classifier.head is None:
            return []
        weights = network_weights(self.model.combiner)
        own = np.stack([member_probabilities(output)[index] for output in assessment.outputs])
        return [
            (name, own[numbers].mean(0), None if weights is None else float(weights[numbers].sum()))
            for name, numbers in self.backbones().items()
        ]

    def heat_maps(
        self, image: np.ndarray, assessment: Assessment, index: int
    ) -> dict[str, np.ndarray]:
        """Maps from 0 to 1 in the image's shape: "ensemble", then each backbone's.

        A locating head's is its probability of a tumour. Any other's is Grad-CAM for the predicted
        class. Empty where the model has no gradient.
        """
        outputs = jax.tree.map(lambda values: values[index, None], assessment.outputs)
        label = int(assessment.probabilities[index].argmax())
        if (evidence := self.model.combiner.evidence(outputs, label)) is None:
            return {}
        box, placed = crop.crop_box(image, self.model.crop), []
        for member, output, (_, direction) in zip(
            self.model.members, outputs, evidence, strict=True
        ):
            classifier, head = member.classifier, member.variables["head"]
            if self.locates:
                heat = maps.tumour_map(output.patches[0], classifier.background)
            else:
                heat = np.asarray(maps.grad_cam(classifier, head, output.feature_map[0], direction))
            placed.append(crop.place(heat, box, image.shape))
        total = np.tensordot([share for share, _ in evidence], placed, 1).astype(np.float32)
        total = total.clip(0, 1) if self.locates else total / (total.max() or 1)
        own = {name: np.mean([placed[n] for n in ns], 0) for name, ns in self.backbones().items()}
        return {"ensemble": total, **own}

    def outlined(self, image: np.ndarray) -> np.ndarray:
        """RGB: one grey image under a locating model's map and outline."""
        heat = self.heat_maps(image, self.assess([image]), 0)["ensemble"]
        return maps.overlay(image, heat, outlined=True)

    def rows(self, slices: Sequence[Slice], assessment: Assessment) -> pd.DataFrame:
        """What `table` needs of these slices."""
        frame = pd.DataFrame(
            assessment.probabilities, columns=[f"p_{name}" for name in self.classes]
        )
        paths, volumes = [s.path for s in slices], [s.volume for s in slices]
        return frame.assign(
            unfamiliar=assessment.unfamiliar, path=paths, volume=volumes, kind="slice"
        )

    def table(self, rows: pd.DataFrame) -> pd.DataFrame:
        """A row for each slice, then one for each volume with the mean of its slices."""
        columns, names = [f"p_{name}" for name in self.classes], np.array(self.classes, object)
        parts = rows[(rows["volume"] != "") & rows["volume"].duplicated(keep=False)]
        volumes = parts.groupby("volume", sort=False)[[*columns, "unfamiliar"]].mean().reset_index()
        volumes = volumes.assign(
            path=volumes["volume"], kind="volume", unfamiliar=volumes["unfamiliar"] > 0.5
        )
        table = pd.concat([rows, volumes], ignore_index=True)
        probabilities = table[columns].to_numpy(float)
        sets = ["|".join(names[chosen]) for chosen in self.model.calibration.sets(probabilities)]
        table = table.assign(prediction=names[probabilities.argmax(1)], prediction_set=sets)
        table.loc[table["kind"] == "volume", "prediction_set"] = (
            ""  # coverage was fitted for slices
        )
        return table[
            ["path", "prediction", *columns, "prediction_set", "unfamiliar", "kind", "volume"]
        ]

    def predict(
        self,
        paths: Inputs,
        on_error: Callable[[UserError], object] = raise_error,
        on_slice: Callable[[Slice, Assessment, int], object] | None = None,
    ) -> pd.DataFrame:
        """The table for files and folders, or for (n, h, w) images of any dtype.

        An array's `path` is its number. With `on_error`, unreadable files are passed over.
        """

        def chunks() -> Iterator[list[Slice]]:
            waiting: list[Slice] = []
            for found in map(read_slices, progress.bar("Predicting", expand(paths), leave=False)):
                if isinstance(found, UserError):
                    on_error(found)
                elif len(waiting := waiting + found) >= SLICES_AT_ONCE:
                    yield waiting
                    waiting = []
            yield from filter(None, [waiting])

        nothing = Assessment(np.zeros((0, len(self.classes))), np.zeros(0, bool), [])
        parts = []
        for slices in chunks():
            assessment = self.assess([piece.image for piece in slices])
            parts.append(self.rows(slices, assessment))
            if on_slice is not None:
                for index, piece in enumerate(slices):
                    on_slice(piece, assessment, index)
        return self.table(pd.concat(parts or [self.rows([], nothing)]))
