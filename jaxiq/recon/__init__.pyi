from .em import EM as EM
from .em import em_update as em_update
from .em import mlem as mlem
from .em import osem as osem
