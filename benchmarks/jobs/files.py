"""Reading and writing. Sizes count images or rows."""

import functools

import numpy as np
import SimpleITK as sitk

from jaxiq import io

from .inputs import RNG, job, new_folder, ratings, saved, stacks


@job(3, 503)
def read_image(count):
    path = saved("stack.npy", stacks(count)[0])
    return lambda: io.read_image(path), lambda: np.load(path)


@job(3, 503)
def read_nifti(count):
    path = new_folder() / "stack.nii"
    sitk.WriteImage(sitk.GetImageFromArray(stacks(count)[0]), path)
    return lambda: io.read_image(path), lambda: sitk.GetArrayFromImage(sitk.ReadImage(path))


@job(3, 203)
def read_folder(count):
    folder = new_folder()
    for number, image in enumerate(stacks(count)[0]):
        np.save(folder / f"{number}.npy", image)
    return lambda: io.read_stack(folder)


@job(14, 503)
def read_ratings(count):
    path = saved("ratings.csv", ratings(count))
    return lambda: io.read_ratings(path)


@job(11, 20_011)
def read_events(count):
    columns = {name: RNG.normal(size=count) for name in ("x_mm", "y_mm")}
    path = saved("events.csv", columns)
    peer = functools.partial(np.loadtxt, path, delimiter=",", skiprows=1)
    return lambda: io.read_events(path, list(columns)), peer


@job(3, 2003)
def write_csv(count):
    rows = [dict(zip("abc", row, strict=True)) for row in RNG.normal(size=(count, 3)).tolist()]
    return lambda: io.to_csv(rows)


@job(3, 20_011)
def write_json(count):
    record = {"values": np.linspace(0, 1, count)}
    return lambda: io.to_json(record)
