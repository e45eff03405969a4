import numpy as np
import pytest
from pydicom import Dataset, FileMetaDataset, uid


def item(**tags):
    dataset = Dataset()
    for keyword, value in tags.items():
        nested = isinstance(value, list) and value and isinstance(value[0], dict)
        if value is not None:
            setattr(dataset, keyword, [item(**part) for part in value] if nested else value)
    return dataset


@pytest.fixture
def write_dicom():
    """Write stored values, of one frame or several. A sequence is given as a list of dicts."""

    def write(path, stored, **tags):
        stored = np.asarray(stored, "<i2")
        defaults = dict(
            SOPClassUID=uid.PositronEmissionTomographyImageStorage,
            SOPInstanceUID=uid.generate_uid(),
            SeriesInstanceUID="1.2.3",
            Modality="PT",
            Rows=stored.shape[-2],
            Columns=stored.shape[-1],
            NumberOfFrames=len(stored) if stored.ndim == 3 else None,
            SamplesPerPixel=1,
            PhotometricInterpretation="MONOCHROME2",
            BitsAllocated=16,
            BitsStored=16,
            HighBit=15,
            PixelRepresentation=1,
            PixelSpacing=[2.0, 3.0],
            PixelData=stored.tobytes(),
        )
        dataset = item(**defaults | tags)
        dataset.file_meta = FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        path.parent.mkdir(exist_ok=True, parents=True)
        dataset.save_as(path, enforce_file_format=True)
        return path

    return write


@pytest.fixture
def write_interfile(tmp_path):
    """Write values, and a header of the usual keys and the given ones. None leaves a key out."""

    def write(values, keys=(), more=""):
        values.tofile(tmp_path / "Scan.v")
        usual = {
            "!name of data file": "Scan.v",
            "imagedata byte order": "LITTLEENDIAN",
            "!number format": "float",
            "!number of bytes per pixel": values.itemsize,
            "!matrix size [1]": values.shape[-1],
            "!matrix size [2]": values.shape[-2],
            "scaling factor (mm/pixel) [1]": 3,
            "scaling factor (mm/pixel) [2]": 2,
        }
        lines = [f"{k} := {v}\n" for k, v in (usual | dict(keys)).items() if v is not None]
        path = tmp_path / "scan.hv"
        path.write_text(f"!INTERFILE :=\n{''.join(lines)}{more}!END OF INTERFILE :=\n")
        return path

    return write
