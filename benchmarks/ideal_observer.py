"""The ideal observer on lumpy backgrounds, with the library's defaults, on every core.

With no file it simulates images and races a compiled random walk on them. A .npz file holds
`images` of the model below, and perhaps their `log_ratio`. A .json file holds a list of groups,
each with a `model` and `cases` of `events`. The last line printed is JSON: `log_ratio` and
`standard_error`, in the file's order, and `seconds`, after compilation.
"""

import argparse
import json
import math
import os
from pathlib import Path

import jax
import numpy as np
from timing import seconds

from jaxiq.objects import GaussianSource, LumpyBackground
from jaxiq.observers.ideal import ideal_log_ratio
from jaxiq.systems import PixelatedCamera, PlanarCamera

# In the image: the variances and peaks of a lump and of the signal, in pixels of 1 mm.
SIDE, LUMPS, NOISE = 64, 5, 20.0
LUMP_VARIANCE, LUMP_PEAK = 49.25, 40 * 49 / 49.25
SIGNAL_VARIANCE, SIGNAL_PEAK = 9.25, 0.2 * 40 * 9 / 9.25
WALK_STEPS = 200_000


def score_images(images, **options):
    # A pixel's own variance, 1/12, is part of the blur of 1/4.
    camera = PlanarCamera(SIDE, 1.0, optics_sigma_mm=math.sqrt(1 / 4 - 1 / 12))
    system = PixelatedCamera(camera, (SIDE, SIDE), 1.0)
    lumps = LumpyBackground(SIDE, LUMPS / SIDE**2, 2 * math.pi * LUMP_VARIANCE * LUMP_PEAK, 7.0)
    signal = GaussianSource(2 * math.pi * SIGNAL_VARIANCE * SIGNAL_PEAK, 3.0)
    key = jax.random.key(options.pop("seed", 0))
    return [ideal_log_ratio(key, system, lumps, signal, images, noise_sd=NOISE, **options)]


def score_lists(groups):
    results = []
    for number, group in enumerate(group for group in groups if group["cases"]):
        m = group["model"]
        camera = PlanarCamera(m["side"], m["time"], detector_sigma_mm=m["blur"])
        lumps = LumpyBackground(m["side"], m["lump_density"], m["lump_rate"], m["lump_width"])
        signal = GaussianSource(m["signal_rate"], m["signal_width"])
        lists = [np.reshape(case["events"], (-1, 2)) for case in group["cases"]]
        results.append(ideal_log_ratio(jax.random.key(number), camera, lumps, signal, lists))
    return results


def bells(centres, variance):
    down, across = np.exp(-((centres.T[..., None] - np.arange(SIDE) - 0.5) ** 2) / (2 * variance))
    return down.T @ across


SIGNAL = SIGNAL_PEAK * bells(np.full((1, 2), SIDE / 2), SIGNAL_VARIANCE)


def simulate(count):
    random = np.random.default_rng(0)
    images = random.normal(0, NOISE, (count, SIDE, SIDE))
    images[1::2] += SIGNAL
    for image in images:
        centres = random.uniform(0, SIDE, (random.poisson(LUMPS), 2))
        image += LUMP_PEAK * bells(centres, LUMP_VARIANCE)
    return images.astype(np.float32)


def race(images, ours, wall):
    from random_walk import log_ratios

    def walk(images, steps):
        white = np.float32(images / NOISE), np.float32(SIGNAL / NOISE)
        return log_ratios(*white, LUMPS, LUMP_VARIANCE, LUMP_PEAK / NOISE, steps)

    walk(images[:1], 10)
    walk_wall, walked = seconds(walk, images, WALK_STEPS)
    truth = score_images(images, tolerance=0.015, seed=1)[0].log_ratio.value
    print(f"{len(images)} images, {os.cpu_count()} cores; errors against a run to ±0.015")
    print(f"{'':28}ms/image  RMS error  worst  off by 0.3")
    rows = ("jaxiq", wall, ours), (f"random walk, {WALK_STEPS:,} steps", walk_wall, walked)
    for name, time, values in rows:
        errors = np.abs(values - truth)
        figures = f"{np.sqrt(np.mean(errors**2)):11.3f}{errors.max():7.2f}{(errors > 0.3).sum():12}"
        print(f"{name:28}{1e3 * time / len(images):8.1f}{figures}")
    print(f"jaxiq is {walk_wall / wall:.1f} times as fast")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path)
    file = parser.parse_args().file
    if file and file.suffix.lower() == ".json":
        score, data = score_lists, json.loads(file.read_text())
        answers = [case.get("log_ratio", np.nan) for group in data for case in group["cases"]]
    else:
        arrays = np.load(file) if file else {"images": simulate(64)}
        score, data, answers = score_images, arrays["images"], arrays.get("log_ratio", np.nan)

    cold, _ = seconds(score, data)
    wall, results = seconds(score, data)
    values = np.hstack([result.log_ratio.value for result in results])
    errors = np.hstack([result.log_ratio.standard_error for result in results])
    flagged = sum(np.sum(~result.converged) for result in results)
    print(f"{len(values)} data sets in {wall:.2f} s, {cold:.1f} s when cold; {flagged} flagged")
    if np.isfinite(answers).all():
        missed = np.abs(values - answers)
        print(f"RMS error {np.sqrt(np.mean(missed**2)):.3f}, worst {missed.max():.3f}")
    if not file:
        race(data, values, wall)
    record = {"log_ratio": values.tolist(), "standard_error": errors.tolist(), "seconds": wall}
    print(json.dumps(record))


if __name__ == "__main__":
    main()
