"""Every feature, cold and warm, at a small size, the usual one and ten times it, on odd shapes.

Name `python` or `commands` to run one half, and after it any jobs of that half.
"""

import sys
import tempfile
from pathlib import Path

import jax
import numpy as np
from timing import process, seconds

from jaxiq import design, information, io, noise, objects, observers, recon, roc, studies, systems

KEY, RNG, SHAPE = jax.random.key(0), np.random.default_rng(0), (45, 61)
BODY = objects.round_lesion(np.ones(SHAPE), 5.0, (22, 30), 200.0, 1.0)
LESION = objects.round_lesion(BODY, 5.0, (17, 33), 15.0, 0.5)
LUMPS = objects.LumpyBackground(47.0, 0.002, 1000.0, 5.0)
SPOT = objects.GaussianSource(100.0, 3.0)


def scan(angles=37, **options):
    blur = systems.GaussianBlur(7.0)
    pet = systems.PET2D(
        SHAPE, 5.0, angles=angles, attenuation_per_cm=0.1 * BODY, blur=blur, **options
    )
    return systems.Acquisition.for_counts(pet, BODY, 1e5)


def reconstructing(build, model=scan):
    def job(count):
        acquisition = model()
        image = np.broadcast_to(BODY, acquisition.system.shape)
        mean = np.asarray(acquisition.mean(image))
        function, data = build(acquisition), RNG.poisson(mean, (count, *mean.shape)).astype("f")
        return lambda: function(data)

    return job


def spect():
    shape, angles = (11, *SHAPE), np.arange(7) * 360 / 7
    mu = np.broadcast_to(0.15 * BODY, shape)
    return systems.SPECT(shape, 5.0, angles, 190.0, mu, systems.Collimator()).acquisition(100.0)


def poisson(count):
    mean = jax.device_put(RNG.uniform(0, 80, count).astype("f"))
    return lambda: systems.poisson_counts(KEY, mean)


def study(count):
    task = studies.Task(scan(), BODY, LESION)
    return lambda: studies.study(task, studies.Recipe(iterations=11), realizations=count)


def covariances(count):
    linear = noise.linearize(recon.EM(scan(), 11), scan().mean(BODY))
    templates = RNG.random((count, *SHAPE), "f")
    return lambda: linear.covariance(templates)


def stacks(count):
    return (
        RNG.normal(size=(2, count, *SHAPE)).astype("f")
        + np.array([0 * LESION, LESION], "f")[:, None]
    )


def spectrum(count):
    images = stacks(count)[0]
    return lambda: noise.measured_nps(images, 5.0)


def observer(count):
    images, channels = stacks(count), observers.SquareChannels().templates(SHAPE, (17, 33))
    return lambda: observers.detectability(
        *np.tensordot(images, channels.astype("f"), ((2, 3), (1, 2)))
    )


def search(count):
    images = stacks(count)[1]
    return lambda: observers.scan(LESION[12:23, 28:39], images, BODY > 0, background=0.0)


def area(count):
    scores = RNG.normal(size=(2, count))
    return lambda: roc.auc(scores[0], scores[1] + 1)


def camera_for(count):
    lumps, camera = LUMPS.sample(KEY), systems.PlanarCamera(47.0, 1.0, detector_sigma_mm=1.0)
    time_s = count / float(camera.mean_count(lumps))
    return systems.PlanarCamera(47.0, time_s, detector_sigma_mm=1.0), lumps


def sampling(count):
    camera, lumps = camera_for(count)
    return lambda: camera.sample(KEY, lumps)


def ratio(count):
    camera, lumps = camera_for(count)
    events = camera.sample(KEY, lumps)
    return lambda: observers.log_likelihood_ratio(camera, lumps, SPOT, events)


def event_mlem(count):
    camera, lumps = camera_for(count)
    events = camera.sample(KEY, lumps)
    return lambda: recon.list_mode_mlem(camera, events, (31, 31), 47 / 31, 11)


def ideal(count):
    pixels = systems.PixelatedCamera(systems.PlanarCamera(47.0, 5.0), (47, 47), pixel_mm=1.0)
    return lambda: observers.ideal.ideal_performance(KEY, pixels, LUMPS, SPOT, count, noise_sd=9.0)


def chain(count):
    transition = objects.MarkovChain.from_correlation(0.3).transition
    channel = systems.PhotonCounter(2.0, max_count=1).channel(8)
    return lambda: information.chain_information(transition, channel, count)


def fields(count):
    return lambda: objects.IsingField(beta=-0.8, shape=SHAPE).sample(KEY, count=count, sweeps=101)


def measurements(count):
    activity = np.resize([200.0, 400, 800], count)
    return activity, RNG.normal(size=(count, 3)) + 4 * (activity[:, None] > 200)


def discriminant(count):
    table = design.Measurements(*measurements(count), ("a", "b", "c"))
    return lambda: design.discriminant_method(table)


def reading(count):
    path = Path(FOLDER.name) / f"stack{count}.npy"
    np.save(path, stacks(count)[0])
    return lambda: io.read_image(path)


FOLDER = tempfile.TemporaryDirectory()
PENALIZED = lambda model: recon.EM(model, 3, 3, prior=recon.QuadraticPrior(0.01))  # noqa: E731
JOBS = {
    "mlem": (reconstructing(lambda model: recon.EM(model, 11)), 3, 203),
    "penalized-osem": (reconstructing(PENALIZED), 3, 203),
    "time-of-flight": (
        reconstructing(lambda m: recon.EM(m, 3), lambda: scan(7, tof_fwhm_ps=500.0)),
        3,
        203,
    ),
    "fbp": (reconstructing(recon.FBP), 3, 1003),
    "spect-osem": (reconstructing(lambda model: recon.EM(model, 3, 3), spect), 1, 13),
    "poisson": (poisson, 101, 1_000_003),
    "study": (study, 17, 203),
    "covariance": (covariances, 3, 53),
    "nps": (spectrum, 3, 203),
    "observer": (observer, 13, 503),
    "search": (search, 3, 503),
    "auc": (area, 7, 50_003),
    "event-sampling": (sampling, 11, 300_007),
    "event-ratio": (ratio, 11, 300_007),
    "event-mlem": (event_mlem, 11, 20_011),
    "ideal-observer": (ideal, 3, 13),
    "chain": (chain, 7, 100_003),
    "fields": (fields, 3, 53),
    "discriminant": (discriminant, 9, 21),
    "read-image": (reading, 3, 503),
}


def line(name, sizes, times):
    cells = (
        f"{size:>10,} {cold:6.2f} {warm:8.4f}"
        for size, (cold, warm) in zip(sizes, times, strict=True)
    )
    growth = f"{times[2][1] / times[1][1]:5.1f}" if len(times) > 2 else ""
    print(f"{name:15}", *cells, growth, sep=" |", flush=True)


def in_python(names):
    for name in names or JOBS:
        job, small, usual = JOBS[name]
        sizes, times = (small, usual, 10 * usual), []
        for size in sizes:
            function = job(size)
            cold = seconds(function)[0]
            times.append((cold, min(seconds(function)[0] for _ in range(1 + 2 * (cold < 2)))))
        line(name, sizes, times)


def saved(name, values):
    path = Path(FOLDER.name) / name
    if path.suffix == ".npy":
        np.save(path, values)
    else:
        np.savetxt(
            path,
            np.column_stack(list(values.values())),
            "%g",
            ",",
            header=",".join(values),
            comments="",
        )
    return path


def task_words(count):
    image = "--activity", saved("body.npy", BODY), "--pixel-mm", 5, "--counts", 1e5
    return *image, "--iterations", 11, "--realizations", count


def observe_words(count):
    absent, present = (
        saved(f"{name}.npy", stack) for name, stack in zip("ap", stacks(count), strict=True)
    )
    return "--absent", absent, "--present", present, "--lesion", "33,17"


def roc_words(count):
    truth = np.arange(count) % 2
    return (saved("ratings.csv", {"truth": truth, "rating": RNG.normal(truth)}),)


def activity_words(count):
    activity, values = measurements(count)
    return (
        saved("scans.csv", {"activity_mbq": activity, **dict(zip("abc", values.T, strict=True))}),
    )


COMMANDS = {
    "study": (task_words, 17, 203),
    "tune": (task_words, 17, 203),
    "noise": (lambda count: (saved("a.npy", stacks(count)[0]), "--pixel-mm", 5), 3, 203),
    "observe": (observe_words, 13, 503),
    "roc": (roc_words, 14, 10_003),
    "activity": (activity_words, 9, 21),
}


def commands(names):
    """Whole processes, with figures. A second run finds the first one's compilations."""
    for name in names or COMMANDS:
        words, small, usual = COMMANDS[name]
        sizes, times = (small, usual, 10 * usual), []
        for size in sizes:
            with tempfile.TemporaryDirectory() as folder:
                run = "-m", "jaxiq", name, *words(size), "--out", f"{folder}/out"
                times.append(
                    [process(*run, JAX_COMPILATION_CACHE_DIR=f"{folder}/c")[0] for _ in "ab"]
                )
        line(f"jaxiq {name}", sizes, times)


if __name__ == "__main__":
    print(f"{'job':15}", *[f"{'size':>10} {'cold s':>6} {'warm s':>8}"] * 3, "growth", sep=" |")
    for half, run in {"python": in_python, "commands": commands}.items():
        if sys.argv[1:2] in ([], [half]):
            run(sys.argv[2:])
