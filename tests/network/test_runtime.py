"""What we rely on in Flower's private API, against a real SuperLink and SuperNode."""

import re
import time
from importlib.metadata import version
from pathlib import Path

import httpx
import pytest
from flwr.app import ConfigRecord, Message, RecordDict
from flwr.serverapp import ServerApp
from flwr.supercore.task_identity import TaskIdentity

import fl_peft
from fl_peft.network import runtime
from fl_peft.network.daemon import REPLY_SENT, TASK_READY, daemon

PUBLIC = re.compile(r"flwr\.(app|clientapp|clientapp\.typing|serverapp|serverapp\.strategy)")


def test_the_minor_version_is_the_one_that_this_contract_was_checked_on():
    assert version("flwr").startswith("1.42.")


def test_only_one_module_uses_the_private_api():
    users = {
        file.name
        for file in Path(fl_peft.__file__).parent.rglob("*.py")
        for module in re.findall(r"(?:from|import) (flwr[\w.]*)", file.read_text())
        if not PUBLIC.fullmatch(module)
    }
    assert users == {"runtime.py"}


def test_a_message_reaches_our_own_handler_and_no_bundle_is_installed():
    app, answers = ServerApp(), []

    def double(message, context):
        number = message.content["question"]["n"]
        return Message(RecordDict({"answer": ConfigRecord({"n": 2 * number})}), reply_to=message)

    @app.main()
    def main(grid, context):
        deadline = time.monotonic() + 60
        while not (nodes := list(grid.get_node_ids())):
            assert time.monotonic() < deadline
            time.sleep(0.05)
        question = RecordDict({"question": ConfigRecord({"n": 21})})
        ids = grid.push_messages([Message(question, nodes[0], "query")])
        assert grid.pull_messages(ids) == []
        node.line.settimeout(60)
        assert node.line.recv(1) == TASK_READY
        with pytest.raises(httpx.HTTPStatusError, match="401"):
            runtime.run_site_task(double, node.address, b"another user's guess")
        runtime.run_site_task(double, node.address, node.secret)
        assert TaskIdentity.node_id == nodes[0]
        assert node.line.recv(1) == REPLY_SENT
        answers.extend(grid.pull_messages(ids))

    with (
        daemon("flower-superlink", "--insecure") as link,
        daemon("flower-supernode", "--insecure", f"--superlink={link.address}") as node,
    ):
        runtime.run_server_app(app, link.address, link.secret, runtime.LinkGrid)
        assert not [*node.log.parent.rglob("pyproject.toml"), *link.log.parent.rglob("*.toml")]
    assert [answer.content["answer"]["n"] for answer in answers] == [42]
    assert not node.log.parent.exists()
