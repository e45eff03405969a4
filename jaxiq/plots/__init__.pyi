from .curves import plot_roc as plot_roc
from .noise import noise_figure as noise_figure
from .style import curve as curve
from .style import panels as panels
from .style import picture as picture
from .style import series_style as series_style
