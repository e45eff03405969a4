from .observer import LogRatios as LogRatios
from .observer import ideal_log_ratio as ideal_log_ratio
