"""Does a denoiser keep detectability at half the dose, and does it beat a tuned Gaussian filter?"""

import argparse
from functools import partial
from pathlib import Path

import jax
from scipy.ndimage import median_filter

from jaxiq.objects import torso
from jaxiq.recon import EM
from jaxiq.studies import ImageSet, observe_images
from jaxiq.systems import PET2D, Acquisition, GaussianBlur

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="coarser pixels and fewer images")
parser.add_argument("--out", type=Path, default=Path("results"), metavar="DIR")
arguments = parser.parse_args()
size, iterations, realizations = (40, 10, 40) if arguments.quick else (80, 40, 400)


def denoiser(image):
    """Put yours here: any function of a NumPy image, such as a PyTorch network."""
    return median_filter(image, 3)


phantom = torso(size)
pet = PET2D(
    phantom.activity.shape,
    phantom.pixel_mm,
    attenuation_per_cm=phantom.attenuation_per_cm,
    blur=GaussianBlur(8.0),
)


def simulate(counts, seed):
    scan = Acquisition.for_counts(pet, phantom.activity, counts)
    key, defect = jax.random.key(seed), -0.1 * phantom.defect
    return ImageSet.simulate(
        key, scan, phantom.activity, defect, EM(scan, iterations), realizations
    )


def gaussian(fwhm_mm):
    return jax.jit(partial(GaussianBlur(fwhm_mm), spacing_mm=pet.spacing_mm))


# The filter is tuned on images of its own, so that choosing the best does not flatter it.
pilot = simulate(40_000, seed=1)
tuning = observe_images({f"{mm}": pilot.processed(gaussian(mm)) for mm in (5, 10, 15, 20, 30)})
best_mm = int(max(tuning.detections, key=lambda mm: tuning.detections[mm].snr.value))

full, half = simulate(80_000, seed=0), simulate(40_000, seed=0)
filtered = {f"half dose, {best_mm} mm Gaussian": half.processed(gaussian(best_mm))}
denoised = {"half dose, denoised": half.processed(denoiser)}

dose = observe_images({"full dose": full} | filtered | denoised, margin=0.03)
print(dose.conclusion, end="\n\n")
print(observe_images(filtered | denoised, margin=0.03).conclusion)
arguments.out.mkdir(parents=True, exist_ok=True)
dose.figure().savefig(arguments.out / "denoiser_half_dose.png")
