"""What a corpus reader returns: the clips that a corpus names, before any is decoded."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Entry:
    path: Path
    label: str
    speaker: str
    attributes: dict[str, str] = field(default_factory=dict)
    origin: str = ""
    """Where the corpus names this clip, such as "clips.csv, row 14"."""


@dataclass(frozen=True)
class Skipped:
    file: str
    reason: str
    origin: str = ""
    bad: bool = False
    """A fault in the data, as opposed to a clip that the task has no use for."""

    def __str__(self) -> str:
        return ": ".join(filter(None, (self.origin, self.file, self.reason)))


@dataclass(frozen=True)
class Listing:
    task: str
    """Says which corpus and which labels, in results."""
    entries: list[Entry]
    skipped: list[Skipped] = field(default_factory=list)
    reference: bool = False
    """A published benchmark: its speakers stay in order and its repeated clips stay in, so that
    folds and counts are the literature's."""
