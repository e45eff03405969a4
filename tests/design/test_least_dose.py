import numpy as np
import pytest
from scipy.optimize import brentq

from jaxiq.design import least_dose
from jaxiq.records import Estimate, InputError


def levelling(ratio):
    return 2 * np.sqrt(ratio / (1 + ratio))


@pytest.mark.parametrize("target", [0.01, 1.9, 2.0, 2.1, 300.0])
def test_the_square_root_law_takes_few_trials(target):
    trials = []
    dose = least_dose(lambda ratio: trials.append(ratio) or 2 * ratio**0.5, target)
    assert dose.ratio.value == pytest.approx((target / 2) ** 2)
    assert len(trials) <= 3 + abs(np.log(dose.ratio.value)) // np.log(30)


def test_the_default_is_a_margin_on_the_reference():
    assert least_dose(np.sqrt).ratio.value == pytest.approx(0.95**2)
    assert least_dose(np.sqrt, margin=0).ratio.value == pytest.approx(1)


@pytest.mark.parametrize("target", [0.3, 1.5, 1.9, 1.99])
def test_a_merit_that_levels_off(target):
    assert least_dose(levelling, target).ratio.value == pytest.approx(1 / (4 / target**2 - 1), 3e-3)


@pytest.mark.parametrize("target", [2.001, 2.5, 50.0])
def test_a_target_out_of_reach_gives_the_ceiling(target):
    dose = least_dose(levelling, target)
    assert dose.ratio is None
    assert dose.ceiling.value == pytest.approx(2, rel=2e-3)
    assert "ceiling is 1.99" in str(dose) or "ceiling is 2.00" in str(dose)


@pytest.mark.parametrize("most", [1.0, 40.0, 1e6])
@pytest.mark.parametrize("peak", [0.01, 0.3, 0.9, 2.0, 5.477, 25.0])
def test_a_peak_on_either_side_of_the_reference(peak, most):
    def merit(ratio):
        return np.sqrt(2 / (ratio / peak + peak / ratio))

    top = merit(min(peak, most))
    dose = least_dose(merit, 20.0, most=most)
    assert dose.ceiling.value == pytest.approx(top, rel=2e-3)
    assert dose.ceiling_ratio == pytest.approx(min(peak, most), rel=0.15)
    for share in (0.5, 0.98):
        rising = brentq(lambda ratio, goal=share * top: merit(ratio) - goal, 1e-6, peak)
        assert least_dose(merit, share * top, most=most).ratio.value == pytest.approx(rising, 0.015)


@pytest.mark.parametrize(("target", "error"), [(1.0, 0.005), (1.7, 0.01), (1.9, 0.03), (1.0, 0.05)])
def test_the_interval_covers(target, error):
    """As with one seed, the error is mostly common to all doses."""
    truth, covered = 1 / (4 / target**2 - 1), []
    for seed in range(300):
        rng = np.random.default_rng(seed)
        common = rng.normal()

        def merit(ratio, rng=rng, common=common):
            noise = 0.99 * common + 0.14 * rng.normal()
            value = levelling(ratio)
            return Estimate.from_error(value * (1 + error * noise), error * value)

        dose = least_dose(merit, target)
        if dose.ratio is None:
            covered.append(dose.ceiling.high >= target)
        else:
            covered.append(dose.ratio.low <= truth <= dose.ratio.high)
    assert 0.91 <= np.mean(covered) <= 0.985


def test_a_target_within_the_ceilings_error_has_no_upper_end():
    ratio = least_dose(lambda ratio: Estimate.from_error(levelling(ratio), 0.05), 1.95).ratio
    assert ratio.low == pytest.approx(1 / (4 / (1.95 - 0.098) ** 2 - 1), rel=0.03)
    assert ratio.high == np.inf


@pytest.mark.parametrize(
    ("merit", "options", "message"),
    [
        (np.sqrt, {"margin": 5}, "margin"),
        (np.sqrt, {"target": -1.0}, "above 0"),
        (np.sqrt, {"most": 0.5}, "at least 1"),
        (lambda ratio: np.nan, {"target": 1.0}, "finite"),
        (lambda ratio: 3.0, {}, "millionth"),
    ],
)
def test_bad_input(merit, options, message):
    with pytest.raises(InputError, match=message):
        least_dose(merit, **options)
