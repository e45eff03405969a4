"""20 MLEM iterations in SCICO and ASTRA, for `benchmarks/pet.py`. Runs in the peers' Python."""

import json
import sys
import time

import astra
import jax
import jax.numpy as jnp
import numpy as np
from scico.linop.xray import XRayTransform2D
from scipy import ndimage

problem = np.load(sys.argv[1])
data, mu, SIZE, BINS, PIXEL_MM = problem["data"], problem["mu"].astype("f"), 80, 117, 4.0
angles = np.arange(SIZE) * np.pi / SIZE
band = ndimage.gaussian_filter1d(np.eye(SIZE, dtype="f"), 2 / 2.35482, mode="constant")


def solver(project, backproject, xp):
    gain = PIXEL_MM * xp.exp(-0.1 * PIXEL_MM * project(xp.asarray(mu)))
    sensitivity = band @ backproject(gain) @ band

    def step(image, counts):
        mean = xp.maximum(gain * project(band @ image @ band), 1e-18)
        return image * (band @ backproject(gain * counts / mean) @ band) / sensitivity

    return step


def timed(step, start):
    def run():
        images = start
        for _ in range(20):
            images = step(images, data)
        return np.asarray(images)

    step(start, data)
    began = time.perf_counter()
    images = run()
    rate = 20 * len(data) / (time.perf_counter() - began)
    return rate, float(np.linalg.norm(images - problem["images"]) / np.linalg.norm(images))


scico = XRayTransform2D((SIZE, SIZE), angles, det_count=BINS, dx=1.0)
in_scico = solver(lambda x: scico(x.T), lambda y: scico.adj(y).T, jnp)
geometry = astra.create_proj_geom("parallel", 1.0, BINS, -angles), astra.create_vol_geom(SIZE, SIZE)
matrix = astra.OpTomo(astra.create_projector("linear", *geometry))
in_astra = solver(lambda x: matrix.FP(x.astype("f")), lambda y: matrix.BP(y.astype("f")), np)
ones = np.ones((len(data), SIZE, SIZE), "f")
rates = {
    "SCICO": timed(jax.jit(jax.vmap(in_scico)), jnp.asarray(ones)),
    "ASTRA": timed(lambda *stacks: np.array(list(map(in_astra, *stacks))), ones),
}
print(json.dumps(rates))
