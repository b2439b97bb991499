"""The ServerApp: the one round loop, for every mode and every kind of grid."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar, cast

import torch
from flwr.app import Array, ArrayRecord, ConfigRecord, Context, Message, MetricRecord
from flwr.serverapp import Grid, ServerApp

from fl_peft import __version__
from fl_peft.config import MIN_COHORT, Recipe
from fl_peft.console import say
from fl_peft.data.splits import Split
from fl_peft.errors import UserError
from fl_peft.federation.attendance import Attendance, Patience
from fl_peft.federation.messages import Plan, marks
from fl_peft.federation.run import Run
from fl_peft.federation.strategy import FedPeft, LocalOnly
from fl_peft.federation.summing import PlainSum, SecureSum
from fl_peft.privacy.roster import Roster
from fl_peft.privacy.wire import Refusal
from fl_peft.runs.folder import GLOBAL
from fl_peft.runs.metrics import HEADLINE, Scores, combine, score
from fl_peft.runs.progress import Models, Progress
from fl_peft.runs.tracking import Row, tracking

T = TypeVar("T")
_TRIES = 3
STRATEGIES = {"federated": FedPeft, "central": FedPeft, "local": LocalOnly}


def default_quorum(sites: int) -> int:
    return max(MIN_COHORT, sites // 2 + 1)


@dataclass
class Server:
    """Trains one fold, choosing the model on the dev set and testing it once."""

    run: Run
    split: Split | None
    """Supplies the dev and test sets. Without it the sites score the model on their own."""
    roster: Callable[[], Roster]
    quorum: int
    masked: bool
    patience: Patience = field(default_factory=Patience)
    afterwards: Callable[[Attendance], None] | None = None
    """Called once the run has finished."""

    @property
    def app(self) -> ServerApp:
        app = ServerApp()
        app.main()(self._main)
        return app

    @property
    def plan(self) -> Plan:
        run, split = self.run, self.split
        return Plan(
            version=__version__,
            recipe=Recipe.within(run.settings),
            labels=run.labels,
            backbone_fingerprint=run.learner.fingerprint,
            sites=len(self.roster().keys),
            quorum=self.quorum,
            fold=cast(int, run.settings.fold),
            data_fingerprint=run.corpus.fingerprint if run.corpus else None,
            held_out=sorted(marks(split.dev) | marks(split.test)) if split else [],
        )

    def connect(self, grid: Grid) -> None:
        self._grid, self.sites = grid, Attendance(grid, self.plan, self.roster, self.patience)
        self._strategy = STRATEGIES[self.run.settings.mode](self.sites.present)
        self._sum = (SecureSum if self.masked else PlainSum)(self.sites)

    def train_round(self, number: int, models: Models) -> tuple[Models, MetricRecord]:
        arrays, metrics = self._until_summed(
            partial(self._strategy.configure_train, number, _record(models), ConfigRecord()),
            len(self.run.learner.first_weights) + 2 + len(self.run.labels) ** 2,
            partial(self._strategy.aggregate_train, number),
        )
        return {name: array.numpy() for name, array in arrays.items()}, metrics

    def _score(self, models: Models, part: str) -> dict[str, Scores]:
        learner, number = self.run.learner, self.run.settings.rounds
        if self.split:
            data = learner.data(getattr(self.split, part))
            return {n: score(learner.confusion(w, data), learner.labels) for n, w in models.items()}
        config = ConfigRecord({"part": part})
        metrics = self._until_summed(
            partial(self._strategy.configure_evaluate, number, _record(models), config),
            len(learner.labels) ** 2,
            partial(self._strategy.aggregate_evaluate, number),
        )
        return self._scored_by_sites(metrics)

    def _scored_by_sites(self, metrics: MetricRecord) -> dict[str, Scores]:
        labels = self.run.labels
        confusion = torch.tensor(metrics["confusion"]).view(len(labels), -1)
        if not confusion.any():
            raise UserError("The sites that are present hold no clips out. Bring the others back.")
        return {GLOBAL: score(confusion, labels) | {"scored_by": self._sum.contributors}}

    def _main(self, grid: Grid, context: Context) -> None:
        self.connect(grid)
        if not self.run.folder.finished:
            self._train()
        if self.afterwards:
            self.afterwards(self.sites)

    def _train(self) -> None:
        run, rounds = self.run, self.run.settings.rounds
        first = {self._strategy.model_of(s): run.learner.first_weights for s in self.roster().keys}
        progress = run.folder.progress() or Progress(first)
        self.sites.gather(everyone=True)
        say(
            f"Fold {run.settings.fold}: {len(run.learner.first_weights):,} trainable parameters, "
            f"sites: {len(self.sites.present)}, {'masked' if self.masked else 'not masked'}"
        )
        if progress.history:
            say(f"Resuming after round {len(progress.history)}")
            run.started -= progress.history[-1]["seconds"]
        scored = progress.history[: progress.scored]
        with tracking(run.settings, run.folder, run.group, scored) as log:
            for number in range(len(progress.history) + 1, rounds + 1):
                self._advance(progress, number, log)
            if progress.scored < rounds:
                self._choose(progress, self._score(progress.latest, "dev"), log)
                run.folder.save_progress(progress)
            tested = self._score(progress.best, "test")
            for name, weights in progress.best.items():
                run.folder.save_model(name, run.learner.model.unflatten(weights), run.labels)
            summary = run.summarise(progress, tested, self.masked)
            log({"round": rounds} | _headline("test", summary["test"]))
        run.folder.finish(summary)

    def _advance(self, progress: Progress, number: int, log: Callable[[Row], None]) -> None:
        before = self.sites.received_bytes
        models, metrics = self.train_round(number, progress.latest)
        if progress.scored < len(progress.history):
            self._choose(progress, self._scored_by_sites(metrics), log)
        row = {
            "round": number,
            "sites": len(self._sum.contributors),
            "train/clips": cast(int, metrics["num-examples"]),
            "train/loss": cast(float, metrics["loss"]),
            "upload_bytes": self.sites.received_bytes - before,
            "seconds": self.run.seconds,
        }
        progress.advance(models, row, self._sum.contributors)
        if self.split:
            self._choose(progress, self._score(models, "dev"), log)
        self.run.folder.save_progress(progress)

    def _choose(
        self, progress: Progress, dev: dict[str, Scores], log: Callable[[Row], None]
    ) -> None:
        progress.choose(dev)
        row = progress.history[-1]
        row |= _headline("dev", combine(list(dev.values())))
        log(row)
        say(
            f"Round {row['round']}/{self.run.settings.rounds}  sites {row['sites']}  "
            f"loss {row['train/loss']:.3f}  dev UAR {100 * row['dev/uar']:.1f}  "
            f"{row['seconds']:.0f} s"
        )

    def _until_summed(
        self,
        configure: Callable[[Grid], list[Message]],
        size: int,
        aggregate: Callable[[Iterator[Message]], T],
    ) -> T:
        """Try with whoever is present until a sum comes out. A failed try changes nothing."""
        give_up, failures = None, 0
        while True:
            self.sites.gather()
            try:
                return aggregate(self._sum(configure(self._grid), size))
            except Refusal as refusal:
                give_up = give_up or time.monotonic() + self.patience.wait
                failures += 1
                if failures >= _TRIES and time.monotonic() >= give_up:
                    raise UserError(
                        f"The sites' sum keeps failing: {refusal}. See above for which sites to "
                        "bring back, and run this command again to resume."
                    ) from None
                say(f"The sum failed: {refusal}. Trying again.")
                time.sleep(1)


def _record(models: Models) -> ArrayRecord:
    return ArrayRecord({name: Array(weights) for name, weights in models.items()})


def _headline(part: str, scores: dict[str, Any]) -> dict[str, float]:
    return {f"{part}/{name}": scores[name] for name in HEADLINE}
