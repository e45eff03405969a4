"""From a table of ratings to a report that a paper could quote."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..plots.curves import roc_figure
from ..records import Estimate, InputError, Report
from ..roc.binormal import REFITS_UP_TO, fit_binormal
from ..roc.inference import critical_value, quote_p
from ..roc.layout import lay_out
from ..roc.readers import ModalityDifference, RatingsAnalysis, analyse_ratings
from ..roc.sizing import cases_needed

_PLANNED_READERS = (3, 4, 5, 6, 8, 10, 15, 20)
_MOST_QUOTED = 6


@dataclass(frozen=True)
class _Wording:
    """The figure of merit's key in records and its name in sentences, and the test's settings."""

    key: str
    name: str
    level: float
    margin: float | None

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "_Wording":
        merit, lroc = options.get("merit", "auc"), options.get("lroc", False)
        area, limit = "LROC area" if lroc else "AUC", options.get("max_false_positive")
        if merit in ("sensitivity", "specificity"):
            name = f"{'localized ' * lroc}{merit} at the threshold {options['threshold']:g}"
        elif merit == "partial_auc":
            name = f"partial {area} up to a false-positive fraction of {limit:g}"
        else:
            name = "binormal AUC" if merit == "binormal_auc" else area
        return cls("lroc_" * lroc + merit, name, options.get("level", 0.95), options.get("margin"))

    def quote(self, estimate: Estimate, closing: str = "") -> str:
        interval = f"{estimate.low:{_digits(estimate)}} to {estimate.high:{_digits(estimate)}}"
        return (
            f"{estimate.value:{_digits(estimate)}} ({100 * self.level:g}% CI {interval}{closing})"
        )


def _digits(estimate: Estimate) -> str:
    """Three decimals, or enough to show the interval's width and which side of 0 it ends on."""
    sizes = [abs(estimate.low) * 2, abs(estimate.high) * 2, (estimate.high - estimate.low) / 10]
    return f".{np.clip(-np.floor(np.log10(min(filter(None, sizes), default=1))), 3, 6):.0f}f"


def _verdict(difference: ModalityDifference, words: _Wording, adjusted: bool) -> str:
    test, alpha = difference.comparison, 1 - words.level
    new, old, holm = repr(difference.new), repr(difference.reference), "Holm-adjusted " * adjusted
    quoted = words.quote(test.difference, f"; {holm}{quote_p(difference.p_adjusted, alpha)}")
    if difference.p_adjusted < alpha:
        side = "higher" if test.difference.value > 0 else "lower"
        text = f"It was {side} with {new} than with {old}: the difference was {quoted}."
    else:
        text = f"The difference, {new} less {old}, was {quoted}, which is not significant."
    if (p := difference.p_noninferior_adjusted) is not None:
        shown = "was non-inferior" if p < alpha / 2 else "was not shown to be non-inferior"
        text += (
            f" Modality {new} {shown} to {old} with a margin of {words.margin:g} "
            f"(one-sided {holm}{quote_p(p, alpha / 2)}, tested at {alpha / 2:.3g})."
        )
    return text


def _conclusion(analysis: RatingsAnalysis, words: _Wording) -> str:
    modalities, differences, test = analysis.modalities, analysis.differences, analysis.test
    readers = len({name for each in modalities if len(each.readers) > 1 for name in each.readers})
    who = f"{readers} readers and " if readers > 1 else ""
    patients = f" from {analysis.patients} patients" if analysis.patients else ""
    values = [
        words.quote(each.estimate) + (f" with {each.name!r}" if test else "")
        for each in modalities[:_MOST_QUOTED]
    ]
    values += ["as tabulated with the others"] * (len(modalities) > _MOST_QUOTED)
    listed = " and ".join(filter(None, [", ".join(values[:-1]), values[-1]]))
    sentences = [
        f"With {who}{analysis.cases[0]} signal-absent and {analysis.cases[1]} signal-present cases"
        f"{patients} ({analysis.method}), the {'reader-averaged ' * (readers > 1)}{words.name} "
        f"was {listed}."
    ]
    if test and test.df1 > 1:
        statistic = f"F({test.df1}, {test.df2:.1f}) = {test.f:.2f}"
        if np.isinf(test.df2):
            statistic = f"chi-squared({test.df1}) = {test.f * test.df1:.2f}"
        sentences.append(
            f"The test that all {len(modalities)} are equal gave {statistic}, "
            f"{quote_p(test.p, 1 - words.level)}."
        )
    if len(differences) <= 3 or words.margin is not None:
        sentences += [_verdict(each, words, len(differences) > 1) for each in differences]
    return " ".join(sentences)


def _notes(analysis: RatingsAnalysis, words: _Wording) -> list[str]:
    notes, differences = [], analysis.differences
    if analysis.design != "fully crossed":
        notes.append(f"The design was analysed as: {analysis.design}.")
    if words.margin is None and any(each.p_adjusted >= 1 - words.level for each in differences):
        notes.append(
            "A difference that is not significant does not show that two are as good. "
            "For that, give a reference and a margin."
        )
    if len(differences) > 1:
        notes.append("Each interval holds alone; only the adjusted p allows for the other pairs.")
    for modality in analysis.modalities:
        subject = f"The {words.name}" + f" of {modality.name!r}" * bool(differences)
        if words.key == "auc" and modality.estimate.high < 0.5:
            notes.append(
                f"{subject} is below chance. Higher ratings are taken to mean signal "
                "present; if they mean the opposite, reverse them."
            )
        if (found := modality.estimate).method.endswith("interval"):
            half = critical_value(found.level, modality.degrees_of_freedom) * found.standard_error
            usual = f"{found.value - half:.3f} to {found.value + half:.3f}"
            notes.append(
                f"{subject} rests on few errors or cases, so it has a score interval. The "
                f"symmetric one that other programs give is {usual}."
            )
    if any("no variance" in each.comparison.difference.method for each in differences):
        notes.append("A difference showed no variance, so its error comes from the two intervals.")
    return notes


def _binormal_fits(ratings: Mapping[str, ArrayLike], options: Mapping[str, Any]) -> list[dict]:
    layout, rows = lay_out(ratings, options.get("standalone", ())), []
    for reading in layout.readings:
        fit = fit_binormal(reading.absent, reading.present, level=options.get("level", 0.95))
        names = {
            "modality": layout.modalities[reading.modality],
            "reader": layout.readers[reading.reader],
        }
        # The fit's own errors take the cases as independent.
        parts = {
            name: part.value if part and layout.clustered else part
            for name, part in (("a", fit.a), ("b", fit.b), ("auc", fit.auc))
        }
        rows.append(names | parts | {"degenerate": fit.degenerate})
    return rows


def _plan(
    analysis: RatingsAnalysis, words: _Wording, power: float, difference: float | None
) -> tuple[list[dict], str]:
    if difference is None and words.margin is None:
        raise InputError("To size a study, give the true difference to detect, or a margin.")
    pilot = analysis.differences[0].pilot if len(analysis.differences) == 1 else None
    if pilot is None:
        raise InputError(
            "To size a study, the pilot needs just 2 modalities, the same readers in both, "
            "and cases that are not fixed."
        )
    settings = {"difference": difference or 0.0, "margin": words.margin, "level": words.level}
    rows = [
        {"readers": count, "cases": cases_needed(pilot, readers=count, power=power, **settings)}
        for count in ((pilot.readers,) if pilot.between_readers is None else _PLANNED_READERS)
    ]
    unit = "patients" if analysis.patients else "cases"
    sizes = [
        f"{row['cases']} {unit}" + f" with {row['readers']} readers" * (row["readers"] > 1)
        for row in rows
        if row["cases"]
    ]
    short = [row["readers"] for row in rows if not row["cases"]]
    limit = f" With {short[-1]} readers no number of cases is enough." if short and sizes else ""
    aim = "a difference" if words.margin is None else "non-inferiority"
    return rows, (
        f" If the true difference is {difference or 0:g} and this pilot's variances and mix of "
        f"cases hold, {100 * power:g}% power to show {aim} needs "
        f"{', or '.join(sizes) or 'more readers or cases than were tried'}.{limit}"
    )


def _difference_row(difference: ModalityDifference) -> dict[str, Any]:
    row = {"new": difference.new, "reference": difference.reference} | vars(difference.comparison)
    return row | {key: getattr(difference, key) for key in ("p_adjusted", "p_noninferior_adjusted")}


def _table(modalities: list[dict], keys: list[str], analysis: RatingsAnalysis) -> list[dict]:
    def shown(estimate: Estimate) -> str:
        return format(estimate, _digits(estimate))

    rows = [
        {"modality": row["name"]} | {key: shown(row[key]) for key in keys} for row in modalities
    ]
    for each in analysis.differences:
        row = {"modality": f"{each.new} - {each.reference}"}
        row |= {keys[0]: shown(each.comparison.difference), "p": each.comparison.p}
        rows.append(
            row | ({"p adjusted": each.p_adjusted} if len(analysis.differences) > 1 else {})
        )
    return rows


def report_ratings(
    ratings: Mapping[str, ArrayLike],
    *,
    power: float | None = None,
    difference: float | None = None,
    notes: Sequence[str] = (),
    **options: Any,
) -> Report:
    """The tables, figure and sentences of `jaxiq roc`.

    Args:
        ratings: (rows,) columns by name, as `roc.analyse_ratings` takes them.
        power: if given, size a study with this power, taking the ratings as its pilot.
        difference: the true difference to size it for, new less reference; 0 with a margin.
        notes: sentences to put before the analysis's own.
        options: those of `roc.analyse_ratings`.
    """
    analysis, words = analyse_ratings(ratings, **options), _Wording.of(options)
    analyses = {words.key: analysis}
    common = {
        k: v for k, v in options.items() if k in ("covariance", "fixed", "standalone", "level")
    }
    for key in ("auc", "lroc_auc") if "localized" in ratings else ("auc",):
        if key not in analyses:
            analyses[key] = analyse_ratings(ratings, lroc=key != "auc", **common)
    modalities, readers = [], []
    for place, modality in enumerate(analysis.modalities):
        each = {key: other.modalities[place] for key, other in analyses.items()}
        modalities.append(
            {"name": modality.name}
            | {key: other.estimate for key, other in each.items()}
            | {"degrees_of_freedom": modality.degrees_of_freedom, "readers": len(modality.readers)}
            | {"absent_cases": modality.cases[0], "present_cases": modality.cases[1]}
        )
        readers += [
            {"modality": modality.name, "reader": name}
            | {key: other.readers[name] for key, other in each.items()}
            for name in modality.readers
        ]
    tables = {"modalities": modalities, "readers": readers}
    tables["differences"] = [_difference_row(each) for each in analysis.differences]
    conclusion, notes = _conclusion(analysis, words), [*notes, *_notes(analysis, words)]
    if words.key == "binormal_auc":
        tables["binormal"] = _binormal_fits(ratings, options)
        notes += [
            f"The binormal fit of reader {row['reader']!r} in {row['modality']!r} is degenerate."
            for row in tables["binormal"]
            if row["degenerate"]
        ]
        if len(np.unique(ratings["rating"])) > REFITS_UP_TO:
            notes.append(
                f"Past {REFITS_UP_TO} runs of scores, the jackknife's refits are linearized."
            )
    if power is not None or difference is not None:
        tables["sizing"], plan = _plan(analysis, words, 0.8 if power is None else power, difference)
        conclusion += plan
    curves = {m.name: (m.curve.false_positive, m.curve.true_positive) for m in analysis.modalities}

    def figure() -> Any:
        return roc_figure(
            curves,
            {each.name: each.estimate for each in analysis.modalities},
            {f"{d.new} − {d.reference}": d.comparison.difference for d in analysis.differences},
            merit=words.name.split(" up to")[0].split(" at the")[0],
            margin=words.margin,
            lroc=words.key.startswith("lroc"),
        )

    points = [
        {"modality": name, "false_positive": x[at], "true_positive": y[at]}
        for name, (x, y) in curves.items()
        for at in np.linspace(0, len(x) - 1, min(len(x), 5000)).round().astype(int)
    ]
    fields = ("test", "design", "method", "patients", "variance_components")
    record = {"merit": words.key, **tables, **{name: getattr(analysis, name) for name in fields}}
    files = {f"{name}.csv": rows for name, rows in (tables | {"curves": points}).items() if rows}
    table = _table(modalities, list(analyses), analysis)
    return Report(record, table, conclusion, notes, {**files, "roc.png": figure})
