"""The penalty and post-filter that serve best the worse of a small and a large lesion."""

import argparse
from pathlib import Path

import jax.numpy as jnp

from jaxiq.design import linearized_snr, maximize
from jaxiq.objects import round_lesion, torso
from jaxiq.plots import curve, panels
from jaxiq.studies import Recipe, Task, study
from jaxiq.systems import PET2D, Acquisition, GaussianBlur

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="coarser pixels and one lesion")
parser.add_argument("--out", type=Path, default=Path("results"), metavar="DIR")
arguments = parser.parse_args()
size, iterations, realizations = (32, 10, 20) if arguments.quick else (80, 40, 100)

chest = torso(size)
activity, pixel_mm = chest.activity, chest.pixel_mm
pet = PET2D(
    activity.shape, pixel_mm, attenuation_per_cm=chest.attenuation_per_cm, blur=GaussianBlur(6.0)
)
scan = Acquisition.for_counts(pet, activity, 160_000)
contrasts = {8.0: 2.0} if arguments.quick else {8.0: 2.0, 24.0: 0.4}
tasks = {
    mm: Task(scan, activity, round_lesion(activity, pixel_mm, (0.6 * size, size / 2), mm, contrast))
    for mm, contrast in contrasts.items()
}


def recipe(settings):
    # A penalty acts by its order of magnitude, and a narrow filter by its width squared.
    penalty, width = 10 ** settings["log_penalty"], jnp.sqrt(settings["filter_mm2"])
    return Recipe("quadratic", iterations, penalty=penalty, filter_fwhm_mm=width)


start = {"log_penalty": -3.0, "filter_mm2": 4.0}
best = maximize(
    lambda settings: [linearized_snr(task, recipe(settings), "npw") for task in tasks.values()],
    start,
    lower={"log_penalty": -5.0, "filter_mm2": 0.01},
    upper={"log_penalty": 0.0, "filter_mm2": 400.0},
    over="worst",
)
tuned = recipe(best.parameters)
print(f"Penalty {tuned.penalty:.2g}, filter {tuned.filter_fwhm_mm:.1f} mm; {best.converged = }")

# The optimizer saw only the linearization, so Monte Carlo has the last word.
for mm, task in tasks.items():
    result = study(task, {"start": recipe(start), "best": tuned}, realizations=realizations)
    gain = result.difference(("best", None), ("start", None), "npw")
    print(f"{mm:g} mm lesion: SNR {result.merit(('best', None), 'npw'):.3f}, a gain of {gain:.3f}")

figure, (axes,) = panels()
curve(axes, range(len(best.values)), best.values)
axes.set(xlabel="step", ylabel="the worse lesion's linearized SNR")
arguments.out.mkdir(parents=True, exist_ok=True)
figure.savefig(arguments.out / "best_penalty_and_filter.png")
