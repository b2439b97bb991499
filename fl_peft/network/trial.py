"""Keys for a federation on loopback, made and found without anyone handling them.

They lie in the user's own state folder, so a trial has the same TLS, authentication and masking as
a deployment, and other users of the host cannot join it.
"""

import shutil
from pathlib import Path

from platformdirs import user_state_path

from fl_peft.address import Address
from fl_peft.network.kits import ROSTER, create_federation, read_roster

DEFAULT_ADDRESS = "127.0.0.1:9092"


def state_folder() -> Path:
    folder = user_state_path("fl_peft")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def trial_keys(address: Address, names: list[str]) -> Path:
    """The server's folder. It is kept, so that sites find a restarted server unchanged."""
    folder = _folder(address)
    server = folder / "server"
    if not (server / ROSTER).is_file() or list(read_roster(server).keys) != names:
        shutil.rmtree(folder, ignore_errors=True)
        create_federation(folder, address, names)
    return server


def trial_kits(address: Address) -> list[Path]:
    server = _folder(address) / "server"
    names = read_roster(server).keys if (server / ROSTER).is_file() else {}
    return [server.parent / "kits" / name for name in names]


def _folder(address: Address) -> Path:
    return state_folder() / f"trial-{address}"
