"""The same apps as separate processes, on Flower's SuperLink and SuperNodes."""

import hashlib
import time
from dataclasses import replace
from functools import cache, partial
from typing import Any, cast

from datasets import Dataset

from fl_peft.config import BACKBONES, ClientSettings, Link, Recipe
from fl_peft.console import say
from fl_peft.data.corpus import Corpus, load_corpus
from fl_peft.data.splits import deal_sites, site_name, split_corpus
from fl_peft.errors import UserError
from fl_peft.federation.daemon import HOST, answers, daemon, free_port, wait_for
from fl_peft.federation.learner import Learner
from fl_peft.federation.messages import Plan
from fl_peft.federation.run import Run
from fl_peft.federation.runtime import run_server_app, site_tasks
from fl_peft.federation.server import Server
from fl_peft.federation.site import Site

_CHECK_SECONDS = 2.0
# A SuperNode looks for a reply to pass on twice a second.
_LAST_REPLY_SECONDS = 2.0


def serve(run: Run, link: Link) -> dict[str, Any]:
    """Train or resume the run with sites that connect to `link`, and return its summary."""
    clients = run.settings.clients
    split = split_corpus(run.corpus, cast(int, run.settings.fold))
    count = clients if isinstance(clients, int) else len(deal_sites(split.train, clients))
    port = free_port(link.port)

    def work(run: Run) -> None:
        with daemon("flower-superlink", port) as (address, secret):
            say(f"Listening on {address} for {count} sites")
            run_server_app(Server(run, split, count, link.wait).app, address, secret)

    return run.complete(work)


def join(settings: ClientSettings) -> None:
    """Be a site until the server's run has finished."""
    corpus = cache(partial(load_corpus, settings))
    # Faults in the data show before there is a server to wait for.
    corpus(Recipe.max_seconds)
    site = Site(
        _name(settings),
        lambda plan: _table(corpus(plan.recipe.max_seconds), settings.share, plan),
        partial(_learner, settings),
        report=say,
    )
    server = f"{HOST}:{settings.port}"
    say(f"Connecting to {server}")
    if not wait_for(server, settings.wait):
        raise UserError(
            f"No server answered at {server} within {settings.wait:g} s. "
            "Start flower-server, or check --address."
        )
    with daemon("flower-supernode", free_port(), "--superlink", server) as (address, secret):
        checked = time.monotonic()
        for failure in site_tasks(site.app, address, secret):
            if failure or site.dismissal is not None:
                break
            if time.monotonic() - checked > _CHECK_SECONDS:
                if not answers(server):
                    raise UserError("The server stopped. Start it and the sites again to resume.")
                checked = time.monotonic()
        time.sleep(_LAST_REPLY_SECONDS)
    if failure:
        raise failure
    if site.dismissal:
        raise UserError(f"The server turned this site away. {site.dismissal}")
    say("The run has finished.")


def _name(settings: ClientSettings) -> str:
    if settings.name:
        return settings.name
    if settings.share:
        return site_name(settings.share)
    return f"site-{hashlib.sha256(bytes(settings.data.resolve())).hexdigest()[:8]}"


def _table(corpus: Corpus, share: int | None, plan: Plan) -> Dataset:
    if share is None:
        return corpus.table
    if corpus.fingerprint != plan.data_fingerprint:
        raise UserError(
            "--share needs the same corpus and labels as the server has. "
            "Check --data and --label_source, or drop --share to train on data of your own."
        )
    sites = deal_sites(split_corpus(corpus, plan.fold).train, plan.clients)
    if share > len(sites):
        raise UserError(f"The server has {len(sites)} sites. Give --share 1 to {len(sites)}.")
    return sites[site_name(share)]


def _learner(settings: ClientSettings, plan: Plan) -> Learner:
    wanted = plan.recipe.backbone
    # A site opens no path and downloads no repository on the server's word alone.
    if settings.backbone is None and wanted not in BACKBONES:
        raise UserError(f"The server trains {wanted}. To agree, name your copy with --backbone.")
    recipe = replace(plan.recipe, backbone=settings.backbone or wanted)
    return Learner(recipe, plan.labels, settings)
