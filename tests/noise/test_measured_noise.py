import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from jaxiq.noise.metrics import expected_noise_metrics
from jaxiq.noise.sampling import measured_noise_metrics, measured_nps
from jaxiq.records import InputError

NAMES = ("spatial_variance", "spatial_noise_variance", "ensemble_variance", "voxel_variance")


def test_metrics_are_equations_1_to_3_at_every_iteration():
    images = np.random.default_rng(0).normal(1e4, 2, (9, 3, 5, 6))
    region = np.arange(30).reshape(5, 6) % 4 > 0
    metrics, values = measured_noise_metrics(images, region), images[..., region]
    np.testing.assert_allclose(metrics.spatial_variance.value, values.var(-1, ddof=1).mean(0))
    np.testing.assert_allclose(metrics.ensemble_variance.value, values.mean(-1).var(0, ddof=1))
    np.testing.assert_allclose(metrics.voxel_variance.value, values.var(0, ddof=1).mean(-1))
    left_out = [np.delete(values, k, 0).var(0, ddof=1).mean(-1) for k in range(9)]
    np.testing.assert_allclose(
        metrics.voxel_variance.standard_error, np.sqrt(8 * np.var(left_out, 0))
    )


def test_expectations_are_equations_20_to_22():
    rng = np.random.default_rng(1)
    root, mean = rng.normal(0.3, 1, (6, 6)), np.arange(6.0)
    expected = expected_noise_metrics(root @ root.T, mean)
    measured = measured_noise_metrics(mean + rng.normal(size=(40_000, 6)) @ root.T)
    for name in NAMES:
        estimate = getattr(measured, name)
        assert abs(estimate.value - getattr(expected, name)) < 3.5 * estimate.standard_error
        assert estimate.standard_error < 0.01 * estimate.value


def test_two_images_give_the_difference_image_method():
    rng = np.random.default_rng(2)
    pair = rng.integers(0, 60_000, (40, 40)) + rng.integers(0, 20, (2, 40, 40))
    metrics = measured_noise_metrics(pair.astype(np.uint16))
    assert metrics.spatial_noise_variance.value == pytest.approx(
        np.var(pair[0] - pair[1], ddof=1) / 2
    )
    assert metrics.voxel_variance.low < (20**2 - 1) / 12 < metrics.voxel_variance.high


@pytest.mark.parametrize("count", [2, 4, 12])
def test_intervals_cover_for_correlated_uneven_noise(count):
    rng, runs = np.random.default_rng(count), 400
    blur = {"sigma": 1.2, "mode": "wrap", "axes": (-2, -1)}
    amplitude = np.linspace(0.3, 2, 24) * np.ones((20, 1))
    images = amplitude * gaussian_filter(rng.normal(size=(count, runs, 20, 24)), **blur)
    point = np.zeros((20, 24))
    point[0, 0] = 1
    truth = (amplitude**2).mean() * (gaussian_filter(point, **blur) ** 2).sum()
    estimate = measured_noise_metrics(images, np.ones((20, 24), bool)).voxel_variance
    assert 0.91 <= np.mean((estimate.low < truth) & (truth < estimate.high)) <= 0.985
    assert estimate.value.mean() == pytest.approx(truth, rel=0.03)


@pytest.mark.parametrize(
    ("shape", "spacing"), [((16, 16), 0.5), ((15, 22), (4, 3)), ((5, 8, 9), (3, 1, 2))]
)
def test_nps_integrates_to_the_variance(shape, spacing):
    images = np.random.default_rng(3).gamma(2, size=(5, *shape))
    nps = measured_nps(images, spacing)
    assert nps.spectrum.integral() == pytest.approx(images.var(0, ddof=1).mean())
    np.testing.assert_allclose(nps.radial.value, nps.spectrum.radial()[1])
    axes = nps.spectrum.axes
    power = (abs(np.fft.fftn(images - images.mean(0), axes=axes)) ** 2).sum(0) / 4
    volume = np.prod(np.broadcast_to(spacing, len(shape)))
    np.testing.assert_allclose(nps.spectrum.values, np.fft.fftshift(power) * volume / power.size)


@pytest.mark.parametrize("count", [2, 10])
def test_white_noise_under_structure_has_a_flat_nps_within_its_intervals(count):
    rng = np.random.default_rng(4)
    images = 1000 * rng.random((200, 200)) + rng.normal(0, 3, (count, 200, 200))
    radial = measured_nps(images, 2.0).radial
    assert np.mean((radial.low < 36) & (radial.high > 36)) > 0.88
    assert radial.value[20:].mean() == pytest.approx(36, rel=0.03)


@pytest.mark.parametrize("pixel_mm", [1.0, 2.0])
def test_a_cosine_peaks_at_its_frequency_on_any_pixels(pixel_mm):
    x = np.arange(32) * pixel_mm
    images = np.cos(2 * np.pi * (0.125 * x + np.arange(4)[:, None, None] / 4)) * np.ones((32, 1))
    nps = measured_nps(images, pixel_mm)
    assert nps.frequency_per_mm[nps.radial.value.argmax()] == pytest.approx(0.125)
    assert nps.frequency_per_mm[-1] == pytest.approx(0.5 / pixel_mm)


@pytest.mark.parametrize(
    ("images", "region", "message"),
    [
        (np.ones((1, 4, 4)), None, "at least two"),
        (np.ones((4, 4)), np.ones((4, 4)), "at least two"),
        ([np.ones((4, 4)), np.ones((4, 5))], None, "one size"),
        (np.full((2, 4, 4), np.nan), None, "NaN"),
        (np.ones((2, 4, 4)), np.zeros((4, 4)), "no voxel"),
        (np.ones((2, 4, 4)), np.full((4, 4), 0.5), "mask"),
        (np.ones((2, 4, 4)), np.ones((3, 4)), "shape"),
    ],
)
def test_bad_input_is_named(images, region, message):
    with pytest.raises(InputError, match=message):
        measured_noise_metrics(images, region)
