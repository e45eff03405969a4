"""PyTomography's side of `spect.py`, run by the peers' interpreter: `spect_peer.py JOB RESULT`.

Both files are .npz archives. Arrays, lengths and angles follow jaxiq's conventions.
"""

import sys
import time

import numpy as np
import torch
from pytomography.algorithms import OSEM
from pytomography.likelihoods import PoissonLogLikelihood
from pytomography.metadata.SPECT import SPECTObjectMeta, SPECTProjMeta, SPECTPSFMeta
from pytomography.projectors.SPECT import SPECTSystemMatrix
from pytomography.transforms.SPECT import SPECTAttenuationTransform, SPECTPSFTransform


def tensor(array, *axes):
    return torch.tensor(np.ascontiguousarray(array.transpose(axes)), dtype=torch.float32)


def simulated(job):
    """PyTomography has (x, y, z) volumes, (angle, bin, z) views, cm, and opposite angles."""
    slices, _, bins = job["attenuation_per_cm"].shape
    side, angles = float(job["voxel_mm"]) / 10, -job["angles_deg"] % 360
    hole, length, intrinsic = job["collimator_mm"] / 10

    def sigma(distance):
        return np.hypot(hole * (1 + distance / length), intrinsic) / np.sqrt(8 * np.log(2))

    physics = [
        SPECTAttenuationTransform(tensor(job["attenuation_per_cm"], 2, 1, 0)),
        SPECTPSFTransform(SPECTPSFMeta((), sigma)),
    ]
    radii = np.full(len(angles), job["radius_mm"] / 10)
    views = SPECTProjMeta((bins, slices), (side, side), angles, radii)
    return SPECTSystemMatrix(physics, [], SPECTObjectMeta((side,) * 3, (bins, bins, slices)), views)


job = np.load(sys.argv[1])
if "header" in job:
    from pytomography.io.SPECT import simind

    camera = SPECTSystemMatrix([], [], *simind.get_metadata(str(job["header"])))
    data = simind.get_projections(str(job["header"]))
else:
    camera = simulated(job)
    data = tensor(job["data"], 0, 2, 1) if "data" in job else None

if data is None:
    views = camera.forward(tensor(job["image"], 2, 1, 0))
    np.savez(sys.argv[2], views=views.numpy().swapaxes(1, 2))
else:
    osem = OSEM(PoissonLogLikelihood(camera, data))
    settings = {"n_iters": int(job["iterations"]), "n_subsets": int(job["subsets"])}
    image, warm = osem(**settings).numpy().T.copy(), np.nan
    if "again" in job:
        # Only `_set_n_subsets` computes sensitivities, and they are part of setting up.
        osem._set_n_subsets = lambda count: None
        start = time.perf_counter()
        osem(**settings)
        warm = time.perf_counter() - start
    np.savez(sys.argv[2], image=image, warm=warm)
