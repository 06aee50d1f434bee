"""Ensemble weights by our swarm, evosax and pyswarms, on one objective and one budget."""

import contextlib
import logging
import tempfile
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import softmax

from bt_jax import pso
from bt_jax.benchmarks.timing import Contender, race
from bt_jax.pso.ensemble import log_loss, to_simplex, true_class

GAP = 1e-4
INERTIA, COGNITIVE, SOCIAL = 0.7, 1.5, 1.5


def synthetic_predictions(models: int, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Members that share most of their errors, as real ones do."""
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 4, rows)
    shared = 2.5 * np.eye(4)[labels] + rng.normal(size=(rows, 4))
    own = rng.uniform(0.1, 2, (models, 1, 1)) * rng.normal(size=(models, rows, 4))
    return softmax((shared + own) * rng.uniform(0.5, 4, (models, 1, 1)), -1), labels


def ours(
    probabilities: jax.Array, labels: jax.Array, particles: int, iterations: int, gap: float
) -> Contender:
    key = jax.random.key(0)
    return lambda: (
        pso.fit_ensemble_weights(probabilities, labels, key, particles, iterations, gap).loss
    )


def evosax(likelihoods: jax.Array, particles: int, iterations: int) -> Contender:
    from evosax.algorithms import PSO

    swarm = PSO(particles, jnp.zeros(len(likelihoods)))
    settings = swarm.default_params.replace(
        inertia_coeff=INERTIA, cognitive_coeff=COGNITIVE, social_coeff=SOCIAL
    )

    @jax.jit
    def run(likelihoods: jax.Array, key: jax.Array) -> jax.Array:
        project = jax.vmap(lambda point: to_simplex(jnp.clip(point, 0, 1)))
        costs = jax.vmap(partial(log_loss, likelihoods))

        def iterate(state: Any, key: jax.Array) -> tuple[Any, None]:
            points, state = swarm.ask(key, state, settings)
            points = project(points)
            return swarm.tell(key, points, costs(points), state, settings)[0], None

        points = project(jax.random.uniform(key, (particles, len(likelihoods))))
        state = swarm.init(key, points, costs(points), settings)
        return jax.lax.scan(iterate, state, jax.random.split(key, iterations))[0].best_fitness

    return partial(run, likelihoods, jax.random.key(0))


def pyswarms(likelihoods: np.ndarray, particles: int, iterations: int) -> Contender:
    def costs(points: np.ndarray) -> np.ndarray:
        weights = (points / points.sum(1, keepdims=True)).astype(np.float32)
        return -np.log(weights @ likelihoods).mean(1)

    # pyswarms leaves a log file in the working folder, and turns on logging for everyone.
    scratch, models = tempfile.TemporaryDirectory(), len(likelihoods)
    with contextlib.chdir(scratch.name):
        from pyswarms.single import GlobalBestPSO

    def run() -> float:
        options, box = (
            {"w": INERTIA, "c1": COGNITIVE, "c2": SOCIAL},
            (np.full(models, 1e-9), np.ones(models)),
        )
        with contextlib.chdir(scratch.name):
            swarm = GlobalBestPSO(particles, models, options, box, bh_strategy="nearest")
        logging.getLogger().setLevel(logging.WARNING)
        return swarm.optimize(costs, iterations, verbose=False)[0]

    return run


def race_swarms(
    probabilities: np.ndarray, labels: np.ndarray, particles: int, iterations: int
) -> list[dict[str, Any]]:
    """`quality` is the log loss reached."""
    pso.fit_ensemble_weights(probabilities, labels, jax.random.key(0), 1, 1)  # names any bad input
    data: tuple[jax.Array, jax.Array]
    data, budget = jax.device_put((probabilities, labels)), (particles, iterations)
    likelihoods, early = true_class(*data), f"bt_jax, stopped at a gap of {GAP:g}"
    sizes = f"{len(probabilities)} models × {len(labels):,} rows"
    rows = race(
        f"{sizes}, {particles:,} particles × {iterations:,} iterations",
        particles * iterations,
        {
            "bt_jax": partial(ours, *data, *budget, 0.0),
            early: partial(ours, *data, *budget, GAP),
            "evosax": partial(evosax, likelihoods, *budget),
            "pyswarms": partial(pyswarms, np.asarray(likelihoods), *budget),
        },
    )
    del rows[1]["evaluations_per_second"]  # it does not use the whole budget
    return rows
