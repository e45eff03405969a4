from .propagation import Linearization as Linearization
from .propagation import linearize as linearize
