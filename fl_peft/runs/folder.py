"""The run folder. docs/runs.md describes its files."""

import json
import platform
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any

import numpy as np
import yaml
from filelock import FileLock, Timeout
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from fl_peft.config import Recipe, RunSettings
from fl_peft.errors import UserError
from fl_peft.files import PARTIAL, write_atomically
from fl_peft.runs.progress import Progress

FORMAT = 1
GLOBAL = "global"
"""The name of the model that sites share."""

_RECORD, _CONFIG, _METRICS = "run.json", "config.yaml", "metrics.jsonl"
_SUMMARY, _MODEL, _CHECKPOINT = "summary.json", "model.safetensors", "checkpoint.safetensors"
_DELIVERED = "delivered.json"
_RESULTS = (_SUMMARY, _CHECKPOINT, f"fold-*/{_SUMMARY}", f"fold-*/{_CHECKPOINT}")
_LIBRARIES = (
    *("fl-peft", "datasets", "flwr", "lightning", "numpy", "peft", "soundfile", "soxr"),
    *("torch", "torchmetrics", "transformers", "wandb"),
)


class RunFolder:
    def __init__(self, settings: RunSettings) -> None:
        """Refuse at once, without writing, a folder that holds something else."""
        self.path = settings.out
        self._settings = settings
        self.defining = Recipe.within(settings).plain() | {
            name: getattr(settings, name)
            for name in ("mode", "clients", "fold", "secure_aggregation")
        }
        """The settings that decide the result, and so may not change when a run is resumed."""
        self._check(self.defining)

    @contextmanager
    def claim(self, data: str, backbone: str) -> Iterator[None]:
        """Hold the folder for a run on the data and backbone with these fingerprints."""
        identity = self.defining | {"data_fingerprint": data, "backbone_fingerprint": backbone}
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / ".lock").acquire(blocking=False)
        except Timeout:
            raise UserError(f"Another process is using {self.path}. Give another --out.") from None
        with lock:
            self._check(identity)
            if not self._holds(*_RESULTS):
                self._begin(identity)
            for leftover in self.path.glob(f"*.????????{PARTIAL}"):
                leftover.unlink()
            yield

    @property
    def id(self) -> str:
        return self._read(_RECORD)["id"]

    @property
    def finished(self) -> bool:
        return self._holds(_SUMMARY)

    def summary(self) -> dict[str, Any]:
        return self._read(_SUMMARY)

    def progress(self) -> Progress | None:
        try:
            return Progress.read(self.path / _CHECKPOINT) if self._holds(_CHECKPOINT) else None
        except SafetensorError:
            raise self._damaged(_CHECKPOINT) from None

    def save_progress(self, progress: Progress) -> None:
        lines = "".join(f"{json.dumps(row)}\n" for row in progress.history)
        # The checkpoint goes last, so that a round which it counts is in the metrics too.
        write_atomically(self.path / _METRICS, lines.encode())
        write_atomically(self.path / _CHECKPOINT, progress.to_bytes())

    def save_model(
        self, name: str, tensors: dict[str, NDArray[np.float32]], labels: list[str]
    ) -> None:
        file = _MODEL if name == GLOBAL else f"{name}.{_MODEL}"
        write_atomically(self.path / file, save(tensors, {"labels": json.dumps(labels)}))

    def model(self) -> dict[str, NDArray[np.float32]]:
        try:
            return load_file(self.path / _MODEL)
        except SafetensorError:
            raise self._damaged(_MODEL) from None

    def delivered(self) -> list[str]:
        """The sites that have the final model."""
        return self._read(_DELIVERED)["sites"] if self._holds(_DELIVERED) else []

    def mark_delivered(self, site: str) -> None:
        self._write(_DELIVERED, {"sites": [*self.delivered(), site]})

    def finish(self, summary: dict[str, Any]) -> None:
        self._write(_SUMMARY, summary)
        (self.path / _CHECKPOINT).unlink(missing_ok=True)

    def _begin(self, identity: dict[str, Any]) -> None:
        versions = {"python": platform.python_version()} | {n: version(n) for n in _LIBRARIES}
        record = {"format": FORMAT, "id": self.id if self._holds(_RECORD) else secrets.token_hex(8)}
        self._write(_RECORD, record | {"identity": identity, "versions": versions})
        config = RunSettings.within(self._settings).plain()
        del config["out"]
        text = yaml.safe_dump(config, sort_keys=False, allow_unicode=True)
        write_atomically(self.path / _CONFIG, text.encode())

    def _check(self, identity: dict[str, Any]) -> None:
        if self.path.is_file():
            raise UserError(f"{self.path} is a file. Give --out a folder.")
        if not self._holds(_RECORD):
            if self._holds(_CONFIG, _METRICS, f"*{_MODEL}", *_RESULTS):
                raise UserError(
                    f"{self.path} holds files that a run would overwrite. Give another --out."
                )
            return
        record = self._read(_RECORD)
        if record.get("format") != FORMAT:
            raise UserError(
                f"{self.path / _RECORD} is from another program or a newer fl_peft. "
                "Upgrade, or give another --out."
            )
        stored = record["identity"]
        changed = [name for name, value in identity.items() if stored.get(name) != value]
        if changed and self._holds(*_RESULTS):
            what = ", ".join(
                f"different {name.removesuffix('_fingerprint')} content"
                if name.endswith("_fingerprint")
                else f"{name} {stored.get(name)} (not {identity[name]})"
                for name in changed
            )
            state = "a finished" if self.finished else "an unfinished"
            raise UserError(f"{self.path} holds {state} run with {what}. Give another --out.")

    def _holds(self, *patterns: str) -> bool:
        return any(any(self.path.glob(pattern)) for pattern in patterns)

    def _read(self, name: str) -> dict[str, Any]:
        try:
            return json.loads((self.path / name).read_bytes())
        except ValueError:
            raise self._damaged(name) from None

    def _write(self, name: str, content: dict[str, Any]) -> None:
        write_atomically(self.path / name, f"{json.dumps(content, indent=2)}\n".encode())

    def _damaged(self, name: str) -> UserError:
        return UserError(f"{self.path / name} is damaged. Restore it, or give another --out.")
