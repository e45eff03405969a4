"""Figures of a detectability study."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ..records import Estimate
from .style import curve, panels, picture

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


TITLES = {
    "cho": "Channelized Hotelling",
    "npw": "Non-prewhitening",
    "pw": "Prewhitening (lower bound)",
    "search": "Search",
    "cho-paper": "The paper's protocol",
}
_SWEPT = {"counts": "true counts", "lesion_mm": "lesion diameter (mm)"}


def against_iteration(axes: "Axes", series: Mapping[str, Any], label: str) -> None:
    """Values (iterations,) by name. A reconstruction with one value is drawn level."""
    sizes = [np.size(getattr(values, "value", values)) for values in series.values()]
    last = max(*sizes, 2)
    for number, ((name, values), size) in enumerate(zip(series.items(), sizes, strict=True)):
        iterations = np.arange(1, size + 1) if size > 1 else np.array([1, last])
        curve(axes, iterations, values[np.minimum(iterations, size) - 1], name, number)
    axes.set(xlabel="iteration" if max(sizes) > 1 else "", ylabel=label)
    axes.locator_params("x", integer=True)
    if max(sizes) == 1:
        axes.set_xticks([])


def legend(figure: "Figure", axes: "Axes") -> None:
    handles, labels = axes.get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=4, frameon=False)


def _object_and_sample(first: "Axes", second: "Axes", study: Any) -> None:
    task = study.task
    name, sample = list(study.samples.items())[-1]
    plane = tuple(np.round(task.centre[:-2]).astype(int))
    spacing, truth = task.spacing_mm[-2:], np.asarray(task.activity + task.lesion)[plane]
    y, x = (task.centre[-2:] + 0.5) * spacing
    near = tuple(slice(max(k - 1, 0), k + 2) for k in np.round(task.centre[-2:]).astype(int))
    titles = "Object with the lesion", f"One noisy image\n{name}"
    for axes, image, title in zip((first, second), (truth, sample[plane]), titles, strict=True):
        # A bright organ elsewhere must not leave the lesion in the dark.
        top = np.percentile(image, 99.9)
        limit = min(top, max(3 * image[near].max(), top / 10))
        picture(axes, image, title, spacing, task.units or "relative activity", vmin=0, vmax=limit)
        axes.plot(x, y, "o", markersize=22, markerfacecolor="none", color="#E69F00")


def plot_study(study: Any) -> "Figure":
    """A `Study`: the object, a noisy image, and each observer against iteration."""
    observers = [name for name in study.observers if name != "pw"]
    figure, axes = panels(2, 2 if len(observers) == 2 else 3)
    _object_and_sample(axes[0], axes[1], study)
    for panel, observer in zip(axes[2:], observers, strict=False):
        curves = {name: curves[observer] for name, curves in study.curves.items()}
        rated = next(iter(curves.values())).snr is None
        label = ("LROC area" if observer == "search" else "AUC") if rated else "SNR"
        against_iteration(panel, {k: c.merit for k, c in curves.items()}, f"{label} (95% interval)")
        if not rated:
            panel.axhline(study.ceiling, color="black", linewidth=1, label="ideal observer")
        panel.set_title(TITLES[observer])
    legend(figure, axes[2])
    for unused in axes[2 + len(observers) :]:
        unused.remove()
    return figure


def plot_quality(study: Any) -> "Figure":
    """A `Study`'s prewhitening observer and contrast recovery, and resolution against noise."""
    figure, (snr, recovery, trade) = panels(1, 3)
    against_iteration(snr, {k: c["pw"].snr for k, c in study.curves.items()}, "SNR (95% interval)")
    snr.axhline(study.ceiling, color="black", linewidth=1, label="ideal observer")
    snr.set_title(TITLES["pw"])
    legend(figure, snr)
    shares = {name: 100 * quality.contrast_recovery for name, quality in study.quality.items()}
    against_iteration(recovery, shares, "contrast recovery (%)")
    for number, (name, quality) in enumerate(study.quality.items()):
        curve(trade, quality.fwhm_mm, quality.ensemble_noise.map(lambda v: 100 * v), name, number)
    trade.set(xlabel="effective resolution, FWHM (mm)", ylabel="noise of the region's mean (%)")
    # The first iterations are many times wider than the rest, and would squeeze them.
    if np.isfinite(widths := np.concatenate([q.fwhm_mm for q in study.quality.values()])).any():
        trade.set_xlim(0, min(np.nanmax(widths), 3 * np.nanmedian(widths)) * 1.1 + 1)
    return figure


def plot_sweep(sweep: Any, observer: str = "cho") -> "Figure":
    """A `Sweep`: each reconstruction at its best iteration, task by task."""
    figure, (axes,) = panels()
    figure.set_size_inches(6, 4)
    labels = sweep.labels()
    varied = [key for key in labels[0] if len({str(label.get(key)) for label in labels}) > 1][1:]
    numeric = len(varied) == 1 and all(np.isreal(label.get(varied[0], "")) for label in labels)
    key = varied[0] if numeric else "task"
    order = np.argsort([label[key] for label in labels])
    x, studies = [labels[k][key] for k in order], [sweep.studies[k] for k in order]
    for number, name in enumerate(studies[0].curves):
        best = [study.choose(observer, [name]).merit for study in studies]
        curve(axes, x, Estimate.stack(best), name, number)
    if observer != "search":
        axes.plot(
            x, [s.ceiling for s in studies], color="black", linewidth=1, label="ideal observer"
        )
    merit = "LROC area" if observer == "search" else "SNR"
    axes.set(xlabel=_SWEPT.get(key, key), ylabel=f"best {merit} (95% interval)")
    axes.set(title=TITLES[observer], xscale="log" if key == "counts" else "linear")
    if len(x) <= 8:
        axes.set_xticks(x, [f"{value:,.0f}" if key == "counts" else f"{value:g}" for value in x])
        axes.set_xticks([], minor=True)
    axes.legend(frameon=False, fontsize="small")
    return figure
