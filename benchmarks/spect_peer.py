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


def system(job):
    """PyTomography has (x, y, z) volumes, (angle, bin, z) views, cm, and angles of the other sign."""
    slices, _, bins = job["shape"].tolist()
    side, angles = float(job["voxel_mm"]) / 10, -job["angles_deg"] % 360
    radii = np.broadcast_to(job["radius_mm"] / 10, angles.shape).copy()
    physics = []
    if "attenuation_per_cm" in job:
        physics.append(SPECTAttenuationTransform(tensor(job["attenuation_per_cm"], 2, 1, 0)))
    if "collimator_mm" in job:
        hole, length, intrinsic = job["collimator_mm"] / 10

        def sigma(distance):
            return np.hypot(hole * (1 + distance / length), intrinsic) / np.sqrt(8 * np.log(2))

        physics.append(SPECTPSFTransform(SPECTPSFMeta((), sigma, min_sigmas=float(job["sigmas"]))))
    volume = SPECTObjectMeta((side,) * 3, (bins, bins, slices))
    return SPECTSystemMatrix(
        physics, [], volume, SPECTProjMeta((bins, slices), (side,) * 2, angles, radii)
    )


job = np.load(sys.argv[1])
camera = system(job)
if "image" in job:
    np.savez(
        sys.argv[2], views=camera.forward(tensor(job["image"], 2, 1, 0)).numpy().swapaxes(1, 2)
    )
else:
    osem = OSEM(PoissonLogLikelihood(camera, tensor(job["data"], 0, 2, 1)))
    settings = {"n_iters": int(job["iterations"]), "n_subsets": int(job["subsets"])}
    image, seconds = osem(**settings).numpy().T, np.nan
    if "again" in job:
        start = time.perf_counter()
        osem(**settings)
        seconds = time.perf_counter() - start
    np.savez(sys.argv[2], image=image, seconds=seconds)
