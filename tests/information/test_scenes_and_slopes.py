import jax
import numpy as np
import pytest
from scipy import stats

from jaxiq.information import GreyLevelModel, classify_slopes
from jaxiq.records import Image, InputError
from jaxiq.systems import PhotonCounter

HALVES = np.array([[0.0, 5.0], [5.0, 0.0]])


def z_channel(mean):
    """ρ of a fair black or white pixel, where only white gives photons."""
    dark = np.exp(-mean)
    return stats.entropy([1 + dark, 1 - dark], base=2) - stats.entropy([dark, 1 - dark], base=2) / 2


def test_an_image_against_photons_and_back():
    scene = GreyLevelModel.from_pixels(Image(HALVES[None], (1, 1, 1)))
    np.testing.assert_allclose(scene.curve([0, 0.3, 3]).value, [0, z_channel(0.3), z_channel(3)])
    for photons in (1e-4, 0.3, 8):
        needed = scene.photons_needed(z_channel(photons), PhotonCounter(1, transmission=0.25))
        assert needed.value == pytest.approx(4 * photons)
    assert scene.mean_reflectance == 0.5


def test_full_counts_have_a_gradient():
    slope = jax.grad(
        lambda n: GreyLevelModel.from_pixels(HALVES).information(PhotonCounter(n)).normalized
    )
    assert slope(1.0) == pytest.approx((z_channel(1.001) - z_channel(0.999)) / 2e-3, rel=1e-4)


def test_shifted_views_of_one_plane_add_their_photons():
    plane = np.random.default_rng(0).permutation(np.arange(120) % 2).reshape(10, 12)
    shifts = np.array([[0, 0], [1, -2], [2, 3]])
    views = np.ones((3, 12, 17))
    for view, (y, x) in zip(views, shifts, strict=True):
        view[y : y + 10, x + 2 : x + 14] = plane
    scene = GreyLevelModel.from_views(views, shifts=shifts)
    assert scene.information(PhotonCounter(0.2)).normalized == pytest.approx(z_channel(0.6))
    assert GreyLevelModel.from_views(views).information(PhotonCounter(0.2)).normalized < z_channel(
        0.4
    )


def test_rows_keep_their_correlation_and_levels_their_contrast():
    scene = GreyLevelModel.from_rows(np.tile(HALVES, 2))
    np.testing.assert_array_equal(scene.transition, [[0, 1], [1, 0]])
    assert scene.information(PhotonCounter(1)).source_entropy_bits == 1
    faint = GreyLevelModel.from_pixels(np.linspace(1000, 1100, 400), levels=4)
    np.testing.assert_allclose(faint.histogram, 0.25)
    assert faint.reflectance[0] == pytest.approx(1012.5 / 1087.5, rel=1e-3)


def test_the_first_crossing_of_a_curve_that_falls_again():
    scene, counter = GreyLevelModel.from_pixels([1, 2]), PhotonCounter(1, max_count=1)
    photons = np.linspace(0.1, 6, 300)
    curve = scene.curve(photons, counter).value
    target = 0.999 * curve.max()
    needed = scene.photons_needed(target, counter).value
    assert needed == pytest.approx(photons[np.argmax(curve >= target)], abs=0.02)
    with pytest.raises(InputError, match=f"at most {curve.max():.4g}"):
        scene.photons_needed(0.5, counter)


@pytest.mark.validate
def test_photons_needed_for_a_sampled_chain_has_an_interval():
    scene = GreyLevelModel.from_views(np.tile(HALVES, (40, 1, 1)))
    needed = scene.photons_needed(z_channel(2.0), PhotonCounter(1, max_count=1))
    assert needed.low < 2 / 40 < needed.high < 1.1 * needed.low


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: GreyLevelModel.from_pixels(np.zeros((4, 4))).curve([1]), "undefined"),
        (lambda: GreyLevelModel.from_rows(np.ones((4, 99))).photons_needed(0.5), "undefined"),
        (lambda: GreyLevelModel.from_pixels([-1000, 0]), "negative"),
        (lambda: GreyLevelModel.from_pixels([np.nan, 1]), "NaN"),
        (lambda: GreyLevelModel.from_views(HALVES), "at least 2 views"),
        (
            lambda: GreyLevelModel.from_views([HALVES] * 2, shifts=[[0, 0], [0, 2]]),
            "do not overlap",
        ),
        (
            lambda: GreyLevelModel.from_views([HALVES] * 2, shifts=[[0, 0], [0, 0.5]]),
            "whole shifts",
        ),
        (lambda: GreyLevelModel.from_pixels(HALVES).photons_needed(1), "strictly between"),
        (lambda: GreyLevelModel.from_pixels(HALVES).curve([-1]), "at least 0"),
        (lambda: classify_slopes(None, [300]), "0 to 255"),
    ],
)
def test_bad_scenes_are_refused(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_slope_classification_matches_a_plain_simulation():
    size, trials, noise = 15, 4000, [0, 30, 255]
    result = classify_slopes(jax.random.key(0), noise, 1.0, trials, size)
    random, (y, x) = np.random.default_rng(0), np.indices((size, size)) - size // 2
    for top, error in zip(noise, result.error.value, strict=True):
        wrong = 0
        for slope in random.choice([-4, -3, -2, -1, 1, 2, 3, 4], trials):
            image = np.minimum(
                255 * (y == slope * x) + random.uniform(0, top, x.shape).round(), 255
            )
            lit = random.poisson(image / 255) > 0
            fit = np.mean((x[lit] - x[lit].mean()) * y[lit]) if lit.any() else 0
            wrong += 0.5 if abs(fit) < 1e-9 else fit * slope < 0
        assert abs(error - wrong / trials) < 3.5 * np.sqrt(2 * error * (1 - error) / trials)
    assert np.all(np.diff(result.error.value) > 0)
    assert np.all(np.diff(result.slope_normalized.value) < 0)
    assert result.normalized.value[0] == pytest.approx(result.slope_normalized.value[0])
    # With the most noise nearly all of the entropy is in independent, uniform pixels.
    pixels = GreyLevelModel.from_pixels(np.arange(256), 256).curve(
        [1.0], PhotonCounter(1, max_count=1)
    )
    assert result.normalized.value[2] == pytest.approx(pixels.value[0], rel=0.1)
