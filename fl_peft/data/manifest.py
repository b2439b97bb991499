"""A table with a row per clip: path, label, speaker, and any other columns as attributes."""

import unicodedata
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from fl_peft.config import Source
from fl_peft.data.listing import Entry, Listing
from fl_peft.data.tables import read_table
from fl_peft.errors import UserError

_COLUMNS = ("path", "label", "speaker")


def recognises(path: Path) -> bool:
    return path.is_file()


def read(source: Source) -> Listing:
    rows = read_table(source.data, _COLUMNS)
    if rows and {"start", "end"} <= rows[0][1].keys():
        raise UserError(
            f"{source.data} has start and end columns, but a row stands for a whole file. "
            "Cut the segments into files, or rename the columns."
        )
    labels = _usual_spellings(row["label"] for _, row in rows)
    speakers = _usual_spellings(row["speaker"] for _, row in rows)
    folder = source.data.absolute().parent
    entries = [
        Entry(
            path=folder / row["path"].replace("\\", "/"),
            label=labels[row["label"]],
            speaker=speakers[row["speaker"]],
            attributes={name: cell for name, cell in row.items() if name not in _COLUMNS},
            origin=origin,
        )
        for origin, row in rows
    ]
    return Listing("manifest", entries)


def canonical(name: str) -> str:
    """What is left of a label or speaker without case, spacing, Unicode form and a full stop."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().rstrip(".").split())


def _usual_spellings(names: Iterable[str]) -> dict[str, str]:
    """Map `Anna` and `anna` to the commoner one, so that one person is never two speakers."""
    counts = Counter(names)
    usual = {canonical(name): name for name in sorted(counts, key=lambda n: (counts[n], n))}
    return {name: usual[canonical(name)] for name in counts}
