"""The one reader of CSV and Excel tables, as spreadsheets really save them."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path

import numpy as np

from ..records import InputError
from .numerals import decimal_marks, doubtful_mark, parse_number
from .sheets import Sheet, check_cells, is_workbook, read_text, read_workbook, split_text

MAX_COLUMNS = 2000
_HEADER_WITHIN = 100
SUMMARIES = {"total", "totals", "grandtotal", "sum", "mean", "average"}
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "-", "–", "—", "?", "."}


def name_key(name: str) -> str:
    """A name without its case, spaces and punctuation: "Activity (MBq)" is "activitymbq"."""
    return re.sub(r"[\W_]", "", label_key(name))


def label_key(label: str) -> str:
    """What the spellings of one label have in common."""
    return unicodedata.normalize("NFKC", label).casefold()


def _shown(cell: str) -> str:
    return repr(cell if len(cell) <= 40 else cell[:40] + "...")


@dataclass(frozen=True)
class Table:
    """Named columns of text. A column is asked for by its name in any case or punctuation.

    Attributes:
        source: the file, and the sheet, for messages.
        columns: the names, as the header spells them.
        cells: for each column, its (rows,) cells.
        rows: (rows,) the number that a spreadsheet shows beside each row.
        skipped: the numbers of the titles, comments and repeated headers that were passed over.
        separator: of a text file; "" for a workbook.
    """

    source: str
    columns: tuple[str, ...]
    cells: tuple[Sequence[str], ...]
    rows: Sequence[int]
    skipped: tuple[int, ...] = ()
    separator: str = ""

    def __len__(self) -> int:
        return len(self.rows)

    def where(self, index: int) -> str:
        """The file and row of the data row with this index, for a message."""
        return f"{self.source}, row {self.rows[index]}"

    def find(self, *names: str) -> str | None:
        """The header's spelling of the first of `names` that is a column, or None."""
        for name in names:
            found = [column for column in self.columns if column == name] or [
                column for column in self.columns if name_key(column) == name_key(name)
            ]
            if len(found) > 1:
                raise InputError(f"{self.source} has {len(found)} columns {name!r}. Rename one.")
            if found:
                return found[0]
        return None

    def require(self, *names: str) -> str:
        """As `find`, but a missing column is an error."""
        found = self.find(*names)
        if found is None:
            raise InputError(
                f"{self.source} has no column {names[0]!r}. "
                f"Its columns are {', '.join(map(_shown, self.columns[:30]))}."
            )
        return found

    def texts(self, column: str) -> Sequence[str]:
        """A column's (rows,) cells without surrounding spaces. Blank cells are ""."""
        return self.cells[self.columns.index(self.require(column))]

    def refuse(self, column: str, cell: str, problem: str) -> InputError:
        """An error that names the first row in which `column` holds `cell`."""
        where = self.where(self.texts(column).index(cell))
        if not cell:
            return InputError(f"{where}: {column!r} is blank. Fill it in, or delete the row.")
        return InputError(f"{where}: {column!r} is {_shown(cell)}, {problem}")

    def labels(self, column: str) -> np.ndarray:
        """A column of names, (rows,) strings, none blank.

        Spellings that differ only in case, spacing or a final ".0" become the first of them.
        """
        cells, first, spelling = self.texts(column), {}, {}
        for cell in dict.fromkeys(cells):
            if not cell or len(cell) > 200:
                raise self.refuse(column, cell, "but a name may have 200 characters.")
            name = " ".join(unicodedata.normalize("NFC", cell).split())
            name = re.sub(r"^(-?\d+)[.,]0{1,2}$", r"\1", name) if name[-1] == "0" else name
            spelling[cell] = first.setdefault(label_key(name), name)
        return np.array([spelling[cell] for cell in cells])

    def numbers(self, column: str, missing: bool = False) -> np.ndarray:
        """A column as (rows,) finite float64. Any other cell is an error that names its row.

        With `missing`, a cell that is blank, "NA" or a dash is NaN instead.
        """
        cells = self.texts(column)
        if self.separator in (",", "") and "_" not in "".join(cells):
            try:
                values = np.array(cells, np.float64)
                if np.isfinite(values).all():
                    return values
            except ValueError:
                pass
        distinct = dict.fromkeys(cells)
        marks, parsed = decimal_marks(distinct), {}
        for cell in distinct:
            if missing and cell.casefold() in _MISSING:
                parsed[cell] = np.nan
                continue
            mark = doubtful_mark(cell)
            parsed[cell] = parse_number(cell, mark and self._decimal(column, cell, mark, marks))
            if parsed[cell] is None:
                raise self.refuse(column, cell, "not a number. Correct it, or delete the row.")
        return np.array([parsed[cell] for cell in cells], np.float64)

    @cached_property
    def _marks(self) -> set[str]:
        return decimal_marks(cell for column in self.cells for cell in set(column))

    def _decimal(self, column: str, cell: str, mark: str, marks: set[str]) -> str:
        """The decimal mark for a doubtful cell: its column's, or else the one the table expects."""
        if len(marks) == 1:
            return next(iter(marks))
        usual = {","} if self.separator == ";" else {"."}
        if not marks and (self._marks or usual) == {mark}:
            return mark
        raise self.refuse(
            column,
            cell,
            f"where {mark!r} may mark decimals or thousands. "
            "Save the column without thousands separators, and any decimals to 4 places.",
        )

    def numeric_columns(self) -> list[str]:
        """The columns in which at least half of the filled cells are numbers."""
        names = []
        for name, cells in zip(self.columns, self.cells, strict=True):
            filled = [cell for cell in cells[:1000] if cell.casefold() not in _MISSING]
            if filled and 2 * sum(map(_is_number, filled)) >= len(filled):
                names.append(name)
        return names


def _is_number(cell: str) -> bool:
    return parse_number(cell.strip()) is not None


def _kinds(row: Iterable[str]) -> list[bool]:
    """Whether each filled cell is a number."""
    return [_is_number(cell) for cell in row if cell.strip()]


def _header(sheet: Sheet, expect: set[str]) -> tuple[int, int]:
    """The first row with the most expected names, then the most words; and how many it expects."""

    def merit(index: int) -> tuple[int, int]:
        row, kinds = sheet.rows[index], _kinds(sheet.rows[index])
        titled = len(row) == 1 < len(sheet.rows[-1])
        known = 0 if titled else len(expect & set(map(name_key, row)))
        # A label such as "abnormal" beside a number is data, though it could name a column.
        return known - any(kinds), kinds.count(False)

    best = max(range(min(len(sheet.rows), _HEADER_WITHIN)), key=merit)
    return best, merit(best)[0]


def _is_remark(row: Sequence[str], header: list[str]) -> bool:
    """A comment, a rule, or the header again."""
    first = row[0].strip()
    if first.startswith("#") and len(header) > 1 and not any(map(_is_number, row[1:])):
        return not "".join(row[len(header) - 1 :]).strip()
    if first.startswith(("--", "==")):
        return not "".join(row).strip("-= ")
    return first == header[0] and [cell.strip() for cell in row[: len(header)]] == header


def _check_ends(sheet: Sheet, start: int, table: Table) -> None:
    """Refuse data above the header, and a summary below the data."""
    usual = _kinds(sheet.rows[start + 1])
    for number, row in zip(sheet.numbers[:start], sheet.rows, strict=False):
        if any(usual) and _kinds(row) == usual and (len(usual) > 2 or all(usual)):
            raise InputError(
                f"{sheet.source}, row {number} looks like data, but the column names are in row "
                f"{sheet.numbers[start]}. Put the names above all data."
            )
    for column in table.cells:
        if name_key(column[-1]) in SUMMARIES and column.count(column[-1]) == 1:
            raise InputError(
                f"{table.where(-1)} is a summary ({_shown(column[-1])}), not data. Delete the row."
            )


def table_from_sheet(sheet: Sheet, expect: Iterable[str] = ()) -> Table:
    """Find a sheet's header, and take the rows below it as columns."""
    if not sheet.rows:
        raise InputError(f"{sheet.source} is empty. A table needs column names and rows of data.")
    start, _ = _header(sheet, set(map(name_key, expect)))
    header = [cell.strip() for cell in sheet.rows[start]]
    while not header[-1]:
        header.pop()
    kinds, nearby = _kinds(header), sheet.rows[max(start - 1, 0) : start + 2]
    if all(kinds) or (any(kinds) and list(map(_kinds, nearby)).count(kinds) > 1):
        raise InputError(f"{sheet.source} has no column names. Add them as its first row.")
    width, numbers, rows, skipped = len(header), [], [], sheet.numbers[:start]
    check_cells(sheet.source, width * len(sheet.rows))
    if width > MAX_COLUMNS:
        raise InputError(f"{sheet.source} has {width} columns; the limit is {MAX_COLUMNS}.")
    marks = "#", "--", "==", " ", header[0]
    for number, row in zip(sheet.numbers[start + 1 :], sheet.rows[start + 1 :], strict=True):
        if row[0].startswith(marks) and _is_remark(row, header):
            skipped.append(number)
            continue
        if len(row) > width and "".join(row[width:]).strip():
            raise InputError(
                f"{sheet.source}, row {number} has more cells than the {width} column names in row "
                f"{sheet.numbers[start]}. Name every column, and quote text or decimal commas "
                "that contain the separator."
            )
        numbers.append(number)
        rows.append(row if len(row) >= width else row + ("",) * (width - len(row)))
    if not rows:
        raise InputError(
            f"{sheet.source} has no data below the column names in row {sheet.numbers[start]}."
        )
    named = [index for index, name in enumerate(header) if name]
    columns = tuple(" ".join(header[index].lstrip("#").split()) or "#" for index in named)
    cells = tuple([row[index].strip() for row in rows] for index in named)
    table = Table(sheet.source, columns, cells, numbers, tuple(skipped), sheet.separator)
    _check_ends(sheet, start, table)
    return table


def choose_sheet(
    path: Path, sheets: dict[str, Sheet], name: str | None, expect: Iterable[str]
) -> Sheet:
    """The named sheet, or the only one that holds a table with the expected columns."""
    if name is None:
        keys = set(map(name_key, expect))
        filled = [title for title, sheet in sheets.items() if len(sheet.rows) > 1]
        matches = {title: _header(sheets[title], keys)[1] for title in filled}
        chosen = [title for title in filled if matches[title] == max(matches.values())]
        if len(chosen) > 1:
            chosen = [t for t in chosen if any(map(_is_number, sheets[t].rows[-1]))] or chosen
        chosen = chosen or list(sheets)[:1]
    else:
        chosen = [title for title in sheets if title.strip().casefold() == name.strip().casefold()]
    if len(chosen) != 1:
        problem = f"has no sheet {name!r}" if name else f"has {len(chosen)} sheets with a table"
        raise InputError(f"{path} {problem}. Name one of {', '.join(map(repr, chosen or sheets))}.")
    return sheets[chosen[0]]


def read_table(
    path: str | PathLike[str], *, expect: Iterable[str] = (), sheet: str | None = None
) -> Table:
    """Read a UTF-8 CSV file or an .xlsx workbook, of up to 256 MB, 30 million cells, 2,000 columns.

    Commas, semicolons, tabs and bars separate cells. Empty rows are ignored; titles above the
    header and comments are passed over, and listed in `skipped`.

    Args:
        path: the file.
        expect: names of columns that it may have, which help to find the header and the sheet.
        sheet: the worksheet, where several hold a table.
    """
    path, expect = Path(path), list(expect)
    if is_workbook(path):
        return table_from_sheet(choose_sheet(path, read_workbook(path), sheet, expect), expect)
    return table_from_sheet(split_text(read_text(path), str(path)), expect)
