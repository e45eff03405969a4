"""Qi's and Barrett's variances against 1,000 realizations (Rahmim and Tang 2013, section 4.2)."""

import functools

import jax
import numpy as np
import pytest

from jaxiq.batching.loop import monte_carlo
from jaxiq.noise.prediction import variance_image
from jaxiq.noise.propagation import linearize
from jaxiq.noise.sampling import measured_noise_metrics
from jaxiq.objects.phantoms import contrast_disc
from jaxiq.recon.em import EM
from jaxiq.systems.acquisition import Acquisition
from jaxiq.systems.blur import PETBlur
from jaxiq.systems.pet import PET2D
from jaxiq.systems.poisson import poisson_counts

pytestmark = pytest.mark.validate

DISC = contrast_disc()
INSIDE = np.any(list(DISC.regions.values()), 0)
REGIONS = {name: mask[INSIDE] for name, mask in DISC.regions.items()}


def at_10_and_70(em, counts):
    return em.trace(counts, in_regions)[np.array([9, 69])]


def in_regions(image):
    return image[INSIDE]


def realization(key, em, mean):
    return at_10_and_70(em, poisson_counts(key, mean))


def setting(modelled, counts, linearization="qi"):
    scanner = PET2D((80, 80), 4.0, 117, 80, blur=PETBlur("Rb-82"))
    truth = Acquisition.for_counts(scanner, DISC.activity, counts)
    model = truth if modelled else truth.with_system(PET2D((80, 80), 4.0, 117, 80))
    return EM(model, 70, linearization=linearization), truth.mean(DISC.activity)


@functools.cache
def predicted(modelled, linearization):
    """Each region's exact mean variance at 160,000 counts."""
    em, mean = setting(modelled, 160_000, linearization)
    variance = variance_image(linearize(jax.tree_util.Partial(at_10_and_70, em), mean)).value
    return {name: variance[:, mask].mean(1) for name, mask in REGIONS.items()}


def excess(modelled, counts):
    """Each region's measured variance over Qi's, less 1, and its standard error."""
    values = monte_carlo(realization, jax.random.key(0), 1000, *setting(modelled, counts))
    found = {}
    for name, mask in REGIONS.items():
        measured = measured_noise_metrics(values, mask).voxel_variance
        qi = predicted(modelled, "qi")[name] * 160_000 / counts
        found[name] = measured.value / qi - 1, measured.standard_error / qi
        print(modelled, counts, name, np.round(found[name], 4).tolist())
    return found


def agrees(difference, error):
    return (abs(difference) < 3 * error) & (error < 0.02)


def test_with_a_resolution_model_qis_variance_matches_1000_realizations():
    found = excess(True, 160_000)
    assert agrees(*found["hot"]).all()
    assert agrees(*found["background"]).all()
    assert agrees(*found["cold"]).tolist() == [True, False]
    assert found["cold"][0][1] > 0


def test_without_one_it_fails_at_70_iterations_in_the_cold_region_and_slightly_in_the_hot():
    found = excess(False, 160_000)
    assert all(agrees(*region)[0] for region in found.values())
    assert agrees(*found["background"])[1]
    assert 0.15 < found["cold"][0][1] < 0.27
    assert -0.07 < found["hot"][0][1] < -0.03


def test_both_departures_vanish_with_more_counts():
    assert all(agrees(*region).all() for region in excess(False, 16_000_000).values())


@pytest.mark.parametrize("modelled", [False, True])
def test_barretts_is_low_in_the_hot_region_and_high_in_the_cold(modelled):
    ratio = {k: v / predicted(modelled, "qi")[k] for k, v in predicted(modelled, "barrett").items()}
    print(modelled, ratio)
    assert np.all(ratio["hot"] < [0.8, 1])
    assert np.all(ratio["cold"] > 1.2)
