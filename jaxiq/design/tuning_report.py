"""A tuning in words, a table and a figure."""

import functools
from typing import Any

from ..plots.study_figures import SETTING_NAMES, plot_tuning
from ..records import Estimate, Report
from ..roc.snr import auc_from_snr
from ..studies.findings import MARGIN
from ..studies.recipes import Recipe
from ..studies.study_report import OBSERVER_NAMES, cautions, name_task
from ..studies.task import Task
from .tuning import Tuning

_FLAGS = {"method": "reconstruction", "filter_fwhm_mm": "filter_mm"}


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


def _figures(merit: Estimate, observer: str) -> dict[str, Any]:
    if observer == "search":
        return {"snr": None, "auc": merit}
    return {"snr": merit, "auc": merit.map(auc_from_snr)}


def _table(tuning: Tuning, before: dict, after: dict, merit: str) -> list[dict[str, Any]]:
    rows = []
    for name in dict.fromkeys(["iterations", *tuning.profiles]):
        if name in after or name == "model_fwhm_mm":
            old, new = (part.get(name, part.get("resolution_model")) for part in (before, after))
            span = "{:g} to {:g}".format(*tuning.as_good[name]) if name in tuning.as_good else None
            rows.append(
                {"setting": SETTING_NAMES[name], "start": old, "best": new, "as good": span}
            )
    return [
        *rows,
        {"setting": merit, "start": f"{tuning.before:.3f}", "best": f"{tuning.after:.3f}"},
    ]


def tuning_report(tuning: Tuning) -> Report:
    """All that `jaxiq tune` prints and saves."""
    result, task = tuning.confirmation, tuning.confirmation.task
    observer, counts = result.settings["observer"], task.counts()
    merit = "LROC area" if observer == "search" else "SNR"
    before, after = _settings(tuning.start, task), _settings(tuning.best, task)
    flags = (f"--{_FLAGS.get(k, k).replace('_', '-')} {value}" for k, value in after.items())
    options, ratio = " ".join(flags), tuning.equal_dose.ratio
    saved = None if ratio is None else ratio.map(lambda value: 1 - value)
    sentences = [name_task(result)]
    if tuning.best == tuning.start:
        sentences.append(
            f"No settings were confirmed to beat the starting ones for the "
            f"{OBSERVER_NAMES[observer]}, so keep those."
        )
    else:
        sentences.append(
            f"On fresh realizations the best settings raise the {OBSERVER_NAMES[observer]}'s "
            f"{merit} by {tuning.gain:.3f}, to {tuning.after.value:.3f}."
        )
        if saved is not None:
            sentences.append(f"They match the starting ones with {saved:.1%} fewer counts.")
    needed = None
    if tuning.for_target is not None and tuning.for_target.ratio is not None:
        needed = tuning.for_target.ratio.map(lambda value: value * counts)
        sentences.append(f"An area of {tuning.target_auc:g} needs {needed:,.0f} true counts.")
    elif tuning.for_target is not None and tuning.for_target.ceiling is not None:
        ceiling = _figures(tuning.for_target.ceiling, observer)["auc"]
        sentences.append(
            f"No counts reach an area of {tuning.target_auc:g}: it levels off at {ceiling:.3f}."
        )
    notes = [
        *task.notes,
        f"To use them in `jaxiq study`: {options}",
        f"'As good' loses under {MARGIN:.0%} with the other settings at their best; but for the "
        "iterations, it is linearized. Counts are scaled by the time, so randoms keep their share.",
    ]
    if not tuning.search.converged:
        notes.append("The gradient search had not converged, so better settings may exist.")
    if observer != "search" and not result.settings["internal_noise"]:
        notes.append(
            "A noiseless observer who knows the location hardly minds the settings, and favours "
            "smoother images than people do. Before you change a protocol, try --internal-noise 1 "
            "and --search."
        )
    record = {
        "task": {"description": task.description, "counts": counts},
        "observer": observer,
        "ideal": {"snr": result.ceiling},
        "before": before | _figures(tuning.before, observer),
        "after": after | _figures(tuning.after, observer),
        "gain": tuning.gain,
        "as_good": tuning.as_good,
        "dose_saved": saved,
        "counts_for_target": needed,
        "study_options": options,
        "converged": tuning.search.converged,
    }
    files = {"tune.csv": result.rows(), "tune.png": functools.partial(plot_tuning, tuning)}
    table = _table(tuning, before, after, f"{merit} [95%]")
    return Report(record, table, " ".join(sentences + cautions(result)), notes, files)
