"""AMQP 0-9-1 clients on three pods, while one of them is killed or stopped."""

import pytest
from pika import BasicProperties

from support import amqp091
from support.manifests import queue
from support.traffic091 import consuming, publishing

MANIFESTS = [queue("single", initialMemberCount=1)]
BODY_BYTES = 500
WINDOW = 300
CONNECTION_FORCED = 320


@pytest.fixture
def leader(cluster, connect091, name):
    """Of a new quorum queue."""
    connect091(cluster[0]).channel().queue_declare(name, durable=True, arguments={"x-queue-type": "quorum"})
    return cluster.leader_of(name)


def test_clients_of_the_other_pods_carry_on_when_the_leader_is_killed(cluster, leader, name):
    first, second = cluster.others(leader)
    with publishing(first, name, BODY_BYTES) as publisher, consuming(second, name) as consumer:
        publisher.send(WINDOW)
        numbers = consumer.take(WINDOW // 2)
        # What is sent to a paused leader is sure to be unconfirmed when that dies.
        leader.pause()
        publisher.send(WINDOW)
        leader.kill()
        publisher.send(WINDOW)
        publisher.await_confirms()
        while len(set(numbers)) < publisher.sent:
            numbers += consumer.take(1)
    assert list(dict.fromkeys(numbers)) == list(range(publisher.sent))
    assert {number for number in numbers if numbers.count(number) > 1} <= set(consumer.redelivered)


def test_what_a_killed_leader_confirmed_is_kept_and_what_it_delivered_is_flagged(cluster, leader, name):
    with publishing(leader, name, BODY_BYTES) as publisher, consuming(leader, name, prefetch=5) as consumer:
        publisher.send(WINDOW)
        publisher.await_confirms()
        leader.queue(name, unacknowledged=5)
        publisher.send(WINDOW)
        leader.kill()
    with consuming(cluster.any_pod(), name) as consumer:
        assert consumer.take(WINDOW) == list(range(WINDOW))
    assert consumer.redelivered[:5] == list(range(5))


def test_a_pod_that_is_stopped_tells_its_clients(cluster, connect091):
    connection = connect091(cluster[2])
    assert cluster[2].terminate() == 0
    code, text = amqp091.refusal(lambda: amqp091.wait(connection, lambda: None, "the close"))
    assert (code, text.startswith("CONNECTION_FORCED")) == (CONNECTION_FORCED, True)


def test_a_pod_without_a_copy_serves_a_queue_with_exact_counts(cluster, connect091):
    first, second = cluster.others(cluster.leader_of("single"))
    channel = connect091(second).channel()
    with publishing(first, "single", BODY_BYTES) as publisher:
        publisher.send(WINDOW)
        publisher.await_confirms()
    assert amqp091.ready_count(channel, "single") == WINDOW
    held = amqp091.get(channel, "single", auto_ack=False)
    assert held.method.message_count == amqp091.ready_count(channel, "single") == WINDOW - 1
    channel.basic_nack(held.tag)
    assert amqp091.ready_count(channel, "single") == WINDOW
    with consuming(second, "single") as consumer:
        assert consumer.take(WINDOW) == list(range(WINDOW))
        first.queue("single", messages=0)
    assert consumer.redelivered == [0]


def test_what_one_pod_declares_and_binds_routes_at_once_on_the_others(cluster, connect091, name):
    channels = [amqp091.confirming(connect091(pod)) for pod in cluster]
    channels[0].exchange_declare(name, "topic")
    for number, channel in enumerate(channels):
        own = channel.queue_declare("", exclusive=True).method.queue
        channel.queue_bind(own, name, f"{number}.*")
        channels[number - 1].basic_publish(name, f"{number}.news", b"hello", mandatory=True)
        assert amqp091.get(channel, own).body == b"hello"
        other = channels[number - 1].connection.channel()
        assert amqp091.refusal(lambda other=other, own=own: other.basic_get(own))[0] == 405


def test_a_direct_reply_crosses_pods(cluster, connect091, name):
    caller, server = (amqp091.confirming(connect091(pod)) for pod in cluster.others(cluster[0]))
    server.queue_declare(name, durable=True)
    replies = amqp091.subscribe(caller, "amq.rabbitmq.reply-to", auto_ack=True)
    caller.basic_publish("", name, b"ping", BasicProperties(reply_to="amq.rabbitmq.reply-to"))
    server.basic_publish("", amqp091.get(server, name).properties.reply_to, b"pong")
    assert [reply.body for reply in amqp091.wait(caller.connection, lambda: replies, "the reply")] == [b"pong"]


def test_a_queue_without_a_leader_closes_only_the_channels_that_need_it(make_cluster, connect091):
    cluster = make_cluster(queue("safe"), queue("alone", initialMemberCount=1)).start()
    home = cluster.leader_of("alone")
    connection = connect091(cluster.others(home)[0])
    channel = amqp091.confirming(connection)
    channel.basic_publish("", "alone", b"held")
    held = amqp091.subscribe(channel, "alone", consumer_tag="c")
    amqp091.wait(connection, lambda: held, "the delivery")
    home.kill()
    channel.basic_cancel("c")
    assert amqp091.refusal(lambda: connection.channel().basic_get("alone"))[0] == 404
    assert amqp091.refusal(lambda: connection.channel().queue_declare("alone", passive=True))[0] == 404
    channel.queue_declare("alone", durable=True)
    channel.basic_publish("", "safe", b"served")
    assert amqp091.get(channel, "safe").body == b"served"
    home.start()


def test_a_client_whose_pod_was_killed_gets_its_exclusive_queue_at_the_first_try(cluster, connect091, name):
    connect091(cluster[2]).channel().queue_declare(name, exclusive=True)
    channel = connect091(cluster[0]).channel()
    cluster[2].kill()
    # This waits until the coordinator has given up on the pod's lease.
    channel.queue_declare(f"{name}.other", durable=True)
    assert channel.queue_declare(name, exclusive=True).method.queue == name
