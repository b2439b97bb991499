"""A run's settings, corpus, model and folder, however its sites are reached."""

import copy
import time
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from fl_peft.config import Recipe, RunSettings
from fl_peft.console import say
from fl_peft.data.corpus import load_corpus
from fl_peft.runs.folder import RunFolder

if TYPE_CHECKING:
    from fl_peft.federation.learner import Learner


class Run:
    """Making one checks the folder and the data before torch is imported, so errors come fast."""

    def __init__(self, settings: RunSettings) -> None:
        self.started = time.monotonic()
        self.settings = settings
        self.folder = self._top = RunFolder(settings)
        self.corpus = load_corpus(settings, settings.max_seconds)

    @cached_property
    def learner(self) -> "Learner":
        from fl_peft.federation.learner import Learner

        return Learner(Recipe.within(self.settings), list(self.corpus.label_counts), self.settings)

    @property
    def group(self) -> str:
        """The same for all folds of one command."""
        return self._top.id

    def fold(self, number: int) -> Self:
        """One fold of `--fold all`, as a whole run in a subfolder."""
        part = copy.copy(self)
        part.settings = replace(self.settings, fold=number, out=self.folder.path / f"fold-{number}")
        part.folder = RunFolder(part.settings)
        part.started = time.monotonic()
        return part

    def complete(self, work: Callable[[Self], None]) -> dict[str, Any]:
        """Do the `work` that finishes this run, unless it is finished. Returns the summary."""
        from fl_peft.runs.tracking import check_login

        check_login(self.settings)
        with self.folder.claim(self.corpus.fingerprint, self.learner.fingerprint):
            if self.folder.finished:
                say(f"{self.folder.path} is already finished, and is left as it is.")
            else:
                work(self)
            return self.folder.summary()
