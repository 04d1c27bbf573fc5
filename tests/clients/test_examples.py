"""Every example, run as its README says, against a broker started from its folder."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from proton import Message

from support.manifest_commands import moorline
from support.waiting import eventually

EXAMPLES = Path(__file__).parents[2] / "examples"
EXAMPLE_SECONDS = 120
# The examples that this file does not run: the test that does, and the words by which that names them.
RUN_ELSEWHERE = {
    "from-rabbitmq": ("clients/test_import.py", "examples/from-rabbitmq"),
    "gitops": ("kubernetes/test_gitops.py", '"examples" / "gitops"'),
    "keda": ("monitoring/conftest.py", '"examples" / "keda"'),
}
FOLDERS = sorted(path.name for path in EXAMPLES.iterdir() if path.is_dir())


@pytest.fixture
def serve(start_broker):
    return lambda example: start_broker(args=[EXAMPLES / example])


def run(broker, script, *args):
    command = [sys.executable, EXAMPLES / script, *args, broker.url]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=EXAMPLE_SECONDS)
    assert (ended.returncode, ended.stderr) == (0, "")
    return ended.stdout.splitlines()


@pytest.mark.parametrize("folder", FOLDERS)
def test_no_example_is_left_out(folder):
    assert f"| `{folder}` |" in (EXAMPLES / "README.md").read_text()
    own = Path(__file__).read_text()
    test, words = RUN_ELSEWHERE.get(folder, ("clients/test_examples.py", f'serve("{folder}")'))
    assert words in (EXAMPLES.parent / "tests" / test).read_text()
    for script in (EXAMPLES / folder).rglob("*.py"):
        assert f'"{script.relative_to(EXAMPLES)}"' in own


@pytest.mark.parametrize("folder", FOLDERS)
def test_every_examples_manifests_are_valid(folder):
    path, imported = EXAMPLES / folder, ""
    if folder == "from-rabbitmq":
        # It has none until they are imported.
        path, imported = "-", moorline("import", path / "definitions.json").stdout
    assert moorline("validate", "--kubernetes", path, stdin=imported).stdout.endswith(", no errors\n")


def test_the_quickstart_sends_and_receives(serve):
    broker = serve("quickstart")
    assert run(broker, "quickstart/send.py") == [f"sent order {n}" for n in (1, 2, 3)]
    broker.queue("orders", declared=True, messages=3)
    assert run(broker, "quickstart/receive.py") == [f"received order {n}" for n in (1, 2, 3)]
    broker.queue("orders", messages=0)


def test_two_consumers_split_a_filtered_ring_that_outlives_them(serve):
    broker = serve("shared-subscription")
    assert run(broker, "shared-subscription/share.py") == [
        "first got books.shipped EU retail",
        "second got tools.shipped EU trade",
        "first got games.shipped EU retail",
        "second got plants.shipped EU trade",
        "the subscription goes on collecting for 60 s",
    ]
    broker.queue("dispatch", consumers=0, messages=0)
    matching = {"subject": "late.shipped", "properties": {"sales-region": "EU", "order-type": "trade"}}
    broker.connect().send("amq.topic", *[Message(bytes(300_000), **matching)] * 5)
    assert 900_000 < broker.queue("dispatch", messages=3)["bytes"] <= 1_000_000


def test_the_shared_subscription_ends_after_its_timeout(serve):
    broker = serve("shared-subscription")
    assert len(run(broker, "shared-subscription/share.py", "--timeout", "1")) == 5
    broker.await_gone("dispatch")


def test_a_durable_subscriber_misses_nothing_across_a_crash_and_gives_its_space_back(serve):
    broker = serve("durable-subscriber")
    script = "durable-subscriber/archive.py"
    run(broker, script, "subscribe")
    run(broker, script, "publish")
    broker.restart()
    assert run(broker, script, "receive") == [f"received scan {n}, 1048576 bytes" for n in range(200)]

    # With a backlog again, only unsubscribing can free the space.
    run(broker, script, "publish")
    broker.queue("archive", clientId="archiver", messages=200)
    assert broker.disk_bytes() > 200 << 20
    run(broker, script, "unsubscribe")
    assert broker.queues() == []
    eventually(lambda: broker.disk_bytes() < 100 << 20, "disk space to come back")


def test_a_reply_comes_back_on_a_temporary_queue(serve):
    broker = serve("request-reply")
    asked, answered = run(broker, "request-reply/quote.py")
    assert re.fullmatch(r"pricing: asked about rope, replying to #P2P/QTMP/\S+", asked)
    assert answered == "shop: quote-1 costs 15"
    eventually(lambda: [(q["name"], q["messages"]) for q in broker.queues()] == [("quotes", 0)], "nothing to be left")


def test_keys_keep_order_drop_a_repeat_and_keep_the_last_value(serve):
    broker = serve("keys")
    for _ in range(2):
        assert run(broker, "keys/shop.py") == [
            "first worker: ada placed",
            "second worker: bob placed",
            "second worker: bob paid",
            "first worker: ada paid",
            "payments: ada 30, bob 12",
            "price now: tea 4",
            "price now: rope 16",
            "price update: tea 5",
        ]
    assert {q["name"]: q["messages"] for q in broker.queues()} == {"orders": 0, "payments": 0, "prices": 2}


def test_a_stream_is_read_three_times_and_a_named_reader_resumes(serve):
    broker = serve("streams")
    events = ["0 placed", "1 paid", "2 shipped"]
    readings = {"from the start": events, "from offset 1": events[1:], "billing": events}
    assert run(broker, "streams/history.py") == [f"{who}: {it}" for who, read in readings.items() for it in read]
    broker.queue("history", declared=True, messages=3)


def test_the_jms_tour_works_and_leaves_nothing_behind(serve):
    broker = serve("jms")
    assert run(broker, "jms/tour.py") == [
        "browser: order 1, order 2",
        "queue: order 1, order 2",
        "topic: story 1, story 2",
        "shared 1: story 1",
        "shared 2: story 2",
        "durable: story 1, story 2",
        "temporary-queue: reply",
        "temporary-topic: reply",
    ]
    eventually(lambda: [(q["name"], q["messages"]) for q in broker.queues()] == [("orders", 0)], "nothing to be left")
