"""Tables of results, as CSV and as Markdown. Text in them stays text."""

import csv
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jsas.io.files import replacing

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


def write_csv(path: str | Path, rows: Rows) -> None:
    """Writes the table atomically. Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def cell(value: Any) -> Any:
        formula = isinstance(value, str) and re.match(r"[=+\-@\t\r]", value) and not re.fullmatch(r"[-+\d.eE,]+", value)
        return f"'{value}" if formula else value

    columns = _columns(rows)
    with replacing(path) as draft, draft.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(
            [map(cell, columns), *([cell(row.get(name, "")) for name in columns] for row in rows)]
        )


def write(path: Path, rows: Rows) -> None:
    """Writes the table twice, with the suffixes `.csv` and `.md`."""
    write_csv(path.with_suffix(".csv"), rows)
    with replacing(path.with_suffix(".md")) as draft:
        draft.write_text(markdown(rows), encoding="utf-8")
