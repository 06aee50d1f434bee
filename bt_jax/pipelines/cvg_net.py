"""CVG-Net: trained networks' hidden layers, joined, for classical models with and without SMOTE."""

import itertools
import time
from pathlib import Path

import jax
import numpy as np

from bt_jax import progress, store
from bt_jax.errors import UserError
from bt_jax.inference.combiners import Neighbours, joined, softened
from bt_jax.pipelines.outcome import Outcome
from bt_jax.pso.features import make_folds
from bt_jax.stages.candidates import Scores, train_candidate
from bt_jax.stages.job import Job
from bt_jax.stages.networks import Network
from bt_jax.stages.outputs import outputs
from bt_jax.training.forward import Prediction

METHOD = "KNN with SMOTE"
MODELS = "KNN", "Logistic regression", "Random forest"
NEIGHBOURS = 5


def balanced(features: np.ndarray, labels: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    from imblearn.over_sampling import SMOTE

    if (fewest := int(np.unique(labels, return_counts=True)[1].min())) < 2:
        raise UserError("SMOTE needs at least two training images of every class.")
    return SMOTE(k_neighbors=min(NEIGHBOURS, fewest - 1), random_state=seed).fit_resample(
        features, labels
    )


def training_rows(features: np.ndarray, labels: np.ndarray, smote: bool, seed: int) -> Neighbours:
    """Standardised and perhaps balanced rows, which are all that a KNN is."""
    mean, scale = features.mean(0), features.std(0) + 1e-3 * features.std()  # some units are dead
    rows = ((features - mean) / scale).astype(np.float32)
    rows, labels = balanced(rows, labels, seed) if smote else (rows, labels)
    return Neighbours(mean, scale, rows, labels, np.array(min(NEIGHBOURS, len(rows))))


def fit_and_predict(
    job: Job, name: str, smote: bool, features: np.ndarray, labels: np.ndarray, queries: np.ndarray
) -> tuple[np.ndarray, float]:
    """Probabilities for the queries, and the seconds that fitting and predicting took."""
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.linear_model import LogisticRegression

    seed = job.settings.seed

    def fill(folder: Path) -> None:
        began, train = time.perf_counter(), training_rows(features, labels, smote, seed)
        if name == "KNN":
            probabilities = train.classify(queries)
        else:
            forest = RandomForestClassifier(random_state=seed, n_jobs=-1)
            model = forest if name == "Random forest" else LogisticRegression(max_iter=2000)
            model.fit(train.rows.astype(float), train.labels)
            probabilities = softened(model.predict_proba(train.standardized(queries)))
        np.savez(folder / "result.npz", probabilities, time.perf_counter() - began)

    inputs = name, smote, features, labels, queries, seed, job.code(fit_and_predict)
    folder = store.stored("classical", inputs, fill)
    probabilities, seconds = np.load(folder / "result.npz").values()
    return probabilities, float(seconds)


def fold_accuracies(job: Job, features: np.ndarray, name: str, smote: bool) -> list[float]:
    """The validation rows in folds, each scored after fitting on all other known rows."""
    settings, labels, always = job.settings, job.dataset.labels, job.split.train
    if settings.protocol == "paper":
        # The paper folds all rows, though its networks saw most, and balances them beforehand.
        features, labels = (
            balanced(features, labels, settings.seed) if smote else (features, labels)
        )
        rows = units = np.arange(len(labels))
        always, smote = always[:0], False
    else:
        rows, units = job.split.validation, job.units[job.split.validation]
    count = min(settings.fusion.folds, len(set(units)))
    folds, accuracies = make_folds(labels[rows], units, count, jax.random.key(settings.seed)), []
    for fold in progress.bar(f"{name}: folds", np.unique(folds), leave=False):
        train, test = np.concatenate([always, rows[folds != fold]]), rows[folds == fold]
        scores, _ = fit_and_predict(
            job, name, smote, features[train], labels[train], features[test]
        )
        accuracies.append(float(np.mean(scores.argmax(1) == labels[test])))
    return accuracies


def hidden_layer(job: Job, network: Network) -> Prediction:
    return outputs(job, network, np.arange(len(job.dataset.rows)), with_hidden=True)


def cvg_net(job: Job) -> Outcome:
    split, members = job.split, [train_candidate(job, start) for start in job.starts]
    features = joined([hidden_layer(job, member.network) for member in members])
    train, labels = features[split.train], job.dataset.labels[split.train]
    queries, scores, table = features[np.concatenate([split.validation, split.test])], {}, []
    for name, smote in itertools.product(MODELS, (True, False)):
        title = f"{name} with SMOTE" if smote else name
        progress.say(f"Fitting {title}")
        probabilities, seconds = fit_and_predict(job, name, smote, train, labels, queries)
        scores[title] = Scores(*np.split(probabilities, [len(split.validation)]))
        accuracies = fold_accuracies(job, features, name, smote)
        table.append(
            {
                "Method": title,
                f"{len(accuracies)}-fold accuracy, %": round(100 * float(np.mean(accuracies)), 1),
                "Its deviation": round(100 * float(np.std(accuracies, ddof=1)), 1),
                "Fit and predict, s": round(seconds, 2),
            }
        )
    return Outcome(
        METHOD,
        scores.pop(METHOD),
        members,
        used=members,
        combiner=training_rows(train, labels, True, job.settings.seed),
        baselines=scores,
        tables={"cross_validation": table},
    )
