"""The best aperture for a lumpy background: the longer the exposure, the smaller it is."""

import argparse
from pathlib import Path

import jax
import numpy as np

from jaxiq.design import maximize
from jaxiq.objects import GaussianSource, LumpyBackground
from jaxiq.observers import lumpy_hotelling_snr2
from jaxiq.plots import curve, panels
from jaxiq.systems import PlanarCamera

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="one exposure")
parser.add_argument("--out", type=Path, default=Path("results"), metavar="DIR")
arguments = parser.parse_args()

background = LumpyBackground(side_mm=120.0, lumps_per_mm2=0.02, rate_per_s=1000.0, sigma_mm=5.0)
signal = GaussianSource(rate_per_s=100.0, sigma_mm=3.0)


@jax.jit
def snr2(aperture_mm, time_s):
    camera = PlanarCamera.with_aperture(120.0, time_s, aperture_mm, detector_sigma_mm=1.0)
    return lumpy_hotelling_snr2(camera, background, signal)


figure, (axes,) = panels()
apertures = np.linspace(0.2, 6, 60)
for series, time_s in enumerate(np.array([0.1] if arguments.quick else [0.001, 0.1, 10.0])):
    best = maximize(snr2, 1.0, time_s, lower=0.0)
    print(f"{time_s:g} s: {best.parameters:.3f} mm, SNR² {best.value}, converged: {best.converged}")
    shares = [snr2(aperture, time_s) / best.value.value for aperture in apertures]
    curve(axes, apertures, shares, f"{time_s:g} s", series)
    axes.plot(best.parameters, 1, "k*", markersize=10)
axes.set(xlabel="aperture's standard deviation (mm)", ylabel="Hotelling SNR² / its best")
axes.legend(frameon=False)
arguments.out.mkdir(parents=True, exist_ok=True)
figure.savefig(arguments.out / "best_aperture.png")
