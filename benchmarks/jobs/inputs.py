"""The list of jobs, and the odd-shaped inputs that they share."""

import tempfile
from pathlib import Path

import jax
import numpy as np

from jaxiq import objects, systems

KEY, RNG, SHAPE = jax.random.key(0), np.random.default_rng(0), (45, 61)
BODY = objects.round_lesion(np.ones(SHAPE), 5.0, (22, 30), 200.0, 1.0)
LESION = objects.round_lesion(BODY, 5.0, (17, 33), 15.0, 0.5)
LUMPS = objects.LumpyBackground(47.0, 0.002, 1000.0, 5.0)
SPOT = objects.GaussianSource(100.0, 3.0)
FOLDER = tempfile.TemporaryDirectory()
JOBS = {}


def job(small, usual):
    """Enter a function in the list, under its name, with its small and its usual size."""

    def enter(function):
        JOBS[function.__name__.replace("_", "-")] = function, small, usual
        return function

    return enter


def scan(angles=37, **options):
    blur = systems.GaussianBlur(7.0)
    pet = systems.PET2D(
        SHAPE, 5.0, angles=angles, attenuation_per_cm=0.1 * BODY, blur=blur, **options
    )
    return systems.Acquisition.for_counts(pet, BODY, 1e5)


def stacks(count):
    """Images without and with the lesion."""
    noise = RNG.standard_normal((2, count, *SHAPE), np.float32)
    return noise + np.array([0 * LESION, LESION], "f")[:, None]


def measurements(count):
    """Activities, and three variables of each case."""
    activity = np.resize([200.0, 400, 800], count)
    return activity, RNG.normal(size=(count, 3)) + 4 * (activity[:, None] > 200)


def ratings(cases, readers=5):
    """The columns of a crossed reader study of two modalities."""
    modality, reader, case = np.indices((2, readers, cases)).reshape(3, -1)
    rating = RNG.normal(case % 2 * (1 + 0.2 * modality)) + RNG.normal(size=cases)[case]
    return dict(modality=modality, reader=reader, case=case, truth=case % 2, rating=rating)


def new_folder():
    return Path(tempfile.mkdtemp(dir=FOLDER.name))


def saved(name, values):
    """The path of a new file of an array, or of a table of columns by name."""
    path = new_folder() / name
    if path.suffix == ".npy":
        np.save(path, values)
    else:
        table = np.column_stack(list(values.values()))
        np.savetxt(path, table, "%g", ",", header=",".join(values), comments="")
    return path
