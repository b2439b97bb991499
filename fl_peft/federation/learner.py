"""One model in memory, which trains and scores any weights on any clips."""

import hashlib
import time
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from datasets import Dataset
from lightning.pytorch import Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import SingleDeviceStrategy

from fl_peft.config import Machine, Recipe
from fl_peft.console import say
from fl_peft.data.audio import SAMPLE_RATE
from fl_peft.data.cache import FeatureCache, cache_root
from fl_peft.data.module import ClipData
from fl_peft.models.classifier import Classifier, Weights
from fl_peft.models.hardware import choose_device, choose_dtype, release_free_memory
from fl_peft.models.pretrained import load_backbone

# Taking the pages back costs about 0.1 s.
_RELEASE_EVERY_SECONDS = 15


class Learner:
    """Nothing carries over from call to call, so a server and many sites can share one."""

    def __init__(self, recipe: Recipe, labels: list[str], machine: Machine) -> None:
        self.recipe, self.labels = recipe, labels
        self._released = time.monotonic()
        self.device = choose_device(machine)
        self.dtype = choose_dtype(machine, self.device)
        say(f"Loading {recipe.backbone} ({self.device.type}, {self.precision})")
        backbone = load_backbone(recipe.backbone, machine.allow_pickle)
        with self._seeded("start"):
            self.model = Classifier(backbone, recipe, len(labels), self.dtype).to(self.device)
        self.first_weights = self.model.get_weights()
        self.fingerprint = backbone.fingerprint
        key = backbone.features_key(round(recipe.max_seconds * SAMPLE_RATE))
        self.cache = FeatureCache(
            cache_root(machine.cache), key, backbone.features, recipe.max_seconds
        )

    @property
    def precision(self) -> str:
        return str(self.dtype).removeprefix("torch.")

    def data(self, table: Dataset) -> ClipData:
        return ClipData(table, self.labels, self.cache, self.recipe.batch_size)

    def fit(self, weights: Weights, data: ClipData, occasion: str) -> tuple[Weights, float]:
        """The weights after local training with a fresh optimiser, and the mean loss.

        Shuffling and dropout follow from the recipe's seed and `occasion` alone.
        """
        self.model.set_weights(weights)
        self.model.balance_classes(data.targets)
        with self._seeded(occasion):
            self._trainer().fit(self.model, data)
        if time.monotonic() - self._released > _RELEASE_EVERY_SECONDS:
            release_free_memory()
            self._released = time.monotonic()
        return self.model.get_weights(), self.model.loss.compute().item()

    def confusion(self, weights: Weights, data: ClipData) -> torch.Tensor:
        if not len(data):
            return torch.zeros(len(self.labels), len(self.labels), dtype=torch.int64)
        self.model.set_weights(weights)
        self._trainer(limit_val_batches=None).validate(self.model, data, verbose=False)
        return self.model.confusion.compute().cpu().clone()

    @contextmanager
    def _seeded(self, occasion: str) -> Iterator[None]:
        digest = hashlib.sha256(f"{self.recipe.seed}/{occasion}".encode()).digest()
        with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
            torch.manual_seed(int.from_bytes(digest[:8]))
            yield

    def _trainer(self, limit_val_batches: int | None = 0) -> Trainer:
        # A Trainer that has fitted once takes no more steps, and a new one costs little.
        return Trainer(
            strategy=_Resident(self.device),
            accelerator=self.device.type,
            devices=1,
            # A site is one process, even inside a SLURM or MPI job.
            plugins=[LightningEnvironment()],
            max_epochs=self.recipe.local_epochs,
            limit_val_batches=limit_val_batches,
            num_sanity_val_steps=0,
            barebones=True,
        )


class _Resident(SingleDeviceStrategy):
    def teardown(self) -> None:
        """Leave the model on its device, where Lightning would move it to the CPU."""
        # A used Trainer lingers, held by its data module or by cycles. Adam's moments need not.
        for optimiser in self.optimizers:
            optimiser.state.clear()
