import jax
import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d

from jaxiq.observers.channels import GaborChannels, LaguerreGaussChannels, SquareChannels
from jaxiq.observers.eye import eye_filter
from jaxiq.records import InputError
from jaxiq.studies.image_sets import ImageSet
from jaxiq.studies.observation import observe_images
from jaxiq.systems.acquisition import Acquisition
from jaxiq.systems.pet import PET2D

MATCHED = LaguerreGaussChannels(2 * np.sqrt(2 * np.pi), 3)


def scene(shape, centre, count, snr=2.0, seed=0):
    """White noise and a Gaussian lesion that the ideal observer sees with this SNR."""
    offsets = np.moveaxis(np.indices(shape), 0, -1) - centre
    signal = np.exp(-np.sum(offsets**2, -1) / 8)
    signal *= snr / np.linalg.norm(signal)
    absent, present = 100 + np.random.default_rng(seed).normal(size=(2, count, *shape))
    return absent, present + signal, signal


def only(observation):
    (detection,) = observation.detections.values()
    return detection


@pytest.mark.parametrize(("shape", "centre"), [((20, 31), (6.5, 22)), ((11, 12, 14), (5, 4, 8))])
def test_matched_channels_reach_the_ideal_snr_in_white_noise(shape, centre):
    absent, present, signal = scene(shape, centre, 400)
    plain = only(observe_images(ImageSet(absent, present, centre), MATCHED, crop=16)).snr
    known = only(observe_images(ImageSet(absent, present, centre, signal=signal), MATCHED)).snr
    assert plain.value == pytest.approx(2, abs=3 * plain.standard_error)
    assert known.value == pytest.approx(2, abs=3 * known.standard_error)
    assert known.standard_error < 0.7 * plain.standard_error


def test_the_eye_filtered_matched_filter_has_its_closed_form():
    absent, present, signal = scene((21, 21), (10, 10), 2000, snr=3)
    template = eye_filter(signal, 20, 2)
    images = ImageSet(absent, present, signal=signal)
    found = only(observe_images(images, observer="npw", pixels_per_degree=20)).snr
    expected = np.sum(template * signal) / np.linalg.norm(template)
    assert expected < 2.5
    assert found.value == pytest.approx(expected, abs=3 * found.standard_error)


def test_finer_pixels_of_the_same_images_score_the_same():
    absent, present, _ = scene((24, 24), (12, 12), 100)
    fine = [x.repeat(2, 1).repeat(2, 2) for x in (absent, present)]
    conditions = {
        "coarse": ImageSet(absent, present, (12, 12), 4.0),
        "fine": ImageSet(*fine, (24.5, 24.5), 2.0),
    }
    result = observe_images(conditions, SquareChannels((0.125, 0.25)), margin=0.02)
    assert result.comparisons["fine"].difference.value == pytest.approx(0, abs=2e-3)
    assert result.comparisons["fine"].noninferior
    assert "non-inferior at the margin of 0.02" in result.conclusion
    with pytest.raises(InputError, match="pixel size of fine"):
        observe_images(conditions | {"fine": ImageSet(*fine)})


def test_no_position_is_picked_from_the_data():
    absent, present, _ = scene((60, 90), (10, 80), 60, snr=4)
    result = observe_images(ImageSet(absent, present), MATCHED)
    assert not only(result).detected
    assert any("X,Y = 80,10" in note for note in result.notes)


def test_subtracting_the_mean_removes_an_offset_between_the_classes():
    absent, present, _ = scene((16, 16), (8, 8), 100, snr=0)
    images = ImageSet(absent, present + 1)
    assert only(observe_images(images, MATCHED)).detected
    assert not only(observe_images(images, MATCHED, subtract_mean=True)).detected


def test_channels_that_repeat_each_other_on_a_small_crop_still_work():
    absent, present, _ = scene((7, 7), (3, 3), 300)
    found = only(observe_images(ImageSet(absent, present), GaborChannels())).snr
    assert found.value == pytest.approx(2, abs=3 * found.standard_error)


def test_correlated_slices_do_not_count_as_independent_images():
    noise = gaussian_filter1d(scene((12, 12), (6, 6), 400, snr=0)[0], 1.5, axis=0)
    result = observe_images(ImageSet(noise[:200], noise[200:]), MATCHED)
    assert only(result).groups < 30
    assert not only(result).detected
    with pytest.raises(InputError, match="vary together"):
        observe_images(ImageSet(noise[:20], noise[200:220]), MATCHED)


def test_a_copy_is_refused_unless_it_is_in_its_originals_group():
    absent, present, _ = scene((12, 12), (6, 6), 30)
    absent[7] = absent[6]
    with pytest.raises(InputError, match="absent image 6 and the signal-absent image 7"):
        observe_images(ImageSet(absent, present))
    groups = (np.arange(30) // 2,) * 2
    assert only(observe_images(ImageSet(absent, present, groups=groups))).groups == 15


def test_simulated_images_have_the_snr_of_their_linear_pipeline():
    pet = PET2D((12, 12), 4.0, angles=6)
    activity, change = np.ones((12, 12), np.float32), np.zeros((12, 12), np.float32)
    change[4:6, 7] = 1
    images = ImageSet.simulate(
        jax.random.key(0), Acquisition(pet), activity, change, pet.adjoint, 400
    ).processed(lambda image: -3 * image)
    assert images.centre.tolist() == [4.5, 7]
    rays = np.asarray(pet.forward(MATCHED.templates((12, 12), (4.5, 7)))).reshape(3, -1)
    shift, mean = (np.asarray(pet.forward(x)).ravel() for x in (change, activity + change / 2))
    expected = np.sqrt(rays @ shift @ np.linalg.solve(rays * mean @ rays.T, rays @ shift))
    found = only(observe_images(images, MATCHED))
    assert found.groups is None
    assert found.snr.value == pytest.approx(expected, abs=3 * found.snr.standard_error)


@pytest.mark.parametrize(("centre", "hinted"), [(None, True), ((30, 8), True), ((16, 26), False)])
def test_looking_beside_the_lesion_is_pointed_out_even_if_it_shows_faintly(centre, hinted):
    y, x = np.indices((33, 41))
    absent, present = np.random.default_rng(3).normal(size=(2, 100, 33, 41))
    lesion = np.exp(-((y - 16) ** 2 + (x - 26) ** 2) / 8)
    found = observe_images(ImageSet(absent, present + lesion, centre))
    assert found.detections["images"].detected
    assert any("X,Y = 26,16" in note for note in found.notes) == hinted
