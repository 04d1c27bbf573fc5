"""A change that takes something away waits until the files are still, so a half-written file removes nothing."""

import os
import time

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
WAITING = "must be still for 5s"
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
def test_a_writer_may_pause_anywhere(broker, cut):
    client = broker.connect()
    to_audit = client.sender("audit")
    with broker.file.open("w") as writer:
        writer.write(WHOLE[: CUTS[cut]])
        writer.flush()
        await_sign(broker, WAITING)
        to_audit.send("still allowed")
        client.send("topic://second", "still subscribed")
        writer.write(WHOLE[CUTS[cut] :] + ADDED)
    broker.queue("added")
    to_audit.send("never detached")
    assert client.take_all("orders") == ["still subscribed"]


def test_a_slow_writer_takes_nothing_away_for_as_long_as_it_keeps_writing(broker):
    with broker.file.open("w") as writer:
        writer.write(WHOLE[: CUTS["a resource"]])
        for _ in range(7):
            writer.write("# More is to come.\n")
            writer.flush()
            time.sleep(1)
        await_sign(broker, WAITING)
        writer.write(WHOLE[CUTS["a resource"] :] + ADDED)
    broker.queue("added")


def test_a_restart_waits_for_the_writer_too(broker):
    broker.kill()
    with broker.file.open("w") as writer:
        writer.write(WHOLE[: CUTS["a resource"]])
        writer.flush()
        broker.launch()
        eventually(lambda: WAITING in broker.log(), "the broker to hold back")
        writer.write(WHOLE[CUTS["a resource"] :])
    broker.await_ready()
    assert broker.get("/api/v1/resources") == broker.whole


def test_a_restart_does_not_wait_for_an_old_edit(broker):
    broker.kill()
    broker.file.write_text(WHOLE[: CUTS["a resource"]])
    os.utime(broker.file, (0, time.time() - 60))
    broker.start()
    assert [queue["retained"] for queue in broker.queues("audit")] == [True]
    assert WAITING not in broker.log()


def test_a_file_that_is_renamed_into_place_does_not_wait(broker):
    broker.write(WHOLE[: CUTS["a resource"]])
    broker.queue("audit", retained=True)
    assert WAITING not in broker.log()


def test_an_addition_does_not_wait_and_a_reader_holds_nothing_up(broker):
    with broker.file.open():
        with broker.file.open("a") as writer:
            writer.write(ADDED)
        broker.queue("added")
    assert WAITING not in broker.log()


def test_a_file_that_is_deleted_and_made_anew_removes_nothing(broker):
    broker.file.unlink()
    await_sign(broker, WAITING)
    broker.file.write_text(WHOLE + ADDED)
    broker.queue("added")


def test_a_file_that_was_emptied_removes_nothing_at_a_restart(broker):
    broker.kill()
    broker.file.write_text("")
    broker.start()
    await_sign(broker, "the file has been emptied")


def test_a_file_takes_away_once_it_has_been_still(broker):
    broker.file.write_text(WHOLE[: CUTS["a right"]])
    await_sign(broker, WAITING)
    broker.queue("audit", retained=True)
    with refused("amqp:unauthorized-access"):
        broker.connect().sender("audit")
