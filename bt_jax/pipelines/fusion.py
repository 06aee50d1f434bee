"""The fusion pipeline: several networks' ImageNet outputs, a swarm's mask, and a linear SVM."""

import dataclasses
from pathlib import Path

import jax
import numpy as np

from bt_jax import classical, progress, pso, store
from bt_jax.errors import UserError
from bt_jax.inference.combiners import LinearSVM
from bt_jax.pipelines.outcome import Outcome, SwarmRecord
from bt_jax.pso.features import C_RANGE, SPEED_LIMIT, Search, search_folds
from bt_jax.pso.swarm import Swarm
from bt_jax.stages.candidates import Candidate, Scores
from bt_jax.stages.job import Job
from bt_jax.stages.members import Start
from bt_jax.stages.networks import Network
from bt_jax.stages.outputs import outputs
from bt_jax.training.forward import Prediction

C_GRID = np.geomspace(*C_RANGE, 5)
METHOD = "PSO mask and SVM"


def imagenet_network(job: Job, start: Start) -> Network:
    if start.spec.top is None:
        raise UserError(f"{start.name} has no ImageNet outputs to fuse.")
    return Network(start, dataclasses.replace(start.classifier(job.settings, ()), head=None))


def imagenet_outputs(job: Job, start: Start) -> Prediction:
    """For every row."""
    return outputs(job, imagenet_network(job, start), np.arange(len(job.dataset.rows)))


def saved_search(path: Path) -> Search | None:
    """The last generation of an interrupted search."""
    try:
        arrays = list(np.load(path).values())
        return Search(Swarm(*arrays[:4]), *arrays[4:])
    except FileNotFoundError:
        return None
    except Exception:  # zipfile and NumPy each have several for damage
        progress.say(f"The checkpoint {path} is damaged. Its search starts again.")
        return None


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
        resume = saved_search(state := folder / "swarm.npz")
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
                max_features=fusion.max_features or None,
                patience=fusion.patience if guided else 0,
                coefficients=pso.Coefficients(
                    swarm.inertia, swarm.cognitive, swarm.social, SPEED_LIMIT
                ),
                guided=guided,
                resume=resume,
                after_generation=save,
            )
        np.savez(folder / "selection.npz", *selection)

    inputs = [features, labels, groups, swarm, fusion, seed, generations, guided, job.code(search)]
    return pso.Selection(
        *np.load(store.stored("selections", inputs, fill) / "selection.npz").values()
    )


def fit_svm(features: np.ndarray, labels: np.ndarray, mask: np.ndarray, C: float) -> LinearSVM:
    from sklearn.svm import SVC

    model = SVC(kernel="linear", C=C).fit(features[:, mask], labels)
    sign = -1 if len(model.classes_) == 2 else 1  # scikit-learn turns the two-class case round
    return LinearSVM(mask, sign * model.coef_, sign * model.intercept_)


def fusion_svm(job: Job) -> Outcome:
    settings, starts, split = job.settings, job.starts, job.split
    extracted = [imagenet_outputs(job, start) for start in starts]
    features = np.hstack([output.logits for output in extracted])
    train, labels = features[split.train], job.dataset.labels[split.train]
    groups = job.units[split.train]

    found = search(job, train, labels, groups, settings.pso.iterations, guided=True)
    generations = len(found.history)
    random = search(job, train, labels, groups, generations, guided=False)
    choices = {METHOD: found[:3], "Random masks, same budget": random[:3]}
    folds = search_folds(labels, groups, settings.fusion.folds, jax.random.key(settings.seed))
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
    parts = split.validation, split.test
    scores = {
        name: Scores(*(model.classify(features[rows].astype(float)) for rows in parts))
        for name, model in models.items()
    }
    members = []
    for start, output in zip(starts, extracted, strict=True):
        network, averages = imagenet_network(job, start), (output.features[r] for r in parts)
        members.append(Candidate(network, network, scores.pop(start.name), Scores(*averages)))
    table = [
        {
            "Method": name,
            "Features": int(mask.sum()),
            "C": float(f"{C:.3g}"),
            "Cross-validated on training rows, %": round(100 * float(accuracy), 2),
        }
        for name, (mask, C, accuracy) in choices.items()
    ]
    swarm = SwarmRecord(
        objective="Cross-validated accuracy",
        history=[float(value) if np.isfinite(value) else None for value in found.history],
        iterations=generations,
        summary=f"{generations} generations of {settings.pso.particles} particles kept "
        f"{found.mask.sum():,} of {len(owner):,} features, with C = {found.C:.3g}. "
        f"Solves that did not converge: {found.unconverged}.",
        unconverged=int(found.unconverged),
    )
    return Outcome(
        METHOD,
        scores.pop(METHOD),
        members,
        used=members,
        combiner=models[METHOD],
        baselines=scores,
        swarm=swarm,
        tables={"selection": table},
    )
