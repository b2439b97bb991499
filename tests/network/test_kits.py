import shutil
from pathlib import Path

import pytest

from commands import run
from fl_peft.address import Address
from fl_peft.config import ClientSettings, ServerSettings
from fl_peft.errors import UserError
from fl_peft.network import kits

ADDRESS = Address("fl.example.org", 9092)


def test_a_site_joins_with_a_key_that_never_leaves_it(tmp_path):
    federation, own = tmp_path / "federation", tmp_path / "own"
    run("fl-peft", "keys", "init", federation, "--sites", "a", "b", address=ADDRESS)
    run("fl-peft", "keys", "new", own)
    shutil.copy(federation / "server/roster.json", own)
    with pytest.raises(UserError, match="not on the roster"):
        kits.Kit.read(own)
    added = run("fl-peft", "keys", "add", federation, f"c={own}/site.pub", "d")
    shutil.copy(federation / "server/roster.json", own)
    kit = kits.Kit.read(own)
    assert (kit.name, kit.roster().address) == ("c", "fl.example.org:9092")
    assert kit.roster().fingerprint in added.stdout
    assert list(kits.read_roster(federation / "kits/a").keys) == ["a", "b", "c", "d"]
    secret = [f for f in tmp_path.rglob("*") if f.is_file() and b"PRIVATE KEY" in f.read_bytes()]
    assert sorted(f.parent.name for f in secret) == ["a", "b", "d", "own", "server"]
    assert {file.stat().st_mode & 0o777 for file in secret} == {0o600}


@pytest.mark.parametrize(
    ("sites", "message"),
    [
        (["new", "A"], "site named A"),
        (["../up"], "cannot name a site"),
        (["new={}/kits/a/site.pub"], "another site's key"),
        (["new={}/kits/a/site.key"], "is not a site.pub"),
    ],
)
def test_a_bad_addition_changes_nothing(sites, message, tmp_path):
    kits.create_federation(tmp_path, ADDRESS, ["a"])
    revoked = kits.revoke_sites(tmp_path, ["a"])
    with pytest.raises(UserError, match=message):
        kits.add_sites(tmp_path, [site.format(tmp_path) for site in sites])
    assert kits.read_roster(tmp_path / "server").sites == revoked.sites
    assert [kit.name for kit in (tmp_path / "kits").iterdir()] == ["a"]


def test_keys_are_never_overwritten(tmp_path):
    kits.create_federation(tmp_path, ADDRESS, ["a"])
    with pytest.raises(UserError, match="not empty"):
        kits.create_federation(tmp_path, ADDRESS, ["a"])
    with pytest.raises(UserError, match="already exists"):
        kits.create_key(tmp_path / "kits/a")


@pytest.mark.parametrize("address", ["0.0.0.0:9092", "[::]:9092", "fl.example.org:9092"])
def test_off_loopback_keys_cannot_be_left_out(address):
    with pytest.raises(UserError, match="needs --keys"):
        ServerSettings(out=Path(), address=address)
    with pytest.raises(UserError, match="needs --kit"):
        ClientSettings(data=Path(), address=address)
