"""Coverage, size and power over 2,000 seeded trials. Run with -s to see the figures."""

import numpy as np
import pytest
from scipy.special import ndtr, ndtri

from jaxiq import roc

pytestmark = pytest.mark.validate
TRIALS = 2000


def rates(trial, **bounds):
    rng = np.random.default_rng(0)
    found = np.mean([trial(rng) for _ in range(TRIALS)], 0)
    print(dict(zip(bounds, found.round(4).tolist(), strict=True)))
    for rate, (low, high) in zip(found, bounds.values(), strict=True):
        assert low <= rate <= high


def covers(estimate, truth):
    return estimate.low <= truth <= estimate.high


COVERS, REJECTS = (0.93, 0.97), (0.03, 0.07)


@pytest.mark.parametrize(
    ("design", "readers", "per_class", "separation"),
    [
        ("crossed", 5, 50, 1.5),
        ("crossed", 5, 50, 2.5),
        ("crossed", 5, 100, 2.4),
        ("split-plot", 9, 90, 1.5),
        ("separate cases", 5, 100, 1.5),
        ("separate readers", 10, 50, 1.5),
        ("some readers shared", 9, 50, 1.5),
    ],
)
def test_reader_studies_hold_their_level(roe_metz, design, readers, per_class, separation):
    model = roe_metz((separation, separation), reader=0.011 if separation < 2 else 0.03)

    def trial(rng):
        ours = roc.analyse_ratings(model(rng, readers, per_class, design))
        covered = [covers(each.estimate, model.areas[0]) for each in ours.modalities]
        return *covered, ours.test.p < 0.05

    rates(trial, first=COVERS, second=COVERS, rejects=REJECTS)


@pytest.mark.xfail(
    strict=True,
    reason="Hillis's symmetric interval covers 91.8 to 92.9% here, and published studies of this "
    "kind must keep it.",
)
@pytest.mark.parametrize("separation", [1.5, 1.87])
def test_readers_who_differ_widely_are_covered(roe_metz, separation):
    model = roe_metz((separation, separation), reader=0.03)

    def trial(rng):
        ours = roc.analyse_ratings(model(rng, 5, 100))
        return [covers(each.estimate, model.areas[0]) for each in ours.modalities]

    rates(trial, first=COVERS, second=COVERS)


def test_non_inferiority_holds_its_level_at_the_margin(roe_metz):
    model = roe_metz((1.5, 1.25))
    margin = model.areas[0] - model.areas[1]

    def trial(rng):
        ours = roc.analyse_ratings(model(rng), reference=0, margin=margin)
        test = ours.differences[0].comparison
        return covers(test.difference, -margin), test.p_noninferior < 0.05

    rates(trial, covers=COVERS, rejects=REJECTS)


@pytest.mark.parametrize(
    ("per_class", "area"), [(20, 0.5), (20, 0.76), (20, 0.92), (50, 0.96), (100, 0.9), (500, 0.98)]
)
def test_one_observers_area_is_covered(per_class, area):
    shift = np.array([[0], [roc.snr_from_auc(area)]])

    def trial(rng):
        new, old = (
            shift + (rng.normal(size=(2, 2, per_class)) + rng.normal(size=(2, per_class))) / 2**0.5
        )
        covered = [covers(roc.auc(*each), area) for each in (new, old)]
        return *covered, roc.auc_difference(new, old, paired=True).p < 0.05

    rates(trial, first=COVERS, second=COVERS, rejects=(0, 0.07))


@pytest.mark.parametrize(
    ("absent", "present", "area"), [(20, 20, 0.9), (100, 20, 0.9), (200, 40, 0.96), (50, 50, 0.96)]
)
def test_a_small_class_with_twice_the_spread_is_covered(absent, present, area):
    def trial(rng):
        x, y = rng.normal(size=absent), rng.normal(ndtri(area) * 5**0.5, 2, present)
        return [covers(roc.auc(x, y), area)]

    rates(trial, covers=COVERS)


def test_clustered_partial_binormal_and_lroc_areas_are_covered():
    area, patients = ndtr(1.2 / 2**0.5), np.arange(25).repeat(4)
    false = np.linspace(0, 0.2, 20_001)
    part = np.trapezoid(ndtr(1.2 + ndtri(false)), false)

    def trial(rng):
        x, y = rng.normal(size=(2, 100)) + np.array([[0], [1.2]])
        shared = 0.6 * rng.normal(size=25)[patients] + 0.53 * rng.normal(size=(2, 25))[:, patients]
        u, v = shared + np.sqrt(1 - 0.6**2 - 0.53**2) * rng.normal(size=(2, 100))
        return (
            covers(roc.auc(u, v + 1.2, groups=(patients, patients)), area),
            covers(roc.partial_auc(x, y, 0.2), part),
            covers(roc.fit_binormal(x, y).auc, area),
            covers(roc.lroc_auc(x, y, rng.random(100) < 0.8), 0.8 * area),
        )

    rates(trial, clustered=COVERS, partial=COVERS, binormal=COVERS, lroc=COVERS)


@pytest.mark.parametrize(("separations", "margin"), [((1.25, 1.65), None), ((1.5, 1.5), 0.06)])
def test_predicted_power_matches_simulated_power(roe_metz, separations, margin):
    model, rng = roe_metz(separations), np.random.default_rng(1)
    pilots = [roc.analyse_ratings(model(rng, 10, 50)).differences[0].pilot for _ in range(300)]
    pilot = roc.Pilot(
        *np.mean([[p.between_readers, p.error, p.shared] for p in pilots], 0), 10, 100
    )
    plan = {"readers": 6, "difference": model.areas[1] - model.areas[0], "margin": margin}
    cases = roc.cases_needed(pilot, power=0.7, **plan) // 2 * 2
    predicted = roc.study_power(pilot, cases=cases, **plan)
    print({"cases": cases, "predicted": predicted})

    def trial(rng):
        ours = roc.analyse_ratings(model(rng, 6, cases // 2), reference=0, margin=margin)
        test = ours.differences[0].comparison
        return [test.noninferior if margin else test.superior]

    rates(trial, power=(predicted - 0.04, predicted + 0.04))
