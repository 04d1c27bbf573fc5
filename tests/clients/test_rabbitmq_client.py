"""RabbitMQ's own Python client, unmodified."""

from collections.abc import Callable
from datetime import timedelta

import pytest
import rabbitmq_amqp_python_client as rabbitmq
from rabbitmq_amqp_python_client import (
    AddressHelper,
    ClassicQueueSpecification,
    ExchangeSpecification,
    ExchangeToQueueBindingSpecification,
    ExchangeType,
    Message,
    QuorumQueueSpecification,
    ValidationCodeException,
)

from support.dead_letters import deaths
from support.waiting import eventually

ARGS = ["--rabbitmq-compat"]
KEYS = {"direct": "created", "fanout": "", "topic": "eu.*", "headers": ""}
ORDERS = QuorumQueueSpecification(
    "orders",
    deliver_limit=1,
    dead_letter_exchange="graveyard",
    dead_letter_strategy="at-least-once",
    overflow_behaviour="reject-publish",
    max_len=100,
    max_len_bytes=1_000_000,
    message_ttl=timedelta(hours=1),
    auto_expires=timedelta(hours=1),
    single_active_consumer=True,
    quorum_initial_group_size=3,
)


class Enough(Exception):
    """The client's own way to leave its event loop."""


class Taker(rabbitmq.AMQPMessagingHandler):
    def __init__(self, count: int, settle: Callable):
        super().__init__()
        self.count, self.settle, self.messages = count, settle, []

    def on_amqp_message(self, event):
        self.messages.append(event.message)
        self.settle(self.delivery_context, event)
        if len(self.messages) == self.count:
            raise Enough


def dial(broker):
    recovery = rabbitmq.RecoveryConfiguration(active_recovery=False)
    connection = rabbitmq.Environment(broker.url, recovery_configuration=recovery).connection()
    connection.dial()
    return connection


def consume(broker, queue, count, settle=lambda context, event: context.accept(event)):
    connection, taker = dial(broker), Taker(count, settle)
    with pytest.raises(Enough):
        connection.consumer(AddressHelper.queue_address(queue), message_handler=taker).run()
    connection.close()
    return taker.messages


def publish_to_each_exchange(connection):
    for kind, key in {"direct": "created", "fanout": "any", "topic": "eu.west", "headers": ""}.items():
        publisher = connection.publisher(AddressHelper.exchange_address(kind, key))
        publisher.publish(Message(kind.encode()))
        publisher.close()


def bodies(messages):
    return [bytes(message.body).decode() for message in messages]


def test_it_declares_binds_publishes_consumes_purges_and_deletes_across_a_restart(start_broker):
    broker = start_broker(args=ARGS)
    connection = dial(broker)
    management = connection.management()
    management.declare_queue(ORDERS)
    for kind, key in KEYS.items():
        management.declare_exchange(ExchangeSpecification(kind, exchange_type=ExchangeType(kind)))
        management.bind(ExchangeToQueueBindingSpecification(kind, "orders", key))
    publish_to_each_exchange(connection)
    connection.close()

    broker.restart()
    connection = dial(broker)
    management = connection.management()
    management.declare_queue(ORDERS)
    with pytest.raises(ValidationCodeException, match="Precondition"):
        management.declare_queue(QuorumQueueSpecification("orders"))
    info = management.queue_info("orders")
    assert (info.queue_type, info.message_count, info.arguments["x-max-length"]) == (rabbitmq.QueueType.quorum, 4, 100)
    messages = consume(broker, "orders", 4)
    assert bodies(messages) == list(KEYS)
    assert messages[2].annotations == {"x-exchange": "topic", "x-routing-key": "eu.west"}

    publish_to_each_exchange(connection)
    assert management.purge_queue("orders") == 4
    management.unbind(ExchangeToQueueBindingSpecification("topic", "orders", "eu.*"))
    with pytest.raises(rabbitmq.qpid.proton.utils.SendException):
        connection.publisher(AddressHelper.exchange_address("topic", "eu.west")).publish(Message(b"unroutable"))
    management.delete_queue("orders")
    for kind in KEYS:
        management.delete_exchange(kind)
    connection.close()

    broker.restart()
    assert (broker.queues(), broker.get("/api/v1/topics")) == ([], [])


def test_what_it_discards_goes_through_the_dead_letter_exchange_with_its_key(broker):
    connection = dial(broker)
    management = connection.management()
    management.declare_queue(ORDERS)
    management.declare_queue(ClassicQueueSpecification("dead"))
    management.declare_exchange(ExchangeSpecification("graveyard", exchange_type=ExchangeType.topic, is_internal=True))
    management.bind(ExchangeToQueueBindingSpecification("graveyard", "dead", "eu.#"))
    management.bind(ExchangeToQueueBindingSpecification("amq.topic", "orders", "#"))
    connection.publisher(AddressHelper.exchange_address("amq.topic", "eu.west")).publish(Message(b"bad"))
    consume(broker, "orders", 1, lambda context, event: context.discard_with_annotations(event, {"x-why": "bad"}))

    (message,) = consume(broker, "dead", 1)
    (death,) = message.annotations["x-opt-deaths"]
    assert deaths(message) == [("orders", "rejected", 1)]
    assert (death["exchange"], list(death["routing-keys"])) == ("amq.topic", ["eu.west"])
    assert [message.annotations[key] for key in ("x-exchange", "x-routing-key", "x-why")] == [
        "graveyard",
        "eu.west",
        "bad",
    ]
    connection.close()


def test_it_consumes_what_other_clients_sent_to_a_queue(broker, client, name):
    client.send(name, b"plain")
    (message,) = consume(broker, name, 1)
    assert message.annotations == {"x-exchange": "", "x-routing-key": name}


def test_it_gets_replies_on_a_direct_reply_to_address(broker):
    connection, taker = dial(broker), Taker(1, lambda context, event: None)
    options = rabbitmq.ConsumerOptions(rabbitmq.ConsumerSettleStrategy.DirectReplyTo)
    consumer = connection.consumer(message_handler=taker, consumer_options=options)
    responder = dial(broker)
    responder.publisher(consumer.address).publish(Message(b"reply"))
    with pytest.raises(Enough):
        consumer.run()
    assert bodies(taker.messages) == ["reply"]
    responder.close()
    connection.close()


def test_its_exclusive_queue_ends_with_its_connection(broker, name):
    connection = dial(broker)
    connection.management().declare_queue(ClassicQueueSpecification(name, is_exclusive=True, is_auto_delete=True))
    assert connection.management().queue_info(name).is_exclusive
    connection.close()
    eventually(lambda: not broker.queues(name), "the queue to end")


def test_open_names_rabbitmq_and_moorline(client):
    properties = client.engine.remote_properties
    announced = [properties[key] for key in ("product", "version", "node", "moorline-product")]
    assert announced == ["RabbitMQ", "4.3.0", "moorline-0", "Moorline"]
