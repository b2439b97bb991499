"""The server's dealings with nodes outside training: admitting, waiting for and dismissing."""

import math
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from flwr.app import Message
from flwr.serverapp import Grid

from fl_peft.console import say
from fl_peft.errors import UserError
from fl_peft.federation.messages import DISMISS, JOIN, Plan, config_content, config_value

_POLL_SECONDS = 0.2


@dataclass(frozen=True)
class Member:
    name: str
    clips: int


def exchange(grid: Grid, messages: list[Message], timeout: float = math.inf) -> Iterator[Message]:
    """Send, then yield replies as they come. Flower's `send_and_receive` looks only every 3 s."""
    deadline = time.monotonic() + timeout
    waiting = set(grid.push_messages(messages))
    while waiting and time.monotonic() < deadline:
        for reply in grid.pull_messages(list(waiting)):
            waiting.discard(reply.metadata.reply_to_message_id)
            yield reply
        if waiting:
            time.sleep(_POLL_SECONDS)


def enrol(grid: Grid, plan: Plan, count: int, wait: float) -> dict[int, Member]:
    """Show the plan to nodes as they connect, until `count` of them have accepted it.

    `wait` does not run out while a site is getting ready, which takes as long as its data needs.
    """
    deadline = time.monotonic() + wait
    members: dict[int, Member] = {}
    invitations: dict[str, int] = {}
    invited: set[int] = set()
    while True:
        online = set(grid.get_node_ids())
        members = {node: member for node, member in members.items() if node in online}
        if len(members) == count:
            dismiss(grid, online - invited, f"The server already has its {count} sites.")
            return members
        if nodes := sorted(online - invited)[: count - len(members) - len(invitations)]:
            content = plan.to_content()
            sent = grid.push_messages([Message(content, node, JOIN) for node in nodes])
            invitations |= zip(sent, nodes, strict=True)
            invited.update(nodes)
        if not invitations and time.monotonic() > deadline:
            raise UserError(
                f"Only {len(members)} of {count} sites joined within {wait:g} s. "
                "Start the others with flower-client, or change --clients or --wait."
            )
        replies = list(grid.pull_messages(list(invitations))) if invitations else []
        for reply in replies:
            _admit(grid, members, invitations.pop(reply.metadata.reply_to_message_id), reply)
        if replies and wait:
            say(f"{len(members)} of {count} sites have joined")
        if not replies:
            time.sleep(_POLL_SECONDS)


def dismiss(grid: Grid, nodes: Iterable[int], reason: str = "", timeout: float = 0) -> None:
    """Tell nodes to stop: with no `reason`, because the run has finished."""
    messages = [Message(config_content(reason=reason), node, DISMISS) for node in nodes]
    list(exchange(grid, messages, timeout))


def _admit(grid: Grid, members: dict[int, Member], node: int, reply: Message) -> None:
    if reply.has_error():
        say("A site could not join. Its own output says why.")
        return
    member = Member(config_value(reply, "name"), int(config_value(reply, "clips")))
    if any(member.name == other.name for other in members.values()):
        say(f"A second site named {member.name} was turned away.")
        dismiss(grid, [node], f"{member.name} has already joined. Check --share and --name.")
        return
    members[node] = member
