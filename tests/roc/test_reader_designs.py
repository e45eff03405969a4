import numpy as np
import pytest
from pytest import approx
from scipy import stats

from jaxiq.records import InputError
from jaxiq.roc import analyse_ratings, cases_needed, study_power

DESIGNS = {
    "crossed": "fully crossed",
    "split-plot": "split-plot",
    "separate cases": "the same readers, different cases",
    "separate readers": "separate readers, the same cases",
    "some readers shared": "partly shared readers, the same cases",
}


@pytest.fixture
def study(roe_metz):
    def draw(design="crossed", readers=6, per_class=18, seed=0, separations=(1.0, 1.5)):
        return roe_metz(separations)(np.random.default_rng(seed), readers, per_class, design)

    return draw


def rows(ratings, chosen):
    return {name: column[chosen] for name, column in ratings.items()}


def areas(ratings):
    """(modalities, readers with ratings in each), by SciPy."""

    def area(cell):
        x, y = (cell["rating"][cell["truth"] == side] for side in (0, 1))
        return stats.mannwhitneyu(y, x, method="asymptotic").statistic / (len(x) * len(y))

    parts = [rows(ratings, ratings["modality"] == i) for i in np.unique(ratings["modality"])]
    return np.array(
        [[area(rows(p, p["reader"] == j)) for j in np.unique(p["reader"])] for p in parts]
    )


@pytest.mark.parametrize("design", list(DESIGNS)[:4])
def test_each_design_equals_hilliss_formula_with_a_literal_jackknife(study, design):
    ratings = study(design, per_class=12, seed=3)
    values, (t, r) = areas(ratings), areas(ratings).shape
    left_out = [areas(rows(ratings, ratings["case"] != case)).ravel() for case in range(24)]
    covariance = 23 * np.cov(np.transpose(left_out), bias=True)
    modality, reader = np.divmod(np.arange(t * r), r)
    apart, nested = modality != modality[:, None], design == "separate readers"
    others = reader != reader[:, None]
    excess = covariance[~apart & others].mean() - covariance[apart & (others | nested)].mean()
    residuals = values - values.mean(1, keepdims=True)
    freedom = (t if nested else t - 1) * (r - 1)
    square = np.sum((residuals - (not nested) * residuals.mean(0)) ** 2) / freedom
    error = square + r * max(excess, 0)
    f, df2 = r * values.mean(1).var(ddof=1) / error, freedom * (error / square) ** 2
    ours = analyse_ratings(ratings)
    assert ours.design == DESIGNS[design]
    assert (ours.test.f, ours.test.df2, ours.test.p) == approx((f, df2, stats.f.sf(f, 1, df2)))


def test_modalities_that_share_nothing_add_their_variances(study):
    ratings = study("separate readers")
    ratings["case"] = ratings["case"] + 100 * ratings["modality"]
    ours = analyse_ratings(ratings)
    variance = sum(each.estimate.standard_error**2 for each in ours.modalities)
    assert ours.design == "separate readers, different cases"
    assert ours.differences[0].comparison.difference.standard_error ** 2 == approx(variance)


def test_a_reader_who_missed_a_modality_is_kept(study):
    ratings = study()
    ours = analyse_ratings(rows(ratings, (ratings["reader"] != 2) | (ratings["modality"] == 1)))
    assert [len(each.readers) for each in ours.modalities] == [5, 6]
    assert ours.design == DESIGNS["some readers shared"]
    whole = analyse_ratings(ratings).differences[0].comparison.difference.standard_error
    assert ours.differences[0].comparison.difference.standard_error == approx(whole, rel=0.3)


def test_many_readers_with_their_own_cases_get_their_own_errors(study):
    ratings = study(readers=30, per_class=5)
    ratings["case"] = ratings["case"] + 100 * ratings["reader"]
    together = analyse_ratings(ratings, covariance="delong").modalities[1].readers["7"]
    alone = analyse_ratings(rows(ratings, ratings["reader"] == 7)).modalities[1].estimate
    assert together.standard_error == approx(alone.standard_error) and alone.standard_error > 0


@pytest.mark.parametrize("fixed", [None, "readers", "cases"])
def test_tiny_studies_never_give_a_negative_variance_or_nan(study, fixed):
    for seed in range(100):
        ratings = study(readers=2, per_class=3, seed=seed, separations=(1, 2, 2)[: 2 + seed % 2])
        ours = analyse_ratings(ratings | {"rating": ratings["rating"].round()}, fixed=fixed)
        assert 0 <= ours.test.p <= 1 and ours.test.f >= 0
        for each in [m.estimate for m in ours.modalities]:
            assert 0 <= each.low <= each.value <= each.high <= 1 and each.high - each.low > 0.01
        for each in ours.differences:
            assert each.comparison.difference.standard_error > 1e-3 and each.comparison.p > 0


def test_every_reading_correct(study):
    ratings = study()
    ours = analyse_ratings(ratings | {"rating": ratings["truth"]})
    assert ours.test.p == 1
    assert all(m.estimate.value == 1 and m.estimate.low < 0.95 for m in ours.modalities)


def test_a_reader_who_saw_one_class_is_named(study):
    ratings = study()
    with pytest.raises(InputError, match=r"Reader '4' has 18 signal-absent and 0 signal-present"):
        analyse_ratings(rows(ratings, (ratings["reader"] != 4) | (ratings["truth"] == 0)))


@pytest.mark.parametrize("covariance", ["jackknife", "delong"])
@pytest.mark.parametrize("numbered_within_patient", [False, True])
def test_cases_duplicated_within_patients_add_nothing(study, covariance, numbered_within_patient):
    ratings = study()
    twice = {name: np.tile(column, 2) for name, column in ratings.items()}
    copy = np.arange(2).repeat(len(ratings["case"]))
    twice |= {"patient": twice["case"]}
    twice["case"] = copy if numbered_within_patient else 2 * twice["case"] + copy
    once, again = (analyse_ratings(each, covariance=covariance) for each in (ratings, twice))
    assert (again.patients, again.cases, again.test.f) == (36, (36, 36), approx(once.test.f))
    for a, b in zip(once.modalities, again.modalities, strict=True):
        assert b.estimate.high - b.estimate.low >= a.estimate.high - a.estimate.low - 1e-12


def test_results_follow_their_names_through_shuffled_rows(study):
    ratings = study(separations=(0.5, 1, 1.5, 2))
    names = np.array(["b", "a", "10", "2"])
    order = np.random.default_rng(0).permutation(len(ratings["case"]))
    plain = analyse_ratings(ratings)
    mixed = analyse_ratings(rows(ratings | {"modality": names[ratings["modality"]]}, order))
    assert [each.name for each in mixed.modalities] == ["2", "10", "a", "b"]
    assert mixed.test.f == approx(plain.test.f)
    for a, b in zip(plain.modalities, mixed.modalities[::-1], strict=True):
        assert a.estimate.interval == approx(b.estimate.interval)
    p = sorted((each.comparison.p, each.p_adjusted) for each in mixed.differences)
    assert p[0][1] == approx(6 * p[0][0]) and p[-1][1] >= p[-1][0]


@pytest.mark.parametrize(
    ("design", "options"),
    [(design, {}) for design in DESIGNS]
    + [
        ("crossed", {"fixed": "readers", "covariance": "delong"}),
        ("crossed", {"fixed": "cases", "merit": "specificity", "threshold": 0.5}),
        ("crossed", {"merit": "partial_auc", "max_false_positive": 0.3}),
    ],
)
def test_swapping_modalities_turns_a_one_sided_p_into_its_complement(study, design, options):
    ratings = study(design, readers=9)
    forth, back = (
        analyse_ratings(ratings, reference=name, **options).differences[0].comparison
        for name in (0, 1)
    )
    assert forth.p_superior != approx(0.5)
    assert forth.p_superior + back.p_superior == approx(1)


@pytest.mark.parametrize("readers", [1, 6])
def test_the_cases_needed_are_the_fewest_with_that_power(study, readers):
    pilot = analyse_ratings(study(readers=readers, per_class=60)).differences[0].pilot
    plan = {"readers": readers, "difference": 0.0, "margin": 0.1}
    cases = cases_needed(pilot, power=0.9, **plan)
    assert (
        study_power(pilot, cases=cases - 1, **plan) < 0.9 <= study_power(pilot, cases=cases, **plan)
    )
    assert cases_needed(pilot, readers=readers, difference=1e-5) is None


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        ({"readers": [1]}, {}, "got .*'readers'"),
        ({"truth": np.arange(432)}, {}, "each 0 or 1"),
        ({"reader": np.full(432, np.nan)}, {}, "'reader' is missing at index 0"),
        ({"reader": np.array([None] * 432)}, {}, "'reader' is missing at index 0"),
        ({"patient": np.arange(432)}, {}, "two patients"),
        ({}, {"margin": 0.05}, "needs a reference"),
        ({}, {"reference": "half"}, "no modality 'half'"),
        ({}, {"merit": "sensitivity"}, "need a threshold"),
        ({}, {"threshold": 3}, "need a threshold"),
        ({}, {"lroc": True}, "'localized' column"),
        ({}, {"merit": "binormal_auc", "covariance": "delong"}, "must be 'jackknife'"),
    ],
)
def test_bad_studies_are_refused(study, change, options, cause):
    with pytest.raises(InputError, match=cause):
        analyse_ratings(study() | change, **options)
