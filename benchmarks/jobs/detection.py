"""Observers, and whole studies. Sizes count the images or realizations of one class."""

import numpy as np

from jaxiq import design, observers, studies, systems

from .inputs import BODY, KEY, LESION, LUMPS, RNG, SHAPE, SPOT, job, scan, stacks

CHANNELS = observers.SquareChannels().templates(SHAPE, (17, 33))


def outputs(count):
    return RNG.normal(size=(2, count, 7)) + np.array([0, 0.3])[:, None, None]


@job(13, 503)
def observer(count):
    images = stacks(count)
    return lambda: observers.detectability(
        *(observers.channel_outputs(CHANNELS, stack) for stack in images)
    )


@job(13, 503)
def leave_one_out(count):
    both = outputs(count)
    return lambda: observers.detectability(*both, method="leave-one-out")


@job(26, 503)
def grouped_observer(count):
    both, groups = outputs(count), [np.arange(count) // 2] * 2
    return lambda: observers.detectability(*both, groups=groups)


@job(13, 503)
def image_comparison(count):
    conditions = {name: studies.ImageSet(*stacks(count), centre=(17, 33)) for name in "ab"}
    return lambda: studies.observe_images(conditions)


@job(3, 503)
def search(count):
    images = stacks(count)[1]
    return lambda: observers.scan(LESION[12:23, 28:39], images, BODY > 0, background=0.0)


@job(3, 503)
def eye_filter(count):
    images = stacks(count)[1]
    return lambda: observers.eye_filter(images, 20.0)


@job(3, 503)
def display_window(count):
    images = stacks(count)[1]
    return lambda: observers.display_window(images, BODY > 0)


@job(3, 13)
def ideal_observer(count):
    pixels = systems.PixelatedCamera(systems.PlanarCamera(47.0, 5.0), (47, 47), pixel_mm=1.0)
    return lambda: observers.ideal.ideal_performance(KEY, pixels, LUMPS, SPOT, count, noise_sd=9.0)


@job(17, 203)
def study(count):
    task = studies.Task(scan(), BODY, LESION)
    return lambda: studies.study(task, studies.Recipe(iterations=11), realizations=count)


@job(17, 203)
def search_study(count):
    task, recipe = studies.Task(scan(), BODY, LESION), studies.Recipe(iterations=3)
    return lambda: studies.study(task, recipe, realizations=count, search=40.0)


@job(17, 53)
def sweep(count):
    models = (systems.Acquisition.for_counts(scan().system, BODY, n) for n in (3e4, 1e5, 3e5))
    tasks = [studies.Task(model, BODY, LESION) for model in models]
    return lambda: studies.sweep(tasks, studies.Recipe(iterations=11), realizations=count)


@job(17, 53)
def sampled_snr(count):
    task = studies.Task(scan(), BODY, LESION)
    return lambda: design.sampled_snr(KEY, task, studies.Recipe(iterations=3), realizations=count)
