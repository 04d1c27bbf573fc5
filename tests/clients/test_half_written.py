"""A manifest file that is caught half written removes nothing."""

import pytest

from support.links import refused
from support.waiting import eventually

WHOLE = """apiVersion: moorline.dev/v1
kind: Queue
metadata: {name: orders}
spec:
  limits:
    maxMessages: 1000
  subscriptions:
    - topic: first
    - topic: second
---
apiVersion: moorline.dev/v1
kind: ClientProfile
metadata: {name: anyone}
spec:
  authentication: {anonymous: true}
  consume: [">"]
  publish:
    - topic://second
    - queue://audit
---
apiVersion: moorline.dev/v1
kind: Queue
metadata: {name: audit}
"""
ADDED = "---\napiVersion: moorline.dev/v1\nkind: Queue\nmetadata: {name: added}\n"
# Each leaves a valid file.
CUTS = {
    "a resource": WHOLE.rindex("---"),
    "a right": WHOLE.index("    - queue://audit"),
    "a subscription": WHOLE.index("    - topic: second"),
    "part of a number": WHOLE.index("00\n"),
}


def start_on_whole(broker):
    broker.file = broker.manifest_dir / "topology.yaml"
    broker.file.write_text(WHOLE)
    broker.start()
    broker.whole = broker.get("/api/v1/resources")
    return broker


@pytest.fixture
def broker(make_broker):
    return start_on_whole(make_broker())


def await_sign(broker, sign):
    """Waits until the broker has seen the file and has held back, and checks that all is as it was."""
    eventually(lambda: sign in broker.log(), f"the log to say {sign!r}")
    assert broker.get("/api/v1/resources") == broker.whole


@pytest.mark.parametrize("cut", CUTS)
def test_a_writer_may_pause_anywhere_for_as_long_as_it_likes(broker, cut):
    client = broker.connect()
    to_audit = client.sender("audit")
    with broker.file.open("w") as writer:
        writer.write(WHOLE[: CUTS[cut]])
        writer.flush()
        await_sign(broker, "topology.yaml open for writing")
        to_audit.send("still allowed")
        client.send("topic://second", "still subscribed")
        writer.write(WHOLE[CUTS[cut] :] + ADDED)
    broker.queue("added")
    to_audit.send("never detached")
    assert client.take_all("orders") == ["still subscribed"]


def test_a_restart_waits_for_the_writer_too_and_closing_alone_ends_the_wait(broker):
    broker.kill()
    with broker.file.open("w") as writer:
        writer.write(WHOLE[: CUTS["a resource"]])
        writer.flush()
        broker.start()
        await_sign(broker, "open for writing")
    broker.queue("audit", retained=True)


def test_a_reader_holds_nothing_up(broker):
    with broker.file.open():
        with broker.file.open("a") as writer:
            writer.write(ADDED)
        broker.queue("added")
    assert "must be still" not in broker.log()


def test_a_writer_that_died_in_mid_line_removes_nothing(broker):
    broker.file.write_text(WHOLE[: CUTS["part of a number"]])
    await_sign(broker, "ends in mid-line")
    broker.file.write_text(WHOLE + ADDED)
    broker.queue("added")


def test_a_file_that_was_emptied_removes_nothing_at_a_restart(broker):
    broker.kill()
    broker.file.write_text("")
    broker.start()
    await_sign(broker, "the file has been emptied")


def test_a_closed_file_takes_away_once_it_has_been_still_and_an_open_one_never_does(broker, make_broker):
    edited = start_on_whole(make_broker())
    with broker.file.open("w") as writer:
        writer.write(WHOLE[: CUTS["a right"]])
        writer.flush()
        await_sign(broker, "open for writing")
        edited.file.write_text(WHOLE[: CUTS["a right"]])
        eventually(lambda: "must be still for 5s" in edited.log(), "the broker to hold back")
        edited.queue("audit", retained=True)
        with refused("amqp:unauthorized-access"):
            edited.connect().sender("audit")
        assert broker.get("/api/v1/resources") == broker.whole
