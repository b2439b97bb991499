"""A whole federation in one process, with one backbone for the server and all sites."""

from typing import Any, cast

from datasets import Dataset

from fl_peft.console import say
from fl_peft.data.corpus import column
from fl_peft.data.splits import deal_sites, fold_count, split_corpus
from fl_peft.federation.grid import InProcessGrid
from fl_peft.federation.learner import Learner
from fl_peft.federation.run import Run
from fl_peft.federation.server import Server
from fl_peft.federation.site import Site
from fl_peft.runs.metrics import combine_folds


def train(run: Run) -> dict[str, Any]:
    """Train or resume the run, and return its summary."""
    settings = run.settings
    every = range(1, fold_count(run.corpus) + 1)
    clients = 1 if settings.mode == "central" else settings.clients
    # Every fold is dealt before any is trained, so that a fault in one shows at once.
    splits = {
        fold: split_corpus(run.corpus, fold)
        for fold in (every if settings.fold == "all" else [settings.fold])
    }
    sites = {fold: deal_sites(split.train, clients) for fold, split in splits.items()}

    def one_fold(run: Run) -> None:
        fold = cast(int, run.settings.fold)
        if unseen := sorted(set(run.learner.labels) - set(column(splits[fold].train, "label"))):
            say(f"The train set has no {', '.join(unseen)}, so the model cannot learn that.")
        run.learner.cache.fill(run.corpus.table)
        grid = in_process(sites[fold], run.learner)
        Server(run, splits[fold], len(sites[fold])).app(grid, grid.context)

    def all_folds(run: Run) -> None:
        run.folder.finish(combine_folds([run.fold(fold).complete(one_fold) for fold in every]))

    return run.complete(all_folds if settings.fold == "all" else one_fold)


def in_process(sites: dict[str, Dataset], learner: Learner) -> InProcessGrid:
    def site(name: str) -> Site:
        return Site(name, lambda plan: sites[name], lambda plan: learner)

    return InProcessGrid([site(name).app for name in sites])
