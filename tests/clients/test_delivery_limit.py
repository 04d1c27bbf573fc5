"""A message dies of its own failures, and of no other's."""

import subprocess
import sys

import pytest
from proton import symbol

from support.client import Connection
from support.manifests import queue
from support.termini import MODIFIED_FAILED, RELEASED
from support.transactions import begin
from support.waiting import PATIENCE_SECONDS

DMQ = "#DEAD_MSG_QUEUE"


def connect(broker, product):
    connection = Connection(broker.address)
    connection.engine.properties = {symbol("product"): product}
    return connection.open()


@pytest.mark.parametrize(
    ("product", "default_outcome", "flagged"),
    [
        ("QpidJMS", MODIFIED_FAILED, False),
        ("other", RELEASED, False),
        ("other", MODIFIED_FAILED, True),
        ("other", None, True),
    ],
)
@pytest.mark.parametrize("ending", ["end", "close"])
def test_a_job_that_takes_one_message_and_leaves_gets_them_all(start_broker, product, default_outcome, flagged, ending):
    broker, got = start_broker(queue("q", deliveryLimit=2)), []
    broker.connect().send("q", *range(10))
    for _ in range(10):
        job = connect(broker, product)
        first = job.receiver("q", default_outcome=default_outcome).drain()[0]
        got.append((first.body, first.message.delivery_count > 0))
        first.accept()
        getattr(job, ending)()
        job.drop()
    assert got == [(number, flagged and number > 0) for number in range(10)]


@pytest.mark.parametrize("transacted", [False, True])
def test_a_message_that_kills_its_consumer_takes_no_other_along(start_broker, transacted):
    broker = start_broker(queue("q", deliveryLimit=2))
    broker.connect().send("q", "poison", *range(5))
    for tries in range(3):
        client = broker.connect()
        held = client.receiver("q").drain()
        assert [it.message.delivery_count for it in held] == [tries] * 6
        if transacted:
            begin(client).settle(held[0])
            client.sender("q").close()
        broker.queue("q", unacknowledged=6)
        client.drop()
        broker.queue("q", unacknowledged=0)
    client = broker.connect()
    assert (client.take_all("q"), client.receiver(DMQ).receive().body) == (list(range(5)), "poison")


def test_the_brokers_own_shutdown_counts_against_no_limit_and_still_flags(start_broker):
    broker = start_broker(queue("q", deliveryLimit=0))
    broker.connect().send("q", *range(5))
    for restarts in range(3):
        client = broker.connect()
        held = client.receiver("q").drain()
        assert [it.message.delivery_count for it in held] == [restarts] * 5
        begin(client).settle(held[1])
        client.sender("q").close()
        assert broker.terminate() == 0
        broker.start()


def test_a_roll_counts_against_no_limit_through_any_pod(make_cluster):
    cluster = make_cluster(queue("q", deliveryLimit=0)).start()
    cluster[0].connect().send("q", *range(5))
    for pod in cluster:
        receiver = pod.connect().receiver("q")
        receiver.flow(5)
        assert [receiver.receive().body for _ in range(5)] == list(range(5))
        assert pod.terminate() == 0
        cluster.start()
    assert cluster[0].connect().receiver("q").take(5) == list(range(5))


WORKER = """
import os, sys
from proton.handlers import MessagingHandler
from proton.reactor import Container

class Worker(MessagingHandler):
    def on_start(self, event):
        connection = event.container.connect(sys.argv[1], reconnect=False)
        for address in sys.argv[2:]:
            event.container.create_receiver(connection, address)

    def on_message(self, event):
        if event.message.body == "poison":
            os._exit(1)

Container(Worker()).run()
"""


@pytest.mark.parametrize("limit", [1, 2, 5])
@pytest.mark.parametrize("home", ["a", "b"])
def test_a_crash_kills_none_of_those_that_its_client_had_yet_to_acknowledge(start_broker, limit, home):
    """Proton writes its acknowledgements only after it has handled all that a read brought."""
    broker = start_broker(*(queue(name, deliveryLimit=limit, deadLetter={"queue": "dead"}) for name in "ab"))
    client = broker.connect()
    client.send("a", *range(4))
    client.send(home, "poison", "behind")
    for _ in range(limit + 3):
        worker = [sys.executable, "-c", WORKER, "{}:{}".format(*broker.address), "a", "b"]
        assert subprocess.run(worker, timeout=PATIENCE_SECONDS).returncode == 1
        if sum(broker.queue(name, unacknowledged=0)["deadLetters"] for name in "ab"):
            break
    letters = client.receiver("dead")
    assert [letters.receive().body, *letters.take_all()] == ["poison"]


def test_a_client_that_settles_in_batches_gets_its_batch_of_suspects(start_broker):
    broker = start_broker(queue("q"))
    broker.connect().send("q", *range(5))
    for count in range(4):
        client = broker.connect()
        assert [it.message.delivery_count for it in client.receiver("q").drain()] == [count] * 5
        client.drop()
        broker.queue("q", unacknowledged=0)
