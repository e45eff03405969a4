"""Public scans read as other readers read them."""

import json

import numpy as np
import pytest

from jaxiq.io import align_attenuation, attenuation_from_ct, read_image, read_stack, resample

SCANS = {
    "petct/sts028/pet_dicom": ("SUV", "PT", "F-18"),
    "petct/sts028/ct_dicom": ("HU", "CT", ""),
    "petct/sts028/pet.nii.gz": ("", "", ""),
    "petct/sts028/pet_tumour_mask.nii.gz": ("", "", ""),
    "pet_dicom/siemens_mct_earl": ("Bq/mL", "PT", "F-18"),
    "pet_dicom/suv_dro_0_0": ("Bq/mL", "PT", "F-18"),
    "nm_dicom/jaszczak_recon.dcm": ("", "NM", "Tc-99m"),
    "nm_dicom/flood_planar.dcm": ("counts", "NM", "Tc-99m"),
    "interfile/stir_thorax/emission.hv": ("", "NM", ""),
    "interfile/stir_thorax/CTAC.hv": ("", "NM", ""),
    "interfile/stir_spect/input.hs": ("", "projections", ""),
    "observer/mhd/signal_present": ("", "", ""),
    "observer/mhd/signal_absent": ("", "", ""),
    "observer/mhd/ground_truth.mhd": ("", "", ""),
}


@pytest.mark.parametrize("name", SCANS)
def test_scan_reads_as_expected(shared, name, capfd):
    expected = json.loads((shared / "data/expected.json").read_text())[name]["expected"]
    image = read_image(shared / "data" / name)
    values = image.values.T if "nii" in name else image.values
    values = values[0] if len(expected["shape"]) == 2 else values
    assert list(values.shape) == expected["shape"]
    assert list(np.unravel_index(values.argmax(), values.shape)) == expected["argmax"]
    for statistic in ("sum", "min", "max"):
        assert getattr(values, statistic)() == pytest.approx(expected[statistic], rel=1e-6)
    depth = expected.get("slice_spacing_mm") or expected.get("spacing_between_slices_mm")
    spacing = expected.get("spacing_mm") or expected.get("voxel_mm", [])[::-1]
    spacing = [abs(depth)] if depth else spacing
    spacing = spacing + expected.get("pixel_spacing_row_col_mm", [])
    assert image.spacing_mm[3 - len(spacing) :] == pytest.approx(spacing, rel=1e-6)
    if "first_slice_position_lps_mm" in expected:
        assert image.origin_mm == pytest.approx(expected["first_slice_position_lps_mm"])
    assert (image.units, image.modality, image.isotope) == SCANS[name]
    assert capfd.readouterr() == ("", "")


def test_negative_slice_spacing_shows_in_the_direction(shared):
    image = read_image(shared / "data/nm_dicom/jaszczak_recon.dcm")
    np.testing.assert_allclose(image.direction, np.diag([1, 1, -1]), atol=1e-9)


def test_pet_and_ct_align(shared):
    folder = shared / "data/petct/sts028"
    names = ("pet_dicom", "pet.nii.gz", "ct_dicom", "pet_tumour_mask.nii.gz")
    pet, nifti, ct, mask = (read_image(folder / name) for name in names)
    np.testing.assert_allclose(resample(nifti, pet).values, pet.values, atol=1e-3)
    tumour = mask.values > 0
    assert resample(ct, pet).values[tumour].mean() == pytest.approx(38.8, abs=3)
    whole = attenuation_from_ct(ct, pet)
    assert whole[tumour].mean() == pytest.approx(0.098, abs=0.001)
    for z in range(len(whole)):
        np.testing.assert_allclose(attenuation_from_ct(ct, nifti, z, 511), whole[z], atol=1e-5)


def test_stir_pair_aligns(shared):
    folder = shared / "data/interfile/stir_thorax"
    attenuation = read_image(folder / "CTAC.hv")
    aligned = align_attenuation(attenuation, read_image(folder / "emission.hv"), 0)
    np.testing.assert_allclose(aligned, attenuation.values[0], atol=1e-7)


def test_metaimage_folder_is_a_stack(shared):
    stack = read_stack(shared / "data/observer/mhd/signal_absent")
    assert stack.values.shape == (10, 256, 256)
    assert stack.spacing_mm == (1, 1)
