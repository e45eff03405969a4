"""A small denoiser trained for detection, against the same one trained for squared error."""

import argparse
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.tree_util import Partial

from jaxiq.design import maximize, sampled_snr
from jaxiq.objects import round_lesion, torso
from jaxiq.plots import panels, picture
from jaxiq.recon import FBP
from jaxiq.studies import Task, study
from jaxiq.systems import PET2D, Acquisition, GaussianBlur, poisson_counts

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="coarser pixels and little training")
parser.add_argument("--out", type=Path, default=Path("results"), metavar="DIR")
arguments = parser.parse_args()
size, steps, realizations = (24, 10, 20) if arguments.quick else (48, 300, 400)

chest = torso(size)
truth, pixel_mm = chest.activity, chest.pixel_mm
pet = PET2D(
    truth.shape, pixel_mm, attenuation_per_cm=chest.attenuation_per_cm, blur=GaussianBlur(8.0)
)
scan = Acquisition.for_counts(pet, truth, 50_000)
task = Task(scan, truth, round_lesion(truth, pixel_mm, (0.6 * size, size / 2), 14.0, 1.0))
fbp = FBP(scan)


def denoised(weights, fbp, data):
    """FBP plus a network of 8 hidden units on each pixel's 5×5 neighbourhood."""
    image = fbp(data)
    padded = jnp.pad(image, 2)
    patches = jnp.stack([padded[y : y + size, x : x + size] for y, x in np.ndindex(5, 5)], -1)
    return image + jax.nn.gelu(patches @ weights["in"] + weights["bias"]) @ weights["out"]


def detection(weights, key):
    return sampled_snr(key, task, Partial(denoised, weights, fbp), "npw", realizations=32)


def likeness(weights, key):
    def error(key):
        return denoised(weights, fbp, poisson_counts(key, scan.mean(truth))) - truth

    return -jnp.mean(jax.vmap(error)(jax.random.split(key, 8)) ** 2)


normal = np.random.default_rng(0).normal
start = {"in": normal(0, 0.1, (25, 8)), "bias": np.ones(8), "out": normal(0, 0.1, 8)}
rule = optax.adam(optax.cosine_decay_schedule(0.1, steps))
trained = {
    name: maximize(objective, start, key=jax.random.key(1), steps=steps, rule=rule)
    for name, objective in {"squared error": likeness, "detection": detection}.items()
}
weights = {"FBP alone": trained["detection"].parameters | {"out": jnp.zeros(8)}}
weights |= {f"trained for {name}": best.parameters for name, best in trained.items()}

# A training loss flatters its own network. These realizations are fresh, but the anatomy is not.
networks = {name: Partial(denoised, own, fbp) for name, own in weights.items()}
result = study(task, networks, realizations=realizations)
print(f"The ideal observer's SNR is {result.ceiling:.2f}.")
figure, axes = panels(1, 3)
for panel, (name, own) in zip(axes, weights.items(), strict=True):
    npw, cho = (result.merit((name, None), observer) for observer in ("npw", "cho"))
    error = trained["squared error"].at(own).map(np.negative)
    print(f"{name}: squared error {error:.3f}, SNR npw {npw:.2f}, cho {cho:.2f}")
    picture(panel, result.samples[name], f"{name}\nnpw SNR {npw:.2f}", pixel_mm)
arguments.out.mkdir(parents=True, exist_ok=True)
figure.savefig(arguments.out / "denoiser_for_detection.png")
