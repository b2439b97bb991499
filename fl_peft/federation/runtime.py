"""Everything that touches Flower's private API.

Stock Flower starts a process for each message and runs whatever app bundle it is sent. Here the
SuperLink and SuperNodes run with `--isolation process`, and the command's own process takes their
tasks and calls the installed apps. So a site stays warm, and no bundle is ever opened.
"""

import hashlib
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from flwr.app import Context, Error, Message
from flwr.cli.build import build_fab_from_files
from flwr.clientapp import ClientApp
from flwr.common.constant import ErrorCode, SubStatus
from flwr.common.serde import context_from_proto, fab_to_proto, run_from_proto
from flwr.proto.control_pb2 import StartRunRequest
from flwr.proto.runtime_pb2 import AcquireTaskRequest, PullTaskInputRequest
from flwr.serverapp import ServerApp
from flwr.supercore.constant import TaskType
from flwr.supercore.control.control_http_client import ControlHttpClient
from flwr.supercore.fab import Fab
from flwr.supercore.heartbeat import HeartbeatSender, make_task_heartbeat_fn_http
from flwr.supercore.interceptors import RuntimeTokenHttpInterceptor, SuperExecAuthHttpInterceptor
from flwr.supercore.retry import make_simple_http_retry_invoker
from flwr.supercore.run import Run
from flwr.supercore.runtime import RuntimeHttpClient
from flwr.supercore.task_identity import TaskIdentity
from flwr.superlink.grid import HttpGrid
from flwr.supernode.runtime.run_clientapp import pull_task_input, push_message, push_task_output

__all__ = ["Run", "enter_local_run", "identify", "run_server_app", "site_tasks"]

_POLL_SECONDS = 0.1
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


def run_server_app(app: ServerApp, address: str, secret: bytes) -> None:
    """Start a run on the SuperLink at `address`, and be its ServerApp."""
    bundle, _ = build_fab_from_files({"pyproject.toml": _BUNDLE})
    fab = fab_to_proto(Fab(hashlib.sha256(bundle).hexdigest(), bundle, {}))
    with closing(ControlHttpClient.from_server_address(address, True, None, [])) as control:
        control.StartRun(StartRunRequest(fab=fab))
    token = next(filter(None, _tokens(address, secret, TaskType.SERVER_APP)))
    with _task(address, token) as client, closing(HttpGrid(address, True, token=token)) as grid:
        given = client.PullTaskInput(PullTaskInputRequest())
        context = context_from_proto(given.context)
        TaskIdentity.task_id, TaskIdentity.run_id = given.task_id, given.run.run_id
        TaskIdentity.node_id = context.node_id
        grid.set_run(run_from_proto(given.run))
        app(grid, context)


def site_tasks(app: ClientApp, address: str, secret: bytes) -> Iterator[Exception | None]:
    """Be the ClientApp of the SuperNode at `address`.

    Each step handles a message if there is one, and yields what the app raised, if anything.
    """
    for token in _tokens(address, secret, TaskType.CLIENT_APP):
        failure = None
        if token:
            with _task(address, token) as client:
                message, context, _, _ = pull_task_input(client)
                reply, failure = _handle(app, message, context)
                push_message(client, reply, context)
                push_task_output(client, context, SubStatus.COMPLETED, "")
        yield failure


def _handle(app: ClientApp, message: Message, context: Context) -> tuple[Message, Exception | None]:
    try:
        return app(message, context), None
    except Exception as failure:
        # The text may name files and speakers, so it stays at the site.
        error = Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, "The site's own output says why.")
        return Message(error, reply_to=message), failure


def _tokens(address: str, secret: bytes, kind: TaskType) -> Iterator[str]:
    """Poll for tasks, yielding each one's token, or an empty one after a pause."""
    proof = SuperExecAuthHttpInterceptor(
        master_secret=secret, protected_methods={"/flwr.proto.Runtime/AcquireTask"}
    )
    with _client(address, proof) as client:
        while True:
            token = client.AcquireTask(AcquireTaskRequest(supported_task_types=[kind])).token
            if not token:
                time.sleep(_POLL_SECONDS)
            yield token


@contextmanager
def _task(address: str, token: str) -> Iterator[RuntimeHttpClient]:
    with _client(address, RuntimeTokenHttpInterceptor(token)) as client:
        heartbeat = HeartbeatSender(make_task_heartbeat_fn_http(client))
        heartbeat.start()
        try:
            yield client
        finally:
            if heartbeat.is_running:
                heartbeat.stop()


def _client(address: str, credentials: Any) -> closing[RuntimeHttpClient]:
    return closing(
        RuntimeHttpClient.from_server_address(
            address, True, None, [credentials], retry_invoker=make_simple_http_retry_invoker()
        )
    )
