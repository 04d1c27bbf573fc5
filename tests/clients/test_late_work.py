"""Outcomes and dead letters that meet a timeout, a full circle or the end of their queue."""

import pytest
from proton import Delivery, Message, symbol, timestamp

from support.dead_letters import reject, take
from support.manifests import queue, topic
from support.transactions import Failed, begin

ONE = {"maxMessages": 1}
MANIFESTS = [
    queue("hasty", consumerTimeout="100ms"),
    queue("ring", limits=ONE | {"overflow": "DropOldest"}),
    topic("feed", subscriptionPolicy={"deadLetter": {"queue": "feed-dead"}}),
    queue("feed-dead"),
    queue("stuck", deadLetter={"queue": "mistyped"}),
    queue("work", deliveryLimit=0, deadLetter={"queue": "wait"}),
    queue("wait", messageTTL="1ms", deadLetter={"queue": "work"}),
    queue("left", limits=ONE, deadLetter={"queue": "right"}),
    queue("right", limits=ONE, deadLetter={"queue": "left"}),
]


def test_a_late_accept_is_settled_as_released(client):
    client.send("hasty", "late")
    consumer = client.receiver("hasty", receiver_mode="second")
    late = consumer.receive()
    consumer.wait(lambda: late.delivery.remote_state == Delivery.RELEASED, "the timeout")
    late.delivery.update(Delivery.ACCEPTED)
    consumer.wait(lambda: late.delivery.settled, "the broker to settle")
    assert late.delivery.remote_state == Delivery.RELEASED


@pytest.mark.parametrize("kind", ["subscription", "auto-delete queue"])
def test_a_commit_succeeds_though_its_source_has_ended_with_the_consumer(broker, client, name, kind):
    auto_delete = {"capabilities": ["create-on-demand"], "node_properties": {"auto-delete": True}}
    address, options = (f"topic://{name}", {}) if kind == "subscription" else (name, auto_delete)
    consumer, sender, transaction = client.receiver(address, **options), client.sender(address), begin(client)
    sender.send("in")
    sender.close()
    transaction.settle(consumer.receive())
    consumer.close()
    broker.await_gone(name)
    transaction.commit()


def test_a_commit_says_that_a_ring_may_have_dropped_its_message(client):
    client.send("ring", "old")
    transaction = begin(client)
    transaction.settle(client.receiver("ring").receive())
    client.send("ring", "new")
    with pytest.raises(Failed) as caught:
        transaction.commit()
    assert "DropOldest" in caught.value.description


@pytest.mark.parametrize("parting", ["link", "connection"])
def test_dead_letters_leave_a_subscription_before_it_ends(broker, client, parting):
    for number in range(8):
        subscriber = broker.connect()
        consumer = subscriber.receiver("feed")
        client.send("feed", number)
        consumer.receive().reject()
        (consumer if parting == "link" else subscriber).close()
    assert sorted(take(client, "feed-dead", 8)) == list(range(8))


def test_delayed_messages_and_waiting_dead_letters_are_shown(broker, client):
    reject(client, "stuck", "one", "two")
    client.send("stuck", Message("later", annotations={symbol("x-opt-delivery-time"): timestamp(4_000_000_000_000)}))
    broker.queue("stuck", messages=1, delayed=1, deadLetters=2)
    assert broker.metric("moorline_dead_letters_waiting") >= 2


def test_a_message_over_the_delivery_limit_is_kept_wherever_its_loop_ends(client):
    client.send("work", "failed")
    client.receiver("work").receive().modify(failed=True)
    assert take(client, "#DEAD_MSG_QUEUE", 1) == ["failed"]


def test_two_full_queues_that_dead_letter_to_each_other_go_on(client):
    sides = ["left", "right"]
    for side in sides:
        client.send(side, f"from {side}")
    consumers = [client.receiver(side) for side in sides]
    for delivery in [consumer.receive() for consumer in consumers]:
        delivery.reject()
    assert [consumer.receive().body for consumer in consumers] == ["from right", "from left"]


def test_a_management_request_cannot_be_part_of_a_transaction(client):
    client.receiver("/management", name="pair")
    requests, transaction = client.sender("/management", name="pair"), begin(client)
    transaction.post(requests, Message(None, address="/queues/made", subject="PUT"))
    assert requests.await_detach().condition == "amqp:not-implemented"
    with pytest.raises(Failed):
        transaction.commit()
