"""Samples from CSV files, as spreadsheets and loggers write them."""

from __future__ import annotations

import csv
import itertools
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from tensorferry import text
from tensorferry.data.arrays import Spool, StoredArray, reading
from tensorferry.data.columns import ArrayPart
from tensorferry.data.recordings import chosen_columns, recording_part, steps_of
from tensorferry.data.slots import Slot
from tensorferry.errors import TensorferryError

SUFFIXES = frozenset({".csv", ".tsv", ".txt"})
_COMMENT = re.compile(r"\s*(//|#(?!N/A|[A-Z/0]+[!?]))")
"""A spreadsheet's error, such as #DIV/0!, is a cell."""
_LINES_SNIFFED = 200
_ROWS_AT_A_TIME = 256
_MOST_COLUMNS_NAMED = 12
_NUMBER = re.compile(r"[-+]?(?:(?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d+)?|nan|inf(?:inity)?)", re.IGNORECASE)
_GROUPED_OR_DECIMAL = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_DECORATED_NUMBER = re.compile(r"(?!\d+[./]\d+[./]\d+\b)[-+($€£¥ ]*\d[\d.,' \xa0]*[-%)$€£¥ ]*")
"""Such as (3), 5% or 1 000, but no date."""
_LABEL = re.compile(r"labels?|class|target", re.IGNORECASE)
_BOOKKEEPING = re.compile(r"|#|id|index|unnamed: 0|t|date|(?:date ?)?time(?: ?stamp)?(?:[ _(\[].*)?", re.IGNORECASE)
_SUMMARY = re.compile(r"(?:grand |sub)?totals?:?|sum|mean|average", re.IGNORECASE)


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    """Those that are no comments, with their numbers."""
    with reading(path):
        content = text.decode(path.read_bytes())
    for number, line in enumerate(re.finditer(r"^.*$", content, re.MULTILINE), 1):
        if not _COMMENT.match(line[0]):
            yield number, line[0].replace("\N{MINUS SIGN}", "-").rstrip("\x1a")


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        cells = line.split() if delimiter == " " else next(csv.reader([line], delimiter=delimiter), [])
    except csv.Error:
        cells = [line]
    cells = [cell.strip().strip("\"'") for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _pattern(cells: Sequence[str]) -> tuple[bool, ...]:
    return tuple(bool(_NUMBER.fullmatch(cell)) for cell in cells)


class Table:
    """The layout of a file, from its first lines: the delimiter, the header, and which columns hold numbers."""

    def __init__(self, path: Path) -> None:
        self.path = path
        head = list(itertools.islice(_lines(path), _LINES_SNIFFED))
        self.delimiter = max(";\t|, ", key=lambda delimiter: self._score(head, delimiter))
        rows = [(number, cells) for number, line in head if (cells := _cells(line, self.delimiter))]
        patterns = Counter(pattern for _, cells in reversed(rows) if any(pattern := _pattern(cells)))
        if not patterns:
            raise TensorferryError(f"{path} holds no rows of numbers")
        self.is_number = patterns.most_common(1)[0][0]
        width = len(self.is_number)
        first = next(place for place, (_, cells) in enumerate(rows) if self._is_data(cells))
        numbering = [cell for cell in rows[first][1] if cell]
        is_numbering = len(numbering) > 2 and numbering == [str(n) for n in range(len(numbering))]
        has_names = any(len(cells) >= width for _, cells in rows[:first])
        if is_numbering and not has_names and len(rows) > first + 1:
            first += 1  # The header that pandas gives columns without names.
        self.start = rows[first][0]
        self.headings = [cells for _, cells in rows[:first]]
        self.names = next((cells[:width] for cells in self.headings if len(cells) >= width), None)
        self._marks: dict[str, str] = {}

    @staticmethod
    def _score(head: list[tuple[int, str]], delimiter: str) -> tuple[bool, int]:
        """A comma may be a decimal mark, so any other delimiter that yields several numbers goes before it."""
        counts = [sum(_pattern(cells)) for _, line in head if len(cells := _cells(line, delimiter)) > 1]
        return delimiter not in ", " and 2 * sum(map(bool, counts)) >= len(counts) > 0, sum(counts)

    def _is_data(self, cells: list[str]) -> bool:
        """A row with a bad or missing cell is data too, and is refused later."""
        found = sum(ours and theirs for ours, theirs in zip(self.is_number, _pattern(cells), strict=False))
        return 2 * found > sum(self.is_number) or (found > 0 and len(cells) == len(self.is_number))

    def named(self, pattern: re.Pattern[str]) -> list[int]:
        return [place for place, name in enumerate(self.names or ()) if pattern.fullmatch(name)]

    def title(self, place: int) -> str:
        return f"'{self.names[place]}'" if self.names and self.names[place] else str(place + 1)

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        for number, line in _lines(self.path):
            cells = _cells(line, self.delimiter)
            if number < self.start or not cells or cells in self.headings:
                continue
            if _SUMMARY.fullmatch(cells[0]):
                raise TensorferryError(f"line {number} of {self.path} is a summary, not a sample", hint="remove it")
            if len(cells) != len(self.is_number):
                raise TensorferryError(
                    f"line {number} of {self.path} has {len(cells)} cells, where the others have {len(self.is_number)}"
                )
            yield number, cells

    def require_text(self, cell: str, line: int, place: int) -> None:
        """A column of measurements must not be left out because most of them are spelled in an unusual way."""
        if _NUMBER.fullmatch(cell) or _DECORATED_NUMBER.fullmatch(cell):
            raise TensorferryError(
                f"line {line} of {self.path} has '{cell}' in column {self.title(place)}, "
                "which is otherwise no column of plain numbers",
                hint="write every number as digits with a sign, or remove the column",
            )

    def number(self, cell: str, line: int, place: int) -> float:
        if not _NUMBER.fullmatch(cell) or not math.isfinite(value := float(cell.replace(",", "."))):
            found = f"'{cell}', which is no finite number" if cell else "nothing"
            raise TensorferryError(f"line {line} of {self.path} has {found} in column {self.title(place)}")
        if "." in cell or "," in cell:
            mark = "." if "." in cell else "either" if _GROUPED_OR_DECIMAL.fullmatch(cell) else ","
            self._marks.setdefault(mark, f"'{cell}' in line {line}")
        return value

    def check_marks(self) -> None:
        """A mark that may group thousands is never guessed at."""
        comma = self._marks.get(",") or self._marks.get("either")
        hint = "save it without thousands separators, with one decimal mark"
        if comma and "." in self._marks:
            raise TensorferryError(f"{self.path} has both {comma} and {self._marks['.']}", hint=hint)
        if comma and "," not in self._marks and self.delimiter != ";":
            raise TensorferryError(f"the comma of {comma} of {self.path} may be decimal or group thousands", hint=hint)


def table_part(
    path: Path, slot: Slot, spool: Spool, label: int | None, notes: list[str]
) -> tuple[ArrayPart, list[str]]:
    """The samples, and the names of their classes. A sample is one row, or as many rows as the model has steps."""
    table, columns = Table(path), slot.options.columns
    labelled = table.named(_LABEL)[:1]
    numeric = [place for place, is_number in enumerate(table.is_number) if is_number and place not in labelled]
    measured = [place for place in numeric if place not in table.named(_BOOKKEEPING)]
    named = {*numeric, *labelled, *table.named(_BOOKKEEPING)}
    if not columns and (texts := [place for place in range(len(table.is_number)) if place not in named]):
        for line, cells in itertools.islice(table.rows(), _LINES_SNIFFED):
            for place in texts:
                table.require_text(cells[place], line, place)
    choices = [measured, numeric]
    if columns:
        choices = [chosen_columns(columns, table.names or [""] * len(table.is_number), str(path))]
    chosen = next((places for places in choices if steps_of(slot, len(places)) is not None), None)
    if not chosen:
        hint = "a row is one sample or one step of it; --columns says which columns the model receives"
        raise TensorferryError(f"{path} has {len(choices[0])} columns of numbers, which do not fit {slot}", hint=hint)
    if unused := [table.title(place) for place in range(len(table.is_number)) if place not in chosen + labelled]:
        notes.append(f"left out of the table: column {', '.join(unused)}")
    if table.names and len(chosen) <= _MOST_COLUMNS_NAMED:
        notes.append(f"the model receives the columns in this order: {', '.join(map(table.title, chosen))}")
    stored: StoredArray | None = None
    classes: dict[str, int] = {}
    labels, rows = [], table.rows()
    while block := list(itertools.islice(rows, _ROWS_AT_A_TIME)):
        numbers = [[table.number(cells[place], line, place) for place in chosen] for line, cells in block]
        stored = spool.add(np.array(numbers), stored)
        labels += [classes.setdefault(cells[place], len(classes)) for _, cells in block for place in labelled]
    table.check_marks()
    _check_spelling(path, list(classes))
    assert stored
    if stored.shape[0] < (steps := steps_of(slot, len(chosen)) or 0):
        raise TensorferryError(f"{path} has {stored.shape[0]} rows, and {slot} takes {steps} at a time")
    indices = class_indices(list(classes))
    given = np.array([indices[name] for name in classes])[labels] if labelled else label
    return recording_part(str(path), stored, slot, given, notes), class_names(indices)


def _check_spelling(path: Path, classes: Sequence[str]) -> None:
    """One class in two spellings would shift the number of every class after it."""
    seen: dict[str, str] = {}
    for name in classes if class_names(class_indices(classes)) else ():
        plain = "".join(filter(str.isalnum, unicodedata.normalize("NFKC", name).casefold())) or name
        if seen.setdefault(plain, name) != name:
            raise TensorferryError(
                f"{path} has the labels {seen[plain]!r} and {name!r}", hint="spell each class one way"
            )


def class_indices(names: Sequence[str]) -> dict[str, int]:
    """Numbers stand for themselves, and other names are counted in sorted order, as Keras and PyTorch do."""
    if all(re.fullmatch(r"\d{1,9}(?:[.,]0*)?", name) for name in names):
        return {name: int(re.split("[.,]", name)[0]) for name in names}
    return {name: index for index, name in enumerate(sorted(names))}


def class_names(indices: dict[str, int]) -> list[str]:
    return [] if all(name[:1].isdigit() and name.strip("0123456789.,") == "" for name in indices) else sorted(indices)
