"""The figure of measured noise."""

from typing import TYPE_CHECKING

import numpy as np

from ..records import Estimate
from .style import curve, literal, panels, picture

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def noise_figure(
    mean: np.ndarray,
    variance: np.ndarray,
    nps: np.ndarray,
    frequency_per_mm: np.ndarray,
    radial: Estimate,
    spacing_mm: tuple[float, ...],
    units: str = "value",
) -> "Figure":
    """The mean image, the noise's deviation, the NPS and its radial profile.

    `mean`, `variance` and the centred `nps` are (y, x) or (z, y, x), with `spacing_mm` for each
    axis. Of a volume it shows the middle slice, and the NPS at zero axial frequency.
    """
    figure, axes = panels(2, 2)
    nps_units = f"({units})² mm{'²³'[mean.ndim - 2]}"
    if mean.ndim == 3:
        mean, variance, nps = (volume[len(volume) // 2] for volume in (mean, variance, nps))
    (rows, columns), (dy, dx) = mean.shape, spacing_mm[-2:]
    picture(axes[0], mean, "Mean image", (dy, dx), units)
    picture(axes[1], np.sqrt(variance), "Standard deviation", (dy, dx), units, vmin=0)
    picture(
        axes[2], nps, "Noise power spectrum", units=nps_units, vmin=0, vmax=np.quantile(nps, 0.995)
    )
    fy, fx = ((np.array([0, n]) - n // 2 - 0.5) / (n * d) for n, d in ((rows, dy), (columns, dx)))
    axes[2].images[0].set_extent((fx[0], fx[1], fy[1], fy[0]))
    axes[2].set(xlabel="x frequency (cycles/mm)", ylabel="y frequency (cycles/mm)")
    curve(axes[3], frequency_per_mm, radial)
    axes[3].set(
        title="Radial profile, with 95% interval",
        xlabel="frequency (cycles/mm)",
        ylabel=literal(f"NPS, {nps_units}"),
        ylim=(0, 1.4 * radial.value.max() or None),
    )
    return figure
