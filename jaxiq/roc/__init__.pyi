from .snr import auc_from_snr as auc_from_snr
from .snr import snr_from_auc as snr_from_auc
