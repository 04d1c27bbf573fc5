"""The log as JSON."""

import json
import subprocess

import pytest

from support.manifests import queue
from support.waiting import eventually


def entries(log):
    return [json.loads(line) for line in log.splitlines()]


@pytest.mark.parametrize("by", ["flag", "environment"])
def test_every_line_is_an_object_with_its_fields(start_broker, monkeypatch, by):
    if by == "environment":
        monkeypatch.setenv("MOORLINE_LOG_FORMAT", "json")
    broker = start_broker(queue("orders"), args=["--log-format=json"] if by == "flag" else [])
    broker.write(queue("orders", **{'odd\n"field"': 1}))
    eventually(lambda: "not valid" in broker.log(), "the fault to be logged")
    assert broker.terminate() == 0

    logged = entries(broker.ready_line + broker.log())
    assert all({"timestamp", "level", "message"} <= entry.keys() for entry in logged)
    assert {"INFO", "WARN", "ERROR"} == {entry["level"] for entry in logged}
    assert any(isinstance(entry.get("memory_mib"), int) for entry in logged)


def test_a_fatal_error_is_an_object_too_and_no_filter_hides_it(make_broker, monkeypatch, tmp_path):
    monkeypatch.setenv("RUST_LOG", "off")
    command = make_broker(args=["--log-format=json", "--admin-token-file", tmp_path / "missing"]).command()
    ended = subprocess.run(command, capture_output=True, text=True, timeout=60)
    (entry,) = entries(ended.stderr)
    assert (ended.returncode, entry["level"], entry["fatal"]) == (1, "ERROR", True)
    assert "cannot read the admin token" in entry["message"]
