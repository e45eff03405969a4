"""MLEM and OSEM on a GPU, against the same loop on PyTorch's CSR products there."""

import importlib.util
import os
import sys
import tempfile

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import numpy as np
from pet import SciPyMLEM, mismatch, problem
from timing import process, warm_seconds

from jaxiq import objects, recon, systems


def in_pytorch(peer, data, iterations):
    """The SciPy solver's matrices and loop, moved to the GPU. Returns a function that runs it."""
    import torch

    def moved(matrix):
        parts = (
            torch.as_tensor(a, device="cuda") for a in (matrix.indptr, matrix.indices, matrix.data)
        )
        return torch.sparse_csr_tensor(*parts, matrix.shape)

    forward, back, first, second = map(moved, (peer.forward, peer.back, *peer.passes[0]))
    inverse = torch.as_tensor(peer.inverse, device="cuda")
    counts = torch.as_tensor(data.reshape(len(data), -1).T.copy(), device="cuda")

    def run():
        images = torch.ones((len(inverse), len(data)), device="cuda")
        for _ in range(iterations):
            ratio = counts / (forward @ (second @ (first @ images))).clamp_(min=1e-18)
            images *= (second @ (first @ (back @ ratio))) * inverse
        torch.cuda.synchronize()
        return images.T

    return run


def pet_rows():
    for size, realizations in ((80, 1), (80, 200), (80, 2000), (128, 200), (256, 200)):
        phantom, pet, data = problem(size, realizations)
        ours, images = warm_seconds(recon.mlem, pet, jax.device_put(data), 70)
        peer, work = SciPyMLEM(phantom), 70 * realizations
        error = mismatch(images[:1], peer(data[:1], 70))
        assert error < 2e-3, error
        line = f"MLEM {size}², {realizations} × 70: {work / ours:,.0f} realization-iterations/s"
        if importlib.util.find_spec("torch"):
            theirs, _ = warm_seconds(in_pytorch(peer, data, 70))
            line += f", PyTorch CSR {work / theirs:,.0f}, {theirs / ours:.1f} times"
        print(f"{line}; differs from SciPy on the CPU by {error:.0e}", flush=True)


def spect_rows():
    heart = objects.cardiac_phantom((64, 64, 64), 6.0, in_chest=True)
    angles = np.arange(32) * 360 / 32
    camera = systems.SPECT(
        (64, 64, 64), 6.0, angles, 250.0, heart.attenuation_per_cm, systems.Collimator()
    )
    scan = camera.acquisition(30.0)
    for count in (1, 64):
        data = np.random.default_rng(0).poisson(scan.mean(heart.activity), (count, 32, 64, 64))
        wall, _ = warm_seconds(recon.EM(scan, 4, 8), jax.device_put(data.astype("f")))
        print(f"SPECT 64³ OSEM 4×8, {count} at once: {1e3 * wall / count:.2f} ms each", flush=True)


def study_rows():
    with tempfile.TemporaryDirectory() as cache:
        for name, count in (("first run", 200), ("second run", 200), ("first run", 20_000)):
            words = "-m", "jaxiq", "study", "--realizations", count
            wall, _, _ = process(*words, JAX_COMPILATION_CACHE_DIR=cache)
            print(f"jaxiq study, {count:,} realizations, {name}: {wall:.1f} s", flush=True)


if __name__ == "__main__":
    if jax.default_backend() != "gpu":
        print("There is no GPU, so there is nothing to measure.")
        sys.exit()
    print(jax.devices()[0].device_kind, "with jax", jax.__version__)
    parts = {"pet": pet_rows, "spect": spect_rows, "study": study_rows}
    for part in sys.argv[1:] or parts:
        parts[part]()
