"""The ideal observer over many data sets: AUC, SNR² and a check of its calibration."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, ArrayLike, PRNGKeyArray
from scipy.special import expit
from scipy.stats import beta

from ...batching.loop import monte_carlo
from ...checks import whole_number
from ...objects.backgrounds import Background
from ...objects.sources import Source
from ...records import Estimate, InputError
from ...roc.areas import auc
from ...systems.simulation import sample_lists
from .detectors import BinDetector, Detector, ListDetector, Scene, as_source, detector_for
from .nuts import draw_scene
from .observer import (
    AnyBackground,
    AnySystem,
    LogRatios,
    as_scene,
    check_background,
    ideal_log_ratio,
)

_CURVE_BINS = 8
# A right observer fails the check of its calibration in about 1 of 1000 studies.
_MOST_DEVIATIONS = 3.3


@dataclass(frozen=True)
class RatioPerformance:
    """The figures of merit of an observer whose score is a log likelihood ratio, log Λ.

    Attributes:
        auc: the area under the ROC curve.
        snr2: −8 log⟨Λ^½⟩ over the signal-absent data, found as −8 log⟨sech(½ log Λ)⟩ over both
            classes, which is the same for a true likelihood ratio and far less noisy.
        calibration: ⟨Λ/(1 + Λ)⟩ over both classes, which is ½ for a true likelihood ratio.
        predicted: (bins,), the mean of Λ/(1 + Λ) in groups of data sets with like scores.
        observed: (bins,), the share of each group that has the signal, if the classes were of one
            size. It should equal `predicted`.
    """

    auc: Estimate
    snr2: Estimate
    calibration: Estimate
    predicted: np.ndarray
    observed: Estimate

    @property
    def calibrated(self) -> bool:
        """Whether `calibration` is within 3.3 standard errors, or 1e-4, of ½."""
        allowed = _MOST_DEVIATIONS * self.calibration.standard_error + 1e-4
        return bool(abs(self.calibration.value - 0.5) <= allowed)


@dataclass(frozen=True)
class IdealPerformance(RatioPerformance):
    """The ideal observer's `RatioPerformance` on simulated data.

    Attributes:
        background_known: that of an observer who is told each background, which bounds it.
        present: (data sets,), whether each has the signal. The absent ones come first.
        data: the data sets, for scoring with other observers.
        log_ratios: the ideal observer's verdict on each, with its diagnostics.
    """

    background_known: RatioPerformance
    present: np.ndarray
    data: Any
    log_ratios: LogRatios


def _both_classes(absent: np.ndarray, present: np.ndarray, method: str) -> Estimate:
    """The mean over two classes of equal weight."""
    parts = np.array([values.var(ddof=1) / len(values) for values in (absent, present)])
    value, freedom = (absent.mean() + present.mean()) / 2, min(len(absent), len(present)) - 1
    return Estimate.from_error(value, np.sqrt(parts.sum()) / 2, method, degrees_of_freedom=freedom)


def _overlap(ratios: Estimate) -> np.ndarray:
    """sech(½ log Λ), less what the Monte Carlo error in log Λ adds to it on average."""
    sech = 2 * np.sqrt(expit(ratios.value) * expit(-ratios.value))
    return sech * np.exp(ratios.standard_error**2 * (2 * sech**2 - 1) / 8)


def _snr2(absent: Estimate, present: Estimate) -> Estimate:
    overlap = _both_classes(_overlap(absent), _overlap(present), "")
    mean, reach = max(overlap.value, 1e-300), max(overlap.high - overlap.value, 1e-300)
    # The mean is skewed near either end: for a weak signal 1 − mean is a mean of squares, and for
    # a strong one it rests on the few data sets near log Λ = 0, of which none may have been seen.
    gap, unseen = max(1 - mean, 1e-300), 3 / (len(absent.value) + len(present.value))
    most = max(mean * np.exp(min(reach / mean, 1)), mean + reach, mean + gap * unseen)
    least = mean - max(gap * np.expm1(min(reach / gap, 1)), reach)
    with np.errstate(divide="ignore"):
        value, low, high = np.abs(8 * np.log(np.clip([mean, most, least], 0, 1)))
    method = "−8 log⟨sech(½ log Λ)⟩ over both classes"
    return Estimate(value, 8 * overlap.standard_error / mean, low, high, method)


def _calibration_curve(absent: np.ndarray, present: np.ndarray) -> tuple[np.ndarray, Estimate]:
    chances = np.concatenate([absent, present])
    truth = np.arange(len(chances)) >= len(absent)
    weights = np.where(truth, 1 / len(present), 1 / len(absent))
    edges = np.unique(np.quantile(chances, np.arange(1, _CURVE_BINS) / _CURVE_BINS))
    groups = np.unique(np.digitize(chances, edges), return_inverse=True)[1]
    total = np.bincount(groups, weights)
    predicted, share = (np.bincount(groups, weights * part) / total for part in (chances, truth))
    size = total**2 / np.bincount(groups, weights**2)
    low, high = beta.ppf([[0.025], [0.975]], size * share + 0.5, size * (1 - share) + 0.5)
    error = np.sqrt(share * (1 - share) / size)
    return predicted, Estimate(share, error, low.clip(max=share), high.clip(min=share), "Jeffreys")


def ratio_performance(
    absent: Estimate | ArrayLike, present: Estimate | ArrayLike
) -> RatioPerformance:
    """AUC, SNR² and calibration from the log likelihood ratios of independent data sets.

    Args:
        absent: (m,), for data without the signal, such as `ideal_log_ratio(...).log_ratio`.
        present: (n,), for data with it. Each class needs at least 2.
    """
    classes = [s if isinstance(s, Estimate) else Estimate.exact(s) for s in (absent, present)]
    first, second = (scores.value for scores in classes)
    if min(np.size(first), np.size(second)) < 2:
        sizes = f"{np.size(first)} and {np.size(second)}"
        raise InputError(f"Each class needs at least 2 data sets; got {sizes}.")
    area = auc(first, second)
    snr2 = _snr2(*classes)
    chances = expit(first), expit(second)
    calibration = _both_classes(*chances, "⟨Λ/(1 + Λ)⟩ over both classes")
    low, high = np.clip(calibration.interval, 0, 1)
    calibration = replace(calibration, low=low, high=high)
    return RatioPerformance(area, snr2, calibration, *_calibration_curve(*chances))


class _Draws(eqx.Module):
    """A NumPyro model, with a background's way of being sampled."""

    model: Callable[[], Scene]
    for_lists: bool

    def sample(self, key: PRNGKeyArray) -> Scene:
        scene = draw_scene(key, self.model)
        return as_source(scene) if self.for_lists else scene


def _told(_: PRNGKeyArray, case: tuple, detector: Detector, signal: Scene) -> Array:
    data, scene = case
    return detector.fit(data, signal)(detector.rows(scene, data)[:, None])[1][0]


def _bins(
    key: PRNGKeyArray, present: Array, detector: BinDetector, background: Any, signal: Scene
) -> tuple[Array, Array]:
    scene_key, noise_key = jax.random.split(key)
    scene = background.sample(scene_key)
    data = detector.sample(noise_key, detector.trues(scene) + present * detector.trues(signal))
    return data, _told(key, (data, scene), detector, signal)


def _simulate(
    key: PRNGKeyArray, detector: Detector, background: Any, signal: Scene, present: np.ndarray
) -> tuple[Any, np.ndarray]:
    """The data sets, and their log ratios for an observer who is told each background."""
    if not isinstance(background, Background):
        background = _Draws(background, isinstance(detector, ListDetector))
    if isinstance(detector, BinDetector):
        room = 256 * int(np.prod(detector.shape))
        data, told = monte_carlo(_bins, key, present, detector, background, signal, bytes_each=room)
        if np.isnan(data).any():
            raise InputError(
                "Some backgrounds, with or without the signal, give a mean that is NaN or, for "
                "counts, negative. Use a model that stays positive, such as a log-normal one."
            )
        return data, told
    (first, scenes), (second, more) = (
        sample_lists(own, detector.system, background, len(present) // 2, added)
        for own, added in zip(jax.random.split(key), (None, as_source(signal)), strict=True)
    )
    first, second = jax.tree.map(np.asarray, (first, second))
    data = detector.system.events([events.unpadded() for events in (*first, *second)])
    scenes = jax.tree.map(lambda *halves: np.concatenate(halves), scenes, more)
    room = 256 * data.attributes.shape[1]
    return data, monte_carlo(_told, key, (data, scenes), detector, signal, bytes_each=room)


def ideal_performance(
    key: PRNGKeyArray,
    system: AnySystem,
    background: AnyBackground,
    signal: Source | ArrayLike,
    realizations: int = 200,
    *,
    noise_sd: ArrayLike | None = None,
    tolerance: float | None = None,
    rounds: int = 3,
    method: Literal["bridge", "absent-posterior"] = "bridge",
) -> IdealPerformance:
    """Simulate `realizations` data sets of each class, and measure the ideal observer on them.

    Each has a background of its own, which the observer is not told. Lists have a preset time.
    The other arguments are those of `ideal_log_ratio`. A failed calibration gives a warning.
    """
    realizations = whole_number("realizations", realizations, least=2)
    detector, signal = detector_for(system, noise_sd), as_scene(signal)
    check_background(background)
    present = np.arange(2 * realizations) >= realizations
    data_key, key = jax.random.split(key)
    data, told = _simulate(data_key, detector, background, signal, present)
    ratios = ideal_log_ratio(
        key, system, background, signal, data,
        noise_sd=noise_sd, tolerance=tolerance, rounds=rounds, method=method,
    )  # fmt: skip
    result = ratio_performance(ratios.log_ratio[~present], ratios.log_ratio[present])
    if not result.calibrated and realizations >= 20:
        warnings.warn(
            f"The likelihood ratios are not calibrated: ⟨Λ/(1 + Λ)⟩ is {result.calibration}, not "
            "0.5. Do not rely on SNR². Lower `tolerance`, or look at `log_ratios.problems`.",
            stacklevel=2,
        )
    known = ratio_performance(told[~present], told[present])
    return IdealPerformance(
        **vars(result), background_known=known, present=present, data=data, log_ratios=ratios
    )
