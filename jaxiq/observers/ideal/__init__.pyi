from .observer import LogRatios as LogRatios
from .observer import ideal_log_ratio as ideal_log_ratio
from .performance import IdealPerformance as IdealPerformance
from .performance import RatioPerformance as RatioPerformance
from .performance import ideal_performance as ideal_performance
from .performance import ratio_performance as ratio_performance
