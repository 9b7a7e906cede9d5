"""Delimited text as people save it: commas, tabs or semicolons, decimal commas, titles and blank rows."""

import contextlib
import csv
import math
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jsas.errors import InputError
from jsas.io import units
from jsas.io.files import reading

LARGEST = 2**28  # bytes
_NUMERIC = re.compile(r"""["'\s]*[-+−]?([.,]?\d|nan\b|inf\b)""", re.IGNORECASE)
_SPLIT_NUMBER = re.compile(r"-?\d+(,\d+([eE][-+]?\d+)?)?")
_ONLY_A_FRACTION = re.compile(r"^-0,|,0\d|,\d+[eE]", re.MULTILINE)


class Row(NamedTuple):
    """The cells of one line, without trailing empty ones."""

    line: int
    cells: list[str]


def key(label: str) -> str:
    """A label without its case, spaces, punctuation or bracketed unit."""
    return re.sub(r"\(.*?\)|\[.*?\]|[^a-z0-9]", "", label.lower())


def _text(path: Path) -> str:
    with reading(path, "text"):
        if path.stat().st_size > LARGEST:
            raise InputError(
                f"{path} is larger than {LARGEST >> 20} MiB, the limit for a table. Split it, or use HDF5."
            )
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text. Save it again as CSV (UTF-8).")
    return text


def _delimiter(path: Path, text: str) -> str:
    """Judged on the last lines, which no title reaches."""
    tail = [line for line in text[-2000:].splitlines()[-20:] if line.strip(" \t;,|")]
    for mark in "\t;|":
        if 2 * sum(mark in line for line in tail) > len(tail):
            return mark
    if any("," in line for line in tail) and all(_SPLIT_NUMBER.fullmatch(line.strip()) for line in tail[1:] or tail):
        # One column with decimal commas, or two of integers? No integer is written as -0, 07 or 5e-3.
        if _ONLY_A_FRACTION.search(text):
            return ";"
        if ",-" not in text:
            raise InputError(f"{path}: '{tail[-1]}' could be one number or two. Save it with decimal points.")
    return ","


def read_rows(path: Path) -> list[Row]:
    """The lines that are not blank."""
    return _rows(path, _text(path))


def _rows(path: Path, text: str) -> list[Row]:
    reader, rows = csv.reader(text.splitlines(), delimiter=_delimiter(path, text), skipinitialspace=True), []
    with reading(path, "CSV", csv.Error):
        for cells in reader:
            while cells and not cells[-1].strip():
                cells.pop()
            if cells:
                rows.append(Row(reader.line_num, cells))
    return rows


def number(path: Path, row: Row, column: int, name: str = "") -> float:
    """A cell as a finite number."""
    cell = row.cells[column].strip() if column < len(row.cells) else ""
    try:
        value = float(cell.replace(",", ".").replace("−", "-"))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise InputError(
            f"{path}, line {row.line}: {name or f'column {column + 1}'} is '{cell}', not a number. Correct it."
        )
    return value


def quantity(path: Path, row: Row, column: int, name: str, unit: str, header: Row | None = None) -> float:
    """A cell in `unit`, from the one that its row's label, a later cell or its column's header states."""
    beside = [cell for cell in row.cells[column + 1 :] if units.is_unit(cell)]
    above = header.cells[column : column + 1] if header else []
    stated = next(filter(None, [*map(units.stated, [row.cells[0], *above]), *beside]), "")
    return number(path, row, column, name) * units.factor(path, name, stated, unit)


def without_axes(path: Path, header: list[str], values: np.ndarray, rate: float) -> tuple[list[str], np.ndarray]:
    """Sampled signals [samples, columns] without any column that only counts the samples, or times them."""
    if len(values) < 8:
        raise InputError(f"{path} has {len(values)} row(s). Save it with one row for each sample.")
    ramps = values[:1] + (values[-1:] - values[:1]) * np.linspace(0, 1, len(values))[:, None]
    spans = values[-1] - values[0]
    axes = (spans > 0) & (abs(values - ramps).max(0) < 0.02 * spans)
    for first, step in zip(values[0, axes], spans[axes] / (len(values) - 1), strict=True):
        counts = step == 1 and first in (0, 1)
        thousands = math.log(step * rate, 1000)
        if not counts and (abs(thousands - round(thousands)) > 0.003 or abs(first) > 1.5 * step):
            raise InputError(
                f"{path} has a time column that starts at {first:g} in steps of {step:g}, but the sample rate is "
                f"{rate:g} Hz from time 0. Correct the rate, or remove the column and take its start off --group_delay."
            )
    return [name for name, axis in zip(header, axes, strict=False) if not axis], values[:, ~axes]


def is_numeric(row: Row) -> bool:
    """Whether a row holds data rather than a title or a header."""
    filled = [cell for cell in row.cells if cell.strip()]
    return 2 * sum(bool(_NUMERIC.match(cell)) and not re.search(r"\d[-/ ]+\w+[-/ ]", cell) for cell in filled) > len(
        filled
    )


def read_numbers(path: Path) -> tuple[list[str], np.ndarray]:
    """The keys of the header, if there is one, and the numbers [rows, columns] below it."""
    text = _text(path)
    text = re.sub(r"\A,?0(,1(,2(,3)?)?)?\r?\n(?=.*\.)", "", text)  # pandas numbers the columns that have no names
    if "." in text:  # a clean file, of which a folder has thousands, needs none of the care below
        with contextlib.suppress(ValueError):
            if np.isfinite(values := np.loadtxt(text.splitlines(), delimiter=",", ndmin=2, comments=None)).all():
                return [], values
    rows = _rows(path, text)
    first = next((k for k, row in enumerate(rows) if is_numeric(row)), None)
    if first is None:
        raise InputError(f"{path} holds no numbers. Restore it, or remove it.")
    header, rows = [key(cell) for cell in rows[first - 1].cells] if first else [], rows[first:]
    columns = max(len(row.cells) for row in rows)
    return header, np.array([[number(path, row, k) for k in range(columns)] for row in rows])
