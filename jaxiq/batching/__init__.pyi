from .loop import monte_carlo as monte_carlo
