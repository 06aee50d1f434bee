"""A model at work on slices: its probabilities, its doubts and its maps."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import jax
import numpy as np

from bt_jax.data import crop
from bt_jax.errors import first_line
from bt_jax.inference import maps
from bt_jax.inference.combiners import FoldMean, Neighbours, member_probabilities, network_weights
from bt_jax.inference.model import Model
from bt_jax.models.bag_pooling import top_k
from bt_jax.training import forward

FAR = "it is unlike the training images"
PROBE_TOLERANCE = 1e-3  # of the largest value; platforms differ by far less


class Assessment(NamedTuple):
    probabilities: np.ndarray  # (images, classes), calibrated
    unfamiliar: np.ndarray  # (images,) booleans
    outputs: list[forward.Prediction]  # of each network
    warnings: list[str]  # for each image, why it is unfamiliar, or ""


def probe_images() -> list[np.ndarray]:
    """Patterns that every model with a probe depends on, so they must never change."""
    rows, columns = np.indices((128, 128))
    return [(x % 256).astype(np.uint8) for x in (rows * columns // 9, rows**2 // 5 + 3 * columns)]


class Assessor:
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

    @property
    def has_maps(self) -> bool:
        """A vote among neighbours has no gradient."""
        return not isinstance(self.of_fold(0).model.combiner, Neighbours)

    def of_fold(self, number: int) -> Self:
        """One fold's part of a cross-validated model, from 0. Any other model is its only fold."""
        model = self.model
        if not isinstance(model.combiner, FoldMean):
            return self
        fold, members = list(model.combiner.shares(model.members))[number]
        own = {"members": members, "combiner": fold.combiner, "calibration": fold.calibration}
        return type(self)(model._replace(**own))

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

    def assess(self, images: Sequence[np.ndarray], warnings: Sequence[str] = ()) -> Assessment:
        """For grey uint8 images of any sizes. Batches have one shape, so this compiles once.

        `warnings` are what the images' headers give cause for.
        """
        model, outputs, rows = self.model, [], np.arange(len(images))
        crops = [crop.crop_box(image, model.crop).cut(image) for image in images]
        for classifier, variables in model.members:
            pixels = np.stack([crop.resize(cropped, classifier.input_size) for cropped in crops])
            wanted = forward.Prediction._fields
            outputs.append(forward.predict(classifier, "float32", variables, pixels, rows, wanted))
        probabilities = model.calibration.apply(model.combiner.probabilities(outputs))
        is_far = model.familiar.distances(outputs[0].features) > model.familiar.limit
        doubts = zip(warnings or [""] * len(images), map(crop.doubt, images), is_far, strict=True)
        causes = [header or look or (FAR if far else "") for header, look, far in doubts]
        return Assessment(probabilities, np.array(causes) != "", outputs, causes)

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
        label = int(self.model.calibration.margins(assessment.probabilities[index]).argmax())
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

    def overlays(self, images: Sequence[np.ndarray]) -> list[np.ndarray]:
        """RGB: each grey image under the whole model's map, if it `has_maps`."""
        assessment = self.assess(images)
        heats = (self.heat_maps(image, assessment, n)["ensemble"] for n, image in enumerate(images))
        return [maps.overlay(*pair, self.locates) for pair in zip(images, heats, strict=True)]

    def pooled(self, logits: np.ndarray, bags: np.ndarray) -> np.ndarray:
        """(slices, networks, classes) logits and (slices,) bag numbers → (bags, classes)."""
        by_bag = np.stack([top_k(logits[bags == n].swapaxes(0, 1)) for n in range(bags.max() + 1)])
        outputs = [forward.Prediction(own) for own in by_bag.swapaxes(0, 1)]
        return self.model.calibration.apply(self.model.combiner.probabilities(outputs))
