"""The fusion pipeline: several networks' ImageNet outputs, a swarm's mask, and a linear SVM."""

import dataclasses
from pathlib import Path
from typing import Any

import jax
import numpy as np

from bt_jax import classical, progress, pso, store
from bt_jax.data.splits import Split
from bt_jax.errors import UserError
from bt_jax.experiments import stages
from bt_jax.experiments.members import Start
from bt_jax.experiments.outcome import Outcome, Scores
from bt_jax.experiments.stages import Job, Network
from bt_jax.inference.combiners import LinearSVM
from bt_jax.pso.features import C_RANGE, SPEED_LIMIT, Search, make_folds
from bt_jax.pso.swarm import Swarm

C_GRID = np.geomspace(*C_RANGE, 5)


def imagenet_network(job: Job, start: Start) -> Network:
    if start.spec.top is None:
        raise UserError(f"{start.name} has no ImageNet outputs to fuse.")
    return Network(start, dataclasses.replace(start.classifier(job.settings, 0), head=None))


def imagenet_logits(job: Job, start: Start) -> np.ndarray:
    everything = np.arange(len(job.dataset.rows))
    return stages.outputs(job, imagenet_network(job, start), everything).logits


def search(
    job: Job,
    features: np.ndarray,
    labels: np.ndarray,
    groups: np.ndarray,
    generations: int,
    guided: bool,
) -> pso.Selection:
    """A stored `select_features` that resumes from its last generation."""
    swarm, fusion, seed = job.settings.pso, job.settings.fusion, job.settings.seed

    def fill(folder: Path) -> None:
        state, resume = folder / "swarm.npz", None
        if state.exists():
            arrays = list(np.load(state).values())
            resume = Search(Swarm(*arrays[:4]), *arrays[4:])
        done = int(resume.generation) if resume else 0
        with progress.bar(
            "Swarm" if guided else "Random masks", total=generations, initial=done
        ) as bar:

            def save(now: Search) -> None:
                with store.replacing(state) as scratch:
                    np.savez(scratch, *jax.tree.leaves(now))
                bar.set_postfix_str(
                    f"accuracy {now.history[now.generation - 1]:.2%}", refresh=False
                )
                bar.update()

            selection = pso.select_features(
                features,
                labels,
                jax.random.key(seed),
                groups,
                swarm.particles,
                generations,
                fusion.folds,
                patience=fusion.patience if guided else 0,
                coefficients=pso.Coefficients(
                    swarm.inertia, swarm.cognitive, swarm.social, SPEED_LIMIT
                ),
                guided=guided,
                resume=resume,
                after_generation=save,
            )
        np.savez(folder / "selection.npz", *selection)

    inputs = [features, labels, groups, swarm, fusion, seed, generations, guided]
    return pso.Selection(
        *np.load(store.stored("selections", inputs, fill) / "selection.npz").values()
    )


def fit_svm(features: np.ndarray, labels: np.ndarray, mask: np.ndarray, C: float) -> LinearSVM:
    from sklearn.svm import SVC

    model = SVC(kernel="linear", C=C).fit(features[:, mask], labels)
    sign = -1 if len(model.classes_) == 2 else 1  # scikit-learn turns the two-class case round
    return LinearSVM(mask, sign * model.coef_, sign * model.intercept_)


def fusion_svm(job: Job, starts: list[Start], split: Split) -> Outcome:
    networks, settings = [imagenet_network(job, start) for start in starts], job.settings
    features = np.hstack([imagenet_logits(job, start) for start in starts])
    train, labels, groups = (
        features[split.train],
        job.dataset.labels[split.train],
        job.units[split.train],
    )

    found = search(job, train, labels, groups, settings.pso.iterations, guided=True)
    generations = len(found.history)
    random = search(job, train, labels, groups, generations, guided=False)
    choices = {"PSO mask and SVM": found[:3], "Random masks, same budget": random[:3]}
    folds = make_folds(labels, groups, settings.fusion.folds, jax.random.key(settings.seed))
    owner = np.arange(len(starts)).repeat(features.shape[1] // len(starts))
    plain = {"All features": owner >= 0} | {
        start.name: owner == n for n, start in enumerate(starts)
    }
    for name, mask in progress.bar("Baselines", plain.items()):
        accuracies = classical.svm_cv_accuracy(
            train, labels, folds, np.tile(mask, (len(C_GRID), 1)), C_GRID
        )
        choices[name] = mask, C_GRID[accuracies.argmax()], accuracies.max()

    models = {
        name: fit_svm(train, labels, np.asarray(m), float(C)) for name, (m, C, _) in choices.items()
    }
    methods = {
        name: Scores(
            *(
                model.classify(features[rows].astype(float))
                for rows in (split.validation, split.test)
            )
        )
        for name, model in models.items()
    }
    details: dict[str, Any] = {
        "members": [
            {"name": s.name, "start": s.description, "scores": {}, "stages": []} for s in starts
        ],
        "tables": {
            "selection": [
                {
                    "Method": name,
                    "Features": int(mask.sum()),
                    "C": f"{C:.3g}",
                    "Cross-validated on training rows, %": f"{100 * accuracy:.2f}",
                }
                for name, (mask, C, accuracy) in choices.items()
            ]
        },
        "swarm": {
            "objective": "Cross-validated accuracy",
            "iterations": generations,
            "history": [float(value) if np.isfinite(value) else None for value in found.history],
            "unconverged": int(found.unconverged),
            "summary": f"{generations} generations of {settings.pso.particles} particles kept "
            f"{found.mask.sum():,} of {len(owner):,} features, with C = {found.C:.3g}. "
            f"Solves that did not converge: {found.unconverged}.",
        },
    }
    return Outcome(methods, split.validation, networks, models["PSO mask and SVM"], details)
