"""Ratings from a CSV or Excel table, an iMRMC file or a JAFROC workbook."""

import re
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path

import numpy as np

from ..records import InputError
from .numerals import parse_number
from .rating_formats import IMRMC_START, is_jafroc, join_truth_rows, read_imrmc, read_jafroc
from .sheets import is_workbook, read_text, read_workbook, split_text
from .tables import Table, choose_sheet, name_key, table_from_sheet

# A label column may also end in "id", "name", "no" or "number". The first name wins over the rest.
_NAMES = {
    "truth": "truth truthstate groundtruth goldstandard referencestandard label class status "
    "disease diseased diagnosis outcome signal signalpresent present abnormal ytrue",
    "rating": "rating ratings score scores confidence confidencescore confidencerating "
    "probability decisionvariable teststatistic yscore",
    "localized": "localized localised correctlocation correctlocalization correctlocalisation "
    "locationcorrect",
    "reader": "reader observer rater radiologist",
    "modality": "modality treatment test method condition protocol reconstruction algorithm dose",
    "patient": "patient subject cluster background",
    "case": "case image lesion region roi slice sample id",
}
_LABELS = ("reader", "modality", "patient", "case")
_PRESENT = (
    "true t yes y + present signal signalpresent positive pos abnormal diseased disease "
    "malignant cancer"
)
_ABSENT = (
    "false f no n absent noise signalabsent negative neg normal nondiseased healthy benign "
    "noncancer"
)
_MEANING: dict[str | float, bool] = {1.0: True, 0.0: False}
_MEANING |= {word: word in _PRESENT.split() for word in f"{_PRESENT} {_ABSENT}".split()}
_ROW_NUMBER = re.compile(r"(row)?(index|no|nr|number)|row|idx|x|")
_READER_COLUMN = re.compile(r"(reader|observer|rater|radiologist).+|(r|obs|rad)\d+")


class Ratings(dict[str, np.ndarray]):
    """Columns by name, each (rows,), as `roc.analyse_ratings` takes them.

    `notes` has a sentence for each choice made in reading the file.
    """

    def __init__(self, columns: Mapping[str, np.ndarray], notes: Sequence[str] = ()) -> None:
        super().__init__(columns)
        self.notes = list(notes)


def _spellings(role: str) -> list[list[str]]:
    endings = ("", "id", "name", "no", "number") if role in _LABELS else ("",)
    return [[name + ending for ending in endings] for name in _NAMES[role].split()]


def _roles(table: Table, named: Mapping[str, str], taken: Sequence[str]) -> dict[str, str]:
    """The column for each role: the one named, or else the one with a usual name."""
    roles = {role: table.require(name) for role, name in named.items() if name.lower() != "none"}
    for role in _NAMES:
        if role in named or (role == "rating" and taken):
            continue
        found = [table.find(*spellings) for spellings in _spellings(role)]
        free = [name for name in found if name and name not in (*roles.values(), *taken)]
        if len(free) > 1 and free[0] != found[0]:
            raise InputError(f"{table.source}: any of {free} could be the {role}. Use --{role}.")
        if free:
            roles[role] = free[0]
    used = [*roles.values(), *taken]
    if len(set(used)) < len(used):
        raise InputError(f"{table.source}: one column is named twice, among {used}.")
    return roles


def _row_numbers(table: Table, column: str) -> list[int]:
    """A column's values, if they are whole and it is named like row numbers."""
    if not (_ROW_NUMBER.fullmatch(name_key(column)) or column == "...1"):
        return []
    cells = table.cells[table.columns.index(column)]
    found = [re.fullmatch(r"([0-9]{1,18})(\.0)?", cell) for cell in cells]
    return [int(number[1]) for number in found if number] if all(found) else []


def _counts_rows(table: Table, column: str) -> bool:
    """Whether a column is the row numbers that pandas, R or a person put beside the data."""
    if name_key(column).startswith("unnamed"):
        return len(set(table.texts(column))) == len(table)
    return set(np.diff(_row_numbers(table, column)).tolist()) == {1}


def _markers(table: Table, others: Sequence[str]) -> list[str]:
    """The columns of numbers, if none of them could be row numbers, sorted or filtered."""
    markers = [name for name in table.numeric_columns() if name not in others]
    for name in markers if len(markers) > 1 else ():
        distinct = len(set(_row_numbers(table, name)))
        if name_key(name).startswith("unnamed") or 2 * distinct >= len(table):
            raise InputError(
                f"{table.source}: {name!r} could hold row numbers or ratings. Name the columns "
                "of ratings with --rating."
            )
    return markers


def _flags(
    table: Table, column: str, positive: str | None, needed: np.ndarray | None
) -> np.ndarray:
    """A column of yes and no. Only the `needed` rows must have one."""
    cells = np.array(table.texts(column) if positive is None else table.labels(column), object)
    chosen = cells if needed is None else cells[needed]
    meaning = dict.fromkeys(chosen)
    if positive is not None:
        matches = [cell for cell in meaning if cell.casefold() == positive.strip().casefold()]
        if not matches or len(meaning) > 2:
            raise InputError(
                f"{table.source}: {column!r} must hold {positive!r} and one other value; "
                f"it holds {list(meaning)[:8]}."
            )
        return cells == matches[0]
    for cell in meaning:
        number = parse_number(cell)
        meaning[cell] = _MEANING.get((name_key(cell) or cell) if number is None else number)
        if meaning[cell] is None:
            at = np.flatnonzero((cells == cell) & (True if needed is None else needed))[0]
            hint = " or name the signal-present value with --positive" if needed is None else ""
            raise InputError(
                f"{table.where(at)}: {column!r} is {repr(cell[:40]) if cell else 'blank'}. "
                f"Use 0 and 1, or no and yes{hint}."
            )
    return np.array([bool(meaning.get(cell)) for cell in cells])


def _spread_out(
    table: Table, columns: dict[str, np.ndarray], markers: list[str], notes: list[str]
) -> dict[str, np.ndarray]:
    """One row for each rating, from a column of ratings for each marker or reader."""
    are_readers = all(_READER_COLUMN.fullmatch(name_key(name)) for name in markers)
    role = "reader" if are_readers and "reader" not in columns else "modality"
    if role in columns or "localized" in columns:
        raise InputError(
            f"{table.source} has {markers} beside a modality or localization column. "
            "Name the one column of ratings with --rating."
        )
    notes.append(f"Each of the columns {', '.join(markers)} was taken as a {role}.")
    columns.setdefault("case", columns["row"])
    return {name: np.tile(column, len(markers)) for name, column in columns.items()} | {
        "rating": np.concatenate([table.numbers(name) for name in markers]),
        role: np.repeat(markers, len(table)),
    }


def _from_table(
    table: Table, named: Mapping[str, str], rating: Sequence[str], positive: str | None
) -> Ratings:
    markers = [table.require(name) for name in rating]
    roles = _roles(table, named, markers)
    if "rating" in roles:
        markers = [roles.pop("rating")]
    counters = [name for name in table.columns if _counts_rows(table, name)]
    markers = markers or _markers(table, [*roles.values(), *counters])
    listed = f"Its columns are {list(table.columns[:30])}."
    if "truth" not in roles:
        if len(markers) == 1 and {"reader", "case", "modality"} <= set(roles):
            joined = join_truth_rows(
                table, roles["reader"], roles["case"], roles["modality"], *markers
            )
            if joined:
                return Ratings(*joined)
        raise InputError(f"{table.source} has no truth column; name it with --truth. {listed}")
    if not markers:
        raise InputError(f"{table.source} has no rating column; name it with --rating. {listed}")
    unused = [name for name in table.columns if name not in (*roles.values(), *markers)]
    repeated = "reader" in roles or "modality" in roles
    if "case" not in roles and "patient" in roles and repeated:
        roles["case"] = roles.pop("patient")
    if not {"case", "patient"} & set(roles) and (
        repeated or (set(unused) - set(counters) and "case" not in named)
    ):
        # Rows that are secretly the same case would make every interval too narrow.
        remedy = "" if repeated else ", or pass --case none if each row is a different case"
        raise InputError(
            f"{table.source} has no case column; name it with --case{remedy}. {listed}"
        )
    notes = [f"Columns not used: {', '.join(unused)}."] if unused else []
    notes += [
        f"{name!r} was taken as the {role} column."
        for role, name in roles.items()
        if role not in named and name_key(name) not in _spellings(role)[0]
    ]
    if table.skipped:
        rows = ", ".join(map(str, table.skipped[:20])) + ", ..." * (len(table.skipped) > 20)
        notes.append(f"Titles or comments were passed over, in rows: {rows}.")
    columns = {role: table.labels(roles[role]) for role in _LABELS if role in roles}
    columns |= {"truth": _flags(table, roles["truth"], positive, None), "row": np.array(table.rows)}
    if "localized" in roles:
        columns["localized"] = _flags(table, roles["localized"], None, columns["truth"])
    if len(markers) > 1:
        return Ratings(_spread_out(table, columns, markers, notes), notes)
    if name_key(markers[0]) != "rating" and not rating:
        notes.append(f"{markers[0]!r} was taken as the rating column.")
    return Ratings(columns | {"rating": table.numbers(markers[0])}, notes)


def read_ratings(
    path: str | PathLike[str],
    *,
    columns: Mapping[str, str] | None = None,
    rating: str | Sequence[str] = (),
    positive: str | None = None,
    sheet: str | None = None,
) -> Ratings:
    """Read a table with a row for each rating or case, an iMRMC file, or a JAFROC ROC workbook.

    Args:
        path: the file. Its format is found from its contents.
        columns: the table's names for `truth`, `case`, `reader`, `modality`, `patient` and
            `localized`, where they are not usual ones. "none" says that there is no such column.
        rating: the column of ratings, or several to compare as markers. If there is no usual
            name, every other column of numbers is a marker.
        positive: the truth column's value for signal present, where it is not a usual one.
        sheet: the worksheet, where several hold a table.
    """
    path, named = Path(path), dict(columns or {})
    rating = [rating] if isinstance(rating, str) else list(rating)
    if not set(named) <= set(_NAMES) - {"rating"}:
        raise InputError(
            f"Columns can be named for {(*_LABELS, 'truth', 'localized')}; got {list(named)}."
        )
    expect = [name for role in _NAMES for names in _spellings(role) for name in names]
    expect += [*named.values(), *rating]
    if is_workbook(path):
        sheets = read_workbook(path)
        if sheet is not None or not is_jafroc(sheets):
            table = table_from_sheet(choose_sheet(path, sheets, sheet, expect), expect)
            return _from_table(table, named, rating, positive)
        ratings = Ratings(*read_jafroc(sheets))
    else:
        text = read_text(path)
        if not IMRMC_START.search(text):
            table = table_from_sheet(split_text(text, str(path)), expect)
            return _from_table(table, named, rating, positive)
        ratings = Ratings(*read_imrmc(text, str(path)))
    if named or rating or positive:
        raise InputError(f"{path} is an iMRMC or JAFROC file, whose columns are fixed. Name none.")
    return ratings
