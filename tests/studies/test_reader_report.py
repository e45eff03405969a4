import numpy as np

from jaxiq.studies import report_ratings


def test_one_standalone_reader_may_be_named_without_a_list():
    reader, case = np.indices((3, 40)).reshape(2, -1)
    ratings = {
        "reader": np.array(["Ann", "Bo", "CAD"])[reader],
        "case": case,
        "truth": case % 2,
        "rating": np.round(case % 2 + np.random.default_rng(0).normal(size=120)),
    }
    fits = report_ratings(ratings, merit="binormal_auc", standalone="CAD").record["binormal"]
    assert [row["reader"] for row in fits if row["modality"] == "standalone CAD"] == ["CAD"]
