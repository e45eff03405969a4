"""ROC curves beside their figures of merit and the differences between them."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from ..records import Estimate
from .style import literal, panels, series_style

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


_MOST_ROWS = 15


def _label(name: str) -> str:
    return literal(name if len(name) <= 32 else name[:31] + "…")


def _intervals(axes: "Axes", estimates: Mapping[str, Estimate], title: str, styled: bool) -> None:
    shown = list(estimates.items())[:_MOST_ROWS]
    for row, (_, estimate) in enumerate(shown):
        style = series_style(row) if styled else {"color": "black", "marker": "o"}
        axes.hlines(row, estimate.low, estimate.high, color=style["color"])
        axes.plot(estimate.value, row, color=style["color"], marker=style["marker"])
    axes.set_yticks(range(len(shown)), [_label(name) for name, _ in shown])
    cut = f" (first {_MOST_ROWS})" if len(estimates) > _MOST_ROWS else ""
    axes.set(
        ylim=(len(shown) - 0.5, -0.5), xlabel=f"{title}\n{shown[0][1].level:.0%} interval{cut}"
    )
    axes.locator_params(axis="x", nbins=5)


def roc_figure(
    curves: Mapping[str, tuple[ArrayLike, ArrayLike]],
    estimates: Mapping[str, Estimate],
    differences: Mapping[str, Estimate],
    *,
    merit: str = "AUC",
    margin: float | None = None,
    lroc: bool = False,
) -> "Figure":
    """Draw each named condition's curve and interval, and a panel for any differences.

    Args:
        curves: false-positive and true-positive fractions, each (points,).
        estimates: scalar figures of merit, in the curves' order.
        differences: scalar differences between them.
        merit: what the estimates are, for the axes.
        margin: of non-inferiority, drawn as a line.
        lroc: whether true positives had to be localized.
    """
    figure, axes = panels(1, 3 if differences else 2)
    axes[0].plot([0, 1], [0, 0 if lroc else 1], color="0.8", linewidth=0.8)
    lines = []
    for series, (false, true) in enumerate(list(curves.values())[:_MOST_ROWS]):
        lines += axes[0].plot(
            np.asarray(false), np.asarray(true), markevery=0.15, **series_style(series)
        )
    axes[0].legend(lines, map(_label, list(curves)[:_MOST_ROWS]), frameon=False, loc="lower right")
    found = "Correctly localized fraction" if lroc else "True-positive fraction"
    axes[0].set(xlabel="False-positive fraction", ylabel=found, xlim=(-0.02, 1), ylim=(0, 1.02))
    _intervals(axes[1], estimates, merit, styled=True)
    if differences:
        _intervals(axes[2], differences, f"Difference in {merit}", styled=False)
        axes[2].axvline(0, color="0.6", linewidth=0.8)
        if margin is not None:
            axes[2].axvline(-margin, color="black", linestyle=":", label="margin")
            axes[2].legend(frameon=False, loc="upper right")
    return figure
