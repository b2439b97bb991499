"""Everything that touches Flower's private API. tests/network/test_runtime.py is its contract.

Stock Flower starts a process for each message and runs whatever app bundle it is sent. Here the
SuperLink and SuperNodes run with `--isolation process`, and the command's own process takes their
tasks and calls the installed apps. So a site stays warm, and no bundle is installed or run.
"""

import hashlib
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from types import SimpleNamespace
from typing import Any

import httpx
from flwr.app import Context, Error, Message
from flwr.cli.build import build_fab_from_files
from flwr.common.constant import ErrorCode, SubStatus
from flwr.common.serde import context_from_proto, fab_to_proto, metadata_from_proto, run_from_proto
from flwr.proto import runtime_pb2 as api
from flwr.proto.control_pb2 import StartRunRequest
from flwr.proto.fleet_pb2 import DeactivateNodeRequest, RegisterNodeFleetResponse
from flwr.proto.message_pb2 import ConfirmMessageReceivedRequest, PullObjectRequest
from flwr.proto.node_pb2 import NodeInfo
from flwr.serverapp import ServerApp
from flwr.supercore.constant import TaskType
from flwr.supercore.control.control_http_client import ControlHttpClient
from flwr.supercore.fab import Fab
from flwr.supercore.heartbeat import HeartbeatSender
from flwr.supercore.inflatable.inflatable_object import iterate_object_tree
from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents
from flwr.supercore.interceptors import RuntimeTokenHttpInterceptor, SuperExecAuthHttpInterceptor
from flwr.supercore.retry.retry_invoker import RetryInvoker, constant
from flwr.supercore.run import Run
from flwr.supercore.runtime import RuntimeHttpClient
from flwr.supercore.task_identity import TaskIdentity
from flwr.superlink.grid import HttpGrid
from flwr.supernode import start_client_internal as node_loop
from flwr.supernode.runtime.run_clientapp import pull_task_input, push_message, push_task_output

__all__ = ["NodeInfo", "Run"]

KEY_HEADER, SIGNATURE_HEADER, TIME_HEADER = "flwr-public-key", "flwr-signature", "flwr-timestamp"
_MAX_OBJECTS = 256
# A SuperLink starts a run only from a bundle. This one holds no code.
_BUNDLE = b"""
[project]
name = "fl-peft"
version = "1.0.0"
[tool.flwr.app]
publisher = "fl-peft"
components = { serverapp = "installed:server", clientapp = "installed:site" }
"""


def enter_local_run() -> Run:
    """Let this process make Messages without a SuperLink."""
    TaskIdentity.run_id = TaskIdentity.task_id = TaskIdentity.node_id = 0
    return Run.create_empty(0)


def identify(message: Message, message_id: str) -> str:
    """Give a message the id that its reply will quote, as a SuperLink does."""
    message.metadata.__dict__["_message_id"] = message_id
    return message_id


def registered_node(response: bytes) -> int:
    return RegisterNodeFleetResponse.FromString(response).node_id


def deactivation(node: int) -> bytes:
    return DeactivateNodeRequest(node_id=node).SerializeToString()


def hurry_supernode(on_task: Callable[[], object], on_sent: Callable[[], object]) -> None:
    """In a SuperNode's process: say when a task is ready and when its reply has gone.

    Its sleeps, of 3 s when idle and 0.5 s for each reply, shrink too. The front holds an idle
    node's request open, so that costs the server nothing.
    """
    push = node_loop._push_messages

    def announce_and_push(**arguments: Any) -> None:
        on_task()
        push(**arguments)
        on_sent()

    vars(node_loop).update(
        _push_messages=announce_and_push, time=SimpleNamespace(sleep=lambda s: time.sleep(s / 25))
    )


class LinkGrid(HttpGrid):
    """Flower's grid, except that a reply which is half uploaded or malformed holds up no other."""

    def __init__(self, address: str, token: str) -> None:
        super().__init__(address, insecure=True, token=token)
        self._retry_invoker = _brief_retries()
        self._arriving: dict[str, tuple[Any, list[str], dict[str, bytes]]] = {}

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        asked = set(message_ids)
        request = api.PullAppMessagesRequest(message_ids=asked - self._arriving.keys())
        found = self._runtime_client.PullMessages(request)
        for stub, tree in zip(found.messages_list, found.message_object_trees, strict=True):
            objects = [node.object_id for node in iterate_object_tree(tree)]
            self._arriving[stub.metadata.reply_to_message_id] = (stub.metadata, objects, {})
        replies = (self._fetch(key) for key in asked & self._arriving.keys())
        return [reply for reply in replies if reply]

    def _fetch(self, key: str) -> Message | None:
        metadata, objects, contents = self._arriving[key]
        where: dict[str, Any] = {"node": self.node, "run_id": self.run.run_id}
        for name in objects if len(objects) <= _MAX_OBJECTS else ():
            if name not in contents:
                part = self._runtime_client.PullObject(PullObjectRequest(object_id=name, **where))
                if part.object_found and not part.object_available:
                    return None
                contents[name] = part.object_content
        del self._arriving[key]
        done = ConfirmMessageReceivedRequest(message_object_id=metadata.message_id, **where)
        self._runtime_client.ConfirmMessageReceived(done)
        try:
            sent: Any = inflate_object_from_contents(metadata.message_id, contents)
            body = {"error": sent.error} if sent.has_error() else {"content": sent.content}
            if sent.has_error() and sent.error.code == ErrorCode.NODE_UNAVAILABLE:
                body = {"error": Error(0, "its connection ended")}
        # Flower raises all kinds of errors for bytes that are not a message.
        except Exception:
            body = {"error": Error(0, "an incomplete or malformed reply")}
        # The SuperLink has checked this metadata. The copy inside is the sender's word.
        return Message(metadata=metadata_from_proto(metadata), **body)  # type: ignore[call-overload]


def run_server_app(
    app: ServerApp, address: str, secret: bytes, make_grid: Callable[[str, str], LinkGrid]
) -> None:
    """Start a run on the SuperLink at `address`, and be its ServerApp."""
    bundle, _ = build_fab_from_files({"pyproject.toml": _BUNDLE})
    fab = fab_to_proto(Fab(hashlib.sha256(bundle).hexdigest(), bundle, {}))
    with closing(ControlHttpClient.from_server_address(address, True, None, [])) as control:
        control.StartRun(StartRunRequest(fab=fab))
    token = _acquire(address, secret, TaskType.SERVER_APP)
    with _task(address, token) as client, closing(make_grid(address, token)) as grid:
        given = client.PullTaskInput(api.PullTaskInputRequest())
        context = context_from_proto(given.context)
        TaskIdentity.task_id, TaskIdentity.run_id = given.task_id, given.run.run_id
        TaskIdentity.node_id = context.node_id
        grid.set_run(run_from_proto(given.run))
        app(grid, context)


def run_site_task(
    handle: Callable[[Message, Context], Message], address: str, secret: bytes
) -> None:
    """Answer the message that waits at the SuperNode at `address`."""
    with _task(address, _acquire(address, secret, TaskType.CLIENT_APP)) as client:
        message, context, _, _ = pull_task_input(client)
        push_message(client, handle(message, context), context)
        push_task_output(client, context, SubStatus.COMPLETED, "")


def _acquire(address: str, secret: bytes, kind: TaskType) -> str:
    proof = SuperExecAuthHttpInterceptor(
        master_secret=secret, protected_methods={"/flwr.proto.Runtime/AcquireTask"}
    )
    with _client(address, proof) as client:
        return client.AcquireTask(api.AcquireTaskRequest(supported_task_types=[kind])).token


@contextmanager
def _task(address: str, token: str) -> Iterator[RuntimeHttpClient]:
    with _client(address, RuntimeTokenHttpInterceptor(token)) as client:

        def beat() -> bool:
            # Flower's own heartbeat interrupts the process. Here the next request shows the fault.
            with suppress(httpx.HTTPError):
                client.SendTaskHeartbeat(api.SendTaskHeartbeatRequest())
            return True

        heartbeat = HeartbeatSender(beat)
        heartbeat.start()
        try:
            yield client
        finally:
            heartbeat.stop()


def _client(address: str, credentials: Any) -> closing[RuntimeHttpClient]:
    return closing(
        RuntimeHttpClient.from_server_address(
            address, True, None, [credentials], retry_invoker=_brief_retries()
        )
    )


def _brief_retries() -> RetryInvoker:
    """Flower's own would retry a dead daemon for ever."""
    return RetryInvoker(lambda: constant(0.2), httpx.TransportError, max_tries=3, max_time=None)
