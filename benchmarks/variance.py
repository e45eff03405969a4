"""The exact variance image, and the covariance about a voxel, against the paper's recursion.

The recursion (Rahmim and Tang 2013, eq. 16 to 18) gets every help: float32, sparse products
where it can use them, and all cores. A few iterations are timed, and checked against jaxiq.
"""

import sys
import time

import numpy as np
from scipy.sparse import csr_array, vstack
from timing import process, seconds, warm_seconds

import jaxiq

ITERATIONS, TIMED, VOXEL = 70, 3, (25, 40)


def problem(iterations):
    disc = jaxiq.objects.contrast_disc()
    pet = jaxiq.systems.PET2D((80, 80), disc.pixel_mm, bins=117, angles=80)
    model = jaxiq.systems.Acquisition.for_counts(pet, disc.activity, 160_000)
    em = jaxiq.recon.EM(model, iterations)
    return model, jaxiq.noise.linearize(em, model.mean(disc.activity))


def recursion(model, mean):
    """The least seconds that an iteration takes, and V after a few."""
    units = np.eye(6400, dtype=np.float32).reshape(50, 128, 80, 80)
    parts = [csr_array(np.asarray(model.trues(part)).reshape(128, -1)) for part in units]
    transpose = csr_array(vstack(parts))
    sensitivity, matrix = transpose.sum(1), csr_array(transpose.T)
    image = np.full(6400, mean.sum() / sensitivity.sum(), np.float32)
    jacobian, times = np.zeros(transpose.shape, np.float32), []
    for _ in range(TIMED):
        start = time.perf_counter()
        inverse = 1 / np.maximum(matrix @ image, 1e-15)
        following = image / sensitivity * (transpose @ (mean * inverse))
        b = csr_array(transpose * (image / sensitivity)[:, None] * inverse)
        ratio = np.divide(following, image, out=np.zeros_like(image), where=image > 0)
        step = -(csr_array(b * (mean * inverse)) @ matrix).toarray()
        step[np.diag_indices(6400)] += ratio
        jacobian, image = step @ jacobian + b.toarray(), following
        times.append(time.perf_counter() - start)
    return min(times), jacobian


def main():
    whole, peak, _ = process(__file__, "--variance-only")
    model, linear = problem(ITERATIONS)
    cold, _ = seconds(jaxiq.noise.voxel_covariance, linear, VOXEL)
    warm, _ = warm_seconds(jaxiq.noise.voxel_covariance, linear, VOXEL)
    mean = np.asarray(linear.mean_data).ravel()
    each, jacobian = recursion(model, mean)
    theirs = jacobian @ (mean * jacobian[np.ravel_multi_index(VOXEL, (80, 80))])
    ours = np.ravel(jaxiq.noise.voxel_covariance(problem(TIMED)[1], VOXEL))
    total = each * ITERATIONS
    print(f"NumPy recursion: {each:.2f} s an iteration, so {total:.0f} s for {ITERATIONS}")
    print(f"difference at iteration {TIMED}: {np.abs(ours - theirs).max() / theirs.max():.1e}")
    print(f"variance image, whole process: {whole:.1f} s ({total / whole:.1f}x), {peak:.2f} GB")
    print(f"covariance about a voxel: {warm:.3f} s ({total / warm:.0f}x); first call {cold:.1f} s")


if __name__ == "__main__":
    if "--variance-only" in sys.argv:
        assert not jaxiq.noise.variance_image(problem(ITERATIONS)[1]).standard_error.any()
    else:
        main()
