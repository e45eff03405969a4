"""Real reader studies, against MRMCaov, OR-DBM MRMC, RJafroc, pROC, JROCFIT and R's ordinal."""

import numpy as np
import pytest
from pytest import approx

from jaxiq import roc
from jaxiq.io import read_ratings
from jaxiq.roc import binormal

ANALYSES = {
    "jackknife": {},
    "delong": {"covariance": "delong"},
    "fixed_readers_jackknife": {"fixed": "readers"},
    "fixed_cases": {"fixed": "cases"},
}
COMPONENTS = ("reader", "treatment:reader", "Error", "Cov1", "Cov2", "Cov3")


def classes(ratings, **labels):
    rows = np.all([ratings[name] == label for name, label in labels.items()], 0)
    return [ratings["rating"][rows & (ratings["truth"] == side)] for side in (False, True)]


def figures(estimate):
    return estimate.value, estimate.standard_error, estimate.low, estimate.high


def their_figures(row):
    return approx([row[key] for key in ("Estimate", "StdErr", "CI.Lower", "CI.Upper")], rel=1e-8)


@pytest.mark.parametrize(
    ("name", "kind"),
    [(name, kind) for name in ("vandyke", "franken") for kind in ANALYSES]
    + [("kundel", "jackknife")],
)
def test_reader_studies_equal_mrmcaov(published, name, kind):
    ratings, expected = published(name)
    theirs = expected["computed_with_MRMCaov_0.3.0"][kind]
    ours = roc.analyse_ratings(ratings, pooled=name == "kundel", **ANALYSES[kind])
    test = theirs["test"][0]
    assert (ours.test.f, ours.test.p) == approx((test.get("F") or test["X2"], test["p-value"]))
    assert ours.test.df2 == approx(test.get("df2", np.inf))
    for modality, row in zip(ours.modalities, theirs["modality_means"], strict=True):
        assert figures(modality.estimate) == their_figures(row)
        curve = modality.curve
        assert np.trapezoid(curve.true_positive, curve.false_positive) == approx(row["Estimate"])
    for difference, row in zip(ours.differences, theirs["differences"], strict=True):
        assert figures(difference.comparison.difference) == their_figures(row)
        assert difference.comparison.p == approx(row["p-value"])
    if components := theirs["variance_components"]:
        assert list(ours.variance_components.values()) == approx(
            [components[k] for k in COMPONENTS]
        )
    readers = {each.name: each.readers for each in ours.modalities}
    for row in theirs.get("reader_fom", []):
        assert readers[row["treatment"]][row["reader"]].value == approx(row["empirical_auc"])


@pytest.mark.parametrize("name", ["vandyke.imrmc", "vandyke.xlsx"])
def test_van_dyke_is_the_same_in_every_format(shared, name):
    ratings = read_ratings(shared / "data/ratings/original" / name)
    assert roc.analyse_ratings(ratings).test.f == approx(4.456319, abs=5e-7)
    assert roc.analyse_ratings(ratings, covariance="delong").test.f == approx(4.484854, abs=5e-7)


def test_van_dyke_sensitivity_and_binormal_areas(published):
    ratings, expected = published("vandyke")
    theirs = expected["published"]["sensitivity_rating_ge_3"]
    ours = roc.analyse_ratings(ratings, merit="sensitivity", threshold=3)
    assert [each.estimate.value for each in ours.modalities] == approx(theirs["mean"])
    assert (ours.test.f, ours.test.df2, ours.test.p) == approx(
        [theirs[k] for k in ("F", "df2", "p")]
    )
    theirs = expected["published"]["or_binormal_jackknife"]
    ours = roc.analyse_ratings(ratings, merit="binormal_auc")
    assert [each.estimate.value for each in ours.modalities] == approx(theirs["auc"], abs=2e-7)


def test_van_dykes_binormal_test_differs_by_one_unfinished_refit(published, monkeypatch):
    ratings, expected = published("vandyke")
    theirs = [expected["published"]["or_binormal_jackknife"][key] for key in ("F", "df2", "p")]

    def test():
        found = roc.analyse_ratings(ratings, merit="binormal_auc").test
        return found.f, found.df2, found.p

    assert test() == approx(theirs, rel=1e-3)
    # Without one case, this reader's likelihood rises all the way to a flat curve.
    absent, present = classes(ratings, modality="1", reader="4")
    limit = roc.fit_binormal(absent, present[present != 2])
    assert limit.degenerate and limit.auc.value == approx(42 / 44)
    # An optimizer stops short of it. One area in its place gives all three published figures.
    exact = binormal._area_of
    monkeypatch.setattr(
        binormal,
        "_area_of",
        lambda runs: 0.9545811 if exact(runs) == approx(42 / 44) else exact(runs),
    )
    assert test() == approx(theirs, rel=1e-6)


def test_kundels_default_errors_follow_the_pairing_as_imrmcs_do(published):
    ratings, expected = published("kundel")
    ours, theirs = roc.analyse_ratings(ratings), expected["computed_with_iMRMC_R_2.1.2_Ustat"][3:]
    errors = [each.comparison.difference.standard_error for each in ours.differences]
    assert errors[:2] == approx([row["varAUCAminusAUCB"] ** 0.5 for row in theirs[:2]], rel=0.03)
    pooled = expected["computed_with_MRMCaov_0.3.0"]["jackknife"]
    assert errors[2] < pooled["differences"][0]["StdErr"] < min(errors[:2])
    assert (ours.test.f, ours.test.p) == approx([pooled["test"][0][k] for k in ("F", "p-value")])


def test_van_dyke_as_a_pilot_gives_rjafrocs_power(published):
    pilot = roc.analyse_ratings(published("vandyke")[0]).differences[0].pilot
    power = roc.study_power(pilot, readers=10, cases=165, difference=0.043800322)
    assert power == approx(0.80541995, abs=2e-6)


def test_viper_reader_means(published):
    ratings, expected = published("viper_screeningLowP")
    ours = roc.analyse_ratings(ratings)
    means = {each.name: each.estimate.value for each in ours.modalities}
    assert means == approx(expected["mean_reader_auc_scipy"])
    assert ours.design.startswith("split-plot")
    # iMRMC's U-statistic is another estimator of the same variance.
    error = np.sqrt(expected["published"]["Ustat"][2]["varAUCAminusAUCB"])
    assert ours.differences[0].comparison.difference.standard_error == approx(error, rel=0.1)


def test_asah_markers_equal_proc(published):
    ratings, expected = published("asah")
    theirs, ours = expected["computed_with_pROC"], roc.analyse_ratings(ratings)
    estimates = {each.name: each.estimate for each in ours.modalities}
    scores = {name: classes(ratings, modality=name) for name in theirs["markers"]}
    for name, row in theirs["markers"].items():
        wanted = approx([row["auc"], np.sqrt(row["delong_var"]), *row["delong_ci95"]])
        assert figures(estimates[name]) == wanted and figures(roc.auc(*scores[name])) == wanted
        assert roc.partial_auc(*scores[name], 0.2).value == approx(row["partial_auc_fpf_0_to_0.2"])
    p = {f"{each.reference}_vs_{each.new}": each.comparison.p for each in ours.differences}
    for pair, row in theirs["paired_delong"].items():
        test = roc.auc_difference(*(scores[name] for name in pair.split("_vs_")), paired=True)
        assert (test.statistic, test.p, p[pair]) == approx((row["z"], row["p"], row["p"]))


def assert_fit_equals(fit, row):
    ours = [figure for each in (fit.a, fit.b, fit.auc) for figure in figures(each)[:2]]
    assert ours == approx([row[k] for k in ("a", "se_a", "b", "se_b", "Az", "se_Az")], abs=2e-6)
    assert fit.thresholds == approx(row["thresholds"], abs=1e-5)
    assert fit.log_likelihood == approx(row["log_likelihood"])


@pytest.mark.parametrize("name", ["hanley_mcneil_1982", "chakraborty_table"])
def test_rating_tables_and_their_binormal_fits(published, name):
    ratings, expected = published(name)
    theirs, scores = expected["computed_with_pROC_and_R_ordinal"], classes(ratings)
    area = [theirs["auc"], theirs["delong_se"], *theirs["delong_ci95"]]
    assert figures(roc.analyse_ratings(ratings).modalities[0].estimate) == approx(area)
    assert_fit_equals(roc.fit_binormal(*scores), theirs["binormal_ml"])


def test_van_dyke_binormal_fits(published):
    ratings, expected = published("vandyke")
    for key, row in expected["computed_with_R_ordinal_binormal_ml"].items():
        assert_fit_equals(roc.fit_binormal(*classes(ratings, modality=key[8], reader=key[-1])), row)
    assert roc.fit_binormal(*classes(ratings, modality="2", reader="4")).degenerate


@pytest.mark.parametrize(
    ("key", "options"),
    [
        ("roc_auc", {}),
        ("alroc_to_fpf_1", {"lroc": True}),
        ("alroc_to_fpf_0.2", {"lroc": True, "merit": "partial_auc", "max_false_positive": 0.2}),
    ],
)
def test_cad_against_radiologists_equals_rjafroc(published, key, options):
    ratings, expected = published("cad_lroc")
    theirs = expected["published"][key]
    ours = roc.analyse_ratings(ratings, standalone=["1"], **options)
    (radiologists, cad), (difference,) = ours.modalities, ours.differences
    test, pilot = difference.comparison, difference.pilot
    assert cad.estimate.value == approx(theirs["fomCAD"])
    assert [each.value for each in radiologists.readers.values()] == approx(theirs["fomRAD"])
    assert test.difference.interval == approx(theirs["CIAvgDiffFom"])
    found = test.statistic, test.degrees_of_freedom, test.p
    assert found == approx([theirs[name] for name in ("Tstat", "df", "pval")])
    found = pilot.between_readers, pilot.error, pilot.shared
    assert found == approx([theirs[name] for name in ("varR", "varError", "cov2")])
