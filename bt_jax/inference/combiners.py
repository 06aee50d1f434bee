"""How a model's networks become one set of class probabilities."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from bt_jax.errors import UserError
from bt_jax.evaluation.calibration import Calibration, namespace, softmax
from bt_jax.host import is_concrete
from bt_jax.inference import stacking
from bt_jax.registry import Registry
from bt_jax.training.forward import Prediction

# For Grad-CAM: a network's share of the map, and the weights on its logits that score the class.
Evidence = tuple[float, np.ndarray]


def member_probabilities(output: Prediction) -> np.ndarray:
    return softmax(output.logits)


def stacked(arrays: Sequence[np.ndarray]) -> np.ndarray:
    return namespace(arrays[0]).stack(arrays)


def joined(outputs: Sequence[Prediction]) -> np.ndarray:
    return namespace(outputs[0].hidden).hstack([output.hidden for output in outputs]).astype(float)


class WeightedMean(NamedTuple):
    weights: np.ndarray  # (networks,), which sum to 1

    def probabilities(self, outputs: Sequence[Prediction]) -> np.ndarray:
        members = stacked(list(map(member_probabilities, outputs)))
        return (members * self.weights[:, None, None]).sum(0)

    def evidence(self, outputs: Sequence[Prediction], label: int) -> list[Evidence] | None:
        return [(weight, np.eye(outputs[0].logits.shape[1])[label]) for weight in self.weights]


class LinearSVM(NamedTuple):
    """One-vs-one. A class scores its worst margin, which is positive only if it wins every pair."""

    mask: np.ndarray  # (features,) booleans
    coefficients: np.ndarray  # (pairs, kept features); positive for a pair's first class
    intercepts: np.ndarray  # (pairs,)

    def margins(self, features: np.ndarray) -> np.ndarray:
        """(rows, classes, rival classes), infinite where a class meets itself."""
        classes = math.isqrt(2 * len(self.intercepts)) + 1
        first, second = np.triu_indices(classes, 1)
        signs, pairs = np.zeros((len(first), classes, classes)), np.arange(len(first))
        signs[pairs, first, second], signs[pairs, second, first] = 1, -1
        decisions = features[:, np.flatnonzero(self.mask)] @ self.coefficients.T + self.intercepts
        return namespace(features).tensordot(decisions, signs, 1) + np.diag([np.inf] * classes)

    def classify(self, features: np.ndarray) -> np.ndarray:
        return softmax(self.margins(features).min(2))

    def probabilities(self, outputs: Sequence[Prediction]) -> np.ndarray:
        return self.classify(joined(outputs))

    def evidence(self, outputs: Sequence[Prediction], label: int) -> list[Evidence] | None:
        margins = self.margins(joined(outputs))[0, label]
        rival, pairs = int(margins.argmin()), list(itertools.combinations(range(len(margins)), 2))
        direction = np.zeros(len(self.mask))
        direction[self.mask] = self.coefficients[
            pairs.index((min(label, rival), max(label, rival)))
        ]
        parts = np.split(direction * np.sign(rival - label), len(outputs))
        return [(np.abs(part).sum() / (np.abs(direction).sum() or 1), part) for part in parts]


class Neighbours(NamedTuple):
    """k nearest neighbours among standardised training rows."""

    mean: np.ndarray  # (features,)
    scale: np.ndarray  # (features,)
    rows: np.ndarray  # (rows, features)
    labels: np.ndarray  # (rows,)
    k: np.ndarray  # ()

    def classify(self, features: np.ndarray) -> np.ndarray:
        from sklearn.neighbors import KNeighborsClassifier

        model = KNeighborsClassifier(int(self.k), algorithm="brute").fit(
            self.rows.astype(float), self.labels
        )
        return softened(model.predict_proba(self.standardized(features)))

    def standardized(self, features: np.ndarray) -> np.ndarray:
        return (features - self.mean) / self.scale

    def probabilities(self, outputs: Sequence[Prediction]) -> np.ndarray:
        return self.classify(joined(outputs))

    def evidence(self, outputs: Sequence[Prediction], label: int) -> list[Evidence] | None:
        return None  # a vote has no gradient


def softened(votes: np.ndarray) -> np.ndarray:
    """Shares of votes can be exactly zero, which no temperature could mend."""
    return 0.98 * votes + 0.02 / votes.shape[1]


class Rule(NamedTuple):
    """A way to combine members that is learned from their answers for held-out rows."""

    # (members, rows, classes) probabilities, (rows,) labels and (rows,) groups → named arrays.
    fit: Callable[[np.ndarray, np.ndarray, np.ndarray], dict[str, np.ndarray]]
    # Those arrays, and (members, rows, classes) probabilities → (rows, classes) probabilities.
    apply: Callable[[dict[str, np.ndarray], np.ndarray], np.ndarray]


COMBINERS = Registry[Rule]("combiner", stacking=Rule(stacking.fit, stacking.apply))


class Learned(NamedTuple):
    name: str  # in `COMBINERS`
    rule: Rule
    arrays: dict[str, np.ndarray]

    def combine(self, probabilities: np.ndarray) -> np.ndarray:
        combined = self.rule.apply(self.arrays, probabilities)
        if not is_concrete(combined):
            return combined
        combined = np.asarray(combined, float)
        if combined.shape != probabilities.shape[1:] or not (combined >= 0).all():
            raise UserError(f"The combiner {self.name} must give (rows, classes) probabilities.")
        return combined

    def probabilities(self, outputs: Sequence[Prediction]) -> np.ndarray:
        return self.combine(stacked(list(map(member_probabilities, outputs))))

    def evidence(self, outputs: Sequence[Prediction], label: int) -> list[Evidence] | None:
        return WeightedMean(np.full(len(outputs), 1 / len(outputs))).evidence(outputs, label)


class FoldModel(NamedTuple):
    networks: int  # how many of the model's networks are this fold's
    combiner: Any
    calibration: Calibration


class FoldMean(NamedTuple):
    """The mean of the calibrated answers of a cross-validation's models."""

    folds: tuple[FoldModel, ...]

    def shares(self, by_network: Sequence[Any]) -> Iterator[tuple[FoldModel, list]]:
        """Each fold, with its own among values that come one for each network."""
        remaining = iter(by_network)
        return ((fold, list(itertools.islice(remaining, fold.networks))) for fold in self.folds)

    def probabilities(self, outputs: Sequence[Prediction]) -> np.ndarray:
        pairs = self.shares(outputs)
        answers = [fold.calibration.apply(fold.combiner.probabilities(own)) for fold, own in pairs]
        return stacked(answers).mean(0)

    def evidence(self, outputs: Sequence[Prediction], label: int) -> list[Evidence] | None:
        found = [fold.combiner.evidence(own, label) for fold, own in self.shares(outputs)]
        if None in found:
            return None
        return [(share / len(found), direction) for fold in found for share, direction in fold]


Combiner = WeightedMean | LinearSVM | Neighbours | Learned | FoldMean
ONLY_ARRAYS = {"weighted_mean": WeightedMean, "linear_svm": LinearSVM, "neighbours": Neighbours}


def network_weights(combiner: Combiner) -> np.ndarray | None:
    """(networks,), where the answer is a weighted mean of theirs."""
    if isinstance(combiner, FoldMean):
        folds: list[Any] = [network_weights(fold.combiner) for fold in combiner.folds]
        return None if folds[0] is None else np.concatenate(folds) / len(folds)
    return combiner.weights if isinstance(combiner, WeightedMean) else None


def pack(combiner: Combiner) -> tuple[Any, dict[str, Any]]:
    """A combiner as plain values for JSON, and as nested arrays."""
    if isinstance(combiner, Learned):
        return {"rule": combiner.name}, combiner.arrays
    if isinstance(combiner, FoldMean):
        folds, arrays = [], {}
        for number, fold in enumerate(combiner.folds):
            inner, arrays[str(number)] = pack(fold.combiner)
            folds.append([fold.networks, inner, fold.calibration._asdict()])
        return {"folds": folds}, arrays
    return next(n for n, kind in ONLY_ARRAYS.items() if type(combiner) is kind), combiner._asdict()


def unpack(description: Any, arrays: dict[str, Any]) -> Combiner:
    if isinstance(description, str):
        return ONLY_ARRAYS[description](**arrays)
    if "rule" in description:
        return Learned(description["rule"], COMBINERS[description["rule"]], arrays)
    folds = (
        FoldModel(networks, unpack(inner, arrays.get(str(number), {})), Calibration(**calibration))
        for number, (networks, inner, calibration) in enumerate(description["folds"])
    )
    return FoldMean(tuple(folds))
