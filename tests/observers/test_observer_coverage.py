"""Coverage and error rates, in seeded simulations of 2,000 trials."""

import numpy as np
import pytest

from jaxiq.observers.comparison import compare_detections
from jaxiq.observers.detection import detectability
from jaxiq.observers.moments import Sample
from jaxiq.observers.training import train, training_half
from jaxiq.roc.snr import auc_from_snr

pytestmark = pytest.mark.validate

TRIALS, CHANNELS = 2000, 4


def signal(snr):
    return np.full(CHANNELS, snr / np.sqrt(CHANNELS))


def trials(seed, *shape):
    rng = np.random.default_rng(seed)
    return (rng.normal(size=(*shape, CHANNELS)) for _ in range(TRIALS))


def share(name, flags):
    value = np.mean(list(flags))
    print(f"{name} {100 * value:.1f}%", end=" ")
    return value


def covers(estimate, truth):
    return estimate.low <= truth <= estimate.high


@pytest.mark.parametrize("known", [False, True])
@pytest.mark.parametrize("images", [20, 100, 500])
def test_the_default_interval_covers_and_snr_squared_is_unbiased(images, known):
    difference = signal(1.5) if known else None
    found = [
        detectability(x, y + signal(1.5), difference=difference)
        for x, y in trials(images, 2, images // 2)
    ]
    assert 0.93 <= share("covers", (covers(each.snr, 1.5) for each in found)) <= 0.97
    squares = np.array([each.snr_squared for each in found])
    assert squares.mean() == pytest.approx(2.25, abs=3 * squares.std() / np.sqrt(TRIALS))


@pytest.mark.parametrize("images", [20, 100, 500])
def test_the_default_claims_no_more_than_its_level_without_a_signal(images):
    found = [detectability(x, y) for x, y in trials(images + 1, 2, images // 2)]
    assert 0.03 <= share("rejects", (each.p < 0.05 for each in found)) <= 0.07
    assert share("claims", (each.detected for each in found)) <= 0.035


@pytest.mark.parametrize("observer", ["cho", "cnpw"])
@pytest.mark.parametrize("method", ["leave-one-out", "hold-out"])
@pytest.mark.parametrize("images", [20, 100])
def test_ranks_are_unbiased_without_a_signal(images, method, observer):
    found = [detectability(*x, observer, method=method) for x in trials(2, 2, images // 2)]
    areas = np.array([each.auc.value for each in found])
    assert areas.mean() == pytest.approx(0.5, abs=3 * areas.std() / np.sqrt(TRIALS))
    assert share("rejects", (each.p < 0.05 for each in found)) <= 0.07
    assert share("claims", (each.detected for each in found)) <= 0.035


@pytest.mark.parametrize("images", [20, 100, 500])
def test_leave_one_out_covers_the_trained_observers_area(images):
    def trial(absent, present):
        weights = train(absent, present)
        truth = auc_from_snr(weights @ signal(1.5) / np.linalg.norm(weights))
        return covers(detectability(absent, present, method="leave-one-out").auc, truth)

    flags = (trial(x, y + signal(1.5)) for x, y in trials(3, 2, images // 2))
    assert 0.93 <= share("covers", flags) <= 0.97


@pytest.mark.parametrize("images", [20, 100, 500])
def test_hold_out_covers_the_area_of_the_observer_trained_on_half(images):
    def trial(absent, present):
        sample = Sample.of(absent, present)
        half = sample.select(training_half(sample, seed=0))
        weights = train(*half.split(half.outputs))
        truth = auc_from_snr(weights @ signal(1.5) / np.linalg.norm(weights))
        return covers(detectability(absent, present, method="hold-out").auc, truth)

    flags = (trial(x, y + signal(1.5)) for x, y in trials(7, 2, images // 2))
    assert 0.93 <= share("covers", flags) <= 0.97


MIXED = (0.95, 0.8, 0.4, 0)


@pytest.mark.parametrize(
    ("patients", "each", "snr", "shared"),
    [(*size, snr, MIXED) for size in [(10, 1), (50, 1), (20, 5), (50, 5)] for snr in (0, 1.5)]
    + [(12, 5, 3, MIXED), (12, 5, 3, 0.8), (8, 10, 2, 0.6)],
)
def test_shared_backgrounds_keep_the_coverage(patients, each, snr, shared):
    background = np.array(shared)
    labels = np.tile(np.arange(patients), each)

    def trial(draws):
        common = draws[2, labels] * np.sqrt(background)
        absent, present = common + draws[:2] * np.sqrt(1 - background)
        return detectability(absent, present + signal(snr), groups=(labels, labels))

    found = [trial(draws) for draws in trials(4, 3, patients * each)]
    if snr:
        assert 0.93 <= share("covers", (covers(x.snr, snr) for x in found)) <= 0.97
    else:
        assert 0.03 <= share("rejects", (x.p < 0.05 for x in found)) <= 0.07
        assert share("claims", (x.detected for x in found)) <= 0.035


@pytest.mark.parametrize("correlation", [0, 0.9])
@pytest.mark.parametrize("images", [20, 100, 500])
def test_comparisons_cover_and_non_inferiority_holds_its_level(images, correlation):
    loss = auc_from_snr(1.8) - auc_from_snr(1.5)

    def trial(first, fresh):
        second = correlation * first + np.sqrt(1 - correlation**2) * fresh
        new = detectability(first[0], first[1] + signal(1.5))
        return compare_detections(new, detectability(second[0], second[1] + signal(1.8)), loss)

    tests = [trial(*draws) for draws in trials(5, 2, 2, images // 2)]
    assert 0.93 <= share("covers", (covers(x.difference, -loss) for x in tests)) <= 0.97
    assert 0.03 <= share("rejects", (x.p_noninferior < 0.05 for x in tests)) <= 0.07


@pytest.mark.parametrize("correlation", [0, 0.9])
def test_a_condition_that_lost_the_lesion_passes_no_more_often_than_the_level(correlation):
    loss = auc_from_snr(1.0) - 0.5

    def trial(first, fresh):
        second = correlation * first + np.sqrt(1 - correlation**2) * fresh
        reference = detectability(second[0], second[1] + signal(1.0))
        return compare_detections(detectability(*first), reference, loss).noninferior

    assert share("passes", (trial(*draws) for draws in trials(6, 2, 2, 50))) <= 0.035
