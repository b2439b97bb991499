"""Delimited text tables as people and spreadsheets save them."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from fl_peft.errors import UserError

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 20


def read_table(path: Path, required: Sequence[str]) -> list[tuple[str, dict[str, str]]]:
    """Each row's place in the file and its cells, as stripped text under lower-case headings.

    The header is the first row that has all the `required` columns under some delimiter, so a
    title may stand above it. Blank rows and repeats of the header are passed over.
    """
    try:
        lines = io.StringIO(path.read_text(encoding="utf-8-sig")).readlines()
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from None
    number = 0
    try:
        start, delimiter, header = _find_header(path, lines, required)
        number, rows = start + 1, []
        for cells in csv.reader(lines[number:], delimiter=delimiter, skipinitialspace=True):
            number += 1
            cells = [cell.strip() for cell in cells]
            if any(cells) and [cell.lower() for cell in cells] != header:
                origin = f"{path.name}, row {number}"
                rows.append((origin, _by_heading(origin, header, cells, required)))
    except csv.Error as error:
        raise UserError(f"{path.name}, row {number + 1}: {error}. Check its quotes.") from None
    return rows


def _find_header(
    path: Path, lines: list[str], required: Sequence[str]
) -> tuple[int, str, list[str]]:
    missing = list(required)
    for index, line in enumerate(lines[:_HEADER_WITHIN]):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            header = [cell.strip().lower() for cell in cells]
            absent = [name for name in required if name not in header]
            if absent:
                missing = min(missing, absent, key=len)
                continue
            for name, count in Counter(filter(None, header)).items():
                if count > 1:
                    raise UserError(f"{path} has {count} columns named {name}. Keep one.")
            return index, delimiter, header
    raise UserError(
        f"{path} has no column named {' or '.join(missing)}. "
        f"It needs a header row with {', '.join(required)}."
    )


def _by_heading(
    origin: str, header: list[str], cells: list[str], required: Sequence[str]
) -> dict[str, str]:
    if any(cells[len(header) :]):
        raise UserError(
            f"{origin} has {len(cells)} cells under {len(header)} headings. "
            "Put quotes around a cell that holds the delimiter."
        )
    cells = cells + [""] * (len(header) - len(cells))
    row = {name: cell for name, cell in zip(header, cells, strict=False) if name}
    for name in required:
        if not row[name]:
            raise UserError(f"{origin} has no {name}. Fill it in or remove the row.")
        if re.search(r"[\x00-\x1f]", row[name]):
            raise UserError(
                f"{origin}: the {name} holds a line break or a control character. "
                "Check its quotes, or type it again."
            )
    return row
