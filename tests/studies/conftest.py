import numpy as np
import pytest

from jaxiq.objects import round_lesion
from jaxiq.studies import Task
from jaxiq.systems import PET2D, Acquisition, GaussianBlur


@pytest.fixture(scope="session")
def small_task():
    """A 12×12 task for any counts and contrast, which all share one compilation."""
    body = round_lesion(np.ones((12, 12)), 8.0, (5.5, 5.5), 88.0, 1.0)
    pet = PET2D((12, 12), 8.0, 15, 12, attenuation_per_cm=0.096 * body, blur=GaussianBlur(10.0))

    def build(counts=20_000, contrast=0.5, **options):
        lesion = round_lesion(body, 8.0, (5, 7), 20.0, contrast)
        return Task(Acquisition.for_counts(pet, body, counts), body, lesion, **options)

    return build
