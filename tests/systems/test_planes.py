"""A known camera takes shortcuts that a traced one cannot, and both must give one result."""

import equinox as eqx
import jax
import numpy as np
import pytest

from jaxiq.recon import EM
from jaxiq.systems import SPECT, Acquisition, Collimator
from jaxiq.systems.planes import DenseBlur, ShortBlur

rng = np.random.default_rng(0)
SHAPE = (29, 17, 22)
MU, IMAGE = 0.2 * rng.random(SHAPE, np.float32), rng.random(SHAPE, np.float32)


def camera(mu=MU, hole_mm=1.5):
    angles = [3.0, 45.0, 100.0, 200.0, 269.0]
    return SPECT(SHAPE, (7.0, 8.0, 6.0), angles, 120.0, mu, Collimator(hole_mm, septa_mm=0.6))


def test_attenuation_in_numpy_is_that_in_jax():
    traced = jax.jit(lambda mu: camera(mu).transmission)(MU)
    np.testing.assert_allclose(camera().transmission, traced, 1e-4)


@pytest.mark.parametrize(("hole_mm", "kind"), [(1.5, ShortBlur), (4.0, DenseBlur)])
def test_a_subset_is_the_whole_camera_at_its_views(hole_mm, kind):
    whole = camera(hole_mm=hole_mm)
    subset = whole.subsets(2)[0]
    assert isinstance(subset.blurs, kind)
    data = np.zeros(whole.data_shape, np.float32)
    data[::2] = rng.random(data[::2].shape)
    views, image = subset.forward(IMAGE.transpose(1, 2, 0)), subset.adjoint(data[::2])
    np.testing.assert_allclose(views, whole.forward(IMAGE)[::2], 3e-5)
    np.testing.assert_allclose(image, whole.adjoint(data).transpose(1, 2, 0), 3e-5)


def test_kept_sensitivities_do_not_follow_into_a_changed_copy():
    scan = Acquisition(camera(), 1e5)
    osem, data = EM(scan, 2, 2), np.asarray(scan.mean(IMAGE))
    first = osem(data)
    np.testing.assert_array_equal(osem(data), first)
    longer = eqx.tree_at(lambda em: em.model.scale, osem, 2 * scan.scale)
    np.testing.assert_allclose(longer(data), first / 2, 1e-4)
