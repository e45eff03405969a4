from .areas import Curve as Curve
from .areas import auc as auc
from .areas import auc_difference as auc_difference
from .areas import lroc_auc as lroc_auc
from .areas import roc_curve as roc_curve
from .inference import Comparison as Comparison
from .snr import auc_from_snr as auc_from_snr
from .snr import snr_from_auc as snr_from_auc
