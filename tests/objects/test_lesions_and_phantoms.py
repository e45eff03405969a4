import numpy as np
import pytest

from jaxiq.objects import contrast_disc, round_lesion, torso
from jaxiq.records import InputError


@pytest.mark.parametrize("diameter", [0.3, 7.0, 22.0])
def test_a_lesion_has_its_area_volume_and_place(diameter):
    disc = round_lesion(np.full((15, 21), 2.0), (3, 2), (7.3, 9.6), diameter, -0.5)
    assert -disc.sum() * 6 == pytest.approx(np.pi * diameter**2 / 4, 1e-3)
    sphere = round_lesion(np.ones((9, 15, 21)), (4, 3, 2), (4, 7.3, 9.6), diameter, 1)
    assert sphere.sum() * 24 == pytest.approx(np.pi * diameter**3 / 6, 1e-3)
    centre = (np.indices(sphere.shape) * sphere).sum((1, 2, 3)) / sphere.sum()
    np.testing.assert_allclose(centre, (4, 7.3, 9.6), atol=0.5 if diameter < 1 else 0.02)


@pytest.mark.parametrize(
    ("centre", "contrast", "message"),
    [((9, 1), 1, "outside"), ((0, 0), 1, "no activity"), ((3, 3), -2, "at least -1")],
)
def test_a_lesion_that_cannot_be_is_refused(centre, contrast, message):
    with pytest.raises(InputError, match=message):
        round_lesion(np.pad(np.ones((2, 2)), 2), 1.0, centre, 1.0, contrast)


def test_the_phantoms_have_the_papers_values():
    disc, chest = contrast_disc(), torso()
    for name, value in {"hot": 2, "cold": 0.3, "background": 1}.items():
        np.testing.assert_allclose(disc.activity[disc.regions[name]], value)
    wall = np.pi * (31**2 - 19**2)
    assert chest.defect.sum() * 16 / 8 == pytest.approx(wall * 40 / 360, 0.02)
    assert (chest.defect <= chest.activity + 1e-9).all()
