"""A known camera takes shortcuts that a traced one cannot, and both must give one result."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxiq.recon import EM
from jaxiq.systems import SPECT, Acquisition, Collimator, System
from jaxiq.systems.planes import DenseBlur, ShortBlur, with_short_blurs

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
    subset = with_short_blurs(whole.subsets(2))[0]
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


def test_a_reconstruction_keeps_its_structure_when_used_and_for_any_collimator():
    used, wide = EM(camera(), 2, 2), EM(camera(hole_mm=4.0), 2, 2)
    used(np.ones(camera().data_shape))
    assert eqx.tree_equal(used, EM(camera(), 2, 2))
    assert jax.tree.map(np.shape, used) == jax.tree.map(np.shape, wide)


class Gains(System):
    gains: np.ndarray
    shape: tuple = eqx.field(static=True, default=(2, 3, 4))
    spacing_mm: tuple = eqx.field(static=True, default=(1.0, 1.0, 1.0))

    def project(self, image):
        return self.gains * image


def test_nothing_is_kept_of_what_can_change_or_of_a_subclass():
    class Halved(EM):
        def steps(self):
            return super().steps()._replace(finish=lambda image: image / 2)

    gains, data = np.ones((2, 3, 4), np.float32), np.full((2, 3, 4), 8.0)
    em = EM(Gains(gains), 3)
    np.testing.assert_allclose(em(data), 8)
    gains *= 2
    np.testing.assert_allclose(em(data), 4)
    np.testing.assert_allclose(Halved(Gains(jnp.array(gains)), 3)(data), 2)


def test_a_collimator_of_ones_own_sets_the_blur():
    class Measured(Collimator):
        def fwhm_mm(self, distance_mm):
            return 30 + 0 * jnp.asarray(distance_mm)

    point = np.zeros((21, 21, 21))
    point[10, 10, 10] = 1
    scanner = SPECT(point.shape, 6.0, [0.0], 100.0, None, Measured())
    view = np.asarray(scanner.forward(point))[0].sum(1)
    variance = view @ (6.0 * np.arange(-10, 11)) ** 2 / view.sum()
    np.testing.assert_allclose(np.sqrt(8 * np.log(2) * variance), 30, 1e-3)
