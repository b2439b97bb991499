"""Our Flower strategy: the example-weighted mean of the sites' trainable tensors."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg

from fl_peft.errors import UserError
from fl_peft.federation.messages import TRAIN, Update, weights_record
from fl_peft.models.classifier import Weights
from fl_peft.runs.folder import GLOBAL


def weighted_mean(updates: Sequence[Update]) -> Weights:
    """sum(n_k w_k) / sum(n_k), summed in float64 (McMahan et al., 2017)."""
    total = np.zeros(updates[0].weights.shape, np.float64)
    for update in updates:
        total += update.examples * update.weights.astype(np.float64)
    return (total / sum(update.examples for update in updates)).astype(np.float32)


class FedPeft(FedAvg):
    """Every site trains in every round. The ArrayRecord holds one flat array for each model."""

    def __init__(self, sites: dict[int, str], size: int) -> None:
        """`sites` names each node, and `size` is the number of trainable parameters."""
        super().__init__()
        # The server scores the model on its own dev set.
        self.fraction_evaluate = 0.0
        # Summed in order of name, so the result does not depend on who replied first.
        self.sites = dict(sorted(sites.items(), key=lambda site: site[1]))
        self._size = size

    def model_of(self, site: str) -> str:
        return GLOBAL

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        records = {name: weights_record(array.numpy()) for name, array in arrays.items()}
        config = ConfigRecord({**config, "round": server_round})
        return [
            Message(
                RecordDict({"arrays": records[self.model_of(site)], "config": config}),
                dst_node_id=node,
                message_type=TRAIN,
                group_id=str(server_round),
            )
            for node, site in self.sites.items()
        ]

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord, MetricRecord]:
        by_node = {reply.metadata.src_node_id: reply for reply in replies}
        updates: list[Update] = []
        by_model: dict[str, list[Update]] = {}
        for node, site in self.sites.items():
            updates.append(self._checked(by_node.get(node), f"Round {server_round}: {site}"))
            by_model.setdefault(self.model_of(site), []).append(updates[-1])
        arrays = {name: Array(weighted_mean(group)) for name, group in by_model.items()}
        loss = np.average([u.loss for u in updates], weights=[u.examples for u in updates])
        return ArrayRecord(arrays), MetricRecord({"loss": float(loss)})

    def _checked(self, reply: Message | None, who: str) -> Update:
        if reply is None or reply.has_error():
            raise UserError(
                f"{who} failed or left. Start the server and the sites again to resume the run."
            )
        update = Update.read(reply)
        if update.weights.shape != (self._size,) or update.weights.dtype != np.float32:
            raise UserError(f"{who} sent weights that do not fit the model. Check its version.")
        if not (isinstance(update.examples, int) and update.examples > 0):
            raise UserError(f"{who} trained on {update.examples} clips. Check its data.")
        if not (np.isfinite(update.weights).all() and math.isfinite(update.loss)):
            raise UserError(f"{who} sent weights that are not finite. Lower --learning_rate.")
        return update


class LocalOnly(FedPeft):
    """The baseline without aggregation: each site goes on from its own weights."""

    def model_of(self, site: str) -> str:
        return site
