"""A study or a sweep in words, tables and figures."""

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..plots.study_figures import plot_quality, plot_study, plot_sweep
from ..records import Report
from ..roc.snr import auc_from_snr
from .findings import MARGIN, Choice, Setting, Study, Sweep

OBSERVER_NAMES = {
    "cho": "channelized Hotelling observer",
    "npw": "non-prewhitening observer",
    "pw": "prewhitening observer",
    "search": "searching observer",
    "cho-paper": "paper's channelized Hotelling observer",
}
_TOLD = ", who knows location and background,"
_TOO_EASY, _TOO_HARD = 0.99, 0.55


def ranges(iterations: Iterable[int | None]) -> str:
    """Whole numbers as text, such as "2-5, 9"."""
    numbers = [number for number in iterations if number is not None]
    runs = (list(run) for _, run in itertools.groupby(enumerate(numbers), lambda p: p[1] - p[0]))
    return ", ".join("-".join(dict.fromkeys([str(run[0][1]), str(run[-1][1])])) for run in runs)


def listed(settings: Sequence[Setting]) -> str:
    """Settings as text, such as "MLEM at iterations 2-5; FBP ramp"."""
    parts = []
    for name, group in itertools.groupby(settings, lambda setting: setting.reconstruction):
        text = ranges(setting.iteration for setting in group)
        plural = "" if text.isdigit() else "s"
        parts.append(f"{name} at iteration{plural} {text}" if text else name)
    return "; ".join(parts)


def name_task(study: Study) -> str:
    """The task in one sentence."""
    task = study.task
    place = "a known" if "search" not in study.observers else "an unknown"
    scene = "known" if task.background is None else "random"
    return (
        f"Task: detect {task.description} at {place} location on a {scene} background, "
        f"with {task.counts():,.0f} true counts."
    )


def main_observer(study: Study) -> str:
    """The observer by whom settings are chosen."""
    return "search" if "search" in study.observers else "cho"


def _verdict(study: Study, choice: Choice) -> list[str]:
    observer, area = main_observer(study), float(auc_from_snr(study.ceiling))
    told = "" if observer == "cho" and study.task.background is None else _TOLD
    merit = f"LROC area {choice.merit:.3f}"
    if observer == "cho":
        merit = f"SNR {choice.merit:.3f}, {choice.merit.value / study.ceiling:.0%} of that ceiling"
    sentences = [
        f"The ideal observer of the raw data{told} has SNR {study.ceiling:.3f} (AUC {area:.3f}).",
        f"The {OBSERVER_NAMES[observer]} does best with {listed([choice.best])}: {merit}.",
        f"As good, within {MARGIN:.0%}: {listed(choice.as_good)}.",
    ]
    if unsure := [one for one in choice.indistinguishable if one not in choice.as_good]:
        sentences.append(
            f"These realizations cannot tell it from {listed(unsure)}; more would narrow that."
        )
    return sentences


def _task_cautions(study: Study) -> list[str]:
    """Where the task or the range of iterations cannot settle the choice."""
    observer, sentences = main_observer(study), []
    name, iteration = study.choose(observer).best
    if iteration is not None and iteration == study.curves[name][observer].iterations[-1]:
        sentences.append("The best iteration is the last one tried, so more may do better.")
    areas = [curves[observer].auc.value.max() for curves in study.curves.values()]
    if min(areas) > _TOO_EASY:
        sentences.append(
            f"The task is too easy to separate anything: every reconstruction reaches an AUC "
            f"above {_TOO_EASY}. Try a smaller or fainter lesion, or fewer counts."
        )
    elif max(float(auc_from_snr(study.ceiling)), *areas) < _TOO_HARD:
        sentences.append("The task is too hard for the choice to matter: all are near guessing.")
    return sentences


def _differences(study: Study) -> list[dict[str, Any]]:
    """For each observer, each other reconstruction at its best less the best of all."""
    rows = []
    for observer in study.observers:
        best = study.choose(observer).best
        for name in study.curves:
            if name != best.reconstruction:
                own = study.choose(observer, [name]).best
                versus = {"versus": best.reconstruction, "versus_iteration": best.iteration}
                difference = {"difference": study.difference(own, best, observer)}
                rows.append({"observer": observer, **own._asdict(), **versus, **difference})
    return rows


def cautions(study: Study) -> list[str]:
    """Where the linearization fails, and where an SNR is not to be read as an AUC."""
    failing, above = [], []
    for name, curves in study.curves.items():
        linear = [curve for curve in curves.values() if curve.snr is not None]
        settings = [Setting(name, iteration) for iteration in linear[0].iterations]
        if linear[0].snr_linearized is not None:
            holds = np.array([curve.linearization_holds for curve in linear]).all(0)
            failing += [settings[k] for k in np.flatnonzero(~holds)]
        beyond = [curve.merit.value > study.ceiling for curve in linear]
        above += itertools.compress(settings, np.any(beyond, 0))
    sentences = []
    if failing:
        sentences.append(
            f"The linearized SNR disagrees with Monte Carlo for {listed(failing)}. "
            "Trust the Monte Carlo value."
        )
    if above:
        sentences.append(
            f"The SNR exceeds the ceiling for {listed(above)}. Those scores are far from "
            "Gaussian, so their SNR overstates detection: no AUC can pass the ceiling's."
        )
    return sentences


def _table(study: Study) -> list[dict[str, Any]]:
    rows = []
    for name, observer in itertools.product(study.curves, study.observers):
        choice, curve = study.choose(observer, [name]), study.curves[name][observer]
        figures = curve.row(curve.iterations.index(choice.best.iteration))
        snr, area, linearized = figures["snr"], figures["auc"], figures["snr_linearized"]
        rows.append(
            {
                "reconstruction": name,
                "observer": observer,
                "best at": choice.best.iteration,
                "as good": ranges(setting.iteration for setting in choice.as_good) or None,
                "SNR [95%]": None if snr is None else f"{snr:.3f}",
                "linearized": None if linearized is None else f"{linearized:.3f}",
                "AUC": f"{area if snr is None else area.value:.3f}",
            }
        )
    return rows


def _notes(study: Study) -> list[str]:
    names = "; ".join(f"{key}: {OBSERVER_NAMES[key]}" for key in study.observers)
    names = names.replace("; pw: prewhitening observer", "; pw: a lower bound on prewhitening")
    model = " RM: resolution model." if any("+RM" in name for name in study.curves) else ""
    ratio = study.settings["internal_noise"]
    noisy = " and ".join(key for key in study.observers if key not in ("pw", "cho-paper"))
    internal = [f"Only {noisy} have internal noise, at a variance ratio of {ratio:g}."]
    return [
        *study.task.notes,
        *(internal if ratio else []),
        f"{names}.{model}".replace(" observer", ""),
        f"{study.settings['realizations']:,} realizations a class. AUCs from SNRs assume Gaussian "
        "scores. A model observer is optimistic: compare settings by it, not with a human reader.",
    ]


def _choices(study: Study) -> list[dict[str, Any]]:
    choices = {observer: study.choose(observer) for observer in study.observers}
    return [
        {"observer": observer, **choice.best._asdict(), "merit": choice.merit}
        | {"as_good": [setting._asdict() for setting in choice.as_good]}
        | {"indistinguishable": [setting._asdict() for setting in choice.indistinguishable]}
        for observer, choice in choices.items()
    ]


def _summary(study: Study) -> dict[str, Any]:
    task, method = study.task, "the linear observer of the raw counts"
    return {
        "task": {
            "description": task.description,
            "counts": task.counts(),
            "image_shape": task.acquisition.system.shape,
            "data_shape": task.acquisition.system.data_shape,
            "spacing_mm": task.spacing_mm,
            **task.labels,
        },
        "ideal": {"snr": study.ceiling, "auc": auc_from_snr(study.ceiling), "method": method},
        "best": _choices(study),
        "differences": _differences(study),
    }


def study_report(study: Study) -> Report:
    """All that `jaxiq study` prints and saves."""
    observer, summary = main_observer(study), _summary(study)
    sentences = [name_task(study), *_verdict(study, study.choose(observer))]
    rivals = [row for row in summary["differences"] if row["observer"] == observer]
    if rivals:
        second = max(rivals, key=lambda row: row["difference"].value)
        sentences.append(
            f"At its own best, {second['reconstruction']} differs from it by "
            f"{second['difference']:+.3f}."
        )
    rows, quality = study.rows(), study.quality_rows()
    return Report(
        summary | {"results": rows, "quality": quality, "settings": study.settings},
        _table(study),
        " ".join(sentences + _task_cautions(study) + cautions(study)),
        _notes(study),
        {
            "study.csv": rows,
            "study.png": functools.partial(plot_study, study),
            "study-quality.csv": quality,
            "study-quality.png": functools.partial(plot_quality, study),
        },
    )


def _by_task(sentences: Sequence[Sequence[str]]) -> list[str]:
    """Each task's sentences once, with the tasks' numbers unless they hold for all."""
    merged = []
    for sentence in dict.fromkeys(itertools.chain(*sentences)):
        numbers = [number for number, own in enumerate(sentences, 1) if sentence in own]
        tasks = f"Task{'s' * (len(numbers) > 1)} {ranges(numbers)}: "
        merged.append(sentence if len(numbers) == len(sentences) else tasks + sentence)
    return merged


def sweep_report(sweep: Sweep) -> Report:
    """All that `jaxiq study` prints and saves for several tasks."""
    labels, first = sweep.labels(), sweep.studies[0]
    varied = [key for key in labels[0] if len({str(label.get(key)) for label in labels}) > 1]
    observer, table, quality, sentences = main_observer(first), [], [], []
    for label, one in zip(labels, sweep.studies, strict=True):
        choice = one.choose(observer)
        peers = dict.fromkeys(choice.as_good + choice.indistinguishable)
        order = list(one.curves)
        peers = sorted(peers, key=lambda s: (order.index(s.reconstruction), s.iteration or 0))
        table.append(
            {key: f"{label[key]:,.0f}" if key == "counts" else label.get(key) for key in varied}
            | {"ideal SNR": one.ceiling, "best": listed([choice.best])}
            | {f"{observer} [95%]": f"{choice.merit:.3f}", "its peers": listed(peers)}
        )
        quality += [label | row for row in one.quality_rows()]
        sentences.append(_task_cautions(one) + cautions(one))
    place = "an unknown" if observer == "search" else "a known"
    scene = "known" if first.task.background is None else "random"
    lesions = {one.task.description for one in sweep.studies}
    lesion = lesions.pop() if len(lesions) == 1 else "a lesion"
    conclusion = (
        f"Each task is to detect {lesion} at {place} location on a {scene} background. The table "
        f"gives the best setting for the {OBSERVER_NAMES[observer]}. Its peers lose less than "
        f"{MARGIN:.0%}, or cannot be told from it."
    )
    rows = sweep.rows()
    tasks = [_summary(one) for one in sweep.studies]
    return Report(
        {"tasks": tasks, "results": rows, "quality": quality, "settings": first.settings},
        table,
        " ".join([conclusion, *_by_task(sentences)]),
        _by_task([_notes(one) for one in sweep.studies]),
        {
            "study.csv": rows,
            "study.png": functools.partial(plot_sweep, sweep, observer),
            "study-quality.csv": quality,
        },
    )
