"""The README's commands work as they stand, and the manual's links and manifests are sound."""

import contextlib
import json
import os
import subprocess

import pytest
from proton import Message

from support.broker import binary
from support.manifest_commands import moorline
from support.markdown import ROOT, anchors, blocks, commands, links, pages
from support.network import Network, NoNamespaces
from support.waiting import PATIENCE_SECONDS

README = ROOT / "README.md"
# The tests have built the broker already, so it stands in for this.
CARGO_RUN = "cargo run --locked --"
each_page = pytest.mark.parametrize("page", pages(), ids=lambda page: str(page.relative_to(ROOT)))


@pytest.fixture
def run_as_typed(tmp_path):
    """Runs lines on the default ports, in a network of their own, and returns their outputs. A broker runs on."""
    try:
        network = Network(1)
    except NoNamespaces as reason:
        pytest.skip(str(reason))
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (programs := tmp_path / "target/debug").mkdir(parents=True)
    (programs / "moorline").symlink_to(binary())
    shell = {"cwd": tmp_path, "env": {"PATH": f"{programs}:{os.defpath}"}, "shell": True, "text": True}

    def run(line):
        if not line.startswith("moorline serve"):
            return subprocess.check_output(line, stdin=subprocess.DEVNULL, timeout=PATIENCE_SECONDS, **shell)
        broker = stack.enter_context(subprocess.Popen(f"exec {line}", stdout=subprocess.PIPE, **shell))
        stack.callback(broker.kill)
        return broker.stdout.readline()

    with contextlib.closing(network), network.inside(0), contextlib.ExitStack() as stack:
        yield lambda lines: [run(line) for line in lines]


def test_the_readme_leads_to_a_first_message(run_as_typed):
    lines = [line.replace(CARGO_RUN, "moorline") for line in commands(README)[:4]]
    ready, _sent, listed, received = run_as_typed(lines)
    assert ready.startswith("moorline ready amqp=127.0.0.1:5672 http=127.0.0.1:8672")
    headings, row = (line.split() for line in listed.splitlines())
    assert (row[headings.index("NAME")], row[headings.index("READY")]) == ("orders", "1")
    assert received == "hello, world\n"


def test_cargo_run_means_the_broker():
    workspace = json.loads(subprocess.check_output(["cargo", "metadata", "--no-deps", "--format-version=1"], cwd=ROOT))
    packages = [it for it in workspace["packages"] if it["id"] in workspace["workspace_default_members"]]
    assert [target["name"] for it in packages for target in it["targets"] if "bin" in target["kind"]] == ["moorline"]


def test_the_example_of_an_import_runs_as_it_stands(run_as_typed):
    (block,) = (block for block in blocks(ROOT / "examples/README.md", "sh") if "moorline import" in block)
    _, checked, ready = run_as_typed(block.splitlines())
    assert checked.endswith("no errors\n")
    assert ready.startswith("moorline ready ")


def test_the_queues_on_the_pages_for_solace_and_qpid_collect_what_they_say(start_broker):
    broker = start_broker(*(blocks(ROOT / f"docs/from-{other}.md", "yaml")[0] for other in ("solace", "qpid")))
    client = broker.connect()
    for topic in ("orders/eu/new", "orders/test/new"):
        client.send(f"topic://{topic}", topic)
    assert client.take_all("#P2P/QUE/Q/orders") == ["orders/eu/new"]
    shipped = [Message(number, subject="books.shipped") for number in range(1001)]
    client.send("amq.topic", *shipped, Message("unwanted", subject="books.ordered"))
    broker.queue("shipped", messages=1000)
    assert client.receiver("shipped").take(1) == [1]


@each_page
def test_every_link_leads_somewhere(page):
    def is_broken(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return not target.exists() or (anchor and anchor not in anchors(target))

    assert [link for link in links(page) if is_broken(link)] == []


def test_the_readme_lists_every_page():
    listed = {link.partition("#")[0] for link in links(README)}
    assert [page.name for page in (ROOT / "docs").glob("*.md") if f"docs/{page.name}" not in listed] == []


def test_every_whole_manifest_in_the_manual_is_valid():
    whole = [block for page in pages() for block in blocks(page, "yaml") if "apiVersion: moorline.dev" in block]
    assert whole
    for block in whole:
        moorline("validate", "--kubernetes", "-", stdin=block)
