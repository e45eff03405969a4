import json

import jax
import numpy as np
import pytest
from scipy import ndimage

from jaxiq.io import to_json
from jaxiq.objects import GaussianField
from jaxiq.observers import SquareChannels
from jaxiq.records import InputError
from jaxiq.studies import Recipe, Task, match_noise, pet_task, study, sweep

MLEM = Recipe(iterations=6)


def plain_monte_carlo(task, count, iterations=6, draw_activity=None):
    """SNRs and noise at the last iteration, by NumPy alone on the system's dense matrices."""
    rng, scan = np.random.default_rng(5), task.acquisition
    true, model = (
        float(scan.scale)
        * np.asarray(system.forward(np.eye(144).reshape(-1, 12, 12))).reshape(144, -1)
        for system in (scan.system, scan.system.unblurred())
    )

    def mlem(data):
        image = np.ones((len(data), 144), np.float32)
        for _ in range(iterations):
            image *= (data / np.maximum(image @ model, 1e-20)).astype("f") @ model.T / model.sum(1)
        return image

    activity, lesion = task.activity.ravel(), task.lesion.ravel()
    response = np.subtract(*mlem(np.array([activity + lesion, activity]) @ true))
    channels = SquareChannels().templates((12, 12), task.centre).reshape(4, -1)
    region = abs(lesion) >= abs(lesion).max() / 2
    templates = np.vstack([channels, response, region / region.sum()])

    def outputs(change):
        def objects():
            return (draw_activity(rng) if draw_activity else np.tile(activity, (4000, 1))) + change

        draws = (rng.poisson(np.maximum(objects() @ true, 0)) for _ in range(count // 4000))
        return np.concatenate([mlem(data) @ templates.T for data in draws])

    absent, present = outputs(0), outputs(lesion)
    signal, covariance = (
        present.mean(0) - absent.mean(0),
        (np.cov(absent.T) + np.cov(present.T)) / 2,
    )
    return {
        "cho": np.sqrt(signal[:4] @ np.linalg.solve(covariance[:4, :4], signal[:4])),
        "npw": signal[4] / np.sqrt(covariance[4, 4]),
        "ensemble_noise": absent[:, 5].std() / absent[:, 5].mean(),
    }


@pytest.fixture(scope="module")
def result(small_task):
    return study(small_task(), MLEM)


def test_the_study_agrees_with_plain_monte_carlo(small_task, result):
    plain = plain_monte_carlo(small_task(), 40_000)
    for observer in ("cho", "npw"):
        curve = result.curves["MLEM"][observer]
        assert curve.snr.value[-1] == pytest.approx(plain[observer], abs=0.045)
        assert curve.snr.standard_error[-1] < 0.02
        assert curve.linearization_holds.all()
    noise = result.quality["MLEM"].ensemble_noise[-1]
    assert abs(noise.value - plain["ensemble_noise"]) < 3 * noise.standard_error


@pytest.mark.parametrize(("counts", "contrast"), [(2e4, 0.5), (2e3, 3.0), (2e4, -1.0), (300, -1.0)])
def test_no_observer_exceeds_the_ceiling(small_task, counts, contrast):
    result = study(small_task(counts, contrast), MLEM)
    best = 0
    for curve in result.curves["MLEM"].values():
        raw = curve.left_out.mean(0)
        assert (raw < result.ceiling + 3 * curve.snr.standard_error).all()
        assert (curve.snr_linearized <= result.ceiling * 1.00001).all()
        best = max(best, raw.max())
    assert best > 0.9 * result.ceiling


def test_a_failing_linearization_is_reported(small_task, result):
    assert "disagrees" not in str(result)
    assert "linearized SNR disagrees" in str(study(small_task(25, 8.0), MLEM))


def test_a_task_that_is_too_easy_says_so(small_task, result):
    assert "too easy" in str(study(small_task(1e6), MLEM))
    assert "too easy" not in str(study(small_task(2e3), MLEM))


def test_a_users_function_scores_alike_in_jax_or_not(small_task, result):
    task = small_task()
    em = MLEM(task)
    both = {
        "numpy": lambda counts: ndimage.shift(np.asarray(em(counts)), 0, order=0),
        "jax": lambda counts: 3 * em(counts),
    }
    own = study(task, both)
    expected = result.merit(("MLEM", 6))
    assert own.merit(("jax", None)).value == pytest.approx(expected.value, 1e-3)
    plain = own.merit(("numpy", None))
    assert own.curves["numpy"]["cho"].snr_linearized is None
    assert plain.standard_error > 5 * expected.standard_error
    difference = own.difference(("numpy", None), ("jax", None))
    assert abs(difference.value) < 3 * difference.standard_error
    np.testing.assert_allclose(own.quality["jax"].fwhm_mm, result.quality["MLEM"].fwhm_mm[-1], 0.01)


def test_choices_and_differences_are_paired(result):
    choice = result.choose("npw")
    values = result.curves["MLEM"]["npw"].snr.value
    assert choice.best.iteration == values.argmax() + 1
    assert choice.best in choice.as_good
    assert all(values[setting.iteration - 1] >= 0.98 * values.max() for setting in choice.as_good)
    difference = result.difference(("MLEM", 6), ("MLEM", 5))
    assert difference.standard_error < result.merit(("MLEM", 6)).standard_error / 3


def test_internal_noise_on_the_score_divides_the_snr(small_task, result):
    noisy = study(small_task(), MLEM, internal_noise=3.0)
    assert noisy.merit(("MLEM", 6), "npw").value == pytest.approx(
        result.merit(("MLEM", 6), "npw").value / 2
    )
    assert noisy.merit(("MLEM", 6)).value < 0.8 * result.merit(("MLEM", 6)).value


def test_a_sweep_of_20_count_levels_compiles_once_and_follows_the_root_law(small_task, result):
    tasks = [small_task().with_counts(counts) for counts in np.geomspace(2e4, 2e6, 20)]
    compiled = []

    def listener(event, *_, **__):
        compiled.append(event) if event.endswith("backend_compile_duration") else None

    study(tasks[0], MLEM)
    jax.monitoring.register_event_duration_secs_listener(listener)
    swept = sweep(tasks, MLEM)
    jax.monitoring.unregister_event_duration_listener(listener)
    assert not compiled
    rows = [row for row in swept.rows() if (row["observer"], row["iteration"]) == ("cho", 6)]
    ratios = [row["snr"].value / row["counts"] ** 0.5 for row in rows]
    np.testing.assert_allclose(ratios, ratios[-1], rtol=0.01)
    assert rows[0]["snr"].value == pytest.approx(result.merit(("MLEM", 6)).value, 1e-4)
    assert len(json.loads(to_json(swept.report().record))["tasks"]) == 20


def test_a_random_background_agrees_with_plain_monte_carlo(small_task, result):
    task = small_task(background=GaussianField((12, 12), 8.0, 1.0, 0.15, 12.0))
    places = np.indices((12, 12)).reshape(2, -1).T * 8.0
    correlation = np.exp(-((places[:, None] - places) ** 2).sum(-1) / (2 * 12.0**2))

    def draw(rng):
        field = rng.multivariate_normal(np.ones(144), 0.15**2 * correlation, 4000, method="eigh")
        return field * task.activity.ravel()

    plain = plain_monte_carlo(task, 20_000, draw_activity=draw)
    curve = study(task, MLEM).curves["MLEM"]["cho"]
    assert curve.snr.value[-1] == pytest.approx(plain["cho"], abs=0.06)
    assert curve.snr_linearized[-1] == pytest.approx(plain["cho"], abs=0.08)
    assert plain["cho"] < 0.8 * result.merit(("MLEM", 6)).value


def test_search_and_the_papers_protocol_fall_short_of_the_known_location(small_task):
    rated = study(small_task(8000), MLEM, search=30.0, paper_protocol=True)
    areas = {name: curve.auc[-1] for name, curve in rated.curves["MLEM"].items()}
    assert 0.2 < areas["search"].low < areas["search"].high < areas["npw"].value
    assert areas["cho"].value - 0.1 < areas["cho-paper"].value < areas["cho"].value + 0.03
    assert "unknown location" in str(rated)
    easy = study(small_task(4e5), MLEM, search=30.0)
    assert easy.merit(("MLEM", 6), "search").value > 0.99


def test_counts_are_recovered_from_the_noise_of_a_scan(small_task):
    task = small_task(50_000)
    recipe = Recipe(iterations=6, resolution_model=True)
    counts = np.random.default_rng(0).poisson(np.asarray(task.means()[0]))
    scan = Task(task.acquisition, np.asarray(recipe(task)(counts)), task.lesion)
    found = match_noise(scan.with_counts(1e6), recipe, 44.0)
    assert found.counts.low < 50_000 < found.counts.high < 1e6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"realizations": 5}, "For 4 channels"),
        ({"seed": -1}, "seed"),
        ({"reconstructions": {"flat": lambda counts: counts}}, "shape"),
        ({"reconstructions": {"nan": lambda _: np.full((12, 12), np.nan)}}, "NaN"),
        ({"reconstructions": [np.sum]}, "dict"),
    ],
)
def test_bad_input_names_its_cause(small_task, options, message):
    with pytest.raises(InputError, match=message):
        study(small_task(), **options)


@pytest.mark.validate
@pytest.mark.parametrize(("counts", "contrast"), [(20_000, 0.3), (25, 8.0)])
def test_intervals_cover_a_long_plain_run(small_task, counts, contrast):
    task = small_task(counts, contrast)
    # Four million plain realizations leave an error of about 0.001.
    plain = plain_monte_carlo(task, 4_000_000 if counts > 100 else 1_000_000)
    covered = {"cho": [], "npw": []}
    for seed in range(500):
        curves = study(task, MLEM, seed=seed).curves["MLEM"]
        for name, hits in covered.items():
            hits.append(curves[name].snr.low[-1] <= plain[name] <= curves[name].snr.high[-1])
    linearized = curves["cho"].snr_linearized[-1]
    print(counts, plain, linearized, {name: np.mean(hits) for name, hits in covered.items()})
    assert all(0.92 <= np.mean(hits) <= 0.98 for hits in covered.values())
    assert (abs(linearized / plain["cho"] - 1) > 0.03) == (counts < 100)


@pytest.mark.validate
def test_the_default_interval_is_as_tight_as_with_100_times_the_realizations():
    result = study(pet_task())
    for name, curves in result.curves.items():
        for observer in ("cho", "npw"):
            snr = curves[observer].snr
            gain = (2 + snr.value**2 / 4) / 200 / snr.standard_error**2
            print(name, observer, f"{gain.min():.0f} to {gain.max():.0f}")
            assert gain.min() > 100


@pytest.mark.parametrize("flag", [True, False])
def test_a_flag_is_not_taken_for_a_search_radius(small_task, flag):
    with pytest.raises(InputError, match="radius in mm or a mask"):
        study(small_task(8000), MLEM, search=flag)


def test_what_would_fail_late_is_refused_before_any_work(small_task, monkeypatch):
    monkeypatch.setattr("jaxiq.studies.detection_study.noise_free", None)
    monkeypatch.setattr("jaxiq.studies.rated.host_memory", lambda: 2**30)
    with pytest.raises(InputError, match="counts; got 1e"):
        sweep([small_task(), small_task(1e12)], [MLEM])
    with pytest.raises(InputError, match="ratings of 10,000,000 realizations"):
        study(small_task(), [MLEM], realizations=10**7, search=40.0)
