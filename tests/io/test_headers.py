"""Header fields that ITK passes over, against each format's own definition."""

import struct

import numpy as np
import pytest

from jaxiq.io import read_image, read_projections, read_stack, resample
from jaxiq.records import Image, InputError

VALUES = np.arange(1, 25).reshape(2, 3, 4)
NAN = np.nan


def nifti(path, sizes=(2, 3, 4), offset=352, factors=(0, 0), sform=None, unit=2, magic=b"n+1"):
    header = bytearray(352)
    struct.pack_into("<i36x8h14x2h", header, 0, 348, 3, 4, 3, 2, 1, 1, 1, 1, 4, 16)
    struct.pack_into("<11f", header, 76, 1, *sizes, 0, 0, 0, 0, offset, *factors)
    if sform is not None:
        struct.pack_into("<h24x12f", header, 254, 2, *np.diag([*sform, 1])[:3].ravel())
    header[123], header[344:347] = unit, magic
    data = VALUES.astype("<i2").tobytes()
    path.with_suffix(".img").write_bytes(data)
    path.write_bytes(header + data if path.suffix == ".nii" else header[:348])
    return read_image(path)


@pytest.mark.parametrize(
    ("fields", "spacing"),
    [
        ({"offset": 0}, (4, 3, 2)),
        ({"offset": 348}, (4, 3, 2)),
        ({"factors": (0, 100)}, (4, 3, 2)),
        ({"factors": (NAN, 100)}, (4, 3, 2)),
        ({"sizes": (2, 3, 0)}, (NAN, 3, 2)),
        ({"sizes": (1, 1, 1), "sform": (-2, 3, 4)}, (4, 3, 2)),
        ({"sizes": (0, 0, 0), "sform": (0.002, 0.003, 0.004), "unit": 1}, (4, 3, 2)),
    ],
)
def test_nifti(tmp_path, fields, spacing):
    image = nifti(tmp_path / "a.nii", **fields)
    np.testing.assert_array_equal(image.values, VALUES)
    np.testing.assert_allclose(image.spacing_mm, spacing, 1e-6)


def test_sheared_axes_are_named_as_the_cause(tmp_path):
    nifti(path := tmp_path / "a.nii", sform=(2, 3, 4))
    content = bytearray(path.read_bytes())
    struct.pack_into("<f", content, 304, 1.5)
    path.write_bytes(content)
    with pytest.raises(InputError, match="not at right angles"):
        read_image(path)


def test_analyze_has_spms_scale(tmp_path):
    image = nifti(tmp_path / "a.hdr", offset=0, factors=(0.25, 0), magic=bytes(3))
    np.testing.assert_array_equal(image.values, VALUES / 4)


def nrrd(path, fields):
    header = "NRRD0005\ntype: short\ndimension: 3\nsizes: 4 3 2\nendian: big\nencoding: raw\n"
    path.write_bytes(f"{header}{fields}\n\n".encode() + VALUES.astype(">i2").tobytes())
    return path


IN_SPACE = "space: LPS\nspace directions: (2,0,0) (0,3,0) (0,0,4)\n"


@pytest.mark.parametrize(
    ("fields", "spacing"),
    [
        ("spacings: 2 3 nan", (NAN, 3, 2)),
        ('spacings: 2 3 4\nunits:="Bq/ml"', (4, 3, 2)),
        (IN_SPACE + "spacings: nan nan nan", (4, 3, 2)),
        ('spacings: 2 3 4\nunits: "cm" "cm" "mm"', (4, 30, 20)),
        ('spacings: 2 3 4\nunits: "pixel" "" "nm"', (4e-6, 3, NAN)),
        (IN_SPACE + 'spaceunits: "µm" "microns" "um"', (0.004, 0.003, 0.002)),
    ],
)
def test_nrrd_units(tmp_path, fields, spacing):
    np.testing.assert_allclose(read_image(nrrd(tmp_path / "a.nrrd", fields)).spacing_mm, spacing)


def test_nrrd_that_is_ambiguous_or_mirrored(tmp_path):
    with pytest.raises(InputError, match="one unit"):
        read_image(nrrd(tmp_path / "a.nrrd", IN_SPACE + 'space units: "mm" "mm" "cm"'))
    paths = [nrrd(tmp_path / f"{k}.nrrd", IN_SPACE.replace("(2", f"({k}")[:-1]) for k in (2, -2)]
    for join in (read_stack, lambda paths: resample(*map(read_image, paths))):
        with pytest.raises(InputError, match="orientations"):
            join(paths)


def test_metaimage_units_and_scaling(tmp_path):
    header = (
        "ObjectType = Image\nNDims = 3\nDimSize = 4 3 2\nBinaryData = True\nDistanceUnits = cm\n"
        "ElementSpacing = 2 3 4\nElementToIntensityFunctionSlope = 0.5\n"
        "ElementToIntensityFunctionOffset = -7\nElementType = MET_SHORT\nElementDataFile = LOCAL\n"
    )
    (tmp_path / "a.mha").write_bytes(header.encode() + VALUES.astype("<i2").tobytes())
    image = read_image(tmp_path / "a.mha")
    np.testing.assert_array_equal(image.values, VALUES / 2 - 7)
    assert image.spacing_mm == (40, 30, 20)


def mapping(unit, **fields):
    fields = {f"RealWorldValue{name}": value for name, value in fields.items()}
    return fields | {"MeasurementUnitsCodeSequence": [{"CodeValue": unit}]}


def test_a_dicom_mapping_must_be_one_line(write_dicom, tmp_path):
    def read(*items):
        shared = [{"RealWorldValueMappingSequence": list(items)}]
        return read_image(
            write_dicom(tmp_path / "a", VALUES, SharedFunctionalGroupsSequence=shared)
        )

    first = mapping("Bq/ml", Slope=2.0, Intercept=0.0)
    np.testing.assert_array_equal(read(first, mapping("g/ml", Slope=9.0)).values, 2 * VALUES)
    for items in [first, mapping("Bq/ml", Slope=9.0)], [mapping("Bq/ml", LUTData=[1.0, 4.0])]:
        with pytest.raises(InputError, match="table or in pieces"):
            read(*items)


def test_each_rotation_keeps_its_time_and_a_window_all_its_parts(write_dicom, tmp_path):
    turn = dict(AngularStep=90, RotationDirection="CC", RadialPosition=200, ScanArc=180)
    ranges = [dict(EnergyWindowLowerLimit=k, EnergyWindowUpperLimit=k + 40) for k in (150, 220)]
    path = write_dicom(
        tmp_path / "a",
        np.ones((4, 3, 9)) * np.reshape([10, 10, 30, 30], (4, 1, 1)),
        Modality="NM",
        ImageType=["ORIGINAL", "PRIMARY", "TOMO", "EMISSION"],
        RotationVector=[1, 1, 2, 2],
        AngularViewVector=[1, 2, 1, 2],
        RotationInformationSequence=[
            turn | dict(StartAngle=start, ActualFrameDuration=time, NumberOfFramesInRotation=2)
            for start, time in ((0, 10_000), (180, 30_000))
        ],
        EnergyWindowInformationSequence=[{"EnergyWindowRangeSequence": ranges}],
    )
    found = read_projections(path)
    np.testing.assert_array_equal(found.time_s, found.counts[:, 0, 0])
    assert found.window_kev == (150, 260)
    assert "150 to 190 and 220 to 260" in found.notes[0]


def test_a_gap_spoils_only_the_voxels_that_it_reaches():
    small = Image(VALUES * 1.0, (1, 1, 1), origin_mm=(0, 0, 0))
    large = resample(small, Image(np.zeros((4, 5, 6)), (1, 1, 1), origin_mm=(-1, -1, -1)))
    np.testing.assert_allclose(resample(large, small).values, VALUES)
    shifted = resample(large, Image(small.values, (1, 1, 1), origin_mm=(0.5, 0, 0))).values
    np.testing.assert_allclose(shifted, np.where(np.arange(4) < 3, VALUES + 0.5, NAN))
