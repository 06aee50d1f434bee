"""Stacking (Wolpert, 1992): a logistic regression on the members' log-probabilities."""

import numpy as np

from bt_jax.evaluation.calibration import namespace, softmax

FLOOR = 1e-4  # on a probability, so that one member's certainty cannot outvote all the others


def as_rows(probabilities: np.ndarray) -> np.ndarray:
    """(members, rows, classes) → (rows, members × classes)."""
    xp = namespace(probabilities)
    return xp.hstack(list(xp.log(probabilities.clip(FLOOR))))


def fit(probabilities: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> dict[str, np.ndarray]:
    from sklearn.linear_model import LogisticRegression

    members, rows, classes = probabilities.shape
    # For each class, one more row on which all members agree, so that no class can be absent.
    agreed = np.tile(0.9 * np.eye(classes) + 0.1 / classes, (members, 1, 1))
    inputs = np.vstack([as_rows(probabilities), as_rows(agreed)])
    # The rows weigh as many as their groups, because only those are independent.
    weights = np.append(np.full(rows, len(set(groups)) / rows), np.ones(classes))
    model = LogisticRegression(max_iter=1000)
    model.fit(inputs, np.append(labels, np.arange(classes)), sample_weight=weights)
    missing = classes - len(model.coef_)  # for two classes, scikit-learn keeps the second's alone
    return {
        "coefficients": np.pad(model.coef_, ((missing, 0), (0, 0))),
        "intercepts": np.pad(model.intercept_, (missing, 0)),
    }


def apply(arrays: dict[str, np.ndarray], probabilities: np.ndarray) -> np.ndarray:
    return softmax(as_rows(probabilities) @ arrays["coefficients"].T + arrays["intercepts"])
