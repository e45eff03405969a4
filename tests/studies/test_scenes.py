import dataclasses

import numpy as np
import pytest

from jaxiq.objects import round_lesion
from jaxiq.records import Image, InputError
from jaxiq.studies import load_scene, pet_task, spect_task


@pytest.fixture(scope="module")
def scan():
    """An off-centre cylinder of 5 kBq/mL, 100 mm wide, with a scanner's negative specks."""
    plane = round_lesion(np.ones((50, 64)), 4.0, (20, 40), 100.0, 5000.0)
    plane[0, :3] = -7
    return Image(np.tile(plane, (5, 1, 1)), (3.0, 4.0, 4.0), "Bq/mL", isotope="Ga-68")


def test_a_scan_is_cropped_with_its_lesion_in_place(scan):
    scene = load_scene(scan, lesion=(45, 17, 2), lesion_mm=12, contrast=3)
    assert scene.activity.shape[0] == scene.activity.shape[1] < 36
    assert scene.activity.sum() == pytest.approx(scan.values[2].clip(0).sum())
    centroids = [
        np.average(np.indices(a.shape).reshape(2, -1), 1, a.ravel())
        for a in (scene.lesion, scene.activity)
    ]
    np.testing.assert_allclose(np.subtract(*centroids), (-3, 5), atol=0.01)
    assert scene.lesion.sum() * 16 == pytest.approx(3 * 5000 * np.pi * 36, 1e-3)
    assert "3 negative voxels" in " ".join(scene.notes)


def test_counts_follow_from_concentration_sensitivity_and_time(scan):
    task = pet_task(load_scene(scan), time_s=60.0, sensitivity_cps_per_kbq=20.0)
    kbq = 5 * np.pi * 5**2 * 0.3
    assert task.counts() == pytest.approx(kbq * 20 * 60, 2e-3)
    assert "Ga-68 (from the file)" in " ".join(task.notes)
    plain = pet_task(load_scene(dataclasses.replace(scan, isotope="")), counts=1e4)
    assert "F-18 (assumed)" in " ".join(plain.notes)


def test_a_scan_stored_sagittally_is_cut_across_the_body(scan):
    direction = np.array([[0, 0, 1], [1, 0, 0], [0, 1, 0.0]])
    turned = Image(scan.values.transpose(2, 0, 1), (4.0, 3.0, 4.0), direction=direction)
    scene = load_scene(turned, lesion=(17, 2, 45))
    np.testing.assert_allclose(scene.lesion.T, load_scene(scan, lesion=(45, 17, 2)).lesion, atol=3)


def test_a_fine_scan_is_averaged_and_keeps_its_lesion():
    scene = load_scene(Image(np.ones((1, 401, 390)), (1.0, 1.0, 1.0)), lesion=(200, 200))
    assert max(scene.activity.shape) <= 192
    assert scene.lesion.sum() * np.prod(scene.spacing_mm) == pytest.approx(np.pi * 25, 1e-3)


def test_a_larger_body_at_equal_activity_loses_counts_to_attenuation_alone(scan):
    scene = load_scene(scan, lesion=(45, 17, 2))
    larger = scene.resized(1.5)
    assert larger.activity.sum() == pytest.approx(scene.activity.sum(), 0.01)
    assert (larger.lesion / larger.activity.max()).sum() == pytest.approx(
        (scene.lesion / 5000).sum()
    )
    assert pet_task(scene, counts=1e5, body_scale=1.5).counts() == pytest.approx(1e5, 0.01)
    in_water = dataclasses.replace(scene, attenuation_per_cm=0.096 * scene.activity / 5000)
    chord = np.sqrt(1 - np.linspace(-1, 1, 999) ** 2)
    kept = [np.average(np.exp(-0.96 * scale * chord), weights=chord) for scale in (1, 1.5)]
    larger = pet_task(in_water, counts=1e5, body_scale=1.5)
    assert larger.counts() == pytest.approx(1e5 * kept[1] / kept[0], 0.02)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda scan: load_scene(scan, lesion=(64, 1, 1)), "outside the image"),
        (lambda scan: load_scene(scan, lesion=(3, 45, 1)), "no activity"),
        (lambda scan: load_scene(scan, pixel_mm=2.0), "4 mm"),
        (lambda scan: load_scene(dataclasses.replace(scan, units="HU")), "emission image"),
        (lambda scan: load_scene(ct=scan), "needs an activity"),
        (lambda scan: pet_task(load_scene(scan)), "--counts"),
        (lambda scan: pet_task(load_scene(scan), counts=0.0), "above 0"),
        (lambda scan: pet_task(load_scene(scan), counts=1e4, time_s=3.0), "not both"),
        (lambda scan: spect_task(load_scene(scan, volume=True), radius_mm=20.0), "cuts the body"),
    ],
)
def test_bad_input_names_its_cause(scan, build, message):
    with pytest.raises(InputError, match=message):
        build(scan)
