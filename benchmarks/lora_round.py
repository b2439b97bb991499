"""Time a federated LoRA round against the plain loop, on the same sites and clips.

    python benchmarks/lora_round.py --data CREMA-D --config paper --rounds 3

It takes the flags of `fl-peft train`, and prints the median of `--rounds` rounds on each side.
Neither side's time includes scoring the dev set.
"""

import resource
import statistics
import sys
import tempfile
import time
from pathlib import Path

import torch
from fl_peft.federation.roster import enrol, exchange
from flwr.app import Array, ArrayRecord, ConfigRecord

from fl_peft.cli.parser import parse_settings
from fl_peft.cli.process import command
from fl_peft.config import BACKBONES, RunSettings
from fl_peft.data.audio import read_audio
from fl_peft.data.corpus import column
from fl_peft.data.splits import deal_sites, split_corpus
from fl_peft.federation.run import Run
from fl_peft.federation.server import Server
from fl_peft.federation.simulation import in_process
from fl_peft.federation.strategy import FedPeft
from fl_peft.runs.folder import GLOBAL
from plain import PlainModel, plain_round


def timed(work, *arguments):
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def time_ours(run, split, sites):
    """Seconds to fill the empty cache, and for each round through the strategy and the grid."""
    learner = run.learner
    caching = timed(learner.cache.fill, split.train)
    grid = in_process(sites, learner)
    members = enrol(grid, Server(run, split, len(sites)).plan, len(sites), wait=0)
    strategy = FedPeft({node: m.name for node, m in members.items()}, len(learner.first_weights))
    arrays = ArrayRecord({GLOBAL: Array(learner.first_weights)})

    def one_round(number):
        nonlocal arrays
        messages = strategy.configure_train(number, arrays, ConfigRecord(), grid)
        arrays, _ = strategy.aggregate_train(number, exchange(grid, messages))

    return caching, [timed(one_round, number + 1) for number in range(run.settings.rounds)]


def time_plain(run, sites):
    recipe, labels = run.settings, run.learner.labels
    model = PlainModel(BACKBONES.get(recipe.backbone, recipe.backbone), recipe, len(labels))
    trainable = sum(p.numel() for p in model.parameters() if p.requires_grad)
    assert trainable == len(run.learner.first_weights), "The two sides train different models."
    loaded = [
        (
            [read_audio(Path(path), recipe.max_seconds).samples for path in column(table, "path")],
            torch.tensor([labels.index(label) for label in column(table, "label")]),
        )
        for table in sites.values()
    ]
    return [timed(plain_round, model, loaded, recipe) for _ in range(recipe.rounds)]


def report(name, seconds, clips):
    median, each = statistics.median(seconds), ", ".join(f"{s:.1f}" for s in seconds)
    print(f"{name}: {median:.1f} s a round ({each}), {clips / median:.0f} clips/s", flush=True)
    return median


def main(scratch):
    fixed = [f"--out={scratch}/run", f"--cache={scratch}", "--method=lora", "--device=cpu"]
    settings = parse_settings(RunSettings, "lora_round.py", __doc__, [*sys.argv[1:], *fixed])
    run = Run(settings)
    split = split_corpus(run.corpus, settings.fold)
    sites, clips = deal_sites(split.train, settings.clients), len(split.train)
    print(f"{torch.cpu.get_capabilities()['cpu_name']}, {torch.get_num_threads()} threads")

    caching, seconds = time_ours(run, split, sites)
    ours = report(f"fl_peft, {run.learner.precision}", seconds, clips)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(f"  {caching:.1f} s once to cache {clips:,} clips; peak memory {peak:.2f} GB", flush=True)
    plain = report("Plain loop, float32", time_plain(run, sites), clips)
    print(f"Speed-up: {plain / ours:.1f}x")


if __name__ == "__main__":
    with command(), tempfile.TemporaryDirectory() as folder:
        main(folder)
