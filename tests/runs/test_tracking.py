import json
import os
import pty
import struct
import subprocess

import pytest
from wandb.proto.wandb_internal_pb2 import Record

from commands import line

BLOCK = 32768


def records(file):
    """Read W&B's log: a 7-byte preamble, then LevelDB-style chunks in 32 KiB blocks."""
    raw, at, payload = file.read_bytes(), 7, b""
    while at < len(raw):
        if (left := BLOCK - at % BLOCK) < 7:
            at += left
            continue
        _, size, kind = struct.unpack_from("<IHB", raw, at)
        payload += raw[at + 7 : at + 7 + size]
        at += 7 + size
        if kind in (1, 4):
            yield Record.FromString(payload)
            payload = b""


def history(file):
    return [
        {item.key or item.nested_key[0]: json.loads(item.value_json) for item in r.history.item}
        for r in records(file)
        if r.HasField("history")
    ]


def test_each_fold_is_one_offline_run_with_its_scores_and_nothing_private(train, tmp_path, quick):
    summary = train(fold="all", rounds=2, wandb="offline")
    runs = []
    for number, fold in enumerate(summary["folds"], 1):
        (file,) = (tmp_path / f"run/fold-{number}").glob("wandb/offline-run-*/*.wandb")
        rows = history(file)
        assert [row["round"] for row in rows if "dev/uar" in row] == [1, 2]
        assert rows[-1]["test/uar"] == pytest.approx(fold["test"]["uar"])
        for private in (tmp_path, quick["data"].parent, quick["backbone"], "synthetic-0"):
            assert str(private).encode() not in file.read_bytes()
        runs.append(next(r.run for r in records(file) if r.HasField("run")))
    assert len({run.run_id for run in runs}) == 5
    assert len({run.run_group for run in runs}) == 1


def test_online_without_a_key_is_an_error_and_not_a_prompt(quick, tmp_path):
    environment = {k: v for k, v in os.environ.items() if k != "WANDB_API_KEY"}
    environment["NETRC"] = str(tmp_path / "netrc")
    ours, terminal = pty.openpty()
    command = line("fl-peft", "train", out=tmp_path / "run", **quick | {"wandb": "online"})
    status = subprocess.call(command, stdin=terminal, stderr=terminal, env=environment, timeout=120)
    assert status == 1
    assert b"wandb login" in os.read(ours, 2**16)
