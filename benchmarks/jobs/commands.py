"""The words of each command, with its small and its usual size."""

import numpy as np

from .inputs import BODY, RNG, measurements, saved, stacks


def task_words(count):
    image = "--activity", saved("body.npy", BODY), "--pixel-mm", 5, "--counts", 1e5
    return *image, "--iterations", 11, "--realizations", count


def noise_words(count):
    return saved("a.npy", stacks(count)[0]), "--pixel-mm", 5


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
    "noise": (noise_words, 3, 203),
    "observe": (observe_words, 13, 503),
    "roc": (roc_words, 14, 10_003),
    "activity": (activity_words, 9, 21),
}
