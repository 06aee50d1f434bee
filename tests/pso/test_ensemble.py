import jax
import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import softmax
from sklearn.metrics import log_loss

from bt_jax import pso
from bt_jax.errors import UserError
from bt_jax.pso.ensemble import greedy_weights

KEY = jax.random.key(0)


def problem(seed, models, rows=400):
    """Members that share most of their errors, as real ones do."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(0, 4, rows)
    shared = 2.5 * np.eye(4)[labels] + rng.normal(size=(rows, 4))
    noise = rng.uniform(0.1, 2, (models, 1, 1)) * rng.normal(size=(models, rows, 4))
    return softmax((shared + noise) * rng.uniform(0.5, 4, (models, 1, 1)), -1), labels


def loss_of(weights, probabilities, labels):
    mixed = np.tensordot(np.asarray(weights, float), probabilities, 1)
    return log_loss(labels, mixed / mixed.sum(1, keepdims=True))


def convex_optimum(probabilities, labels):
    likelihoods = probabilities[:, np.arange(len(labels)), labels]
    result = minimize(
        lambda w: -np.log(w @ likelihoods).mean(),
        np.full(len(likelihoods), 1 / len(likelihoods)),
        jac=lambda w: -(likelihoods / (w @ likelihoods)).mean(1),
        bounds=[(1e-12, 1)] * len(likelihoods),
        constraints={"type": "eq", "fun": lambda w: w.sum() - 1},
        method="SLSQP",
        options={"ftol": 1e-14, "maxiter": 1000},
    )
    return result.fun


@pytest.mark.parametrize("models", [1, 2, 5, 19])
@pytest.mark.parametrize("seed", range(6))
def test_the_swarm_reaches_the_optimum_and_proves_it(models, seed):
    probabilities, labels = problem(seed, models)
    fit = pso.fit_ensemble_weights(probabilities, labels, jax.random.key(seed))
    optimum = convex_optimum(probabilities, labels)
    assert abs(fit.loss - optimum) < 1e-5
    assert fit.loss - optimum <= fit.gap < 1e-5
    assert fit.iterations == 1000
    assert fit.weights.min() >= 0 and abs(fit.weights.sum() - 1) < 1e-6
    assert loss_of(fit.weights, probabilities, labels) == pytest.approx(float(fit.loss), abs=1e-6)


@pytest.mark.parametrize("seed", range(5))
def test_the_gap_holds_for_a_swarm_that_is_far_off(seed):
    probabilities, labels = problem(seed, 8)
    fit = pso.fit_ensemble_weights(probabilities, labels, KEY, particles=2, iterations=1)
    distance = fit.loss - convex_optimum(probabilities, labels)
    assert 1e-4 < distance <= fit.gap < distance + 1e-5


@pytest.mark.parametrize("models", [1, 2, 5, 19])
@pytest.mark.parametrize("shrinkage", [0.01, 0.25, 5.0])
def test_shrunk_weights_are_optimal_and_proven(models, shrinkage):
    probabilities, labels = problem(models, models)
    likelihoods = probabilities[:, np.arange(len(labels)), labels]

    def objective(weights):
        return -np.log(weights @ likelihoods).mean() - shrinkage * np.log(models * weights).mean()

    optimum = minimize(lambda x: objective(softmax(x)), np.zeros(models), tol=1e-9).fun
    fit = pso.fit_ensemble_weights(probabilities, labels, KEY, shrinkage=shrinkage)
    assert fit.loss - optimum <= fit.gap < 1e-5 * (1 + shrinkage)
    assert objective(np.asarray(fit.weights, float)) == pytest.approx(optimum, abs=1e-5)
    assert fit.weights.min() > 0


def test_shrinkage_runs_from_the_free_weights_to_the_average():
    probabilities, labels = problem(0, 5)
    free = pso.fit_ensemble_weights(probabilities, labels, KEY)
    fits = jax.vmap(lambda s: pso.fit_ensemble_weights(probabilities, labels, KEY, shrinkage=s))(
        np.array([0, 1e3])
    )
    np.testing.assert_allclose(fits.weights, [free.weights, np.full(5, 0.2)], atol=5e-3)
    assert fits.gap[0] < 1e-5
    for bad in (-1, np.nan, np.inf, [1, 2]):
        with pytest.raises(UserError, match="shrinkage"):
            pso.fit_ensemble_weights(probabilities, labels, KEY, shrinkage=bad)


def test_it_stops_early_at_the_tolerance():
    probabilities, labels = problem(0, 5)
    fit = pso.fit_ensemble_weights(probabilities, labels, KEY, tolerance=1e-4)
    assert fit.gap <= 1e-4 and fit.iterations < 100
    assert fit.history[-1] == fit.loss


def test_copies_of_a_member_and_members_that_are_sure_and_wrong():
    probabilities, labels = problem(1, 2)
    hard = np.eye(4)[probabilities[0].argmax(1)]
    members = np.stack([*probabilities, probabilities[0], hard, np.eye(4)[(labels + 1) % 4]])
    fit = pso.fit_ensemble_weights(members, labels, KEY)
    assert fit.gap < 1e-5 and fit.weights[-1] < 1e-4
    assert np.isfinite(pso.fit_ensemble_weights(members[3:], labels, KEY).loss)


def test_it_runs_under_jit_and_vmap():
    probabilities, labels = map(np.stack, zip(problem(0, 3), problem(1, 3), strict=True))
    run = jax.jit(jax.vmap(lambda p, y: pso.fit_ensemble_weights(p, y, KEY, tolerance=1e-5).loss))
    optima = [convex_optimum(*pair) for pair in zip(probabilities, labels, strict=True)]
    np.testing.assert_allclose(run(probabilities, labels), optima, atol=1e-5)


def test_greedy_selection_lies_between_the_best_member_and_the_optimum():
    probabilities, labels = problem(2, 5)
    loss = loss_of(greedy_weights(probabilities, labels), probabilities, labels)
    assert convex_optimum(probabilities, labels) <= loss
    assert loss < min(log_loss(labels, member) for member in probabilities)


def test_bad_input_is_named():
    probabilities, labels = problem(0, 3)
    for arguments, message in [
        ((probabilities[0], labels), "models, rows, classes"),
        ((probabilities, labels + 1), "from 0 to 3"),
        ((np.log(probabilities), labels), "softmax"),
        ((probabilities * np.nan, labels), "between 0 and 1"),
    ]:
        with pytest.raises(UserError, match=message):
            pso.fit_ensemble_weights(*arguments, KEY)


def test_the_bound_holds_for_more_members_than_newton_takes():
    probabilities, labels = problem(0, 90, rows=150)
    fit = pso.fit_ensemble_weights(probabilities, labels, KEY, 30, 20)
    assert 0 <= convex_optimum(probabilities, labels) - (fit.loss - fit.gap) < 1e-4


@pytest.mark.parametrize("value", [0.0, 1e-9, 1.0])
def test_products_of_extreme_rows_stay_in_range(value):
    probabilities = np.tile([value, 1 - value], (3, 9, 1))
    fit = pso.fit_ensemble_weights(probabilities, np.zeros(9, int), KEY, 4, 2)
    assert fit.loss == pytest.approx(-np.log(max(value, 1e-15)), rel=1e-6, abs=2e-6)
