"""A message dies of its own failures, and of no other's."""

import pytest
from proton import symbol

from support.client import Connection
from support.manifests import queue
from support.termini import MODIFIED_FAILED, RELEASED
from support.transactions import begin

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
