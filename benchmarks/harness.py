"""What the benchmarks share."""

import resource
import statistics
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import torch

from fl_peft.cli.parser import parse_settings
from fl_peft.cli.process import command
from fl_peft.config import RunSettings
from fl_peft.data.splits import deal_sites, split_corpus
from fl_peft.federation.run import Run
from fl_peft.federation.simulation import assemble


@contextmanager
def scratch():
    with command(), tempfile.TemporaryDirectory() as folder:
        print(f"{torch.cpu.get_capabilities()['cpu_name']}, {torch.get_num_threads()} threads")
        yield Path(folder)


def prepare(folder, *flags):
    """A run from the command line's flags and these, its split, and its sites' tables."""
    arguments = [*sys.argv[1:], *flags, f"--out={folder}/run", f"--cache={folder}", "--device=cpu"]
    run = Run(parse_settings(RunSettings, Path(sys.argv[0]).name, "A benchmark.", arguments))
    split = split_corpus(run.corpus, run.settings.fold)
    return run, split, deal_sites(split.train, run.settings.clients)


def rounds(run, split, tables):
    """The seconds of each round of the product's own federation, without scoring."""
    server, grid = assemble(run, split, tables)
    server.connect(grid)
    server.sites.gather(everyone=True)
    models = {"global": run.learner.first_weights}
    for number in range(1, run.settings.rounds + 1):
        start = time.perf_counter()
        models, _ = server.train_round(number, models)
        yield time.perf_counter() - start


def timed(work, *arguments):
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def report(name, seconds):
    median = statistics.median(seconds)
    print(f"{name}: {median:.2f} s a round ({', '.join(f'{s:.2f}' for s in seconds)})", flush=True)
    return median


def peak_gigabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
