"""A Flower Grid whose nodes are ClientApps in this process."""

import itertools
from collections.abc import Iterable, Iterator, Mapping

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid

from fl_peft.network.runtime import NodeInfo, Run, enter_local_run, identify


class InProcessGrid(Grid):
    """A node handles a message when its reply is pulled. Its errors are raised to the caller."""

    def __init__(self, apps: Mapping[str, ClientApp]) -> None:
        self._run = enter_local_run()
        self.context = self._context(0)
        """The ServerApp's."""
        self._names = dict(enumerate(apps, 1))
        self._nodes = {
            node: (apps[name], self._context(node)) for node, name in self._names.items()
        }
        self._pushed: dict[str, Message] = {}
        self._ids = map(str, itertools.count())

    @property
    def run(self) -> Run:
        return self._run

    def set_run(self, run: Run) -> None:
        self._run = run

    def get_node_ids(self) -> list[int]:
        return list(self._nodes)

    def get_nodes(self) -> list[NodeInfo]:
        return [NodeInfo(node_id=node, name=name) for node, name in self._names.items()]

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        pushed = {identify(message, next(self._ids)): message for message in messages}
        self._pushed |= pushed
        return list(pushed)

    def pull_messages(self, message_ids: Iterable[str]) -> Iterator[Message]:
        for message_id in message_ids:
            message = self._pushed.pop(message_id)
            app, context = self._nodes[message.metadata.dst_node_id]
            yield app(message, context)

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        return list(self.pull_messages(self.push_messages(messages)))

    def _context(self, node: int) -> Context:
        return Context(self._run.run_id, node, node_config={}, state=RecordDict(), run_config={})
