"""The ServerApp: the one round loop, for every mode and every kind of grid."""

import time
from typing import Any, cast

from flwr.app import Array, ArrayRecord, ConfigRecord, Context
from flwr.serverapp import Grid, ServerApp

from fl_peft.config import Recipe
from fl_peft.console import say
from fl_peft.data.corpus import column
from fl_peft.data.module import ClipData
from fl_peft.data.splits import Split
from fl_peft.errors import UserError
from fl_peft.federation.messages import Plan, marks
from fl_peft.federation.roster import dismiss, enrol, exchange
from fl_peft.federation.run import Run
from fl_peft.federation.strategy import FedPeft, LocalOnly
from fl_peft.runs.folder import GLOBAL
from fl_peft.runs.metrics import HEADLINE, Scores, combine, score
from fl_peft.runs.progress import Models, Progress
from fl_peft.runs.tracking import tracking

STRATEGIES = {"federated": FedPeft, "central": FedPeft, "local": LocalOnly}
_FAREWELL_SECONDS = 15


class Server:
    """Trains one fold, choosing the model on the dev set and testing it once."""

    def __init__(self, run: Run, split: Split, site_count: int, wait: float = 0.0) -> None:
        self.settings, self.corpus, self.folder = run.settings, run.corpus, run.folder
        self.learner, self.group, self.started = run.learner, run.group, run.started
        self.split, self.site_count, self.wait = split, site_count, wait

    @property
    def app(self) -> ServerApp:
        app = ServerApp()
        app.main()(self._main)
        return app

    @property
    def plan(self) -> Plan:
        return Plan(
            recipe=Recipe.within(self.settings),
            labels=self.learner.labels,
            backbone_fingerprint=self.learner.fingerprint,
            held_out=sorted(marks(self.split.dev) | marks(self.split.test)),
            data_fingerprint=self.corpus.fingerprint,
            fold=cast(int, self.settings.fold),
            clients=self.settings.clients,
        )

    def _main(self, grid: Grid, context: Context) -> None:
        dev, test = self.learner.data(self.split.dev), self.learner.data(self.split.test)
        members = enrol(grid, self.plan, self.site_count, self.wait)
        names = {node: member.name for node, member in members.items()}
        strategy = STRATEGIES[self.settings.mode](names, len(self.learner.first_weights))
        progress = self._resume(strategy, {m.name: m.clips for m in members.values()})
        with tracking(self.settings, self.folder, self.group, progress.history) as log:
            for number in range(len(progress.history) + 1, self.settings.rounds + 1):
                self._round(grid, strategy, progress, number, dev)
                log(progress.history[-1])
            summary = self._conclude(progress, test)
            log({"round": self.settings.rounds} | _headline("test", summary["test"]))
        self.folder.finish(summary)
        dismiss(grid, members, timeout=_FAREWELL_SECONDS)

    def _resume(self, strategy: FedPeft, sites: dict[str, int]) -> Progress:
        first = {strategy.model_of(site): self.learner.first_weights for site in sorted(sites)}
        progress = self.folder.progress() or Progress(dict(sorted(sites.items())), first)
        if progress.sites != sites:
            listed = ", ".join(f"{name} ({clips} clips)" for name, clips in progress.sites.items())
            raise UserError(
                f"The run in {self.folder.path} was trained by {listed}. "
                "Resume it with those sites, or give another --out."
            )
        sizes = " / ".join(f"{size:,}" for size in self._clips(progress).values())
        say(
            f"Fold {self.settings.fold}: {sizes} train / dev / test clips, sites: {len(sites)}, "
            f"{len(self.learner.first_weights):,} trainable parameters"
        )
        for part in ("dev", "test"):
            present = set(column(getattr(self.split, part), "label"))
            if absent := [label for label in self.learner.labels if label not in present]:
                say(f"The {part} set has no {', '.join(absent)}, so its UAR leaves that out.")
        if progress.history:
            say(f"Resuming after round {len(progress.history)}")
            self.started -= progress.history[-1]["seconds"]
        return progress

    def _round(
        self, grid: Grid, strategy: FedPeft, progress: Progress, number: int, dev: ClipData
    ) -> None:
        arrays = ArrayRecord({name: Array(weights) for name, weights in progress.latest.items()})
        messages = strategy.configure_train(number, arrays, ConfigRecord(), grid)
        arrays, metrics = strategy.aggregate_train(number, exchange(grid, messages))
        models = {name: array.numpy() for name, array in arrays.items()}
        scores = self._score(models, dev)
        row = {"round": number, "train/loss": cast(float, metrics["loss"])}
        row |= _headline("dev", combine(list(scores.values()))) | {"seconds": self._seconds()}
        progress.advance(models, scores, row)
        self.folder.save_progress(progress)
        say(
            f"Round {number}/{self.settings.rounds}  loss {row['train/loss']:.3f}  "
            f"dev UAR {100 * row['dev/uar']:.1f}  {row['seconds']:.0f} s"
        )

    def _conclude(self, progress: Progress, test: ClipData) -> dict[str, Any]:
        """Save and test the chosen weights, and return the summary."""
        settings, learner = self.settings, self.learner
        for name, weights in progress.best.items():
            self.folder.save_model(name, learner.model.unflatten(weights), learner.labels)
        tested = self._score(progress.best, test)
        results = {name: progress.chosen[name] | {"test": tested[name]} for name in tested}
        uploads = settings.rounds if settings.mode == "federated" else 0
        return {
            "task": self.corpus.task,
            "labels": learner.labels,
            **{name: getattr(settings, name) for name in ("backbone", "method", "mode", "fold")},
            "device": learner.device.type,
            "precision": learner.precision,
            "clips": self._clips(progress),
            "skipped_clips": len(self.corpus.skipped),
            "shortened_clips": self.corpus.shortened,
            "trainable_parameters": len(learner.first_weights),
            "rounds": settings.rounds,
            "seconds": self._seconds(),
            "upload_bytes_per_site": uploads * learner.first_weights.nbytes,
            "secure_aggregation": False,
            "best_round": results.get(GLOBAL, {}).get("best_round"),
            **{part: combine([r[part] for r in results.values()]) for part in ("dev", "test")},
            "sites": {
                name: {"clips": clips} | (results[name] if settings.mode == "local" else {})
                for name, clips in progress.sites.items()
            },
        }

    def _score(self, models: Models, data: ClipData) -> dict[str, Scores]:
        return {
            name: score(self.learner.confusion(weights, data), self.learner.labels)
            for name, weights in models.items()
        }

    def _clips(self, progress: Progress) -> dict[str, int]:
        return self.split.sizes | {"train": sum(progress.sites.values())}

    def _seconds(self) -> float:
        return round(time.monotonic() - self.started, 2)


def _headline(part: str, scores: Scores) -> dict[str, float]:
    return {f"{part}/{name}": scores[name] for name in HEADLINE}
