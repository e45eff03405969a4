import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxiq.observers.eye import eye_filter


@pytest.mark.parametrize("passes", [1, 2])
@pytest.mark.parametrize("cycles_per_degree", [2.0, 4.03, 8.0])
def test_a_grating_is_scaled_by_burgesss_curve(cycles_per_degree, passes):
    grating = np.ones((161, 1)) * np.cos(2 * np.pi * cycles_per_degree / 30 * np.arange(-80, 81))
    curve = [v**1.3 * np.exp(-0.04 * v**2) for v in (cycles_per_degree, np.sqrt(1.3 / 0.08))]
    gain = eye_filter(grating, 30, passes)[80, 80]
    assert gain == pytest.approx((curve[0] / curve[1]) ** passes, abs=3e-3)


def test_the_gradient_in_the_viewing_distance_matches_a_difference():
    image = np.random.default_rng(0).normal(size=(6, 7))
    slope = jax.jit(jax.grad(lambda zoom: eye_filter(jnp.asarray(image), zoom)[2, 3]))(20.0)
    step = (eye_filter(image, 20.01) - eye_filter(image, 19.99))[2, 3] / 0.02
    assert slope == pytest.approx(step, rel=1e-3)


def test_a_large_stack_is_filtered_as_each_image_is():
    images = np.random.default_rng(0).normal(size=(3, 17, 45, 61))
    each = [[eye_filter(image, 20.0) for image in row] for row in images]
    np.testing.assert_allclose(eye_filter(images, 20.0), each, atol=1e-12)
