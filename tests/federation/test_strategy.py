import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, ConfigRecord, Error, Message
from hypothesis import given
from hypothesis import strategies as st

from fl_peft.errors import UserError
from fl_peft.federation.grid import InProcessGrid
from fl_peft.federation.messages import Update
from fl_peft.federation.strategy import FedPeft

ONES = np.ones(5, np.float32)


def aggregate(updates):
    strategy = FedPeft({node: f"site-{node}" for node in range(1, len(updates) + 1)}, 5)
    arrays = ArrayRecord({"global": Array(ONES)})
    messages = strategy.configure_train(1, arrays, ConfigRecord(), InProcessGrid([]))
    replies = [
        Message(update.to_content() if update else Error(0, "failed"), reply_to=message)
        for update, message in zip(updates, messages, strict=True)
    ]
    return strategy.aggregate_train(1, replies)[0]["global"].numpy()


@given(st.lists(st.integers(1, 10_000), min_size=1, max_size=9))
def test_the_result_is_the_example_weighted_mean(examples):
    weights = np.random.default_rng(examples).normal(size=(len(examples), 5)).astype(np.float32)
    mean = aggregate([Update(w, n, 1.0) for w, n in zip(weights, examples, strict=True)])
    assert mean.dtype == np.float32
    np.testing.assert_allclose(mean, np.average(weights, 0, examples), atol=1e-6)


@pytest.mark.parametrize(
    "update",
    [Update(ONES * np.nan, 1, 1.0), Update(ONES[:1], 1, 1.0), Update(ONES, -1, 1.0), None],
)
def test_a_bad_update_is_refused_by_name(update):
    with pytest.raises(UserError, match="site-2"):
        aggregate([Update(ONES, 1, 1.0), update])
