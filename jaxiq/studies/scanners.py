"""A scene in a PET or SPECT scanner that fits it, as a task."""

import math

import numpy as np
from jaxtyping import ArrayLike

from ..arrays import is_traced
from ..checks import parameter
from ..objects.backgrounds import GaussianField
from ..records import InputError
from ..systems.acquisition import Acquisition
from ..systems.base import System
from ..systems.blur import POSITRON_RANGE_MM, GaussianBlur, PETBlur
from ..systems.collimator import Collimator
from ..systems.pet import PET2D
from ..systems.spect import SPECT
from .scenes import Scene, load_scene
from .task import Task

__all__ = ["pet_task", "spect_task"]

_PAPER_COUNTS = 160_000.0


def _text(value: ArrayLike) -> str:
    return "(traced)" if is_traced(value) else f"{np.mean(np.asarray(value)):.3g}"


def _task(
    scene: Scene,
    system: System,
    counts: ArrayLike,
    fractions: dict[str, ArrayLike],
    notes: list[str],
    background: GaussianField | None = None,
) -> Task:
    scan = Acquisition.for_counts(system, scene.activity, counts, **fractions)
    shares = [f"{name.replace('_', ' ')} {_text(value)}" for name, value in fractions.items()]
    notes = [*scene.notes, " ".join([*notes, ", ".join(shares).capitalize() + "."])]
    described = scene.description, scene.units, scene.labels, tuple(notes)
    return Task(scan, scene.activity, scene.lesion, background, *described)


def _needs_concentration(scene: Scene, counts: ArrayLike | None, needed: str, given: bool) -> None:
    if counts is not None:
        raise InputError(f"Give the counts, or {needed}, not both.")
    if scene.units != "Bq/mL":
        raise InputError(
            f"Give the true counts (--counts). They follow from {needed} only for an image in "
            f"Bq/mL, and this one is in {scene.units or 'unknown units'}."
        )
    if not given:
        raise InputError(f"Give the true counts (--counts), or {needed}.")


def _sum_of_a_view(pet: PET2D, scene: Scene) -> ArrayLike:
    return pet.forward(scene.activity).sum() / pet.rays.angles


def pet_task(
    scene: Scene | None = None,
    *,
    counts: ArrayLike | None = None,
    time_s: ArrayLike | None = None,
    sensitivity_cps_per_kbq: ArrayLike | None = None,
    isotope: str | None = None,
    positron_range_mm: ArrayLike | None = None,
    crystal_fwhm_mm: ArrayLike = 4.5,
    ring_diameter_mm: ArrayLike = 886.0,
    fwhm_mm: ArrayLike | None = None,
    tof_fwhm_ps: float | None = None,
    scatter_fraction: ArrayLike = 0.0,
    randoms_fraction: ArrayLike = 0.0,
    background_variation: float = 0.0,
    background_mm: float = 15.0,
    body_scale: float = 1.0,
) -> Task:
    """A slice in a 2-D PET scanner. With no arguments, the task of Rahmim and Tang (2013).

    Args:
        scene: from `load_scene`; by default the torso phantom and its defect.
        counts: the true counts in the sinogram. Only the phantom has a default, 160,000.
        time_s, sensitivity_cps_per_kbq: give the counts instead, for a scan in Bq/mL. The
            sensitivity is to activity in this slice, in air. Decay is not modelled.
        isotope: by default Rb-82 for the phantom, and for a scan the file's or else F-18.
        positron_range_mm, crystal_fwhm_mm, ring_diameter_mm: as in `PETBlur`.
        fwhm_mm: one Gaussian blur in place of that model.
        tof_fwhm_ps: the timing resolution, for time of flight.
        scatter_fraction, randoms_fraction: as in `Acquisition.for_counts`.
        background_variation: the relative deviation, up to 0.25, of a Gaussian random field
            that multiplies the activity.
        background_mm: that field's correlation length.
        body_scale: scan a body this many times as wide instead, at equal activity and time: see
            `Scene.resized`. The counts given are those of the scene's own size.
    """
    scene = load_scene() if scene is None else scene
    shape, spacing = scene.activity.shape, scene.spacing_mm
    if fwhm_mm is None:
        source = (
            ""
            if isotope or scene.built_in
            else " (from the file)"
            if scene.isotope
            else " (assumed)"
        )
        isotope = isotope or ("Rb-82" if scene.built_in else scene.isotope or "F-18")
        spellings = {name.lower().replace("-", ""): name for name in POSITRON_RANGE_MM}
        isotope = spellings.get(isotope.lower().replace("-", ""), isotope)
        blur = PETBlur(isotope, crystal_fwhm_mm, ring_diameter_mm, positron_range_mm)
        resolution = (
            f"{isotope}{source} with {_text(blur.positron_range_mm)} mm positron range, "
            f"{_text(crystal_fwhm_mm)} mm crystal blur and a {_text(ring_diameter_mm)} mm ring"
        )
    else:
        blur, resolution = GaussianBlur(fwhm_mm), f"a {_text(fwhm_mm)} mm Gaussian blur"
    bins = 117 if scene.built_in else None
    options = {"attenuation_per_cm": scene.attenuation_per_cm, "tof_fwhm_ps": tof_fwhm_ps}
    pet = PET2D(shape, spacing, bins, blur=blur, **options)  # pyright: ignore[reportArgumentType]
    timing = "" if tof_fwhm_ps is None else f", {tof_fwhm_ps:g} ps time of flight"
    notes = [f"2-D PET, {pet.rays.bins} bins × {pet.rays.angles} angles{timing}, {resolution}."]

    timed = time_s is not None or sensitivity_cps_per_kbq is not None
    if timed or (counts is None and not scene.built_in):
        both = time_s is not None and sensitivity_cps_per_kbq is not None
        _needs_concentration(scene, counts, "a time and a sensitivity", both)
        if not scene.slice_mm > 0:
            raise InputError("The file gives no slice spacing, so give the counts (--counts).")
        rate = parameter("The sensitivity", sensitivity_cps_per_kbq, "positive")  # pyright: ignore[reportArgumentType]
        time = parameter("The time", time_s, "positive")  # pyright: ignore[reportArgumentType]
        # In air each view's line integrals add up to the slice's activity over the bin width.
        counts = _sum_of_a_view(pet, scene) * (pet.bin_mm * scene.slice_mm * 1e-6) * rate * time
        notes.append(f"The counts follow from {_text(rate)} cps/kBq for {_text(time)} s.")

    counts = _PAPER_COUNTS if counts is None else counts
    if body_scale != 1:
        scene, rate = scene.resized(body_scale), counts / _sum_of_a_view(pet, scene)
        shape, options["attenuation_per_cm"] = scene.activity.shape, scene.attenuation_per_cm
        pet = PET2D(shape, spacing, blur=blur, **options)  # pyright: ignore[reportArgumentType]
        counts = rate * _sum_of_a_view(pet, scene)

    background = None
    if background_variation:
        if not 0 < background_variation <= 0.25:
            raise InputError(
                f"The background's variation is 0 to 0.25; got {background_variation}."
            )
        background = GaussianField(shape, spacing[0], 1.0, background_variation, background_mm)  # pyright: ignore[reportArgumentType]
        notes.append(
            f"The activity varies by {background_variation:.0%} over {background_mm:g} mm."
        )
    fractions = {"scatter_fraction": scatter_fraction, "randoms_fraction": randoms_fraction}
    return _task(scene, pet, counts, fractions, notes, background)


def spect_task(
    scene: Scene | None = None,
    *,
    counts: ArrayLike | None = None,
    time_s: ArrayLike | None = None,
    collimator: Collimator | None = None,
    views: int = 32,
    arc_deg: float = 360.0,
    start_deg: float = -45.0,
    radius_mm: float | None = None,
    scatter_fraction: ArrayLike = 0.0,
) -> Task:
    """A volume in a parallel-hole camera, with Tc-99m.

    Args:
        scene: from `load_scene(..., volume=True)`; by default a chest phantom with a defect.
        counts: the true counts in all views.
        time_s: of each view, which gives the counts instead for a volume in Bq/mL. Only the
            phantom has a default, 20 s.
        collimator: by default a low-energy high-resolution one.
        views, arc_deg, start_deg: equally spaced angles, as `SPECT` counts them.
        radius_mm: of the orbit; by default 10 mm clear of the body.
        scatter_fraction: as in `Acquisition.for_counts`.
    """
    scene = load_scene(volume=True) if scene is None else scene
    collimator = Collimator() if collimator is None else collimator
    shape, spacing, mu = scene.activity.shape, scene.spacing_mm, scene.attenuation_per_cm
    if len(shape) != 3:
        raise InputError("SPECT needs a volume: load the scene with volume=True.")
    if not (views >= 2 and 0 < abs(arc_deg) <= 360):
        raise InputError(f"An orbit has 2 views or more in up to 360°; got {views} in {arc_deg}°.")
    body = scene.activity > 0.2 * scene.activity.mean() if mu is None else mu > 0.05
    offsets = (np.argwhere(body.any(0)) - (np.array(shape[1:]) - 1) / 2) * spacing[1:]
    reach = np.linalg.norm(offsets, axis=1).max()
    radius_mm = math.ceil(reach + 10) if radius_mm is None else radius_mm
    if radius_mm < reach:
        raise InputError(f"An orbit of {radius_mm:g} mm cuts the body, which reaches {reach:.0f}.")
    angles = start_deg + arc_deg * np.arange(views) / views
    camera = SPECT(shape, spacing, angles, radius_mm, mu, collimator)
    notes = [
        f"Tc-99m SPECT, {views} views over {arc_deg:g}° at {radius_mm:g} mm, with holes "
        f"of {_text(collimator.hole_mm)} mm by {_text(collimator.length_mm)} mm."
    ]
    if time_s is not None or counts is None:
        time_s = 20.0 if time_s is None and scene.built_in else time_s
        _needs_concentration(scene, counts, "a time for each view", time_s is not None)
        assert time_s is not None
        if np.ndim(time_s):
            raise InputError("Give one time for all views, or build the Task from an acquisition.")
        counts = camera.acquisition(time_s).trues(scene.activity).sum()
        notes.append(f"The counts follow from {_text(time_s)} s a view.")
    return _task(scene, camera, counts, {"scatter_fraction": scatter_fraction}, notes)
