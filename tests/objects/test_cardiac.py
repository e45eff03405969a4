import numpy as np
import pytest

from jaxiq.objects.cardiac import LESIONS, cardiac_phantom
from jaxiq.records import InputError


@pytest.mark.parametrize(("voxel_mm", "in_chest"), [(3.2, False), (8.0, True)])
def test_the_wall_holds_the_activity_and_lesions_have_their_volumes(voxel_mm, in_chest):
    phantom = cardiac_phantom((36, 38, 40), voxel_mm, 18.5, in_chest=in_chest)
    millilitres = voxel_mm**3 / 1000
    assert phantom.myocardium.sum() * millilitres == pytest.approx(18.5e6)
    wall = np.pi * (32**2 - 22**2) * 45 + 2 / 3 * np.pi * (32**3 - 22**3)
    for (name, (degrees, height, thickness)), site in zip(
        LESIONS.items(), ["anterior", "inferior", "septal"], strict=True
    ):
        defect = phantom.defect(name, site)
        volume = np.pi * ((22 + thickness) ** 2 - 22**2) * height * degrees / 360
        assert defect.sum() / phantom.myocardium.sum() == pytest.approx(volume / wall, rel=0.03)
        assert (phantom.activity - defect).min() > -1e-6
        middle = np.tensordot(np.indices(defect.shape), defect, 3) / defect.sum()
        assert np.linalg.norm(middle - phantom.sites[site]) * voxel_mm < 4


@pytest.mark.parametrize("in_chest", [False, True])
def test_the_walls_face_the_patients_sides(in_chest):
    sites = cardiac_phantom((16, 24, 32), 10.0, in_chest=in_chest).sites
    assert sites["lateral"][2] > sites["septal"][2]
    assert sites["anterior"][0] > sites["inferior"][0]
    assert sites["apex"][1] < sites["inferior"][1]


def test_a_grid_that_would_cut_the_phantom_is_refused():
    with pytest.raises(InputError, match="ventricle does not fit"):
        cardiac_phantom((8, 64, 64), 3.0)
    with pytest.raises(InputError, match="chest is 300 mm"):
        cardiac_phantom(in_chest=True)
