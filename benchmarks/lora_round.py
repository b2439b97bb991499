"""A masked LoRA round against the plain loop, on the same sites and clips.

    python benchmarks/lora_round.py --data CREMA-D --config paper --rounds 3

It takes the flags of `fl-peft train`. Neither side's time includes scoring the dev set.
"""

from pathlib import Path

import torch

from fl_peft.config import BACKBONES
from fl_peft.data.audio import read_audio
from fl_peft.data.corpus import column
from harness import peak_gigabytes, prepare, report, rounds, scratch, timed
from plain import PlainModel, plain_round


def time_ours(run, split, tables):
    """Seconds for each round, and how many of them went on anything but local training."""
    fits, fit = [], run.learner.fit

    def timed_fit(*arguments, **options):
        result = []
        fits.append(timed(lambda: result.extend(fit(*arguments, **options))))
        return result

    run.learner.fit = timed_fit
    seconds = list(rounds(run, split, tables))
    return seconds, sum(seconds) - sum(fits)


def time_plain(run, tables):
    recipe, labels = run.settings, run.labels
    model = PlainModel(BACKBONES.get(recipe.backbone, recipe.backbone), recipe, len(labels))
    trainable = sum(p.numel() for p in model.parameters() if p.requires_grad)
    assert trainable == len(run.learner.first_weights), "The two sides train different models."
    sites = [
        (
            [read_audio(Path(path), recipe.max_seconds).samples for path in column(table, "path")],
            torch.tensor([labels.index(label) for label in column(table, "label")]),
        )
        for table in tables.values()
    ]
    return [timed(plain_round, model, sites, recipe) for _ in range(recipe.rounds)]


with scratch() as folder:
    run, split, tables = prepare(folder, "--method=lora")
    caching = timed(run.learner.cache.fill, split.train)
    seconds, other = time_ours(run, split, tables)
    ours = report(f"fl_peft, {run.learner.precision}", seconds)
    print(f"  {len(split.train) / ours:.0f} clips/s; peak memory {peak_gigabytes():.2f} GB")
    print(f"  {caching:.1f} s, once, to cache {len(split.train):,} clips")
    print(f"  masking and messages add {100 * other / (sum(seconds) - other):.1f}% to training")
    plain = report("Plain loop, float32", time_plain(run, tables))
    print(f"  {len(split.train) / plain:.0f} clips/s\nSpeed-up: {plain / ours:.1f}x")
