"""CREMA-D (Cao et al., 2014): `<actor>_<sentence>_<emotion>_<level>` files and two tables."""

import re
from pathlib import Path

from fl_peft.config import Source
from fl_peft.data.audio import SUFFIXES
from fl_peft.data.listing import Entry, Listing, Skipped
from fl_peft.data.tables import read_table
from fl_peft.errors import UserError

_STEM = re.compile(r"(?P<actor>\d{4})_[A-Z]{3}_(?P<emotion>ANG|DIS|FEA|HAP|NEU|SAD)_[A-Z]{1,2}")
_ACTED = {
    "ANG": "angry",
    "DIS": "disgust",
    "FEA": "fearful",
    "HAP": "happy",
    "NEU": "neutral",
    "SAD": "sad",
}
_VOTED = {"A": "angry", "H": "happy", "N": "neutral", "S": "sad"}
_VOTES = Path("processedResults", "summaryTable.csv")
_DEMOGRAPHICS = "VideoDemographics.csv"


def recognises(path: Path) -> bool:
    return path.is_dir() and any(_STEM.fullmatch(file.stem) for file in _audio_files(path))


def read(source: Source) -> Listing:
    root = source.data.absolute()
    if root.name in ("AudioWAV", "AudioMP3"):
        root = root.parent
    votes = _votes(root, source)
    actors = _demographics(root)
    entries, skipped, seen = [], [], set()
    for file in _audio_files(source.data.absolute()):
        match = _STEM.fullmatch(file.stem)
        name = _official(file.stem)
        if not match:
            skipped.append(Skipped(str(file), "it is not named like a CREMA-D clip."))
        elif name in seen:
            skipped.append(Skipped(str(file), "it is a second copy of a clip."))
        elif votes is not None and name not in votes:
            reason = f"it has no row in {_VOTES.name}. Copy the table again."
            skipped.append(Skipped(str(file), reason, bad=True))
        elif votes is not None and votes[name] not in _VOTED:
            skipped.append(Skipped(str(file), "its vote is tied or outside the four classes."))
        else:
            label = _ACTED[match["emotion"]] if votes is None else _VOTED[votes[name]]
            entries.append(Entry(file, label, match["actor"], actors.get(match["actor"], {})))
        seen.add(name)
    skipped += [
        Skipped(name, f"it is in {_VOTES.name}, but this copy has no audio for it.")
        for name, vote in (votes or {}).items()
        if vote in _VOTED and name not in seen
    ]
    task = f"CREMA-D, {'acted' if votes is None else 'voted'} labels"
    return Listing(task, entries, skipped, reference=True)


def _audio_files(root: Path) -> list[Path]:
    """Files of the first audio folder there is; of two with one stem, the lossless comes first."""
    folder = next((f for f in (root / "AudioWAV", root / "AudioMP3") if f.is_dir()), root)
    files = (file for file in folder.iterdir() if file.suffix.lower() in SUFFIXES)
    return sorted(files, key=lambda file: (file.stem, SUFFIXES.index(file.suffix.lower())))


def _official(stem: str) -> str:
    # Old copies spell one clip 1040_ITH_SAD_X.
    return stem + "X" if stem.endswith("_X") else stem


def _votes(root: Path, source: Source) -> dict[str, str] | None:
    """Each clip's audio-visual vote, or None if the task takes acted labels."""
    table = root / _VOTES
    if source.label_source == "voted" and not table.is_file():
        raise UserError(f"Voted labels need {table}. Add it, or pass --label_source acted.")
    if source.label_source == "acted" or not table.is_file():
        return None
    rows = read_table(table, ("filename", "multimodalvote"))
    return {_official(row["filename"]): row["multimodalvote"] for _, row in rows}


def _demographics(root: Path) -> dict[str, dict[str, str]]:
    table = root / _DEMOGRAPHICS
    if not table.is_file():
        return {}
    return {
        row["actorid"]: {"gender": row["sex"].lower(), "age": row["age"], "race": row["race"]}
        for _, row in read_table(table, ("actorid", "sex", "age", "race"))
    }
