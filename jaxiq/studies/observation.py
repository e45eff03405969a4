"""A model observer on the user's own images, for one condition or several."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from ..observers.channels import Channels, SquareChannels
from ..observers.comparison import compare_detections
from ..observers.detection import Detection, Method, detectability
from ..observers.eye import eye_filter
from ..observers.moments import Sample
from ..observers.protocol import crop_slices
from ..observers.training import channel_outputs
from ..plots.observation import observation_figure
from ..records import InputError, Report
from ..roc.inference import Comparison, quote_p
from .image_sets import ImageSet, clearer_place, refuse_copies, serial_block

_OBSERVERS = {
    "cho": "channelized Hotelling observer",
    "cnpw": "channelized non-prewhitening observer",
    "npw": "non-prewhitening observer",
}
_METHODS = {
    "unbiased": "The SNR is that of a fully trained observer, corrected for the bias of a finite "
    "sample. Its interval assumes Gaussian channel outputs with one covariance in both classes.",
    "leave-one-out": "Each pair of images was ranked by an observer trained without it, so the "
    "result is that of an observer trained on this many images.",
    "hold-out": "The observer was trained on a random half of the images and tested on the rest, "
    "so the result is that of an observer trained on that half.",
    "known template": "The template is the known signal, so every image served for testing.",
}
_DEFAULT_CHANNELS = SquareChannels()


@dataclass(frozen=True)
class Observation:
    """What `observe_images` found.

    Attributes:
        observer: the observer, in words.
        detections: each condition's SNR and AUC, by name. The first is the reference.
        comparisons: each other condition's AUC against the reference's.
        mean_difference: (y, x), the reference's present less absent images, through the lesion.
        centre: the lesion's (y, x) indices in `mean_difference`.
        notes: what was assumed, a sentence each.
    """

    observer: str
    detections: Mapping[str, Detection]
    comparisons: Mapping[str, Comparison]
    mean_difference: np.ndarray
    centre: np.ndarray
    notes: tuple[str, ...]

    @property
    def conclusion(self) -> str:
        """Sentences that a paper could quote."""
        name, first = next(iter(self.detections.items()))
        level, (m, n) = f"{100 * first.auc.level:g}% CI", first.images
        auc, snr = first.auc, first.snr
        groups = f" from {first.groups} patients or backgrounds" if first.groups else ""
        sentences = [
            f"On {m} signal-absent and {n} signal-present images{groups}"
            f"{f' ({name})' if self.comparisons else ''}, {self.observer} had an AUC of "
            f"{auc.value:.3f} ({level} {auc.low:.3f} to {auc.high:.3f}) and an SNR of "
            f"{snr.value:.2f} ({snr.low:.2f} to {snr.high:.2f})."
        ]
        if not first.detected:
            sentences.append("These images do not show that it detects the lesion.")
        for other, test in self.comparisons.items():
            change = test.difference
            sentences.append(
                f"With {other} the AUC was {self.detections[other].auc.value:.3f}, a change of "
                f"{change.value:+.3f} ({level} {change.low:+.3f} to {change.high:+.3f}, "
                f"{quote_p(test.p, 1 - change.level)}): {_verdict(test)}."
            )
        return " ".join(sentences)

    def figure(self) -> Any:
        """The mean difference, the ROC curves and the comparisons, as a matplotlib figure."""
        return observation_figure(
            self.mean_difference,
            self.centre,
            {name: each.snr for name, each in self.detections.items()},
            {name: test.difference for name, test in self.comparisons.items()},
            next((test.margin for test in self.comparisons.values()), None),
        )

    def report(self) -> Report:
        """What `jaxiq observe` prints and saves. The top-level keys are the reference's."""
        rows, table = [], []
        for name, each in self.detections.items():
            row = {"condition": name, "absent": each.images[0], "present": each.images[1]}
            table.append(row | {"SNR": f"{each.snr:.2f}", "AUC": f"{each.auc:.3f}"})
            row |= {"groups": each.groups, "method": each.method, "snr": each.snr, "auc": each.auc}
            rows.append(row | {"snr_squared": each.snr_squared, "p": each.p})
            rows[-1]["detected"] = each.detected
            if name in self.comparisons:
                table[-1]["AUC change"] = f"{self.comparisons[name].difference:+.3f}"
        tests = [
            {"condition": name, "reference": rows[0]["condition"], **vars(test)}
            for name, test in self.comparisons.items()
        ]
        record = rows[0] | {"observer": self.observer, "conditions": rows, "comparisons": tests}
        files = {"observe.csv": rows, "observe.png": self.figure}
        files |= {"comparisons.csv": tests} if tests else {}
        return Report(record, table, self.conclusion, self.notes, files)


def _verdict(test: Comparison) -> str:
    change = test.difference
    worse = change.high < -1e-12
    if test.margin is None or test.p_noninferior is None:
        if test.superior:
            return "it is better"
        return "it is worse" if worse else "no difference was shown, which does not prove equality"
    margin = f"the margin of {test.margin:g}"
    if test.noninferior:
        also = "better, and so " if test.superior else "worse, but " * worse
        p = quote_p(test.p_noninferior, (1 - change.level) / 2)
        return f"it is {also}non-inferior at {margin} (one-sided {p})"
    if change.high < -test.margin:
        return f"it is worse by more than {margin}"
    return f"{'it is worse, and ' * worse}non-inferiority at {margin} was not shown"


def _common_unit_mm(conditions: Mapping[str, ImageSet]) -> float | None:
    """The coarsest pixel if the conditions' pixels differ, and else None."""
    sets = list(conditions.values())
    if len({len(each.shape) for each in sets}) > 1:
        raise InputError("Some conditions are 2-D and some 3-D. Compare images of one kind.")
    pixels = [each.spacing_mm[-1] for each in sets if each.spacing_mm is not None]
    differ = bool(pixels) and max(pixels) > 1.001 * min(pixels)
    if len(pixels) < len(sets) and (differ or len({each.shape for each in sets}) > 1):
        silent = next(name for name, each in conditions.items() if each.spacing_mm is None)
        raise InputError(
            f"The conditions have different grids, and the pixel size of {silent} is not known. "
            "Give each condition's pixel size."
        )
    return float(max(pixels)) if differ else None


@dataclass(frozen=True)
class _Viewer:
    """What the observer looks through, in pixels of `unit_mm` if that is given."""

    observer: str
    channels: Channels
    crop: int
    unit_mm: float | None
    pixels_per_degree: float | None
    subtract_mean: bool

    def look_at(self, images: ImageSet) -> tuple[tuple[slice, ...], np.ndarray, np.ndarray]:
        """The crop's slices, the lesion's indices in it, and the templates on it."""
        spacing = np.ones(1) if images.spacing_mm is None else images.spacing_mm
        zoom = (self.unit_mm or spacing[-1]) / spacing
        slices, centre = crop_slices(images.shape, images.site, np.ceil(self.crop * zoom - 1e-6))
        if self.observer != "npw":
            shape = [part.stop - part.start for part in slices]
            templates = self.channels.templates(shape, centre, images.spacing_mm)
        elif images.signal is None:
            raise InputError(
                "The observer 'npw' needs the known signal as its template; 'cnpw' does not."
            )
        else:
            templates = np.asarray(images.signal, np.float64)[None, *slices]
        if self.pixels_per_degree is not None:
            passes = 2 if self.observer == "npw" else 1
            templates = eye_filter(templates, float(self.pixels_per_degree * zoom[-1]), passes)
        if self.subtract_mean:
            templates = templates - templates.mean(tuple(range(1, templates.ndim)), keepdims=True)
        return slices, centre, templates


def _independent(templates: np.ndarray) -> np.ndarray:
    """An orthonormal basis of the channels: the same Hotelling observer, better conditioned."""
    _, strengths, basis = np.linalg.svd(templates.reshape(len(templates), -1), full_matrices=False)
    return basis[strengths > 1e-6 * strengths[0]].reshape(-1, *templates.shape[1:])


def _grouped(images: ImageSet, sample: Sample, notes: list[str]) -> Any:
    """The declared groups, or blocks of images if neighbours turn out to vary together."""
    refuse_copies(images, sample)
    block = 1 if images.groups is not None else serial_block(sample)
    if block == 1:
        return images.groups
    cause = f"Consecutive images from {images.name(0)} vary together, as neighbouring slices do"
    if max(sample.sizes) // block < sample.channels + 3:
        raise InputError(
            f"{cause}, and too few independent ones remain for {sample.channels} channels. "
            "Use slices further apart or more scans, or say which images form a group."
        )
    notes.append(f"{cause}, so blocks of {block} were taken as the independent units.")
    return tuple(np.arange(size) // block for size in sample.sizes)


def _position_notes(images: ImageSet) -> list[str]:
    """Where the observer looked if it was not told, and where the classes differ if not there."""
    notes = []
    if images.centre is None:
        notes.append(
            "No lesion position was given, so the observer looked at the middle of the image."
        )
    if (place := clearer_place(images)) is not None:
        notes.append(
            f"The classes differ most near {','.join('XYZ'[: len(place)])} = "
            f"{','.join(map(str, place[::-1]))}, not where the observer looked. Give the lesion's "
            "true position, since one picked from these images would flatter the result."
        )
    return notes


def observe_images(
    conditions: Mapping[str, ImageSet] | ImageSet,
    channels: Channels = _DEFAULT_CHANNELS,
    observer: Literal["cho", "cnpw", "npw"] = "cho",
    *,
    crop: int = 64,
    method: Method | None = None,
    margin: float | None = None,
    internal_noise: float = 0.0,
    pixels_per_degree: float | None = None,
    subtract_mean: bool = False,
    seed: int = 0,
    level: float = 0.95,
) -> Observation:
    """How well a lesion at a known place is detected in each condition, and how they compare.

    Args:
        conditions: by name, the reference first. If their pixel sizes differ, the channels and
            the crop are those of the coarsest pixel, fixed in mm.
        observer: "cho" and "cnpw" use the channels. "npw" needs each condition's `signal`.
        crop: the side of the region about the lesion, in pixels.
        method, internal_noise, seed, level: as for `observers.detectability`.
        margin: the largest acceptable loss of AUC, for the test of non-inferiority.
        pixels_per_degree: adds the eye filter, for this viewing condition.
        subtract_mean: remove each crop's own mean, so that an offset cannot pass for a lesion.
    """
    conditions = {"images": conditions} if isinstance(conditions, ImageSet) else conditions
    if observer not in _OBSERVERS:
        raise InputError(f"The observer must be one of {list(_OBSERVERS)}; got {observer!r}.")
    if len(conditions) < (1 if margin is None else 2):
        raise InputError(
            f"An observer needs a condition, and a margin needs two; got {len(conditions)}."
        )
    unit_mm, notes, detections, views = _common_unit_mm(conditions), [], {}, []
    if unit_mm is not None:
        channels = channels if channels.unit_mm else replace(channels, unit_mm=unit_mm)
        notes.append(
            f"The pixel sizes differ, so the channels were fixed in cycles/mm: all are those of "
            f"a {channels.unit_mm:.4g} mm pixel."
        )
    viewer = _Viewer(observer, channels, crop, unit_mm, pixels_per_degree, subtract_mean)
    for name, images in conditions.items():
        slices, centre, templates = viewer.look_at(images)
        if observer == "cho" and not internal_noise:
            templates = _independent(templates)
        crops = [part[:, *slices] for part in (images.absent, images.present)]
        absent, present = (channel_outputs(templates, part) for part in crops)
        known = None
        if images.signal is not None:
            known = channel_outputs(templates, np.asarray(images.signal)[None, *slices])[0]
        notes += images.notes
        groups = _grouped(images, Sample.of(absent, present, images.groups), notes)
        try:
            found = detections[name] = detectability(
                absent,
                present,
                "cho" if observer == "cho" else "cnpw",
                method=method,
                groups=groups,
                difference=known,
                internal_noise=internal_noise,
                seed=seed,
                level=level,
            )
        except InputError as error:
            files = f" ({images.names[0]} to {images.names[-1]})" if images.names else ""
            raise InputError(f"{name}{files}: {error}") from None
        if groups is None and found.groups:
            notes.append(
                "Absent and present images of the same number vary together, so they were "
                "analysed as pairs that share a background."
            )
        notes += _position_notes(images)
        plane = (slice(None), round(centre[0])) if len(centre) == 3 else ()
        means = [part[plane].mean(0, dtype=np.float64) for part in crops]
        views.append((means[1] - means[0], centre[-2:], len(templates)))

    (_, reference), *others = detections.items()
    comparisons = {name: compare_detections(each, reference, margin) for name, each in others}
    notes += _caveats(detections)
    picture, centre, count = views[0]
    words = f"a {_OBSERVERS[observer]}"
    if observer != "npw":
        words += f" ({count} {channels.label} channel{'s' * (count > 1)})"
    extras = ["an eye filter"] * bool(pixels_per_degree) + ["internal noise"] * bool(internal_noise)
    words += f" with {' and '.join(extras)}" if extras else ""
    return Observation(words, detections, comparisons, picture, centre, tuple(dict.fromkeys(notes)))


def _caveats(detections: Mapping[str, Detection]) -> list[str]:
    first = next(iter(detections.values()))
    notes = [_METHODS[first.method]]
    width = max(each.auc.high - each.auc.low for each in detections.values())
    if width > 0.2:
        notes.append(
            f"An AUC interval {width:.2f} wide says little. It takes about four times the images "
            "to halve it."
        )
    if len(detections) > 1 and first.auc.value > 0.99:
        notes.append("An AUC this near 1 hides losses. Compare the SNRs, or use a fainter lesion.")
    if len(detections) > 2:
        notes.append("The comparisons are not adjusted for their number.")
    return notes
