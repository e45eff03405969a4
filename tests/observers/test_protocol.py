import jax
import numpy as np
import pytest

from jaxiq.observers.protocol import crop_slices, display_window
from jaxiq.records import InputError


def test_a_crop_centres_the_lesion_and_stops_at_the_edge():
    slices, centre = crop_slices((80, 80), (40.25, 5))
    assert slices == (slice(24, 56), slice(0, 21))
    assert centre.tolist() == [16.25, 5]
    with pytest.raises(InputError, match="not an index"):
        crop_slices((80, 80), (40, 80))


@pytest.mark.parametrize("window", [display_window, jax.jit(display_window)])
def test_the_window_maps_each_images_organ_maximum_to_255(window):
    image = np.array([[-1.0, 1.0], [4.0, 9.0]])
    organ = np.array([[True, True], [True, False]])
    shown = window(np.array([image, 3 * image, 0 * image]), organ)
    assert shown.tolist() == [[[0, 64], [255, 255]]] * 2 + [[[0, 0], [0, 0]]]


def test_each_image_of_a_large_stack_has_its_own_window():
    images = np.random.default_rng(0).random((51, 45, 61), np.float32)
    organ = images[0] < 0.01
    shown = display_window(images, organ)
    np.testing.assert_array_equal(shown, [display_window(image, organ) for image in images])
    assert shown.dtype == np.float32
