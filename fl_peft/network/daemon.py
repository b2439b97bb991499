"""Flower's SuperLink or SuperNode as a child process that never outlives its command."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import distribution
from pathlib import Path

import httpx

from fl_peft.errors import UserError

HOST = "127.0.0.1"
TASK_READY, REPLY_SENT = b"t", b"s"
_START_SECONDS = 120
_STOP_SECONDS = 8


@dataclass(frozen=True)
class Daemon:
    address: str
    secret: bytes
    """For taking its tasks, which other users of this host therefore cannot."""
    line: socket.socket
    """A SuperNode sends TASK_READY and REPLY_SENT on it. Closing it stops the daemon."""
    log: Path

    def last_words(self) -> str:
        return "\n".join(self.log.read_text(errors="replace").splitlines()[-5:])


def free_port() -> int:
    with socket.create_server((HOST, 0)) as probe:
        return probe.getsockname()[1]


def bypass_proxies() -> None:
    """Flower's clients follow proxy variables, and a proxy has no business with loopback."""
    known = (os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or "").split(",")
    os.environ["no_proxy"] = ",".join(filter(None, dict.fromkeys([*known, HOST, "localhost"])))


@contextmanager
def daemon(program: str, *arguments: str, files: dict[str, str] | None = None) -> Iterator[Daemon]:
    """Run `program` on a free loopback port, in a private folder that holds `files`."""
    bypass_proxies()
    port, secret = free_port(), secrets.token_hex(32)
    ours, theirs = socket.socketpair()
    with tempfile.TemporaryDirectory(prefix="fl_peft-") as home, ours:
        for name, text in {"secret": secret, **(files or {})}.items():
            Path(home, name).write_text(text)
        running = Daemon(f"{HOST}:{port}", secret.encode(), ours, Path(home, "log"))
        options = ["--isolation=process", f"--host={HOST}", f"--port={port}", *arguments]
        with running.log.open("wb") as output, theirs:
            child = subprocess.Popen(
                [
                    sys.executable,
                    "-m",
                    __name__,
                    program,
                    *options,
                    "--superexec-auth-secret-file=secret",
                ],
                stdin=theirs.fileno(),
                stdout=output,
                stderr=output,
                cwd=home,
                env=os.environ | {"FLWR_HOME": home, "FLWR_LOG_LEVEL": "WARNING"},
                start_new_session=True,
            )
        try:
            deadline = time.monotonic() + _START_SECONDS
            while not _answers(running.address):
                if child.poll() is not None or time.monotonic() > deadline:
                    raise UserError(f"{program} did not start:\n{running.last_words()}")
                time.sleep(0.1)
            yield running
        finally:
            ours.close()
            with suppress(subprocess.TimeoutExpired):
                child.wait(_STOP_SECONDS)
            child.kill()
            child.wait()


def _answers(address: str) -> bool:
    try:
        return httpx.get(f"http://{address}/health", verify=False).is_success
    except httpx.TransportError:
        return False


def _be_daemon(program: str) -> None:
    from fl_peft.network.runtime import hurry_supernode

    line, home = socket.socket(fileno=os.dup(0)), Path.cwd()

    def leave() -> None:
        # After a kill -9 of the parent, nobody else is left to do this.
        if os.getppid() != parent:
            shutil.rmtree(home, ignore_errors=True)
        os._exit(0)

    def stop_with_parent() -> None:
        # The parent holds the other end, which closes however the parent ends.
        with suppress(OSError):
            line.recv(1)
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(3)
        leave()

    parent = os.getppid()
    threading.Thread(target=stop_with_parent, daemon=True).start()
    hurry_supernode(lambda: line.send(TASK_READY), lambda: line.send(REPLY_SENT))
    try:
        distribution("flwr").entry_points[program].load()()
    except Exception:
        sys.excepthook(*sys.exc_info())
    finally:
        # A SuperNode that has lost its server would otherwise live on in its HTTP thread.
        leave()


if __name__ == "__main__":
    del sys.argv[0]
    _be_daemon(sys.argv[0])
