import numpy as np
import pytest
from pytest import approx
from scipy.optimize import minimize
from scipy.special import ndtr, xlogy

from jaxiq.roc import auc, fit_binormal
from jaxiq.roc.binormal import binormal_influence


def ratings(*counts):
    return [np.repeat(np.arange(len(each)), each) for each in counts]


def log_likelihood(counts, a, b, cuts):
    chances = np.diff(ndtr([cuts, b * cuts - a]), prepend=0, append=1)
    return xlogy(counts, np.maximum(chances, 1e-300)).sum()


def test_the_two_ways_round_sum_to_one():
    x, y = ratings((2, 3, 5, 6), (0, 4, 7, 11))
    forth, back = fit_binormal(x, y), fit_binormal(y, x)
    assert not forth.degenerate
    assert forth.auc.value + back.auc.value == approx(1, abs=1e-9)
    assert forth.b.value * back.b.value == approx(1)


def test_merging_runs_loses_nothing_against_a_general_optimizer():
    counts = np.array([[9, 7, 5, 4, 0, 0, 2, 0], [0, 0, 3, 2, 4, 3, 5, 8]])
    fit = fit_binormal(*ratings(*counts))
    best = minimize(
        lambda p: -log_likelihood(counts, p[0], p[1], np.cumsum([p[2], *np.exp(p[3:])])),
        [1, 1, -1, *[-1] * 6],
    )
    assert (fit.a.value, fit.b.value) == approx(best.x[:2], abs=1e-4)
    assert fit.log_likelihood == approx(-best.fun)
    assert log_likelihood(counts, fit.a.value, fit.b.value, fit.thresholds) == approx(-best.fun)


def test_continuous_scores_give_the_true_curve_whatever_their_scale():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=20_000), rng.normal(1.3 / 0.6, 1 / 0.6, 10_000)
    fit = fit_binormal(np.exp(x), np.exp(y))
    assert abs(fit.a.value - 1.3) < 3 * fit.a.standard_error < 0.06
    assert abs(fit.b.value - 0.6) < 3 * fit.b.standard_error < 0.03


def test_linearized_refits_are_near_real_ones():
    rng = np.random.default_rng(1)
    x, y = rng.normal(size=80), rng.normal(1, 1.4, 80)
    influence = binormal_influence(x, y)
    left_out = np.array([fit_binormal(x, np.delete(y, i)).auc.value for i in range(80)])
    pulls = 79 * (influence.value - left_out)
    assert np.std(pulls - influence.present) < 0.06 * np.std(pulls)


@pytest.mark.parametrize(
    ("counts", "area"),
    [
        (((5, 4, 0), (0, 0, 9)), 1),
        (((0, 0, 9), (5, 4, 0)), 0),
        (((5, 1, 0), (0, 1, 9)), 1),
        (((4,), (4,)), 0.5),
        (((8, 2), (3, 7)), 0.75),
    ],
)
def test_degenerate_ratings_say_so(counts, area):
    fit = fit_binormal(*ratings(*counts))
    assert (fit.degenerate, fit.a, fit.auc.value) == (True, None, approx(area))
    assert fit.auc.low <= area <= fit.auc.high and fit.auc.high - fit.auc.low > 0.1


def test_small_random_tables_always_fit_symmetrically():
    rng = np.random.default_rng(2)
    for _ in range(150):
        m, n = rng.integers(2, 25, 2)
        x, y = rng.normal(size=m), rng.normal(rng.normal(1, 2), np.exp(rng.normal()), n)
        x, y = (np.round(each, rng.integers(0, 2)) for each in (x, y))
        forth, back = fit_binormal(x, y), fit_binormal(y, x)
        assert forth.auc.value + back.auc.value == approx(1, abs=1e-6)
        assert 0 <= forth.auc.low <= forth.auc.value <= forth.auc.high <= 1
        assert abs(forth.auc.value - auc(x, y).value) < 0.35
