"""What the server and the sites say to each other.

join      the plan                ->  the site's name and number of clips
train     weights and the round   ->  new weights, number of clips and loss
dismiss   why, if it is an error  ->  nothing
"""

import hashlib
import json
from dataclasses import asdict, dataclass
from typing import Literal, Self, cast

from datasets import Dataset
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict

from fl_peft import __version__
from fl_peft.config import Recipe
from fl_peft.data.corpus import column
from fl_peft.errors import UserError
from fl_peft.models.classifier import Weights

JOIN, TRAIN, DISMISS = "query.join", "train", "query.dismiss"


@dataclass(frozen=True)
class Plan:
    recipe: Recipe
    labels: list[str]
    backbone_fingerprint: str
    held_out: list[str]
    """`marks` of the server's dev and test sets, which no site may train on."""
    data_fingerprint: str
    fold: int
    clients: int | Literal["speaker"] | None
    """With the two above, what a site needs to take its share of the server's corpus."""

    def to_content(self) -> RecordDict:
        return config_content(version=__version__, plan=json.dumps(asdict(self)))

    @classmethod
    def read(cls, message: Message) -> Self:
        if (theirs := config_value(message, "version")) != __version__:
            raise UserError(f"The server runs fl_peft {theirs}, not {__version__}. Install that.")
        values = json.loads(config_value(message, "plan"))
        return cls(**values | {"recipe": Recipe(**values["recipe"])})


@dataclass(frozen=True)
class Update:
    weights: Weights
    examples: int
    loss: float

    def to_content(self) -> RecordDict:
        metrics = MetricRecord({"num-examples": self.examples, "loss": self.loss})
        return RecordDict({"arrays": weights_record(self.weights), "metrics": metrics})

    @classmethod
    def read(cls, message: Message) -> Self:
        metrics = message.content.metric_records["metrics"]
        examples, loss = cast(int, metrics["num-examples"]), cast(float, metrics["loss"])
        return cls(read_weights(message), examples, loss)


def marks(table: Dataset) -> dict[str, str]:
    """A hash for each speaker and each recording, with words that name it to its owner."""
    speakers = {
        hashlib.sha256(speaker.encode()).hexdigest(): f"speaker {speaker}"
        for speaker in column(table, "speaker")
    }
    return speakers | dict(zip(column(table, "digest"), column(table, "path"), strict=True))


def weights_record(weights: Weights) -> ArrayRecord:
    # One flat array, because Flower makes a request for each array.
    return ArrayRecord({"weights": Array(weights)})


def read_weights(message: Message) -> Weights:
    return message.content.array_records["arrays"]["weights"].numpy()


def config_content(**values: str) -> RecordDict:
    return RecordDict({"config": ConfigRecord(dict(values))})


def config_value(message: Message, name: str) -> str:
    return str(message.content.config_records["config"][name])
