"""The ideal observer for a background of your own, written in NumPyro and seen by a PET scanner.

The background is a disc of uncertain uptake with a hot spot of uncertain strength, size and
place. The hot spot can hide a lesion, or pass for one.
"""

import argparse
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.handlers import seed

from jaxiq.observers import hotelling
from jaxiq.observers.ideal import ideal_performance
from jaxiq.plots import curve, panels, picture
from jaxiq.roc import auc
from jaxiq.systems import PET2D, Acquisition, GaussianBlur

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="few data sets, for a first look")
parser.add_argument("--realizations", type=int, default=20, help="data sets of each class")
parser.add_argument("--out", type=Path, default=Path("ideal_pet_background"))
options = parser.parse_args()
options.out.mkdir(parents=True, exist_ok=True)
realizations = 2 if options.quick else options.realizations

y, x = (np.indices((16, 16)) - 7.5) * 6.0
body = np.float32(np.hypot(x, y) < 45)
lesion = np.exp(-(x**2 + y**2) / (2 * 5.0**2))


def background():
    uptake = numpyro.sample("uptake", dist.LogNormal(0.0, 0.2))
    peak = numpyro.sample("peak", dist.LogNormal(0.5, 0.4))
    sigma_mm = numpyro.sample("sigma_mm", dist.Uniform(8.0, 14.0))
    x_mm, y_mm = numpyro.sample("centre_mm", dist.Normal(np.zeros(2), 8.0))
    spot = jnp.exp(-((x - x_mm) ** 2 + (y - y_mm) ** 2) / (2 * sigma_mm**2))
    return body * (uptake + peak * spot)


pet = PET2D((16, 16), 6.0, angles=12, attenuation_per_cm=0.096 * body, blur=GaussianBlur(6.0))
scan = Acquisition.for_counts(pet, body, 6000, randoms_fraction=0.1)
result = ideal_performance(
    jax.random.key(0), scan, background, lesion, realizations, tolerance=0.15
)

# The best linear observer of the same sinograms, from the covariance of many backgrounds.
images = jax.vmap(lambda key: seed(background, key)())(jax.random.split(jax.random.key(1), 4000))
means, change = np.float64(scan.mean(images)).reshape(4000, -1), np.ravel(scan.trues(lesion))
linear = hotelling(change, np.cov(means.T) + np.diag(means.mean(0) + change / 2))
scores = result.data.reshape(2 * realizations, -1) @ linear.template

print(f"Hotelling         AUC {auc(scores[~result.present], scores[result.present]):.3f}")
print(f"ideal             AUC {result.auc:.3f}, SNR² {result.snr2:.2f}")
print(f"background known  AUC {result.background_known.auc:.3f}")
print(f"calibration {result.calibration:.3f}; {np.sum(~result.log_ratios.converged)} flagged")

figure, axes = panels(1, 3)
picture(axes[0], images[0] + lesion, "a background with the lesion", 6.0, "uptake")
for name, chosen, style in (("absent", ~result.present, "--"), ("present", result.present, "-")):
    axes[1].ecdf(result.log_ratios.log_ratio.value[chosen], label=name, linestyle=style)
axes[1].set(xlabel="log Λ", ylabel="share of data sets below", title="the ideal observer's scores")
axes[1].legend()
curve(axes[2], result.predicted, result.observed)
axes[2].axline((0, 0), slope=1, color="grey", linewidth=0.8)
axes[2].set(xlabel="Λ/(1 + Λ)", ylabel="share with a lesion", title="calibration")
figure.savefig(options.out / "ideal_pet_background.png")
