"""A site's own data, model and disk, and what it lets the server decide about them."""

import tempfile
import time
from dataclasses import asdict, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from fl_peft.config import BACKBONES, ClientSettings, Recipe, RunSettings
from fl_peft.console import say
from fl_peft.data.corpus import load_corpus
from fl_peft.data.splits import NO_CLIPS, Split, split_corpus, take_share, training_only
from fl_peft.errors import SiteError, UserError
from fl_peft.federation.learner import Learner
from fl_peft.federation.messages import Plan
from fl_peft.federation.site import Premises
from fl_peft.models.classifier import Weights
from fl_peft.models.pretrained import PICKLED
from fl_peft.runs.folder import GLOBAL, RunFolder


class OwnPremises(Premises):
    def __init__(self, settings: ClientSettings) -> None:
        """Faults in the data or the output folder show here, before any server is waited for."""
        self._settings = settings
        self.saved: Path | None = None
        self._corpus = cache(partial(load_corpus, settings))
        self._corpus(Recipe.max_seconds)
        self._learner: Learner | None = None
        if settings.out and RunFolder(RunSettings(data=settings.data, out=settings.out)).finished:
            raise UserError(f"{settings.out} holds a finished run. Give another --out.")
        (settings.out or Path("runs")).mkdir(parents=True, exist_ok=True)

    def split(self, plan: Plan) -> Split:
        corpus, share = self._corpus(plan.recipe.max_seconds), self._settings.share
        self._fold = plan.fold
        if share is None:
            # The server scores the model itself if it has a corpus.
            return (
                training_only(corpus) if plan.data_fingerprint else split_corpus(corpus, plan.fold)
            )
        if plan.data_fingerprint not in (None, corpus.fingerprint):
            raise SiteError(
                "its corpus is not the server's",
                "--share needs the same corpus and labels as the server has. "
                "Check --data and --label_source, or drop --share to train on data of your own.",
            )
        if share > plan.sites:
            raise UserError(f"The server has {plan.sites} sites. Give --share 1 to {plan.sites}.")
        split = take_share(split_corpus(corpus, plan.fold), share, plan.sites)
        return replace(split, dev=NO_CLIPS, test=NO_CLIPS) if plan.data_fingerprint else split

    def learner(self, plan: Plan) -> Learner:
        own, wanted = self._settings.backbone, plan.recipe.backbone
        # No path is opened, repository fetched or pickle read on the server's word alone.
        if own is None and (wanted not in BACKBONES or wanted in PICKLED):
            raise SiteError(
                "it does not allow the backbone",
                f"The server trains {wanted}. To agree, name your copy with --backbone.",
            )
        recipe = replace(plan.recipe, backbone=own or wanted)
        loaded = self._learner
        if loaded is None or (loaded.recipe, loaded.labels) != (recipe, plan.labels):
            self._learner = loaded = Learner(recipe, plan.labels, self._settings)
        return loaded

    def report(self, text: str) -> None:
        say(text)

    def keep(self, weights: Weights, summary: dict[str, Any]) -> None:
        """Write a finished run folder, like the server's but without its rounds."""
        learner, settings = self._learner, self._settings
        assert learner is not None
        out = settings.out or Path(
            tempfile.mkdtemp(dir="runs", prefix=time.strftime("%Y%m%d-%H%M-"))
        )
        recipe = asdict(learner.recipe)
        folder = RunFolder(RunSettings(data=settings.data, out=out, fold=self._fold, **recipe))
        data = self._corpus(learner.recipe.max_seconds).fingerprint
        with folder.claim(data, learner.fingerprint):
            if folder.finished:
                raise UserError(f"{out} holds a finished run. Give another --out.")
            folder.save_model(GLOBAL, learner.model.unflatten(weights), learner.labels)
            folder.finish(summary)
        self.saved = out
