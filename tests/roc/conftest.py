import json

import numpy as np
import pytest
from scipy.special import ndtr


class RoeMetz:
    """Simulated reader studies (Roe and Metz 1997), with their true mean areas."""

    def __init__(self, separations=(1.5, 1.5), reader=0.011, cases=(0.3, 0.3, 0.2, 0.2)):
        self.separations, self.reader, self.cases = np.array(separations), reader, cases
        self.areas = ndtr(self.separations / np.sqrt(2 + 4 * reader))

    def __call__(self, rng, readers=5, per_class=50, design="crossed"):
        t, truth = len(self.separations), np.arange(2 * per_class) % 2
        k = len(truth)
        shapes = ((1, 1, k), (t, 1, k), (1, readers, k), (t, readers, k))
        rating = self.separations[:, None, None] * truth + sum(
            rng.normal(0, np.sqrt(variance), shape)
            for variance, shape in zip(self.cases, shapes, strict=True)
        )
        for shape in ((1, readers, 2), (t, readers, 2)):
            rating = rating + rng.normal(0, np.sqrt(self.reader), shape)[..., truth]
        modality, reader, case = np.indices(rating.shape)
        kept = {
            "crossed": case >= 0,
            "split-plot": case // 2 % 3 == reader % 3,
            "separate cases": case // 2 % t == modality,
            "separate readers": reader % t == modality,
            "some readers shared": reader // 3 != modality,
        }[design]
        columns = {"rating": rating, "truth": truth[case], "case": case}
        columns |= {"reader": reader, "modality": modality}
        return {name: column[kept] for name, column in columns.items()}


@pytest.fixture(scope="session")
def roe_metz():
    return RoeMetz


@pytest.fixture(scope="session")
def published(shared):
    """For a file's name, its ratings and the values that other programs give."""
    from jaxiq.io import read_ratings

    expected = json.loads((shared / "data/expected.json").read_text())

    def load(name):
        key = f"ratings/{name}.csv"
        return read_ratings(shared / "data" / key), expected[key]["expected"]

    return load
