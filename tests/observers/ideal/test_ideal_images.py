"""Lumpy images in Gaussian noise."""

import jax
import numpy as np
import pytest
from scipy.special import logsumexp

from jaxiq.objects import GaussianSource, LumpyBackground
from jaxiq.observers.ideal import ideal_log_ratio, ideal_performance
from jaxiq.records import InputError
from jaxiq.systems import PixelatedCamera, PlanarCamera

KEY = jax.random.key(0)
SYSTEM = PixelatedCamera(PlanarCamera(64.0, 1.0, optics_sigma_mm=6**-0.5), (64, 64), 1.0)
LUMP_RATE, SIGNAL_RATE = 2 * np.pi * 40 * 49, 2 * np.pi * 8 * 9
TASK = SYSTEM, LumpyBackground(64.0, 5 / 4096, LUMP_RATE, 7.0), GaussianSource(SIGNAL_RATE, 3.0)
PIXELS = np.arange(64) - 31.5


def profiles(centres, variance=49.25):
    """(2, ..., pixels) for centres (2, ...)."""
    offsets = np.asarray(centres)[..., None] - PIXELS
    return np.exp(-(offsets**2) / (2 * variance)) / np.sqrt(2 * np.pi * variance)


def image_of(centres, seed):
    down, across = profiles(np.transpose(centres))
    return LUMP_RATE * down.T @ across + np.random.default_rng(seed).normal(0, 20, (64, 64))


SIGNAL = SIGNAL_RATE * np.outer(*profiles([0, 0], 9.25))


def by_importance(image, centres, spread=0.9, draws=20_000):
    """log Λ from draws about the true centres, for lumps that the data cannot miss or confuse."""
    steps = np.random.default_rng(0).normal(size=(2, draws, len(centres)))
    down, across = profiles(np.transpose(centres)[:, None] + spread * steps)
    overlap = ((down @ down.mT) * (across @ across.mT)).sum((1, 2)) * LUMP_RATE**2
    seen, shared = (LUMP_RATE * (down @ one * across).sum((1, 2)) for one in (image, SIGNAL))
    weights = (seen - overlap / 2) / 400 + (steps**2).sum((0, 2)) / 2
    ratios = ((SIGNAL * (image - SIGNAL / 2)).sum() - shared) / 400
    return logsumexp(weights + ratios) - logsumexp(weights)


def test_images_match_importance_sampling_about_the_truth():
    truths = [[(5, -3)], [(-6, 2), (7, 4)], [(0, 9), (-20, -15)]]
    images = [image_of(centres, seed) + seed % 2 * SIGNAL for seed, centres in enumerate(truths)]
    found = ideal_log_ratio(KEY, *TASK, images, noise_sd=20.0, tolerance=0.02)
    expected = list(map(by_importance, images, truths))
    assert found.converged.all()
    np.testing.assert_allclose(found.log_ratio.value, expected, atol=0.08)


def test_a_result_depends_on_the_key_and_the_position_alone():
    images = [image_of([(5, -3), (2, 1)], seed) for seed in range(3)]
    three, two = (ideal_log_ratio(KEY, *TASK, part, noise_sd=20.0) for part in (images, images[:2]))
    np.testing.assert_array_equal(three.log_ratio.value[:2], two.log_ratio.value)


def test_the_reference_images(shared):
    reference = np.load(shared / "reference/lumpy-images.npz")
    found = ideal_log_ratio(KEY, *TASK, reference["images"], noise_sd=20.0)
    errors = found.log_ratio.value - reference["log_ratio"]
    scaled = errors / np.hypot(found.log_ratio.standard_error, reference["standard_error"] + 1e-3)
    print("RMS", np.sqrt(np.mean(errors**2)), "worst", np.abs(errors).max(), "z", scaled.std())
    assert found.converged.all()
    assert np.sqrt(np.mean(errors**2)) <= 0.1 and np.abs(errors).max() <= 0.3
    assert 0.6 < np.sqrt(np.mean(scaled**2)) < 1.5


CROWDED = [(y, x) for y in (-27, -9, 9, 27) for x in (-27, -9, 9, 27)] + [(27, 0), (-27, 0)]


def test_running_out_of_slots_is_flagged():
    with pytest.warns(UserWarning, match="the lump slots ran out"):
        found = ideal_log_ratio(KEY, *TASK, image_of(CROWDED, 0), noise_sd=20.0, rounds=1)
    assert not found.converged and found.slots < len(CROWDED)


@pytest.mark.validate
def test_running_out_of_slots_is_mended_in_the_next_round():
    found = ideal_log_ratio(KEY, *TASK, image_of(CROWDED, 0), noise_sd=20.0)
    assert found.converged and found.rounds > 1 and found.slots > len(CROWDED)


@pytest.mark.parametrize("realizations", [40, pytest.param(500, marks=pytest.mark.validate)])
def test_the_ideal_observer_lies_between_hotelling_and_the_one_told(realizations):
    result = ideal_performance(KEY, *TASK, realizations, noise_sd=20.0)
    told = result.background_known
    print(result.auc, result.snr2, result.calibration, told.auc, told.snr2)
    assert result.log_ratios.converged.all() and result.calibrated and told.calibrated
    # The Hotelling and background-known values for this task are known exactly.
    assert result.auc.high > 0.8045 and result.auc.low < 0.9310
    assert result.snr2.high > 1.4719 and result.snr2.low < 4.4016
    assert abs(told.snr2.value - 4.4016) < 3 * told.snr2.standard_error


@pytest.mark.validate
def test_the_errors_reported_for_fresh_images_fit_those_made():
    random = np.random.default_rng(5)
    images = [
        image_of(random.uniform(-32, 32, (random.poisson(5), 2)), seed) + seed % 2 * SIGNAL
        for seed in range(160)
    ]
    found = ideal_log_ratio(KEY, *TASK, images, noise_sd=20.0).log_ratio
    long = ideal_log_ratio(jax.random.key(1), *TASK, images, noise_sd=20.0, tolerance=0.015)
    errors = found.value - long.log_ratio.value
    scaled = errors / (np.hypot(found.standard_error, long.log_ratio.standard_error) + 1e-4)
    print("RMS", errors.std(), "worst", np.abs(errors).max(), "z", scaled.mean(), scaled.std())
    assert errors.std() < 0.06 and np.abs(errors).max() < 0.3
    assert 0.8 < scaled.std() < 1.25 and abs(scaled.mean()) < 0.3


@pytest.mark.parametrize(
    ("data", "noise_sd", "message"),
    [
        (np.zeros((64, 32)), 20.0, r"shape \(64, 64\)"),
        (np.zeros((0, 64, 64)), 20.0, "no data sets"),
        (np.full((64, 64), np.inf), 20.0, "finite"),
        (np.full((64, 64), 0.5), None, "give noise_sd"),
        (np.zeros((64, 64)), 0.0, "above 0"),
        (np.zeros((64, 64)), np.ones(3), "one number"),
    ],
)
def test_bad_images_are_refused(data, noise_sd, message):
    with pytest.raises(InputError, match=message):
        ideal_log_ratio(KEY, *TASK, data, noise_sd=noise_sd)
