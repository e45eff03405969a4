"""Image quality against activity, and the clusters of the discriminant method."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..records import Estimate
from .style import curve, panels, picture, series_style

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class Scores(NamedTuple):
    """Each case's activity, discriminant score and cluster, and the thresholds between these."""

    activity_mbq: np.ndarray
    values: np.ndarray
    labels: np.ndarray
    thresholds: np.ndarray


def _clusters(axes: "Axes", scores: Scores) -> None:
    # Cases at one activity are set a little apart, so that none hides another.
    spread = 0.015 * np.ptp(scores.activity_mbq) * np.sin(2.4 * np.arange(len(scores.labels)))
    for cluster in np.unique(scores.labels):
        members = scores.labels == cluster
        axes.plot(
            (scores.activity_mbq + spread)[members],
            scores.values[members],
            label=f"cluster {cluster + 1}{'' if cluster else ' (best)'}",
            **series_style(cluster) | {"linestyle": "none", "markersize": 5},
        )
    for threshold in scores.thresholds:
        axes.axhline(threshold, color="0.5", linestyle=":", linewidth=1)
    axes.set(ylabel="Discriminant score Z")
    axes.legend(frameon=False)


def activity_figure(
    activities_mbq: np.ndarray, charts: Mapping[str, Mapping[str, Estimate]], scores: Scores
) -> "Figure":
    """A panel for each named chart of named (activities,) estimates, then the clusters."""
    count = len(charts) + 1
    columns = 2 if count == 4 else min(count, 3)
    figure, axes = panels(-(-count // columns), columns)
    for panel, (title, series) in zip(axes, charts.items(), strict=False):
        for number, (label, estimate) in enumerate(series.items()):
            curve(panel, activities_mbq, estimate, label, number)
        panel.set_ylabel(title[:60], parse_math=False)
        if len(series) > 1:
            low, high = panel.get_ylim()
            panel.set_ylim(low, high + 0.07 * len(series) * (high - low))
            panel.legend(frameon=False, fontsize="small", loc="upper left")
    _clusters(axes[count - 1], scores)
    for panel in axes[:count]:
        panel.set_xlabel("Activity (MBq)")
    for panel in axes[count:]:
        panel.remove()
    return figure


def slices_figure(rows: Mapping[str, Mapping[str, np.ndarray]], pixel_mm: float) -> "Figure":
    """A row of named (y, x) slices, in counts, for each named scan."""
    figure, axes = panels(len(rows), len(next(iter(rows.values()))))
    named = [(f"{scan}, {name}", s) for scan, row in rows.items() for name, s in row.items()]
    for panel, (title, image) in zip(axes, named, strict=True):
        picture(panel, image, title, pixel_mm, "counts", vmin=0)
    return figure
