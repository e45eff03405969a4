"""A table of ratings, checked and sorted into each reader's scores in each modality."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..records import InputError
from .influence import checked_flags, checked_labels, checked_scores

COLUMNS = ("rating", "truth", "case", "reader", "modality", "patient", "localized", "row")
MAX_MODALITIES, MAX_READINGS = 100, 4000


class Reading(NamedTuple):
    """One reader's scores in one modality. `units` number the cases, or their patients.

    `cases` has the absent ones first.
    """

    modality: int
    reader: int
    absent: np.ndarray
    present: np.ndarray
    localized: np.ndarray | None
    units: tuple[np.ndarray, np.ndarray]
    cases: np.ndarray


@dataclass(frozen=True)
class Layout:
    """Who read what. `index[modality, reader]` is a place in `readings`, or −1."""

    modalities: list[str]
    readers: list[str]
    readings: list[Reading]
    index: np.ndarray
    unit_count: int
    clustered: bool

    def of(self, modality: int) -> list[Reading]:
        return [self.readings[place] for place in self.index[modality] if place >= 0]

    def design(self) -> str:
        """The design's usual name."""
        read = self.index >= 0
        sets = {}
        kind = np.full(read.shape, -1)
        kind[read] = [sets.setdefault(np.sort(r.cases).tobytes(), len(sets)) for r in self.readings]
        same_for_readers = all(len(set(row[row >= 0])) == 1 for row in kind)
        if not read.all():
            sharing = "separate" if (read.sum(0) == 1).all() else "partly shared"
            return f"{sharing} readers, {'the same' if len(sets) == 1 else 'different'} cases"
        if len(sets) == 1:
            return "fully crossed"
        if same_for_readers:
            return "the same readers, different cases"
        listed = sum(len(key) for key in sets) // self.readings[0].cases.itemsize
        overlap = listed > len(np.unique(np.concatenate([r.cases for r in self.readings])))
        return "split-plot or incomplete" if overlap else "split-plot"


def _natural(name: str) -> tuple[list[Any], str]:
    parts = re.split(r"([0-9]{1,15}(?:\.[0-9]+)?)", name.casefold())
    return [float(part) if odd % 2 else part for odd, part in enumerate(parts)], name


def _named(labels: np.ndarray) -> tuple[list[str], np.ndarray]:
    """The distinct labels, with 2 before 10 whatever the rows' order, and each row's place."""
    distinct, codes = np.unique(labels, return_inverse=True)
    names = [str(label) for label in distinct]
    order = sorted(range(len(names)), key=lambda place: _natural(names[place]))
    return [names[place] for place in order], np.argsort(order)[codes]


def _codes(*columns: np.ndarray) -> np.ndarray:
    """An integer from 0 for each distinct combination of the columns."""
    codes = np.unique(columns[0], return_inverse=True)[1]
    for column in columns[1:]:
        codes = _codes(codes * len(codes) + _codes(column))
    return codes


def _first_of(codes: np.ndarray) -> np.ndarray:
    """For each row, the first row that has its code."""
    _, first, inverse = np.unique(codes, return_index=True, return_inverse=True)
    return first[inverse]


def _columns(ratings: Mapping[str, ArrayLike]) -> dict[str, np.ndarray]:
    names = list(ratings.keys())
    if not {"rating", "truth"} <= set(names) <= set(COLUMNS):
        raise InputError(
            f"Ratings need the columns 'rating' and 'truth', and may have {COLUMNS[2:]}; "
            f"got {names}."
        )
    if "case" not in names and {"reader", "modality"} & set(names):
        raise InputError("Ratings by reader or modality need a 'case' column to match them up.")
    rating = checked_scores(ratings["rating"], "rating", least=1)
    columns = {name: checked_labels(ratings[name], name) for name in names} | {"rating": rating}
    for name, column in columns.items():
        if column.shape != rating.shape:
            raise InputError(f"There are {len(rating)} ratings, but {name!r} has {column.shape}.")
        if name in ("truth", "localized"):
            columns[name] = checked_flags(column, len(rating), name)
        elif column.dtype == object:
            columns[name] = column.astype(str)
    return columns


def _cases(columns: dict[str, np.ndarray], reading: np.ndarray) -> np.ndarray:
    """Each row's case, once no case is read twice or has two truths or two patients."""
    count = len(reading)
    if "case" not in columns:
        return np.arange(count)
    label, patient = columns["case"], columns.get("patient")
    case = _codes(label)
    if patient is not None and len(np.unique(reading * count + case)) < count:
        case = _codes(case, patient)  # The cases are numbered within each patient.

    def rows(first: np.ndarray, clash: np.ndarray) -> tuple[int, str]:
        later = int(clash.argmax())
        row = columns.get("row", np.arange(count))
        return later, f"rows {row[first[later]]} and {row[later]}"

    first = _first_of(case)
    for name, remedy in (("truth", "truths"), ("patient", "patients")):
        if name in columns and (clash := columns[name] != columns[name][first]).any():
            at, where = rows(first, clash)
            raise InputError(
                f"Case {str(label[at])!r} has two {remedy}, in {where}. "
                "Correct one, or give different cases different names."
            )
    first = _first_of(reading * count + case)
    if (clash := first != np.arange(count)).any():
        at, where = rows(first, clash)
        by = "".join(
            f" {word} {name} {str(columns[name][at])!r}"
            for word, name in (("by", "reader"), ("in", "modality"))
            if name in columns
        )
        raise InputError(
            f"Case {str(label[at])!r} is rated twice{by}, in {where}. Delete the duplicate, "
            "or name the reader or modality column that tells them apart."
        )
    return case


def _set_apart(
    modalities: list[str], modality: np.ndarray, reader: np.ndarray, chosen: dict[str, int]
) -> tuple[list[str], np.ndarray]:
    """Give each chosen reader modalities of its own."""
    alone = len(modalities) == 1
    labels = np.array(["readers"] if alone else modalities, object)[modality]
    for name, place in chosen.items():
        own = reader == place
        labels[own] = f"standalone {name}" if alone else labels[own] + f", standalone {name}"
    return _named(labels.astype(str))


def find_label(name: object, names: list[str], kind: str) -> int:
    """The place of a reader or modality that the user named, in any letter case."""
    text = str(name).strip()
    for wanted, among in ((text, names), (text.casefold(), [n.casefold() for n in names])):
        if wanted in among:
            return among.index(wanted)
    raise InputError(f"There is no {kind} {text!r}. Choose from {names[:30]}.")


def lay_out(ratings: Mapping[str, ArrayLike], standalone: Sequence[object] = ()) -> Layout:
    """Check the columns, and split them by modality and reader."""
    columns = _columns(ratings)
    rating, truth, localized = columns["rating"], columns["truth"], columns.get("localized")
    nobody = np.zeros(len(rating), int)
    readers, reader = _named(columns["reader"]) if "reader" in columns else (["1"], nobody)
    names, modality = _named(columns["modality"]) if "modality" in columns else (["all"], nobody)
    if truth.all() or not truth.any():
        kind = "present" if truth[0] else "absent"
        raise InputError(
            f"The ratings have one class only: every case is signal-{kind}. "
            "An ROC curve needs cases of both."
        )
    if standalone:
        standalone = [standalone] if isinstance(standalone, str) else standalone
        places = [find_label(name, readers, "reader") for name in standalone]
        names, modality = _set_apart(names, modality, reader, {readers[p]: p for p in places})
    pairs, reading = np.unique(modality * len(readers) + reader, return_inverse=True)
    if len(names) > MAX_MODALITIES or len(pairs) > MAX_READINGS:
        raise InputError(
            f"There are {len(names)} modalities and {len(readers)} readers; the limits are "
            f"{MAX_MODALITIES} modalities and {MAX_READINGS} pairs of them. Check those columns."
        )
    case = _cases(columns, reading)
    unit = _codes(columns["patient"]) if "patient" in columns else case
    clustered = bool(unit.max() < case.max())
    index, readings = np.full((len(names), len(readers)), -1), []
    index.flat[pairs] = np.arange(len(pairs))
    order = np.argsort(reading, stable=True)
    for pair, rows in zip(pairs, np.split(order, np.bincount(reading).cumsum()[:-1]), strict=True):
        (i, j), x, y = divmod(int(pair), len(readers)), rows[~truth[rows]], rows[truth[rows]]
        sizes = [len(np.unique(unit[each])) if clustered else len(each) for each in (x, y)]
        if min(sizes) < 2:
            who = f"Reader {readers[j]!r}" if "reader" in columns else "The table"
            where = f" in modality {names[i]!r}" if "modality" in columns else ""
            raise InputError(
                f"{who} has {sizes[0]} signal-absent and {sizes[1]} signal-present "
                f"{'patients' if clustered else 'cases'}{where}. At least 2 of each class are "
                "needed: add them, or remove those rows."
            )
        found = None if localized is None else localized[y]
        readings.append(
            Reading(i, j, rating[x], rating[y], found, (unit[x], unit[y]), case[np.append(x, y)])
        )
    return Layout(names, readers, readings, index, int(unit.max()) + 1, clustered)
