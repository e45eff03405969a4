"""The relation between SNR and AUC for Gaussian scores (Rahmim and Tang 2013, eq. 6)."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri


def auc_from_snr(snr: ArrayLike) -> Any:
    """The area under the ROC curve, ½ + ½ erf(SNR/2), for any shape. Exact for Gaussian scores."""
    return ndtr(np.asarray(snr, np.float64) / np.sqrt(2))


def snr_from_auc(auc: ArrayLike) -> Any:
    """The SNR of Gaussian scores that have this area, for any shape. Infinite at 0 and 1."""
    return np.sqrt(2) * ndtri(np.asarray(auc, np.float64))
