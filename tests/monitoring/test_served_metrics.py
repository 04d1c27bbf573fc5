"""What the broker and the operator serve, against promtool, the manual and all that names a metric."""

import json
import re
import subprocess

import pytest
from operator_rig import entries, operator_binary

from support.metrics import scrape
from support.tooling import ROOT, run
from support.waiting import eventually


@pytest.fixture(scope="module")
def served(broker, operator):
    return scrape(broker).types | operator.scrape().types


def test_promtool_finds_no_fault(broker, operator):
    for metrics in (scrape(broker), operator.scrape()):
        run("promtool", "check", "metrics", stdin=metrics.text)


def test_odd_names_give_no_series_twice_and_no_control_character(broker):
    metrics = scrape(broker)
    assert {'odd "name" \\ {},', "é 名", "two\nlines", "\\u{1b}[31m\\u{d}"} < set(metrics.queues())
    assert len({(name, str(labels)) for name, labels, _ in metrics.samples}) == len(metrics.samples)
    assert not re.search(r"[\x00-\x09\x0b-\x1f]", metrics.text)


def test_the_manual_lists_exactly_what_is_served(served):
    manual = (ROOT / "docs" / "monitoring.md").read_text()
    assert dict(re.findall(r"^\| `(moorline_\w+)` \| (\w+) \|", manual, re.MULTILINE)) == served


def test_every_metric_that_is_named_anywhere_exists(served, rules, dashboard, keda_query):
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    histograms = [name for name, kind in served.items() if kind == "histogram"]
    exists = served.keys() | {f"{name}_{part}" for name in histograms for part in ("bucket", "sum", "count")}
    for text in (json.dumps(rules).replace("\\n", " "), json.dumps(dashboard), keda_query, manual):
        named = set(re.findall(r"\bmoorline_\w+\b(?!::)", text))
        assert named
        assert named <= exists


def test_the_operator_counts_resources_passes_and_errors(operator):
    metrics = operator.scrape()
    samples = [(labels, count) for name, labels, count in metrics.samples if name == "moorline_operator_resources"]
    counts = {(labels["kind"], labels["ready"]): count for labels, count in samples if count}
    assert counts == {("Queue", "true"): 1, ("Queue", "false"): 2, ("Topic", "true"): 1}
    assert metrics.value("moorline_operator_leader") == 1
    # Its API server takes no status.
    assert metrics.value("moorline_operator_passes_total", result="unfinished") >= 1
    assert metrics.value("moorline_operator_passes_total", result="finished") == 0
    assert metrics.value("moorline_operator_errors_total", source="api_server") >= 4
    assert metrics.value("moorline_operator_errors_total", source="broker") == 0


def test_an_operator_that_stands_by_says_so(standby):
    eventually(lambda: standby.scrape().values("moorline_operator_resources"), "its listings")
    metrics = standby.scrape()
    assert (metrics.value("moorline_operator_leader"), sum(metrics.values("moorline_operator_passes_total"))) == (0, 0)


def test_the_operator_logs_json_to_the_last(operator, tmp_path):
    refusal = next(entry for entry in entries(operator.log) if entry["message"] == "cannot write status")
    assert (refusal["level"], refusal["name"].partition("/")[0]) == ("WARN", "shop")

    command = [operator_binary(), "apply-crds", "--log-format=json"]
    environment = {"KUBECONFIG": str(tmp_path / "missing"), "RUST_LOG": "off"}
    ended = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)
    entry = json.loads(ended.stderr)
    assert (ended.returncode, entry["fatal"]) == (1, True)
    assert "cannot find a Kubernetes cluster" in entry["message"]
