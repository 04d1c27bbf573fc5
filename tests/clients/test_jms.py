"""What a JMS application does, in the frames that Qpid JMS sends for it."""

import time

import pytest

from support.client import ConnectionEnded
from support.jms import DESIRED, SOLE_CONNECTION, JmsClient, poll
from support.links import Detached, accept_all, bodies_of, refused
from support.termini import names_in


@pytest.fixture
def jms(broker, name):
    return JmsClient(broker, f"{name}-client")


@pytest.fixture
def queue(name):
    return ("queue", name)


@pytest.fixture
def topic(name):
    return ("topic", name)


def test_open_offers_the_capabilities_and_prefixes_that_jms_uses(client):
    opened = client.frames[0]
    assert set(names_in(opened["offered_capabilities"])) >= set(DESIRED)
    prefixes = [opened["properties"][f"{kind}-prefix"] for kind in ("topic", "queue")]
    # A symbol would print differently, and Qpid JMS would ignore it.
    assert repr(prefixes) == "['topic://', 'queue://']"


@pytest.mark.parametrize("first_desires", [[SOLE_CONNECTION], []], ids=["jms", "other"])
def test_a_client_id_in_use_is_refused_in_the_way_that_jms_recognises(broker, name, first_desires):
    first = broker.connect(container=name, desired=first_desires)
    second = broker.connect(container=name, desired=[SOLE_CONNECTION], begin=False)
    assert second.frames[0]["properties"]["amqp:connection-establishment-failed"] is True
    ended = second.await_end()
    assert ended.condition == "amqp:invalid-field"
    assert repr(ended.info) == "{symbol('invalid-field'): symbol('container-id')}"
    first.send(name, "the first is unharmed")


def test_a_client_id_is_free_again_once_its_connection_has_closed(broker, name, queue):
    JmsClient(broker, name).connection.close()
    JmsClient(broker, name).send(queue, "back")
    with pytest.raises(ConnectionEnded):
        JmsClient(broker, name)


def test_clients_that_do_not_ask_to_be_alone_may_share_a_container_id(broker, name):
    one, other = broker.connect(container=name), broker.connect(container=name)
    one.send(name, "hello")
    assert other.take_all(name) == ["hello"]


def test_a_queue_delivers_text_with_its_annotations(jms, queue):
    message = jms.text(queue, "hello", reply_to=("topic", "answers"))
    jms.producer(queue).send(message)
    consumer = jms.consumer(queue)
    (delivery,) = poll(consumer)
    assert (delivery.body, delivery.message.reply_to) == ("hello", "topic://answers")
    assert message.annotations.items() <= delivery.message.annotations.items()
    delivery.accept()
    assert poll(consumer) == []


def test_a_producer_without_a_destination_tells_a_queue_from_a_topic_of_one_name(jms, queue, topic):
    consumers = [jms.consumer(queue), jms.consumer(topic)]
    jms.producer().send(jms.text(topic, "for the topic"), jms.text(queue, "for the queue"))
    assert [bodies_of(poll(consumer)) for consumer in consumers] == [["for the queue"], ["for the topic"]]


def test_presettled_sends_may_all_have_an_empty_tag(jms, queue):
    producer = jms.connection.sender(jms.address(queue), capabilities=["queue"], sender_mode="settled")
    for body in "abc":
        producer.post(jms.text(queue, body), settled=True, tag="")
    assert jms.consumer(queue).take(3) == ["a", "b", "c"]


def test_a_selector_and_no_local_apply_together(broker, jms, topic):
    consumer = jms.consumer(topic, "colour = 'red'", local=False)
    other = JmsClient(broker)
    jms.send(topic, "own", properties={"colour": "red"})
    other.send(topic, "blue", properties={"colour": "blue"})
    other.send(topic, "red", properties={"colour": "red"})
    assert bodies_of(poll(consumer)) == ["red"]


def test_what_a_closed_consumer_held_comes_back_as_a_failed_delivery(jms, queue):
    jms.send(queue, "seen", "prefetched")
    consumer = jms.consumer(queue)
    # With credit left, what it releases would be delivered to it again.
    _seen, prefetched = consumer.drain(0)
    prefetched.release()
    consumer.close()
    again = jms.consumer(queue)
    messages = [again.receive().message for _ in range(2)]
    assert [(m.body, m.delivery_count) for m in messages] == [("seen", 1), ("prefetched", 0)]


def test_a_browser_ends_with_an_empty_drain_and_takes_nothing(jms, queue):
    jms.send(queue, "a", "b", properties={"n": 1})
    jms.send(queue, "c", properties={"n": 2})
    browser = jms.browser(queue)
    assert [(d.body, d.delivery.settled) for d in poll(browser)] == [("a", True), ("b", True), ("c", True)]
    assert poll(browser) == []
    assert bodies_of(poll(jms.browser(queue, "n = 2"))) == ["c"]
    assert accept_all(poll(jms.consumer(queue))) == ["a", "b", "c"]


@pytest.mark.parametrize("kind", ["queue", "topic"])
def test_a_reply_reaches_a_temporary_destination_until_it_is_deleted(broker, jms, queue, kind):
    temporary, creator = jms.temporary(kind)
    replies = jms.consumer(temporary)
    jms.send(queue, "ping", reply_to=temporary)
    server = JmsClient(broker)
    request = server.consumer(queue).receive().message
    server.producer().send(server.text((temporary[0], request.reply_to), "pong", correlation_id=request.id))
    assert accept_all(poll(replies)) == ["pong"]
    replies.close()
    creator.close()
    with refused("amqp:not-found"):
        server.producer(temporary)


def test_a_durable_subscription_collects_until_it_is_unsubscribed(broker, jms, topic):
    jms.durable_consumer(topic, "inbox").detach()
    jms.connection.close()
    JmsClient(broker).send(topic, "while away")
    returned = JmsClient(broker, jms.connection.container)
    consumer = returned.durable_consumer(topic, "inbox")
    assert accept_all(poll(consumer)) == ["while away"]
    # Its distribution mode is `copy`, which must not mean browsing here.
    broker.queue("inbox", clientId=jms.connection.container, messages=0)
    consumer.detach()
    returned.unsubscribe("inbox")
    with refused("amqp:not-found"):
        returned.unsubscribe("inbox")


@pytest.mark.parametrize("durable", [True, False], ids=["durable", "volatile"])
def test_shared_consumers_of_one_client_id_split_the_messages(broker, jms, name, topic, durable):
    consumers = [jms.shared_consumer(topic, name, number, durable) for number in (1, 2)]
    outsider = JmsClient(broker, f"{name}-outsider").shared_consumer(topic, name, durable=durable)
    jms.send(topic, *"abcd")
    assert sorted(accept_all(poll(consumer)) for consumer in consumers) == [["a", "c"], ["b", "d"]]
    assert accept_all(poll(outsider)) == [*"abcd"]


@pytest.mark.parametrize("durable", [True, False], ids=["durable", "volatile"])
def test_shared_consumers_without_client_ids_split_across_connections(broker, name, topic, durable):
    one, other = JmsClient(broker), JmsClient(broker)
    consumers = [jms.shared_consumer(topic, name, n, durable) for jms, n in [(one, 1), (one, 2), (other, 1)]]
    other.send(topic, *"abc")
    assert sorted(accept_all(poll(consumer)) for consumer in consumers) == [["a"], ["b"], ["c"]]


def test_a_global_subscription_is_unsubscribed_from_any_connection_once_unused(broker, name, topic):
    consumer = JmsClient(broker).shared_consumer(topic, name, durable=True)
    other = JmsClient(broker)
    with pytest.raises(Detached):
        other.unsubscribe(name)
    consumer.detach()
    other.unsubscribe(name)
    assert broker.queues(name) == []


def test_a_delivery_delay_holds_the_message_back(jms, queue):
    message = jms.text(queue, "tomorrow")
    message.annotations["x-opt-delivery-time"] = int((time.time() + 86_400) * 1000)
    jms.producer(queue).send(message)
    assert poll(jms.consumer(queue)) == []
