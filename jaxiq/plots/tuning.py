"""The figure of a tuning."""

from typing import TYPE_CHECKING, Any

import numpy as np

from .study_figures import TITLES, against_iteration, legend
from .style import curve, panels

if TYPE_CHECKING:
    from matplotlib.figure import Figure


SETTING_NAMES = {
    "iterations": "iterations",
    "filter_fwhm_mm": "post-filter FWHM (mm)",
    "model_fwhm_mm": "resolution model FWHM (mm)",
    "penalty": "relative penalty",
    "cutoff": "cutoff (fraction of Nyquist)",
}
_STAR = {"marker": "*", "markersize": 12, "color": "black", "linestyle": "", "zorder": 3}


def plot_tuning(tuning: Any) -> "Figure":
    """A `Tuning`: the merit against iteration, and the SNR along each continuous setting."""
    figure, (first, *others) = panels(1, 1 + len(tuning.profiles))
    observer, iteration = tuning.observer, tuning.profile_iteration
    merits = {name: curves[observer].merit for name, curves in tuning.confirmation.curves.items()}
    label = "LROC area" if observer == "search" else "SNR"
    against_iteration(first, merits, f"{label} (95% interval)")
    first.set_title(f"{TITLES[observer]}, fresh realizations")
    place = 1.5 if iteration is None else tuning.best.passes(tuning.confirmation.task)[0]
    first.plot(place, tuning.after.value, label="best", **_STAR)
    linear = TITLES["npw" if observer == "search" else observer]
    for panel, (name, (grid, snr)) in zip(others, tuning.profiles.items(), strict=True):
        curve(panel, grid, snr, series=len(merits) - 1)
        own = getattr(tuning.best, name)
        if own is not None or not tuning.best.resolution_model:
            panel.plot(own or 0, np.interp(own or 0, grid, snr), **_STAR)
        panel.set(xlabel=SETTING_NAMES[name], ylabel="linearized SNR")
        # A change of a thousandth must not fill the panel.
        least, most = panel.get_ylim()
        panel.set_ylim(min(least, 0.96 * snr.max()), max(most, 1.004 * snr.max()))
        panel.set_xscale("linear" if name.endswith("_mm") else "log")
        panel.set_title(linear + ("" if iteration is None else f", iteration {iteration}"))
    for panel, name in zip([first, *others], ["iterations", *tuning.profiles], strict=True):
        if name in tuning.as_good:
            panel.axvspan(*tuning.as_good[name], color="0.9", zorder=0, label="as good")
    legend(figure, first)
    return figure
