from .hosts import join_hosts as join_hosts
from .loop import monte_carlo as monte_carlo
from .resuming import saving_progress as saving_progress
