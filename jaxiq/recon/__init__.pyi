from .em import EM as EM
from .em import em_update as em_update
from .em import mlem as mlem
from .em import osem as osem
from .fbp import FBP as FBP
from .priors import Prior as Prior
from .priors import QuadraticPrior as QuadraticPrior
from .priors import RelativeDifferencePrior as RelativeDifferencePrior
