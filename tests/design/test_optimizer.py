import json

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.optimize import brentq

from jaxiq.design import maximize
from jaxiq.objects import GaussianSource, LumpyBackground
from jaxiq.observers import lumpy_hotelling_snr2
from jaxiq.records import InputError
from jaxiq.systems import PlanarCamera, poisson_counts

KEY = jax.random.key(0)
LUMPY, SIGNAL = LumpyBackground(120.0, 0.02, 1000.0, 5.0), GaussianSource(100.0, 3.0)


@jax.jit
def aperture_snr2(aperture_mm, time_s):
    camera = PlanarCamera.with_aperture(120.0, time_s, aperture_mm, detector_sigma_mm=1.0)
    return lumpy_hotelling_snr2(camera, LUMPY, SIGNAL)


@pytest.mark.parametrize("start", [0.02, 0.5, 8.0, 60.0])
def test_the_best_aperture_from_either_side(shared, start):
    for row in json.loads((shared / "reference/values.json").read_text())["best_aperture"]:
        best = maximize(aperture_snr2, start, np.float32(row["time"]), lower=0.0)
        assert best.converged
        assert best.parameters == pytest.approx(row["aperture"], rel=0.005)
        assert best.value.value == pytest.approx(row["snr2"], rel=1e-4)


def test_the_path_climbs_and_too_few_steps_do_not_converge():
    time_s = np.float32(0.1)
    best, short = (maximize(aperture_snr2, 8.0, time_s, steps=steps) for steps in (200, 1))
    assert best.path[0] == 8.0
    assert len(best.path) == len(best.values) <= best.evaluations
    assert np.all(np.diff(best.values) > -1e-6)
    assert best.at(8.0).value == pytest.approx(best.values[0])
    assert (best.converged, short.converged, len(short.path)) == (True, False, 2)


@jax.jit
def hump(x, top):
    return x / (x**2 + top**2)


@pytest.mark.parametrize(("start", "top"), [(1e-3, 1e3), (1e3, 0.1), (1e-9, 3e-9), (2e6, 1e6)])
def test_units_and_far_starts_do_not_matter(start, top):
    best = maximize(hump, start, np.float32(top), lower=0.0)
    assert best.converged
    assert best.parameters == pytest.approx(top, rel=1e-3)


def test_a_top_of_height_zero_and_an_endless_slope():
    best = maximize(lambda p: -((1 - p[0]) ** 2) - 100 * (p[1] - p[0] ** 2) ** 2, [-1.2, 1.0])
    assert best.converged
    np.testing.assert_allclose(best.parameters, 1, atol=1e-3)
    assert not maximize(jnp.log1p, 1.0, steps=20).converged


def test_a_start_with_no_slope_is_not_taken_for_the_top():
    assert abs(maximize(lambda x: 1 + x**2 - x**4 / 2, 0.0).parameters) == pytest.approx(1, 1e-3)
    with pytest.raises(InputError, match="no gradient"):
        maximize(jnp.round, 1.2)


def test_a_plain_function_reads_its_variables_afresh():
    state = {}

    def objective(x):
        return 1 - (x - state["top"]) ** 2

    for state["top"] in (2.0, 3.0):
        assert maximize(objective, 1.0).parameters == pytest.approx(state["top"], 1e-3)


def test_a_budget_fills_like_water_beside_a_bounded_parameter():
    floors = np.geomspace(0.1, 20, 12)

    def objective(p):
        return jnp.log1p(p["time"] / floors).sum() + p["more"]["width"] - p["more"]["free"] ** 2

    start = {"time": np.full(12, 1), "more": {"width": 1, "free": 1.0}, "name": "kept"}
    upper = {"time": 3.0, "more": {"width": 2.0}}
    best = maximize(objective, start, upper=upper, budget={"time": 20.0})
    level = brentq(lambda level: np.clip(level - floors, 0, 3).sum() - 20, 0, 30)
    assert best.converged
    np.testing.assert_allclose(best.parameters["time"], np.clip(level - floors, 0, 3), atol=0.01)
    assert (best.parameters["more"]["width"], best.parameters["name"]) == (2, "kept")
    np.testing.assert_allclose([step["time"].sum() for step in best.path], 20, rtol=1e-6)


@pytest.mark.parametrize(("over", "first", "value"), [("mean", 1, 2.5), ("worst", 4, 2)])
def test_mean_and_worst_case_with_one_budget_over_several_leaves(over, first, value):
    best = maximize(
        lambda t: [jnp.sqrt(t[0]), 2 * jnp.sqrt(t[1])], (2.5, 2.5), lower=0.01, budget=5, over=over
    )
    assert best.converged
    np.testing.assert_allclose(best.parameters, [first, 5 - first], atol=0.005)
    assert best.value.value == pytest.approx(value, rel=1e-3)
    np.testing.assert_allclose(best.cases.value, [first**0.5, 2 * (5 - first) ** 0.5], rtol=3e-3)


def test_a_modules_weights_vary_and_its_indices_do_not():
    class Pick(eqx.Module):
        weights: jax.Array
        index: jax.Array

    start = Pick(np.ones(2, np.float32), np.array(1))
    best = maximize(lambda pick: 5 - (pick.weights[pick.index] - 3) ** 2, start).parameters
    np.testing.assert_allclose([*best.weights, best.index], [1, 3, 1], atol=1e-3)


@jax.jit
def sampled(mean, key):
    """Its expectation, −(mean − 20)² − mean, peaks at 19.5."""
    return -((poisson_counts(key, jnp.full(64, mean)) - 20) ** 2).mean()


def test_a_random_objective_is_valued_on_fresh_keys():
    best = maximize(sampled, 10.0, lower=0.0, key=KEY)
    assert best.converged
    assert best.parameters == pytest.approx(19.5, abs=0.25)
    assert abs(best.value.value + 19.75) < 4 * best.value.standard_error < 5
    assert not maximize(sampled, 10.0, key=KEY, steps=20, rule=optax.sgd(1e-5)).converged


@pytest.mark.parametrize(
    ("start", "options", "message"),
    [
        (1.0, {"lower": 2.0}, "within its bounds"),
        (np.nan, {}, "finite"),
        ("text", {}, "no number"),
        ({"a": 1.0}, {"upper": {"b": 2.0}}, r"names \['b'\]"),
        (np.ones(3), {"upper": np.ones(2)}, "shape"),
        (np.ones(3), {"upper": [1, 2]}, "laid out"),
        (np.ones(3), {"upper": 2.0, "budget": 7.0}, "add up"),
        (1.0, {"over": "best"}, "worst"),
        (1.0, {"rule": optax.sgd(1.0)}, "needs a key"),
        (-1.0, {}, "not finite at the start"),
    ],
)
def test_bad_input(start, options, message):
    with pytest.raises(InputError, match=message):
        maximize(jnp.log, start, **options)
