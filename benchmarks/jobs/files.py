"""Reading and writing. Sizes count images or rows."""

from pathlib import Path

import numpy as np
import SimpleITK as sitk

from jaxiq import io

from .inputs import FOLDER, RNG, job, ratings, saved, stacks


@job(3, 503)
def read_image(count):
    path = saved(f"stack{count}.npy", stacks(count)[0])
    return lambda: io.read_image(path)


@job(3, 503)
def read_nifti(count):
    path = Path(FOLDER.name) / f"stack{count}.nii"
    sitk.WriteImage(sitk.GetImageFromArray(stacks(count)[0]), path)
    return lambda: io.read_image(path)


@job(3, 203)
def read_folder(count):
    (Path(FOLDER.name) / str(count)).mkdir()
    paths = [saved(f"{count}/{i}.npy", image) for i, image in enumerate(stacks(count)[0])]
    return lambda: io.read_stack(paths[0].parent)


@job(14, 503)
def read_ratings(count):
    path = saved(f"ratings{count}.csv", ratings(count))
    return lambda: io.read_ratings(path)


@job(11, 20_011)
def read_events(count):
    columns = {name: RNG.normal(size=count) for name in ("x_mm", "y_mm")}
    path = saved(f"events{count}.csv", columns)
    return lambda: io.read_events(path, list(columns))


@job(3, 2003)
def write_csv(count):
    rows = [dict(zip("abc", row, strict=True)) for row in RNG.normal(size=(count, 3)).tolist()]
    return lambda: io.to_csv(rows)


@job(3, 20_011)
def write_json(count):
    record = {"values": np.linspace(0, 1, count)}
    return lambda: io.to_json(record)
