"""Ensemble weights that minimise the log loss of the mixed probabilities."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import xlogy
from jax.sharding import Mesh
from jax.tree_util import Partial
from jax.typing import ArrayLike

from bt_jax.compiling import tuned_jit
from bt_jax.errors import UserError
from bt_jax.host import is_concrete
from bt_jax.pso.loop import Minimum, minimize
from bt_jax.pso.swarm import Coefficients

FLOOR = 1e-15  # a row on which every member is sure and wrong costs much, but not infinity
NEWTON_STEPS, NEWTON_MEMBERS, SHORTLIST_STEPS = 24, 64, 100
# A product of four likelihoods, each at least FLOOR, stays a normal float32 once they are scaled.
FACTORS, HEADROOM = 4, 2.0**19
MOST_UNROLLED = 8  # members; past this a matrix product mixes them faster


class EnsembleFit(NamedTuple):
    weights: jax.Array  # (models,), on the simplex
    loss: jax.Array  # (): with shrinkage, its penalty is included
    gap: jax.Array  # (): no weights have a loss under `loss - gap`
    history: jax.Array  # (iterations,): the best loss after each
    iterations: jax.Array  # (): how many were run


def true_class(probabilities: ArrayLike, labels: ArrayLike) -> jax.Array:
    """(models, rows, classes) → (models, rows): all that the log loss depends on."""
    picked = jnp.take_along_axis(jnp.asarray(probabilities), jnp.asarray(labels)[None, :, None], 2)
    return jnp.maximum(picked[..., 0].astype(float), FLOOR)


def log_loss(likelihoods: jax.Array, weights: jax.Array) -> jax.Array:
    """Logarithms are most of a swarm's work, so one serves the product of several rows."""
    models, rows = likelihoods.shape
    if models > MOST_UNROLLED:
        return -jnp.log(jnp.matmul(weights, likelihoods, precision="highest")).mean()
    blocks = jnp.pad(likelihoods, ((0, 0), (0, -rows % FACTORS)), constant_values=1) * HEADROOM
    blocks = blocks.reshape(models, FACTORS, -1)
    mixed = (sum(weights[m] * blocks[m, k] for m in range(models)) for k in range(FACTORS))
    logs = jnp.log(functools.reduce(jnp.multiply, mixed)) - FACTORS * math.log(HEADROOM)
    # As a product, because XLA would take a sum apart from the loop that computes its terms.
    return jnp.matmul(logs, jnp.full_like(logs, -1 / rows), precision="highest")


def prior_penalty(shrinkage: ArrayLike, weights: jax.Array) -> jax.Array:
    """`shrinkage` times the KL divergence from equal weights to these."""
    return -xlogy(shrinkage, len(weights) * weights).mean()


def penalized_loss(likelihoods: jax.Array, shrinkage: jax.Array, weights: jax.Array) -> jax.Array:
    return log_loss(likelihoods, weights) + prior_penalty(shrinkage, weights)


def to_simplex(point: jax.Array) -> jax.Array:
    total = point.sum()
    return jnp.where(total > 0, point / total, 1 / len(point))


def on_simplex(cost: Partial, models: int, particles: int, **swarm: Any) -> Minimum:
    """`minimize` over (models,) weights. It starts from the average, and from each member alone."""
    corner = jnp.ones(models)
    start = jnp.vstack([corner, jnp.eye(min(models, particles), models)])
    box: dict[str, Any] = {"lower": 0 * corner, "upper": corner, "project": to_simplex}
    return minimize(cost, particles=particles, start=start, **box, **swarm)


def shortlist(likelihoods: jax.Array) -> jax.Array:
    """The members that expectation-maximisation favours: a Newton step is cubic in their number."""
    if len(likelihoods) <= NEWTON_MEMBERS:
        return likelihoods

    def reweight(_: int, weights: jax.Array) -> jax.Array:
        return to_simplex(weights * (likelihoods @ (1 / (weights @ likelihoods))))

    weights = jax.lax.fori_loop(0, SHORTLIST_STEPS, reweight, jnp.ones_like(likelihoods[:, 0]))
    return likelihoods[jax.lax.top_k(weights, NEWTON_MEMBERS)[1]]


def lower_bound(likelihoods: jax.Array, shrinkage: jax.Array | None) -> jax.Array:
    """A loss that no weights can beat.

    For any w ≥ 0, Jensen's inequality gives  loss(v) ≥ loss(w) − log maxₘ gₘ  for all v on the
    simplex, where gₘ = mean(pₘ / w·p). That is tight only nearer the optimum than a swarm comes,
    so w is refined apart by a primal-dual Newton method. The bound holds however that goes.

    The penalty is the log loss of one more row for each member, which that member alone explains.
    So with it the means are weighted, and the same bound holds.
    """
    models, rows = likelihoods.shape
    if shrinkage is None:
        members, shares, total = shortlist(likelihoods), None, jnp.ones(())
    else:  # no weight is zero then, so no member can be left out
        members = likelihoods = jnp.hstack([likelihoods, models * jnp.eye(models)])
        shares = jnp.append(jnp.full(rows, 1 / rows), jnp.full(models, shrinkage / models))
        total = 1 + shrinkage

    def mean(values: jax.Array) -> jax.Array:
        return values.mean(-1) if shares is None else values @ shares / total

    def refine(carry: tuple[jax.Array, jax.Array], _: None) -> tuple[tuple, jax.Array]:
        weights, slack = carry
        mixed = weights @ members
        ratios = members / mixed
        gains = mean(ratios)
        bound = -mean(jnp.log(mixed)) - jnp.log(mean(likelihoods / mixed).max())
        barrier = jnp.maximum(0.2 * jnp.mean(weights * slack), 1e-9) / weights
        products = (
            ratios @ ratios.T / rows if shares is None else ratios * shares @ ratios.T / total
        )
        hessian = products + jnp.diag(slack / weights + 1e-5)
        change = jnp.linalg.solve(hessian, gains - 1 + barrier)
        slack_change = barrier - slack * (1 + change / weights)
        fall = jnp.maximum(jnp.max(-change / weights), jnp.max(-slack_change / slack))
        length = 0.99 / jnp.maximum(fall, 0.99)  # both stay positive
        return (weights + length * change, slack + length * slack_change), bound

    ones = jnp.ones(len(members), members.dtype)
    with jax.default_matmul_precision("highest"):
        best = jnp.nanmax(jax.lax.scan(refine, (ones / len(ones), ones), length=NEWTON_STEPS)[1])
    return total * (best - 8 * jnp.finfo(best.dtype).eps * (1 + jnp.abs(best)))  # room for rounding


@tuned_jit(static_argnames=("particles", "iterations", "mesh"))
def fit(
    probabilities: jax.Array,
    labels: jax.Array,
    key: jax.Array,
    tolerance: ArrayLike,
    shrinkage: jax.Array | None,
    coefficients: Coefficients,
    particles: int,
    iterations: int,
    mesh: Mesh | None,
) -> EnsembleFit:
    likelihoods = true_class(probabilities, labels)
    models, bound = len(likelihoods), lower_bound(likelihoods, shrinkage)
    found = on_simplex(
        Partial(log_loss, likelihoods)
        if shrinkage is None
        else Partial(penalized_loss, likelihoods, shrinkage),
        models,
        particles,
        key=key,
        iterations=iterations,
        coefficients=coefficients,
        mesh=mesh,
        target=jnp.where(jnp.asarray(tolerance) > 0, bound + tolerance, -jnp.inf),
    )
    gap = jnp.maximum(found.cost - bound, 0)
    return EnsembleFit(found.position, found.cost, gap, found.history, found.iterations)


def checked(probabilities: ArrayLike, labels: ArrayLike) -> tuple[Any, Any]:
    concrete = is_concrete(probabilities, labels)
    values, targets = ((np if concrete else jnp).asarray(x) for x in (probabilities, labels))
    if values.ndim != 3 or targets.shape != values.shape[1:2] or 0 in values.shape:
        raise UserError(
            "Probabilities must be (models, rows, classes) and labels (rows,), "
            f"not {values.shape} and {targets.shape}."
        )
    if targets.dtype.kind not in "iu" or (
        concrete and not 0 <= targets.min() <= targets.max() < values.shape[2]
    ):
        raise UserError(f"Labels must be integers from 0 to {values.shape[2] - 1}.")
    if concrete and not 0 <= values.min() <= values.max() <= 1.001:
        raise UserError("Probabilities must lie between 0 and 1. Logits need a softmax first.")
    return values, targets


def fit_ensemble_weights(
    probabilities: ArrayLike,
    labels: ArrayLike,
    key: jax.Array,
    particles: int = 100,
    iterations: int = 1000,
    tolerance: ArrayLike = 0.0,
    *,
    shrinkage: ArrayLike | None = None,
    coefficients: Coefficients = Coefficients(),  # noqa: B008 (immutable)
    mesh: Mesh | None = None,
) -> EnsembleFit:
    """Weights for (models, rows, classes) probabilities, given each row's class number.

    The swarm stops once `gap` is at most `tolerance`; 0 runs every iteration. `shrinkage` λ
    draws the weights toward the average, by adding −λ meanₘ log(models · wₘ) to the loss.
    """
    if shrinkage is not None:
        if is_concrete(shrinkage) and not (
            np.ndim(shrinkage) == 0 and 0 <= np.asarray(shrinkage) < np.inf
        ):
            raise UserError(f"shrinkage must be one finite number, at least 0, not {shrinkage}.")
        shrinkage = jnp.asarray(shrinkage, float)
    arrays = checked(probabilities, labels)
    return fit(*arrays, key, tolerance, shrinkage, coefficients, particles, iterations, mesh)


@jax.jit(static_argnames="rounds")
def greedy_weights(probabilities: ArrayLike, labels: ArrayLike, rounds: int = 25) -> jax.Array:
    """Forward selection with replacement (Caruana et al., 2004), at its best round."""
    likelihoods = true_class(probabilities, labels)

    def add(counts: jax.Array, _: None) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
        options = counts + jnp.eye(len(counts))
        losses = jax.vmap(lambda option: log_loss(likelihoods, to_simplex(option)))(options)
        chosen = options[losses.argmin()]
        return chosen, (chosen, losses.min())

    choices, losses = jax.lax.scan(add, jnp.zeros(len(likelihoods)), length=rounds)[1]
    return to_simplex(choices[losses.argmin()])
