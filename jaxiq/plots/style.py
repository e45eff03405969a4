"""The style that all figures share: readable without colour, with intervals shown."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ..records import Estimate

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ("-", "--", "-.", ":")
_MARKERS = "os^Dv<>"


def panels(rows: int = 1, columns: int = 1) -> tuple["Figure", list["Axes"]]:
    """A figure and its axes in reading order. It needs no display: save it with `savefig`."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(4.2 * columns, 3.5 * rows), dpi=110, layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False).flat)
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def series_style(series: int) -> dict[str, Any]:
    """The colour, dashes and marker of the numbered series, as matplotlib keywords."""
    return {
        "color": _COLOURS[series % len(_COLOURS)],
        "linestyle": _DASHES[series % len(_DASHES)],
        "marker": _MARKERS[series % len(_MARKERS)],
        "markersize": 4,
    }


def literal(text: str) -> str:
    """A user's text as a label, in which a dollar sign would otherwise start a formula."""
    return text.replace("$", r"\$")


def curve(
    axes: "Axes", x: ArrayLike, y: Estimate | ArrayLike, label: str = "", series: int = 0
) -> None:
    """Draw `y` against `x`, both (points,). An estimate's interval is drawn too."""
    x = np.asarray(x)
    style = series_style(series)
    values = y.value if isinstance(y, Estimate) else np.asarray(y)
    axes.plot(x, values, label=literal(label), markevery=max(1, len(x) // 8), **style)
    if isinstance(y, Estimate) and len(x) > 8:
        axes.fill_between(x, y.low, y.high, color=style["color"], alpha=0.2, linewidth=0)
    elif isinstance(y, Estimate):
        axes.vlines(x, y.low, y.high, color=style["color"])


def picture(
    axes: "Axes",
    image: ArrayLike,
    title: str,
    pixel_mm: float | tuple[float, ...] | None = None,
    units: str | None = None,
    **limits: float,
) -> None:
    """Draw a (y, x) image in grey, with a colour bar if `units` is given.

    `limits` are matplotlib's `vmin` and `vmax`.
    """
    values = np.asarray(image)
    height, width = np.array(values.shape) * np.asarray(pixel_mm or 1)
    shown = axes.imshow(values, cmap="gray", extent=(0, width, height, 0), **limits)  # pyright: ignore[reportArgumentType]
    length = "mm" if pixel_mm else "pixels"
    axes.set(xlabel=f"x ({length})", ylabel=f"y ({length})")
    axes.set_title(title, parse_math=False)
    if units is not None:
        axes.figure.colorbar(shown, ax=axes, label=literal(units), shrink=0.8)
