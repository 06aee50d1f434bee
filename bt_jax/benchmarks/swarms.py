"""Our swarm, evosax and pyswarms, on one objective and one budget."""

import contextlib
import logging
import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from bt_jax import pso
from bt_jax.benchmarks.objectives import FUNCTIONS, synthetic_predictions
from bt_jax.benchmarks.timing import Contender, Maker, Work
from bt_jax.compiling import tuned_jit
from bt_jax.pso.ensemble import log_loss, to_simplex, true_class

GAP = 1e-4
COEFFICIENTS = pso.Coefficients()
Predictions = tuple[np.ndarray, np.ndarray]


class Case(NamedTuple):
    objective: str = "ensemble"
    dimensions: int = 5
    rows: int = 1405
    particles: int = 100
    swarms: int = 1
    iterations: int = 1000


# One axis at a time. Large cases take fewer iterations, which leaves their rate as it is.
SWEEP = (
    Case(),
    Case(particles=30),
    Case(particles=3000, iterations=100),
    Case(particles=100_000, iterations=10),
    Case(dimensions=19),
    Case(dimensions=3000, iterations=200),
    Case(rows=200),
    Case(rows=14_050, iterations=300),
    Case(swarms=32, iterations=100),
    Case("sphere", particles=100_000, iterations=30),
    Case("rastrigin", dimensions=30),
    Case("rosenbrock", dimensions=3000, iterations=100),
    Case("ackley", dimensions=30, swarms=32, iterations=100),
)


def seeded(run: Callable[[Any, jax.Array], jax.Array], data: Any, swarms: int) -> Contender:
    """The mean cost that `run(data, key)` reaches. Every JAX swarm gets our compiler options."""
    keys = jax.random.split(jax.random.key(0), swarms)
    compiled = tuned_jit()(run if swarms == 1 else jax.vmap(run, (None, 0)))
    arguments = jax.device_put(data), keys[0] if swarms == 1 else keys
    return lambda: float(np.asarray(compiled(*arguments)).mean())


def ours(case: Case, predictions: Predictions | None, gap: float = 0.0) -> Contender:
    budget = case.particles, case.iterations

    def run(data: Predictions | None, key: jax.Array) -> jax.Array:
        if data is not None:
            return pso.fit_ensemble_weights(*data, key, *budget, gap).loss
        cost, bound = FUNCTIONS[case.objective]
        corner = np.full(case.dimensions, bound)
        return pso.minimize(partial(cost, jnp), key, -corner, corner, *budget).cost

    return seeded(run, predictions, case.swarms)


def evosax(case: Case, predictions: Predictions | None) -> Contender:
    from evosax.algorithms import PSO

    swarm = PSO(case.particles, jnp.zeros(case.dimensions))
    settings = swarm.default_params.replace(
        inertia_coeff=COEFFICIENTS.inertia,
        cognitive_coeff=COEFFICIENTS.cognitive,
        social_coeff=COEFFICIENTS.social,
    )

    def run(data: Predictions | None, key: jax.Array) -> jax.Array:
        if data is None:
            function, upper = FUNCTIONS[case.objective]
            cost, lower = Partial(partial(function, jnp)), -upper
        else:
            cost, lower, upper = Partial(log_loss, true_class(*data)), 0.0, 1.0

        def confine(points: jax.Array) -> jax.Array:
            points = jnp.clip(points, lower, upper)
            return points if data is None else jax.vmap(to_simplex)(points)

        def iterate(state: Any, key: jax.Array) -> tuple[Any, None]:
            points, state = swarm.ask(key, state, settings)
            points = confine(points)
            return swarm.tell(key, points, jax.vmap(cost)(points), state, settings)[0], None

        shape = case.particles, case.dimensions
        points = confine(jax.random.uniform(key, shape, minval=lower, maxval=upper))
        state = swarm.init(key, points, jax.vmap(cost)(points), settings)
        return jax.lax.scan(iterate, state, jax.random.split(key, case.iterations))[0].best_fitness

    return seeded(run, predictions, case.swarms)


def pyswarms(case: Case, predictions: Predictions | None) -> Contender:
    # pyswarms leaves a log file in the working folder, and turns on logging for everyone.
    logging.disable(logging.INFO)
    scratch = tempfile.TemporaryDirectory()
    with contextlib.chdir(scratch.name):
        from pyswarms.single import GlobalBestPSO

    if predictions is None:
        function, upper = FUNCTIONS[case.objective]
        lower = -upper
    else:
        likelihoods, lower, upper = np.asarray(true_class(*predictions)), 1e-9, 1.0

    def costs(points: np.ndarray) -> np.ndarray:
        points = points.astype(np.float32)
        if predictions is None:
            return function(np, points)
        return -np.log(points / points.sum(1, keepdims=True) @ likelihoods).mean(1)

    def run_one() -> float:
        options = dict(zip(("w", "c1", "c2"), COEFFICIENTS, strict=False))
        box = np.full(case.dimensions, lower), np.full(case.dimensions, upper)
        with contextlib.chdir(scratch.name):
            swarm = GlobalBestPSO(
                case.particles, case.dimensions, options, box, bh_strategy="nearest"
            )
        return swarm.optimize(costs, case.iterations, verbose=False)[0]

    np.random.seed(0)  # it draws from NumPy's global generator
    return lambda: float(np.mean([run_one() for _ in range(case.swarms)]))


def swarm_work(case: Case, own: Predictions | None = None) -> Work:
    """`own` predictions take the place of the case's dimensions and rows."""
    predictions, early = None, f"bt_jax, stopped at a gap of {GAP:g}"
    problem = f"{case.objective} in {case.dimensions:,} dimensions"
    if case.objective == "ensemble":
        predictions = own or synthetic_predictions(case.dimensions, case.rows)
        case = case._replace(dimensions=len(predictions[0]), rows=len(predictions[1]))
        problem = f"{case.dimensions:,} {'own' if own else 'synthetic'} models × {case.rows:,} rows"
    makers: dict[str, Maker] = {"bt_jax": partial(ours, case, predictions)}
    if predictions:
        makers[early] = partial(ours, case, predictions, GAP)
    makers |= {peer.__name__: partial(peer, case, predictions) for peer in (evosax, pyswarms)}
    swarms = f"{case.swarms:,} swarms × " if case.swarms > 1 else ""
    return Work(
        f"{problem}, {swarms}{case.particles:,} particles × {case.iterations:,} iterations",
        case.swarms * case.particles * case.iterations,
        "evaluations",
        "the cost reached",
        makers,
        {early: None},
    )
