"""What a gradient costs, and what it saves against SciPy's derivative-free methods."""

import contextlib
import sys
import time

import jax
import numpy as np
import scipy.optimize
from timing import process, warm_seconds

from jaxiq.design import linearized_snr, maximize
from jaxiq.objects import cardiac_phantom
from jaxiq.observers import SquareChannels
from jaxiq.studies import Recipe, Task, pet_task
from jaxiq.systems import SPECT, Collimator

VIEWS, TOTAL_S, LEAST_S = 32, 640.0, 2.0
SIZES = {"hole_mm": (1.0, 1.5, 8.0), "length_mm": (20.0, 35.0, 60.0)}
# Each method is timed to within these shares of our result, for at most this multiple of our time.
NEAR, PATIENCE = np.array([1e-2, 1e-3, 1e-4]), 20
RECIPES = {"FBP": Recipe("fbp-hann"), "OSEM": Recipe("em", 2, 4, resolution_model=True)}
METHODS = "COBYQA", "COBYLA", "Powell", "Nelder-Mead"


def gradient_cost():
    """Run in a process of its own, for its peak memory."""
    task = pet_task()

    def snr(x):
        recipe = Recipe(iterations=70, filter_fwhm_mm=x[0], model_fwhm_mm=x[1])
        return linearized_snr(task.with_counts(x[2]), recipe)

    x = np.float32([4, 6, 160_000])
    print(*(warm_seconds(jax.jit(f), x)[0] for f in (snr, jax.value_and_grad(snr))))


def spect_objective(recipe):
    heart = cardiac_phantom((8, 15, 20), 16.0, 10.0, in_chest=True)
    angles, defect = -45 + np.arange(VIEWS) * 180 / VIEWS, -0.1 * heart.defect()
    # An observer of coarser detail would take the widest holes and a handful of views.
    bands = SquareChannels((1 / 64, 1 / 50, 1 / 40, 1 / 32), unit_mm=1.0)

    @jax.jit
    def snr(design):
        hole, length = design["hole_mm"], design["length_mm"]
        # The thinnest septa that keep the penetration under 5%.
        collimator = Collimator(hole, length, 2.24 * hole / (length - 1.12))
        camera = SPECT(defect.shape, 16.0, angles, 180.0, heart.attenuation_per_cm, collimator)
        task = Task(camera.acquisition(design["time_s"]), heart.activity, defect)
        return linearized_snr(task, recipe, channels=bands)

    return snr


def by_gradient(snr, steps=200):
    lower, start, upper = ({name: ends[k] for name, ends in SIZES.items()} for k in range(3))
    start["time_s"], lower["time_s"] = np.full(VIEWS, TOTAL_S / VIEWS), LEAST_S
    limits = {"lower": lower, "upper": upper, "budget": {"time_s": TOTAL_S}}
    return maximize(snr, start, **limits, steps=steps, tolerance=1e-3)


def design_at(x):
    """Rivals get variables of order 1 within bounds, and the budget is met for them."""
    design = {name: ends[1] * value for (name, ends), value in zip(SIZES.items(), x, strict=False)}
    shares = np.maximum(x[len(SIZES) :], 1e-9)
    design["time_s"] = LEAST_S + (TOTAL_S - VIEWS * LEAST_S) * shares / shares.sum()
    return jax.tree.map(np.float32, design)


def without_gradient(snr, method, goal, limit_s):
    """The seconds and the SNR at each evaluation, up to the goal or the time limit."""
    bounds = [(low / first, top / first) for low, first, top in SIZES.values()] + [(0, 10)] * VIEWS
    values, clock, start = [], [], time.perf_counter()

    def loss(x):
        values.append(float(snr(design_at(np.clip(x, *np.transpose(bounds))))))
        clock.append(time.perf_counter() - start)
        if values[-1] >= goal or clock[-1] > limit_s:
            raise TimeoutError
        return -values[-1]

    options = {"maxiter": 10**6} | ({"adaptive": True} if method == "Nelder-Mead" else {})
    with contextlib.suppress(TimeoutError):
        x = np.ones(len(bounds))
        # A method that stops short starts again from where it stopped.
        while True:
            x = scipy.optimize.minimize(loss, x, method=method, bounds=bounds, options=options).x
    return np.array(clock), np.array(values)


def race(name):
    snr = spect_objective(RECIPES[name])
    ours, best = warm_seconds(by_gradient, snr, repeats=2)
    one, first = warm_seconds(snr, design_at(np.ones(len(SIZES) + VIEWS)))
    print(f"\n{name}, {VIEWS} times and the collimator: SNR {first:.4f} at first, in {one:.4f} s")
    goals = (1 - NEAR) * best.value.value
    steps = [int(np.argmax(best.values >= goal)) for goal in goals]
    own = [warm_seconds(by_gradient, snr, count, repeats=2)[0] for count in steps]

    def row(method, count, reached, cells):
        print(
            f"{method:12} {count:>11} {reached:>8}", *(f"{cell:>20}" for cell in cells), flush=True
        )

    row("method", "evaluations", "SNR", [f"s to within {100 * share:g}%" for share in NEAR])
    row("maximize", best.evaluations, f"{best.value.value:.4f}", [f"{wall:.2f}" for wall in own])
    for method in METHODS:
        clock, values = without_gradient(snr, method, goals[-1], PATIENCE * ours)
        cells = []
        for goal, wall in zip(goals, own, strict=True):
            times = clock[values >= goal]
            sign, theirs = ("", times[0]) if times.size else (">", clock[-1])
            cells.append(f"{sign}{theirs:.2f} ({sign}{theirs / wall:.1f}×)")
        row(method, len(values), f"{values.max():.4f}", cells)


def main():
    _, peak, output = process(__file__, "gradient")
    value, both = map(float, output.split())
    print(
        f"Linearized CHO through 70 iterations at 80²: {value:.3f} s, with its gradient "
        f"{both:.3f} s ({both / value:.1f} evaluations), peak {peak:.2f} GB"
    )
    for name in RECIPES:
        race(name)


if __name__ == "__main__":
    gradient_cost() if sys.argv[1:] == ["gradient"] else main()
