"""Reads a table of numbers as people and spreadsheets save it."""

import csv
import io
import re
from pathlib import Path

import numpy as np

from twinstep.errors import TwinstepError, require
from twinstep.motion.clip import MAX_FRAMES, Array

MAX_BYTES = 256 << 20
_SAMPLE_LINES = 200


def read_table(path: Path) -> tuple[list[str] | None, Array]:
    """The header, if there is one, and the numbers. Title rows, comments and empty rows are skipped."""
    lines = [(number, line) for number, line in enumerate(_decode(path).splitlines(), 1) if line.strip()]
    require(len(lines) <= MAX_FRAMES + 100, f"It has over {MAX_FRAMES:,} rows. Split it.")
    sample = [line for _, line in lines[:_SAMPLE_LINES]]
    delimiter = max(("\t", ";", "|", ",", " "), key=lambda each: _fit(sample, each))
    header, rows = None, list[list[float | None]]()
    width = max((len(_cells(line, delimiter)) for line in sample), default=0)
    for number, line in lines:
        cells = _cells(line, delimiter)
        values = [_number(cell) for cell in cells]
        numbers = sum(value is not None for value in values)
        if not cells or cells == header or (line.startswith("#") and (rows or len(cells) < width - 1)):
            continue
        if not rows and values in (list(range(numbers)), [None, *range(numbers)]):
            continue  # pandas' default column names
        if not rows and numbers < width / 2:
            if len(cells) >= width / 2 and not all(re.fullmatch(r"\W*(m|rad|deg|s|°)?\W*", c) for c in cells):
                header = [cells[0].lstrip("# "), *cells[1:]]
            continue
        for cell, value in zip(cells, values, strict=True):
            require(
                value is not None or not cell, f"Line {number} has {cell!r:.40} where a number should be."
            )
        if rows and [x is None for x in values] != [x is None for x in rows[0]]:
            raise TwinstepError(
                f"Line {number} has {numbers} numbers, unlike the rows before it. Fill or remove it."
            )
        rows.append(values)
    require(rows, "It has no rows of numbers.")
    require(header is None or len(header) == len(rows[0]), "Its header and its rows differ in length.")
    used = [index for index, value in enumerate(rows[0]) if value is not None]
    return [header[index] for index in used] if header else None, np.array(rows, float)[:, used]


def _decode(path: Path) -> str:
    try:
        require(path.stat().st_size <= MAX_BYTES, f"It is over {MAX_BYTES >> 20} MB. Split it.")
        content = path.read_bytes()
    except OSError as error:
        raise TwinstepError(f"Cannot read it: {error.strerror}.") from error
    if content[:2] in (b"\xff\xfe", b"\xfe\xff"):
        return content.decode("utf-16", "replace")
    require(b"\0" not in content[:4096], "It is not a text file. Save it as CSV.")
    try:
        return content.decode("utf-8-sig").rstrip("\x1a")
    except UnicodeError:
        return content.decode("cp1252", "replace")


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        cells = (
            line.split()
            if delimiter == " "
            else next(csv.reader(io.StringIO(line), delimiter=delimiter, skipinitialspace=True))
        )
    except csv.Error:
        cells = [line]
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _number(cell: str) -> float | None:
    try:
        return float(cell.replace("−", "-").replace(",", "."))
    except ValueError:
        return None


def _fit(lines: list[str], delimiter: str) -> int:
    """How many cells this delimiter makes numbers, less those that it does not."""
    return sum(
        1 if _number(cell) is not None else -1 for line in lines for cell in _cells(line, delimiter) if cell
    )
