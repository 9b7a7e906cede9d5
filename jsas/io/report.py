"""Tables of results, as CSV and as Markdown. Text in them stays text."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jsas.io import writing

KIND = "table"
Rows = Sequence[Mapping[str, Any]]


def _columns(rows: Rows) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row))


def markdown(rows: Rows) -> str:
    """The table, with numbers to four figures."""

    def cell(value: Any) -> str:
        if isinstance(value, float):
            return f"{value:.4g}"
        return re.sub(r"([\\|`*<>\[\]$&~]|\b_|_\b)", r"\\\1", " ".join(str(value).split()))

    columns = _columns(rows)
    lines = [
        map(cell, columns),
        ["---"] * len(columns),
        *([cell(row.get(name, "")) for name in columns] for row in rows),
    ]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def write_csv(path: str | Path, rows: Rows, overwrite: bool = False) -> None:
    """Writes the table, with its seal in a last column. Text that would run as a formula gets a leading apostrophe."""

    def cell(value: Any) -> Any:
        formula = isinstance(value, str) and re.match(r"[=+\-@\t\r]", value) and not re.fullmatch(r"[-+\d.eE,]+", value)
        return f"'{value}" if formula else value

    columns, text = _columns(rows), io.StringIO()
    lines = [[*map(cell, columns), "seal"], *([*(cell(row.get(name, "")) for name in columns), ""] for row in rows)]
    lines[-1][-1] = writing.blank(KIND)
    csv.writer(text).writerows(lines)
    with writing.replacing(path, KIND, overwrite) as file:
        file.write(text.getvalue().encode())


def write(path: Path, rows: Rows, overwrite: bool = False) -> None:
    """Writes the table twice, with the suffixes `.csv` and `.md`."""
    write_csv(path.with_suffix(".csv"), rows, overwrite)
    with writing.replacing(path.with_suffix(".md"), KIND, overwrite) as file:
        file.write(f"{markdown(rows)}\n<!-- {writing.blank(KIND)} -->\n".encode())
