import tracemalloc

import numpy as np
import pytest
from pytest import approx
from scipy.stats import binomtest

from jaxiq import roc
from jaxiq.records import InputError
from jaxiq.roc.merits import Merit


def tied_scores(seed, m=31, n=24):
    rng = np.random.default_rng(seed)
    return rng.integers(0, 9, m) * 1.0, rng.integers(2, 12, n) * 1.0, rng.random(n) < 0.8


def successes(x, y, found=True):
    return ((y > x[:, None]) + 0.5 * (y == x[:, None])) * found


def pairwise_variance(table):
    return sum(table.mean(axis).var(ddof=1) / table.shape[1 - axis] for axis in (0, 1))


@pytest.mark.parametrize("seed", range(4))
def test_areas_and_errors_equal_the_sums_over_pairs(seed):
    x, y, found = tied_scores(seed)
    for estimate, curve, table in (
        (roc.auc(x, y), roc.roc_curve(x, y), successes(x, y)),
        (roc.lroc_auc(x, y, found), roc.roc_curve(x, y, found), successes(x, y, found)),
    ):
        assert estimate.value == approx(table.mean())
        assert estimate.standard_error**2 == approx(pairwise_variance(table))
        assert np.trapezoid(curve.true_positive, curve.false_positive) == approx(table.mean())


def test_paired_and_unpaired_differences_equal_the_sums_over_pairs():
    new, old = tied_scores(0), tied_scores(1)
    a, b = successes(*new), successes(*old)
    paired = roc.auc_difference(new, old, paired=True).difference
    unpaired = roc.auc_difference(new, old, paired=False).difference
    assert paired.value == unpaired.value == approx(a.mean() - b.mean())
    assert paired.standard_error**2 == approx(pairwise_variance(a - b))
    assert unpaired.standard_error**2 == approx(pairwise_variance(a) + pairwise_variance(b))


def test_hanley_and_mcneil_get_their_own_error():
    x, y = (np.repeat(range(5), counts) for counts in ([33, 6, 6, 11, 2], [3, 2, 2, 11, 33]))
    area = roc.auc(x, y, error="hanley-mcneil")
    q1, q2, a = area.value / (2 - area.value), 2 * area.value**2 / (1 + area.value), area.value
    variance = (a * (1 - a) + 50 * (q1 - a * a) + 57 * (q2 - a * a)) / (51 * 58)
    assert (a, area.standard_error) == approx((0.893171, np.sqrt(variance)), abs=1e-6)


def test_the_direction_never_comes_from_the_data():
    assert roc.auc([2, 3], [0, 1]).value == 0


def test_perfect_separation_has_an_interval_that_narrows_with_cases():
    areas = [roc.auc(np.arange(n), np.arange(n) + n) for n in (3, 30, 300)]
    assert [(area.value, area.high) for area in areas] == [(1, 1)] * 3
    assert areas[0].low < areas[1].low < areas[2].low < 0.999


def test_the_interval_rises_with_the_area_all_the_way_to_one():
    lows = [roc.auc(np.arange(20), np.arange(20) + shift + 0.5).low for shift in range(8, 20)]
    assert (np.diff(lows) > -1e-12).all() and lows[-1] > lows[0] + 0.2


def test_two_perfect_conditions_on_few_cases_do_not_show_non_inferiority():
    scores = np.arange(5), np.arange(5) + 9
    test = roc.auc_difference(scores, scores, paired=True, margin=0.05)
    assert (test.p, test.noninferior) == (1, False)


def test_many_cases_need_no_pairwise_matrix():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 100_000)) + np.array([[0], [1]])
    tracemalloc.start()
    area, part = roc.auc(x, y), roc.partial_auc(x, y, 1.0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 60e6
    assert abs(area.value - roc.auc_from_snr(1)) < 3 * area.standard_error < 0.004
    assert (part.value, part.standard_error) == approx((area.value, area.standard_error))


@pytest.mark.parametrize("paired", [True, False])
@pytest.mark.parametrize("parts", [2, 3])
def test_swapping_conditions_turns_a_one_sided_p_into_its_complement(paired, parts):
    new, old = tied_scores(2)[:parts], tied_scores(3)[:parts]
    forth, back = (roc.auc_difference(*pair, paired=paired) for pair in ((new, old), (old, new)))
    assert forth.p_superior != approx(0.5)
    assert (forth.p_superior + back.p_superior, forth.p) == approx((1, back.p))


def test_the_margin_at_the_lower_limit_gives_half_the_level():
    new, old = tied_scores(2)[:2], tied_scores(3)[:2]
    low = roc.auc_difference(new, old, paired=True).difference.low
    tests = [roc.auc_difference(new, old, paired=True, margin=-low * k) for k in (0.99, 1, 1.01)]
    assert tests[1].p_noninferior == approx(0.025)
    assert (tests[0].noninferior, tests[2].noninferior) == (False, True)


def test_cases_duplicated_within_patients_add_nothing():
    x, y, _ = tied_scores(4)
    groups = np.arange(len(x)).repeat(3), 100 + np.arange(len(y)).repeat(3)
    once, thrice = roc.auc(x, y), roc.auc(x.repeat(3), y.repeat(3), groups=groups)
    assert thrice.standard_error == approx(once.standard_error)
    assert thrice.low <= once.low and thrice.high >= once.high


def test_shared_backgrounds_give_obuchowskis_variance():
    rng = np.random.default_rng(5)
    x, y = rng.normal(size=(12, 1)) + rng.normal(size=(2, 12, 3)) + np.arange(2)[:, None, None]
    table, labels = successes(x.ravel(), y.ravel()), np.arange(12).repeat(3)
    u, v = ((table.mean(axis) - table.mean()).reshape(12, 3).sum(1) for axis in (0, 1))
    area = roc.auc(x.ravel(), y.ravel(), groups=(labels, labels))
    assert area.standard_error**2 == approx(12 / 11 * (u @ u + v @ v + 2 * u @ v) / 36**2)


@pytest.mark.parametrize("limit", [0.01, 0.2, 0.53, 1.0])
@pytest.mark.parametrize("continuous", [False, True])
def test_the_partial_area_and_its_jackknife_equal_brute_force(limit, continuous):
    x, y, found = tied_scores(6)
    x = x + continuous * np.random.default_rng(0).normal(size=len(x))

    def area(x, y, found):
        curve = roc.roc_curve(x, y, found)
        inside = curve.false_positive < limit
        last = slice(inside.sum() - 1, inside.sum() + 1)
        end = np.interp(limit, curve.false_positive[last], curve.true_positive[last])
        return np.trapezoid(
            [*curve.true_positive[inside], end], [*curve.false_positive[inside], limit]
        )

    whole = area(x, y, found)
    influence = Merit("partial_auc", None, limit, lroc=True).influence(x, y, found)
    absent = [whole - area(np.delete(x, i), y, found) for i in range(len(x))]
    present = [whole - area(x, np.delete(y, i), np.delete(found, i)) for i in range(len(y))]
    assert roc.partial_auc(x, y, limit, localized=found).value == approx(whole)
    assert influence.absent / (len(x) - 1) == approx(absent)
    assert influence.present / (len(y) - 1) == approx(present)


def test_an_operating_point_counts_ties_as_present_and_has_wilsons_interval():
    point = roc.operating_point([1, 2, 3, 3], [3, 3, 4, 5, 5], 3)
    assert (point.sensitivity.value, point.specificity.value) == (1, 0.5)
    assert point.sensitivity.interval == approx(binomtest(5, 5).proportion_ci(method="wilson"))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: roc.auc([], [1, 2]), "absent scores must be a vector"),
        (lambda: roc.auc([1, 2], [1, np.nan]), "index 1 is NaN"),
        (lambda: roc.auc([1, 2], np.ma.array([1, 2, 3], mask=[0, 0, 1])), "masked"),
        (lambda: roc.auc([1, 2], [2, 3], level=95), "confidence level"),
        (lambda: roc.auc([1, 2], [2, 3], groups=([0, 0], [1, 2])), "one patient"),
        (lambda: roc.auc([1, 2], [2, 3], groups=[0, 1, 2, 3]), "must be a pair"),
        (lambda: roc.lroc_auc([1, 2], [2, 3], [0.5, 1]), "each 0 or 1"),
        (lambda: roc.partial_auc([1, 2], [2, 3], 20), "at most 1"),
        (lambda: roc.auc_difference([[1, 2]] * 2, [[1, 2, 3]] * 2, paired=True), "paired=False"),
        (lambda: roc.auc_difference(*[[[1, 2]] * 2] * 2, paired=True, margin=-0.1), "margin"),
    ],
)
def test_bad_scores_are_refused(call, cause):
    with pytest.raises(InputError, match=cause):
        call()


@pytest.mark.parametrize("seed", range(20))
def test_reversed_scores_mirror_the_interval_and_a_higher_level_widens_it(seed):
    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=rng.integers(2, 60)), rng.normal(seed / 5, 2, rng.integers(2, 60))
    forth, back = roc.auc(x, y), roc.auc(-x, -y)
    assert (forth.low, forth.high) == approx((1 - back.high, 1 - back.low))
    wide = roc.auc(x, y, level=0.99)
    assert 0 <= wide.low <= forth.low <= forth.value <= forth.high <= wide.high <= 1
