"""What the broker does for a client that says that it is Qpid JMS. Proton sends that client's frames."""

import time

import pytest
from proton import symbol

from support.client import Connection
from support.manifests import queue
from support.termini import MODIFIED_FAILED
from support.transactions import Failed, begin

MANIFESTS = [queue("tiny", limits={"maxMessages": 1})]


@pytest.fixture
def jms(broker):
    connection = Connection(broker.address)
    connection.engine.properties = {symbol("product"): "QpidJMS"}
    yield connection.open()
    connection.drop()


def test_prefetch_that_a_closed_consumer_leaves_has_not_failed(jms, name):
    jms.send(name, "prefetched")
    for _ in range(3):
        consumer = jms.receiver(name, default_outcome=MODIFIED_FAILED)
        assert consumer.receive().message.delivery_count == 0
        consumer.close()


@pytest.mark.parametrize("failing", ["modified", "rollback"])
def test_a_failed_message_is_not_sent_back_into_a_session_that_may_be_closing(jms, name, failing):
    jms.send(name, "unacknowledged")
    consumer, transaction = jms.receiver(name), begin(jms)
    consumer.flow(1000)
    delivery = consumer.receive()
    failed_at = time.monotonic()
    if failing == "modified":
        delivery.modify(failed=True)
    else:
        transaction.settle(delivery)
        transaction.roll_back()
    assert consumer.receive().message.delivery_count == 1
    assert time.monotonic() - failed_at >= 0.25


def test_a_failed_commit_has_a_condition_that_it_reads_as_rolled_back(jms):
    transaction = begin(jms)
    transaction.send(jms.sender("tiny"), "fits", "does not")
    with pytest.raises(Failed) as caught:
        transaction.commit()
    assert caught.value.condition == "amqp:resource-limit-exceeded"
