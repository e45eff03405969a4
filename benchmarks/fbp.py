"""Batched filtered back-projection against ASTRA and against SciPy CSR on two threads."""

import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
from scipy.sparse import coo_array
from timing import PEER_PYTHON, peak_flops, seconds, warm_seconds

import jaxiq

# (pixels a side, views, slices). An output past 32 MB pays for fresh pages on every call.
CASES = ((64, 32, 960), (64, 32, 2048), (80, 80, 1024), (128, 128, 256), (256, 256, 64))

ASTRA = """
import sys, time, astra, numpy as np
data, size = np.load(sys.argv[1]), int(sys.argv[2])
angles = -np.pi * np.arange(data.shape[1]) / data.shape[1]
volume = astra.create_vol_geom(size, size)
views = astra.create_proj_geom("parallel", 1.0, data.shape[2], angles)
sinogram, image = astra.data2d.create("-sino", views), astra.data2d.create("-vol", volume)
projector = astra.create_projector("linear", views, volume)
algorithm = astra.algorithm.create({"type": "FBP", "ProjectorId": projector,
    "ProjectionDataId": sinogram, "ReconstructionDataId": image, "FilterType": "ram-lak"})
times = []
for one in data[::-1]:
    start = time.perf_counter()
    astra.data2d.store(sinogram, one)
    astra.algorithm.run(algorithm)
    result = astra.data2d.get(image)
    times.append(time.perf_counter() - start)
np.save(sys.argv[1], result)
print(min(times))
"""


def astra_fbp(data, size):
    """The least seconds for one slice, and the first slice's image."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "data.npy"
        np.save(path, data[:16])
        output = subprocess.check_output([PEER_PYTHON, "-c", ASTRA, path, str(size)])
        return float(output.split()[-1]), np.load(path)


def scipy_fbp(size, views, bins):
    """A matrix product for the filter and CSR for the interpolation, slices last."""
    lag = np.abs(np.subtract.outer(np.arange(bins), np.arange(bins)))
    ramp = np.where(lag % 2, -1 / (np.pi * np.maximum(lag, 1)) ** 2, 0.25 * (lag == 0))
    ramp, angle = (ramp * np.pi / views).astype(np.float32), np.pi * np.arange(views) / views
    y, x = np.indices((size, size)).reshape(2, -1, 1) - (size - 1) / 2
    place = x * np.cos(angle) + y * np.sin(angle) + (bins - 1) / 2
    share, column = place % 1, place.astype(int) + bins * np.arange(views)
    weights, columns = np.stack([1 - share, share], -1), np.stack([column, column + 1], -1)
    entries = weights.ravel(), (np.repeat(np.arange(size**2), 2 * views), columns.ravel())
    matrix = coo_array(entries, (size**2, views * bins), np.float32).tocsr()
    pool = ThreadPoolExecutor(2)

    def run(data):
        images, width = np.empty((len(data), size**2), np.float32), min(64, len(data) // 2)

        def part(start):
            filtered = (data[start : start + width].reshape(-1, bins) @ ramp).reshape(width, -1)
            images[start : start + width] = (matrix @ np.ascontiguousarray(filtered.T)).T

        list(pool.map(part, range(0, len(data), width)))
        return images.reshape(-1, size, size)

    return run


def main():
    print("size views slices first call  jaxiq slices/s  SciPy (ratio, misfit) ASTRA (likewise)")
    for size, views, slices in CASES:
        pet = jaxiq.systems.PET2D((size, size), 1.0, angles=views)
        sinogram = np.asarray(pet.forward(jaxiq.objects.contrast_disc(size).activity))
        data = sinogram * np.linspace(1, 2, slices, dtype=np.float32)[:, None, None]
        fbp, on_device = jaxiq.recon.FBP(pet), jax.device_put(data)
        first, _ = seconds(fbp, on_device)
        ours, images = warm_seconds(fbp, on_device, repeats=9)
        csr, reference = warm_seconds(scipy_fbp(size, *sinogram.shape), data, repeats=9)
        peers = [(csr, reference[0])]
        if PEER_PYTHON:
            each, image = astra_fbp(data, size)
            peers.append((each * slices, image))
        line = f"{size:4} {views:5} {slices:6} {first:8.2f} s {slices / ours:16,.0f}"
        for time, image in peers:
            misfit = np.linalg.norm(image - images[0]) / np.linalg.norm(images[0])
            line += f" {slices / time:7,.0f} ({time / ours:4.1f}x, {misfit:.0e})"
        work = 2 * slices * views * (2 * size**2 + sinogram.shape[1] ** 2)
        print(f"{line}; {work / ours / peak_flops():.0%} of the peak rate")


if __name__ == "__main__":
    main()
