"""Figure 1 of Caucci and Barrett (2012): the Hotelling and ideal observers of lumpy event lists.

The paper does not give the detector's side. Here it is 30 mm, which holds 18 lumps on average.
"""

import argparse
from pathlib import Path

import jax
import numpy as np

from jaxiq.objects import GaussianSource, LumpyBackground
from jaxiq.observers import list_mode_hotelling, lumpy_hotelling_snr2, snr2_upper_bound
from jaxiq.observers.ideal import ideal_performance
from jaxiq.plots import curve, panels
from jaxiq.records import Estimate
from jaxiq.systems import PlanarCamera

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="one point, for a first look")
parser.add_argument("--realizations", type=int, default=20, help="lists of each class a point")
parser.add_argument("--out", type=Path, default=Path("list_mode_figure"))
options = parser.parse_args()
options.out.mkdir(parents=True, exist_ok=True)
widths_mm, events, realizations = (4.5, 5.0, 5.5), (10, 100, 1000, 10_000), options.realizations
if options.quick:
    widths_mm, events, realizations = (4.5,), (10,), 4

lumps = LumpyBackground(side_mm=30.0, lumps_per_mm2=0.02, rate_per_s=1000.0, sigma_mm=5.0)
# As in the paper, events are counted as if none spilled off the detector.
cameras = [PlanarCamera(30.0, count / 18_000, detector_sigma_mm=1.0) for count in events]


def joined(estimates):
    return Estimate(*np.array([(e.value, e.standard_error, *e.interval) for e in estimates]).T)


figure, axes = panels(1, len(widths_mm))
print("width (mm)  events   eq. 30  Hotelling  ideal SNR² [95%]           eq. 20  flagged")
for panel, width_mm in zip(axes, widths_mm, strict=True):
    signal, rows = GaussianSource(rate_per_s=100.0, sigma_mm=width_mm), []
    for count, camera in zip(events, cameras, strict=True):
        key = jax.random.key(count)
        formula = float(lumpy_hotelling_snr2(camera, lumps, signal))
        linear = float(list_mode_hotelling(camera, lumps, signal).snr2)
        bound = snr2_upper_bound(key, camera, lumps, signal)
        # log Λ varies by about the SNR between lists, so its error must be smaller than that.
        ideal = ideal_performance(
            key, camera, lumps, signal, realizations, tolerance=linear**0.5 / 2
        )
        rows.append((formula, linear, ideal.snr2, bound))
        print(
            f"{width_mm:10}{count:8}{formula:9.2g}{linear:11.2g}  {format(ideal.snr2, '.2g'):25}"
            f"{bound.value:8.2g}{np.sum(~ideal.log_ratios.converged):9}"
        )
    formula, linear, ideal, bound = zip(*rows, strict=True)
    curve(panel, events, joined(bound), "bound: background known (eq. 20)", 3)
    curve(panel, events, joined(ideal), "ideal", 0)
    curve(panel, events, linear, "Hotelling", 1)
    curve(panel, events, formula, "Hotelling, endless detector (eq. 30)", 2)
    panel.set(xscale="log", yscale="log", xlabel="mean events", ylabel="SNR²", ylim=(2e-4, 4))
    panel.set_title(f"signal {width_mm} mm, lumps 5.0 mm")
axes[0].legend(fontsize=8, loc="upper left")
figure.savefig(options.out / "figure_1.png")
