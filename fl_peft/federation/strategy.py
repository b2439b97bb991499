"""Our Flower strategy: the example-weighted mean of trainable tensors, from sums alone."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy
from numpy.typing import NDArray

from fl_peft.console import say
from fl_peft.federation.messages import (
    COUNT_UNIT,
    EVALUATE,
    TRAIN,
    Contribution,
    Task,
    pack,
    read_array,
)
from fl_peft.models.classifier import Weights
from fl_peft.privacy.wire import require
from fl_peft.runs.folder import GLOBAL


def apply_mean(weights: Weights, total: Contribution) -> Weights:
    """w + sum(n_k (w_k - w)) / sum(n_k): the mean of the w_k by clips (McMahan et al., 2017)."""
    require(total.clips >= 1, "a sum over no clips")
    return (weights + total.change / total.clips).astype(np.float32)


class FedPeft(Strategy):
    """Every site that is present takes part. The ArrayRecord holds a flat array for each model.

    Replies are only added up, so it is all the same whether they are the sites' own or the single
    total of a secure sum.
    """

    def __init__(self, sites: Mapping[str, int]) -> None:
        """`sites` is a live view of the nodes that are present, by name."""
        self._sites = sites

    def model_of(self, site: str) -> str:
        return GLOBAL

    def summary(self) -> None:
        say(f"{type(self).__name__} over {len(self._sites)} sites")

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        return self._configure(TRAIN, Task(round=server_round, part="train"), arrays)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord, MetricRecord]:
        totals = {
            name: Contribution.from_vector(vector, len(self._weights[name]))
            for name, vector in self._add(replies).items()
        }
        arrays = {name: Array(apply_mean(self._weights[name], totals[name])) for name in totals}
        clips = sum(total.clips for total in totals.values())
        loss = sum(total.loss for total in totals.values()) / clips
        confusion = _whole(sum(total.confusion for total in totals.values()))
        metrics = MetricRecord({"loss": loss, "num-examples": round(clips), "confusion": confusion})
        return ArrayRecord(arrays), metrics

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        task = Task.model_validate({"round": server_round, "part": config["part"]})
        return self._configure(EVALUATE, task, arrays)

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> MetricRecord:
        return MetricRecord({"confusion": _whole(self._add(replies)[GLOBAL] / COUNT_UNIT)})

    def _configure(self, kind: str, task: Task, arrays: ArrayRecord) -> list[Message]:
        self._weights = {name: array.numpy() for name, array in arrays.items()}
        self._model_at = {node: self.model_of(site) for site, node in sorted(self._sites.items())}
        contents = {name: pack(task, array=weights) for name, weights in self._weights.items()}
        return [
            Message(contents[model], node, kind, group_id=str(task.round))
            for node, model in self._model_at.items()
        ]

    def _add(self, replies: Iterable[Message]) -> dict[str, NDArray[Any]]:
        totals: dict[str, NDArray[Any]] = {}
        for reply in replies:
            model = self._model_at[reply.metadata.src_node_id]
            totals[model] = totals.get(model, 0) + read_array(reply)
        return totals


class LocalOnly(FedPeft):
    """The baseline without aggregation: each site goes on from its own weights."""

    def model_of(self, site: str) -> str:
        return site


def _whole(counts: Any) -> list[int]:
    require(counts.min() >= 0, "a negative count")
    return np.rint(counts).astype(int).tolist()
