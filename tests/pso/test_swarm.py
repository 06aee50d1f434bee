import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from scipy.optimize import rosen
from scipy.stats import kstest

from bt_jax import pso
from bt_jax.errors import UserError
from bt_jax.pso.swarm import guides, pulls

KEY = jax.random.key(0)


def sphere(x):
    return jnp.square(x - 1).sum()


def test_it_finds_rosenbrocks_minimum():
    def cost(x):
        return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()

    found = pso.minimize(cost, KEY, [-5, -5], [5, 5])
    np.testing.assert_allclose(found.position, 1, atol=1e-3)
    assert found.cost == pytest.approx(rosen(np.asarray(found.position, float)), abs=1e-7)
    assert found.history.shape == (1000,) and (np.diff(found.history) <= 0).all()


def test_a_minimum_outside_the_box_ends_on_its_wall():
    found = pso.minimize(sphere, KEY, np.full(6, -3), np.zeros(6), 30, 200)
    assert -1e-6 < found.position.min() <= found.position.max() <= 0


def test_nan_never_wins():
    found = pso.minimize(lambda x: jnp.sqrt(x - 2).sum(), KEY, [-5.0], [5.0], 30, 200)
    assert 2 <= found.position[0] < 2.001


def test_the_best_starting_point_is_kept():
    def needle(x):
        return jnp.where((x == 0.25).all(), -1.0, 0.0)

    found = pso.minimize(needle, KEY, [0, 0], [1, 1], 5, 20, start=jnp.array([[0.25, 0.25]]))
    assert found.cost == -1


def test_coefficients_can_be_vmapped_and_the_loop_never_calls_the_host():
    def run(inertia):
        coefficients = pso.Coefficients(inertia)
        return pso.minimize(sphere, KEY, -jnp.ones(8), 3, 20, 100, coefficients=coefficients).cost

    calm, wild = jax.jit(jax.vmap(run))(jnp.array([0.6, 1.2]))
    assert calm < 1e-4 < wild
    assert "callback" not in str(jax.make_jaxpr(run)(0.6))


@pytest.mark.parametrize(("lower", "upper"), [([1], [0]), ([0], [np.inf]), ([[0]], [[1]])])
def test_bad_bounds_are_refused(lower, upper):
    with pytest.raises(UserError, match="bounds"):
        pso.minimize(sphere, KEY, lower, upper)


def test_the_pulls_are_uniform_and_unrelated():
    seeds = jax.random.bits(KEY, (50, 1, 40))
    swarms = np.asarray(pulls(seeds, jnp.arange(2000)[:, None]))
    assert 0 <= swarms.min() <= swarms.max() < 1
    # Of truly uniform samples, the p-values are uniform too.
    assert kstest([kstest(x.ravel(), "uniform").pvalue for x in swarms], "uniform").pvalue > 0.01
    drawn = swarms[0]  # (iterations, coordinates)
    correlations = np.corrcoef(np.hstack([drawn[1:], drawn[:-1]]).T) - np.eye(80)
    assert np.abs(correlations).max() < 0.11  # five deviations


def test_ask_and_tell_give_what_minimize_does():
    options = {"topology": "ring", "start": [0.0, 0.5]}
    state, ask, tell = pso.init(KEY, -2, 2, 8, **options), jax.jit(pso.ask), jax.jit(pso.tell)
    for _ in range(11):
        points, state = ask(state)
        state = tell(state, np.square(np.asarray(points) - 1).sum(1))  # any code can give the costs
    found = pso.minimize(sphere, KEY, -2, 2, 8, 10, **options)
    np.testing.assert_allclose(state.best_position, found.position, atol=1e-4)
    assert state.best_cost == pytest.approx(float(sphere(state.best_position)))


def test_one_point_to_start_from_is_one_particle():
    points, _ = pso.ask(pso.init(KEY, 0, 1, 5, start=pd.Series([0.1, 0.2, 0.3])))
    assert points.shape == (5, 3) and points[0].tolist() == pytest.approx([0.1, 0.2, 0.3])
    assert len(np.unique(points[1:])) == 12


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"start": np.zeros(3)}, "fit the points"),
        ({"start": np.zeros((4, 1))}, "start must be"),
        ({"start": ["a", "b"]}, "only numbers"),
        ({"topology": "rings"}, "Did you mean ring"),
        ({"integer": [True, False]}, "must hold an integer"),
    ],
)
def test_bad_options_are_refused(options, cause):
    with pytest.raises(UserError, match=cause):
        pso.minimize(sphere, KEY, [0.1, 0.1], 0.9, **options)


def test_on_a_ring_each_particle_follows_the_best_of_three():
    state = pso.init(KEY, 0, np.ones(2), 6)
    swarm = state.swarm._replace(best_costs=jnp.array([3.0, 5, 4, 1, 6, 2]))
    np.testing.assert_array_equal(
        guides(swarm, "ring"), swarm.best_positions[:, [5, 0, 3, 3, 3, 5]]
    )


@pytest.mark.parametrize(("draws", "is_straight"), [("particle", True), ("coordinate", False)])
def test_one_draw_for_a_particle_sends_it_straight_at_the_leader(draws, is_straight):
    only_social = pso.Coefficients(0.0, 0.0, 1.0)
    before, state = pso.ask(pso.init(KEY, 0, np.ones(4), 5, draws=draws, coefficients=only_social))
    after, _ = pso.ask(pso.tell(state, np.arange(5)))
    shares = (after - before)[1:] / (before[0] - before[1:])
    assert (np.ptp(shares, 1) < 1e-3).all() == is_straight


def test_a_schedule_is_read_at_each_iteration_and_constriction_has_its_known_values():
    assert pso.constriction()[:3] == pytest.approx((0.7298, 1.4962, 1.4962), abs=1e-4)
    stops = pso.Coefficients(speed_limit=optax.piecewise_constant_schedule(1.0, {5: 0.0}))
    history = pso.minimize(sphere, KEY, -5, np.full(9, 5), 9, 30, coefficients=stops).history
    assert history[0] > history[5] == history[-1]


def test_integer_coordinates_are_whole_and_within_their_bounds():
    def cost(x):
        return jnp.square(x - jnp.array([2.4, 0.3, 9, 0.3])).sum()

    found = pso.minimize(cost, KEY, 0, [5, 1, 3.7, 1], 20, 100, integer=[1, 1, 1, 0])
    np.testing.assert_allclose(found.position, [2, 0, 3, 0.3], atol=0.01)
    assert found.cost == pytest.approx(float(cost(found.position)))


def test_restarts_leave_a_local_minimum_and_forget_no_best():
    def rastrigin(x):
        return (x**2 + 10 - 10 * jnp.cos(2 * jnp.pi * x)).sum()

    def run(key, restart_after):
        return pso.minimize(rastrigin, key, -5, np.full(2, 5), 4, 1500, restart_after=restart_after)

    stuck, freed = (jax.vmap(run, (0, None))(jax.random.split(KEY, 20), n) for n in (0, 20))
    assert freed.cost.mean() < stuck.cost.mean() / 3 and (np.diff(freed.history) <= 0).all()
    np.testing.assert_allclose(jax.vmap(rastrigin)(freed.position), freed.cost, atol=1e-4)
