"""A tuning in words, a table and a figure."""

import functools
from typing import Any

from ..plots.tuning import SETTING_NAMES, plot_tuning
from ..records import Estimate, Report
from ..roc.snr import auc_from_snr
from ..studies.findings import MARGIN
from ..studies.recipes import Recipe
from ..studies.study_report import OBSERVER_NAMES, cautions, name_task
from ..studies.task import Task
from .tuning import Tuning

_FLAGS = {"method": "reconstruction", "filter_fwhm_mm": "filter_mm"}
_TOO_EASY = 0.99


def _settings(recipe: Recipe, task: Task) -> dict[str, Any]:
    """The settings that this recipe's method uses."""
    if recipe.method.startswith("fbp"):
        return {"method": recipe.method, "cutoff": recipe.cutoff}
    iterations, subsets = recipe.passes(task)
    settings = {"method": recipe.method, "iterations": iterations, "subsets": subsets}
    settings["filter_fwhm_mm"] = recipe.filter_fwhm_mm
    if recipe.model_fwhm_mm is None:
        settings["resolution_model"] = "on" if recipe.resolution_model else "off"
    else:
        settings["model_fwhm_mm"] = recipe.model_fwhm_mm
    return settings | ({} if recipe.method == "em" else {"penalty": recipe.penalty})


def _entry(name: str, estimate: Estimate | None) -> dict[str, Any]:
    """A figure that is missing keeps its keys in the record."""
    return {name: estimate} | ({f"{name}_interval": None} if estimate is None else {})


def _figures(merit: Estimate, observer: str) -> dict[str, Any]:
    if observer == "search":
        return _entry("snr", None) | {"auc": merit}
    return {"snr": merit, "auc": merit.map(auc_from_snr)}


def _table(tuning: Tuning, before: dict, after: dict, merit: str) -> list[dict[str, Any]]:
    rows = []
    for name, span in tuning.as_good.items():
        old, new = (part.get(name, part.get("resolution_model")) for part in (before, after))
        text = " to ".join(dict.fromkeys(f"{end:g}" for end in span))
        rows.append({"setting": SETTING_NAMES[name], "start": old, "best": new, "as good": text})
    if "resolution_model" in after and "model_fwhm_mm" not in tuning.as_good:
        old, new = (part.get("resolution_model") for part in (before, after))
        rows.append({"setting": "resolution model", "start": old, "best": new})
    rows.append({"setting": merit, "start": f"{tuning.before:.3f}", "best": f"{tuning.after:.3f}"})
    return rows


def _verdict(tuning: Tuning, merit: str, saved: Estimate | None) -> list[str]:
    observer, gain = OBSERVER_NAMES[tuning.observer], tuning.gain
    if tuning.best != tuning.start:
        sentences = [
            f"On fresh realizations the best settings raise the {observer}'s {merit} by "
            f"{gain:.3g}, to {tuning.after.value:.3f}."
        ]
        if saved is not None:
            sentences.append(f"They match the starting ones with {saved:.1%} fewer counts.")
    elif gain.value == 0:
        sentences = [f"No settings beat the starting ones for the {observer}, so keep those."]
    else:
        sentences = [
            f"Keep the starting settings. On fresh realizations the best others change the "
            f"{observer}'s {merit} by {gain:+.3g}, which confirms no gain."
        ]
    if _figures(tuning.before, tuning.observer)["auc"].value > _TOO_EASY:
        sentences.append(
            f"The task is too easy for the settings to matter: the start has an area above "
            f"{_TOO_EASY}. Try a smaller or fainter lesion, or fewer counts."
        )
    return sentences


def _target(tuning: Tuning, counts: float) -> tuple[dict[str, Any], list[str]]:
    dose, needed, ceiling, sentences = tuning.for_target, None, None, []
    if dose is not None and dose.ratio is not None:
        needed = dose.ratio.map(lambda value: value * counts)
        sentences = [f"An area of {tuning.target_auc:g} needs {needed:,.0f} true counts."]
    elif dose is not None and dose.ceiling is not None:
        ceiling = _figures(dose.ceiling, tuning.observer)["auc"]
        sentences = [
            f"No counts reach an area of {tuning.target_auc:g}: the ceiling is {ceiling:.3f}."
        ]
    return _entry("counts_for_target", needed) | _entry("ceiling_auc", ceiling), sentences


def _notes(tuning: Tuning, options: str) -> list[str]:
    result, last = tuning.confirmation, tuning.best.passes(tuning.confirmation.task)[0]
    stand_in = " of the non-prewhitening observer" if tuning.observer == "search" else ""
    at = "" if tuning.profile_iteration is None else f" at iteration {tuning.profile_iteration}"
    notes = [
        *result.task.notes,
        f"To use them, give `jaxiq study` the same task and observer, and: {options}",
        f"'As good' loses under {MARGIN:.0%} with the other settings at their best. For the "
        f"continuous settings it is by the linearized SNR{stand_in}{at}.",
        "Counts are scaled by the time, so randoms keep their share. A model observer's area is "
        "optimistic: trust the share of the counts saved more than the counts for a target.",
    ]
    if not tuning.search.converged:
        notes.append("The gradient search had not converged, so better settings may exist.")
    if tuning.profile_iteration and last == tuning.start.passes(result.task)[0] > 1:
        notes.append("The best iteration is the last one tried, so more may do better.")
    if tuning.observer != "search" and not result.settings["internal_noise"]:
        notes.append(
            "A noiseless observer who knows the location hardly minds the settings. Before you "
            "change a protocol, try --internal-noise 1 and --search."
        )
    return notes + cautions(result)


def tuning_report(tuning: Tuning) -> Report:
    """All that `jaxiq tune` prints and saves."""
    result, task, observer = tuning.confirmation, tuning.confirmation.task, tuning.observer
    merit = "LROC area" if observer == "search" else "SNR"
    before, after = _settings(tuning.start, task), _settings(tuning.best, task)
    flags = (f"--{_FLAGS.get(k, k).replace('_', '-')} {value}" for k, value in after.items())
    options, ratio = " ".join(flags), tuning.equal_dose.ratio
    saved = None if ratio is None else ratio.map(lambda value: 1 - value)
    target, reached = _target(tuning, task.counts())
    record = {
        "task": {"description": task.description, "counts": task.counts()},
        "observer": observer,
        "ideal": {"snr": result.ceiling},
        "before": before | _figures(tuning.before, observer),
        "after": after | _figures(tuning.after, observer),
        "gain": tuning.gain,
        "gain_confirmed": tuning.best != tuning.start,
        "as_good": tuning.as_good,
        **_entry("dose_saved", saved),
        **target,
        "study_options": options,
        "converged": tuning.search.converged,
    }
    return Report(
        record,
        _table(tuning, before, after, f"{merit} [95%]"),
        " ".join([name_task(result), *_verdict(tuning, merit, saved), *reached]),
        _notes(tuning, options),
        {"tune.csv": result.rows(), "tune.png": functools.partial(plot_tuning, tuning)},
    )
