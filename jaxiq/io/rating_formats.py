"""The two reader-study formats that keep the truth apart from the ratings: iMRMC and JAFROC."""

import re

import numpy as np

from ..records import InputError
from .sheets import Sheet, split_text
from .tables import Table, label_key, name_key, table_from_sheet

Columns = tuple[dict[str, np.ndarray], list[str]]

IMRMC_START = re.compile(r'^[ \t"]*BEGIN DATA\b[^\w\n]*$', re.IGNORECASE | re.MULTILINE)
_IMRMC_FIELDS = ("reader", "case", "modality", "score")
_JAFROC_RATINGS = ("FP_Rating", "NL_Rating", "TP_Rating", "LL_Rating", "Rating")


def _unrated(known: int, cases: np.ndarray) -> list[str]:
    count = known - len(np.unique(cases))
    return [f"{count} cases have a truth but no rating."] if count else []


def join_truth_rows(
    table: Table, reader: str, case: str, modality: str, score: str
) -> Columns | None:
    """Ratings from iMRMC's rows, in which reader −1 gives a case's truth. None if none does."""
    readers, cases, modalities = (table.labels(name) for name in (reader, case, modality))
    scores = table.numbers(score)
    is_truth = (readers == "-1") | (np.char.lower(readers) == "truth")
    is_truth |= np.char.lower(modalities) == "truth"
    truths: dict[str, int] = {}
    for at in np.flatnonzero(is_truth).tolist():
        if scores[at] not in (0, 1):
            raise InputError(f"{table.where(at)}: a truth must be 0 or 1; got {scores[at]:g}.")
        if scores[first := truths.setdefault(cases[at], at)] != scores[at]:
            raise InputError(
                f"{table.where(at)}: case {str(cases[at])!r} has two truths; the other is in row "
                f"{table.rows[first]}. Correct one."
            )
    if not truths:
        return None
    rated = np.flatnonzero(~is_truth)
    if not len(rated):
        raise InputError(f"{table.source} has truths but no ratings.")
    for at in rated.tolist():
        if cases[at] not in truths:
            name = str(cases[at])
            raise InputError(
                f"{table.where(at)}: case {name!r} has no truth. Add a row -1,{name},truth,0 or 1."
            )
    columns = {"reader": readers, "case": cases, "modality": modalities, "rating": scores}
    columns = {name: column[rated] for name, column in columns.items()}
    columns["truth"] = scores[[truths[name] for name in columns["case"]]] == 1
    return columns | {"row": np.array(table.rows)[rated]}, _unrated(len(truths), columns["case"])


def read_imrmc(text: str, source: str) -> Columns:
    """Free text with the study's sizes, "BEGIN DATA", and rows of reader, case, modality, score."""
    description, body = IMRMC_START.split(text, 1)
    sheet = split_text(body.removeprefix("\n"), source, description.count("\n") + 2)
    for number, row in zip(sheet.numbers, sheet.rows, strict=True):
        if len(row) < 4 or "".join(row[4:]).strip():
            raise InputError(
                f"{source}, row {number} has {len(row)} fields. "
                "An iMRMC row has 4: reader, case, modality and score."
            )
    cells = tuple([row[place].strip() for row in sheet.rows] for place in range(4))
    table = Table(source, _IMRMC_FIELDS, cells, sheet.numbers, (), sheet.separator)
    joined = join_truth_rows(table, *_IMRMC_FIELDS) if sheet.rows else None
    if joined is None:
        raise InputError(
            f"{source} has no truth rows. Add a row -1,CASE,truth,0 or 1 for each case."
        )
    columns, notes = joined
    found = {"NR": columns["reader"], "NM": columns["modality"]}
    if not notes:
        found |= {"N0": columns["case"][~columns["truth"]], "N1": columns["case"][columns["truth"]]}
    for key, stated in re.findall(r'(?im)^[ \t"]*(N[01RM]) *:[ \t,;]*([0-9]{1,9})\b', description):
        if key.upper() in found and (count := len(np.unique(found[key.upper()]))) != int(stated):
            raise InputError(
                f"{source} says {key}: {stated}, but its rows have {count}. "
                "If the file is complete, correct that line."
            )
    return joined


def _jafroc_sheets(sheets: dict[str, Sheet]) -> list[Sheet]:
    named = {name_key(title): sheet for title, sheet in sheets.items()}
    choices = (("truth",), ("fp", "nl"), ("tp", "ll"))
    found = [next((named[name] for name in names if name in named), None) for names in choices]
    return [sheet for sheet in found if sheet is not None]


def is_jafroc(sheets: dict[str, Sheet]) -> bool:
    """Whether the workbook has the sheets Truth, FP (or NL) and TP (or LL)."""
    return len(_jafroc_sheets(sheets)) == 3


def _not_roc(where: str, cause: str) -> InputError:
    return InputError(
        f"{where}: {cause}. Only ROC workbooks, with one rating for each reading of a case, can be "
        "read. For free-response data, make a table of each case's highest rating."
    )


def read_jafroc(sheets: dict[str, Sheet]) -> Columns:
    """An ROC workbook: Truth lists the cases, FP rates those with lesion 0, and TP the others."""
    expect = ("ReaderID", "ModalityID", "CaseID", "LesionID")
    truth, *rated = (table_from_sheet(sheet, expect) for sheet in _jafroc_sheets(sheets))
    paradigm = name_key(truth.texts("Paradigm")[0]) if truth.find("Paradigm") else ""
    if paradigm not in ("", "roc"):
        raise _not_roc(truth.where(0), f"the paradigm is {paradigm.upper()}")
    diseased: dict[str, bool] = {}
    for at, (case, lesion) in enumerate(
        zip(truth.labels("CaseID"), truth.numbers("LesionID"), strict=True)
    ):
        if diseased.setdefault(label_key(case), lesion != 0) != (lesion != 0):
            raise InputError(f"{truth.where(at)}: case {str(case)!r} has two truths. Correct one.")
    parts, spellings = [], {"reader": {}, "modality": {}, "case": {}}
    for table, present in zip(rated, (False, True), strict=True):
        part = {
            role: np.array([seen.setdefault(label_key(n), n) for n in table.labels(f"{role}ID")])
            for role, seen in spellings.items()
        }
        for at, case in enumerate(part["case"].tolist()):
            if label_key(case) not in diseased:
                raise InputError(f"{table.where(at)}: case {case!r} is not in the Truth sheet.")
            if diseased[label_key(case)] != present:
                kind = "without" if present else "with"
                raise _not_roc(table.where(at), f"case {case!r} is listed in Truth {kind} a lesion")
        sheet = "TP" if present else "FP"
        part["rating"] = table.numbers(table.require(*_JAFROC_RATINGS))
        part["truth"] = np.full(len(table), present)
        parts.append(part | {"row": np.array([f"{row} of {sheet}" for row in table.rows])})
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    crossed = len(spellings["reader"]) * len(spellings["modality"]) * len(diseased)
    if len(columns["case"]) < crossed and not paradigm:
        # In a free-response workbook, a missing row is a case that was read and left unmarked.
        raise _not_roc(
            truth.source,
            f"{crossed - len(columns['case'])} readings have no rating, and no Paradigm column "
            "says ROC to show that they were not read",
        )
    return columns, _unrated(len(diseased), columns["case"])
