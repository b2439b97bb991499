"""Flower's SuperLink or SuperNode as a child process that never outlives its command."""

import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import distribution
from pathlib import Path

import httpx

from fl_peft.errors import UserError

HOST = "127.0.0.1"
_START_SECONDS = 120


def answers(address: str) -> bool:
    """Whether a SuperLink or SuperNode is listening there."""
    try:
        return httpx.get(f"http://{address}/health", verify=False, trust_env=False).is_success
    except httpx.ReadTimeout:
        return True
    except httpx.TransportError:
        return False


def free_port(port: int = 0) -> int:
    """`port` if nothing listens on it; by default, any such port."""
    try:
        with socket.create_server((HOST, port)) as probe:
            return probe.getsockname()[1]
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise UserError(f"Cannot listen on port {port} ({cause}). Change --address.") from None


@contextmanager
def daemon(program: str, port: int, *arguments: str) -> Iterator[tuple[str, bytes]]:
    """Run `program` on loopback. Yields its address and the secret for taking its tasks."""
    address, secret = f"{HOST}:{port}", secrets.token_bytes(32)
    # Flower's clients follow proxy variables, and a proxy has no business with this traffic.
    bypass = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    os.environ["no_proxy"] = ",".join(filter(None, (bypass, HOST)))
    with tempfile.TemporaryDirectory(prefix="fl_peft-") as home:
        secret_file, log = Path(home, "secret"), Path(home, "log")
        secret_file.write_bytes(secret)
        options = ["--insecure", "--isolation", "process", "--host", HOST, "--port", str(port)]
        options += ["--superexec-auth-secret-file", str(secret_file), *arguments]
        with log.open("wb") as output:
            child = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, program, *options],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                env=os.environ | {"FLWR_HOME": home},
                start_new_session=True,
            )

        def on_child_exit(*_: object) -> None:
            # Flower's clients would retry a dead daemon for ever.
            if child.poll() is not None:
                last = "\n".join(log.read_text(errors="replace").splitlines()[-5:])
                sys.exit(f"Error: {program} stopped. Its last lines:\n{last}")

        before = signal.signal(signal.SIGCHLD, on_child_exit)
        try:
            if not wait_for(address, _START_SECONDS):
                raise UserError(f"{program} did not start within {_START_SECONDS} s.")
            yield address, secret
        finally:
            signal.signal(signal.SIGCHLD, before)
            try:
                child.communicate(timeout=10)
            except subprocess.TimeoutExpired:
                child.kill()
                child.wait()


def wait_for(address: str, seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not answers(address):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.2)
    return True


def _stop_when_input_closes() -> None:
    # The parent holds the other end, which closes however the parent ends, kill -9 included.
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    del sys.argv[0]
    threading.Thread(target=_stop_when_input_closes, daemon=True).start()
    distribution("flwr").entry_points[sys.argv[0]].load()()
