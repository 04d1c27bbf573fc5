"""Consumers, acknowledgements, transactions and direct replies on AMQP 0-9-1, where order or another client matters."""

import pika
import pika.exceptions
import proton
import pytest
from pika import spec

from support.amqp091 import confirming, get, ready_count, refusal, subscribe, wait
from support.manifests import ANYTHING, profile, queue
from support.raw091 import Message, Raw091
from support.waiting import eventually

MANIFESTS = [
    queue("single"),
    queue("impatient", consumerTimeout="200ms"),
    queue("paused", paused={"ingress": True}),
]
REPLIES = "amq.rabbitmq.reply-to"


@pytest.fixture
def connection(broker, connect091):
    return connect091(broker)


@pytest.fixture
def channel(connection, name):
    """It has confirms, and the queue `name` exists."""
    channel = confirming(connection)
    channel.queue_declare(name, durable=True)
    return channel


@pytest.fixture
def raw(broker):
    raw = Raw091(broker.address)
    raw.send(1, spec.Channel.Open())
    raw.expect("Channel.OpenOk")
    yield raw
    raw.close()


def fill(channel, name, count):
    for number in range(count):
        channel.basic_publish("", name, b"%d" % number)


def drain(channel, name):
    """Each body, and whether it is redelivered."""
    got = iter(lambda: channel.basic_get(name, True), (None, None, None))
    return [(int(body), method.redelivered) for method, _, body in got]


def test_a_cancelled_consumers_deliveries_stay_until_they_are_settled_or_the_channel_closes(connection, channel, name):
    fill(channel, name, 5)
    consuming = connection.channel()
    consuming.basic_qos(prefetch_count=3)
    got = subscribe(consuming, name, consumer_tag="c")
    wait(connection, lambda: len(got) == 3, "three deliveries")
    consuming.basic_cancel("c")
    counts = channel.queue_declare(name, passive=True).method
    assert (counts.message_count, counts.consumer_count) == (2, 0)
    consuming.basic_ack(got[0].tag)
    consuming.basic_nack(got[2].tag)
    assert drain(channel, name) == [(2, True), (3, False), (4, False)]
    consuming.close()
    assert drain(channel, name) == [(1, True)]


@pytest.mark.parametrize(("ready", "sent"), [(0, 0), (4, 4), (5000, 200)])
def test_a_cancel_that_follows_its_consume_at_once_comes_after_what_was_ready(
    raw, connection, channel, name, ready, sent
):
    with connection.channel() as publishing:
        fill(publishing, name, ready)
    raw.send(1, spec.Basic.Consume(queue=name, consumer_tag="c", nowait=True))
    raw.send(1, spec.Basic.Cancel("c"))
    delivered = len(list(iter(lambda: raw.receive()[1].NAME, "Basic.CancelOk")))
    assert sent <= delivered <= ready
    assert ready_count(channel, name) == ready - delivered


def test_a_channels_prefetch_is_shared_and_what_it_cannot_take_is_left_for_others(connection, channel, name):
    fill(channel, name, 10)
    consuming = connection.channel()
    consuming.basic_qos(prefetch_count=3, global_qos=True)
    first, second = subscribe(consuming, name), subscribe(consuming, name)
    wait(connection, lambda: len(first + second) == 3 and ready_count(channel, name) == 7, "three deliveries")
    consuming.basic_ack(2, multiple=True)
    wait(connection, lambda: len(first + second) == 5 and ready_count(channel, name) == 5, "two more")


def test_queues_that_share_a_channels_prefetch_take_turns_and_keep_their_order(connection, channel, name):
    names = [f"{name}.{number}" for number in range(3)]
    with connection.channel() as publishing:
        for each in names:
            publishing.queue_declare(each, durable=True)
            fill(publishing, each, 200)
    channel.basic_qos(prefetch_count=5, global_qos=True)
    got = {each: [] for each in names}

    counts_at_half = []

    def take(_, method, __, body):
        if method.delivery_tag == 300:
            counts_at_half.extend(map(len, got.values()))
        got[method.routing_key].append(int(body))
        channel.basic_ack(method.delivery_tag)

    for each in names:
        channel.basic_consume(each, take)
    wait(connection, lambda: sum(map(len, got.values())) == 600, "all three queues")
    assert list(got.values()) == [list(range(200))] * 3
    assert min(counts_at_half) > 50


def test_a_prefetch_reaches_only_later_consumers(connection, channel, name):
    fill(channel, name, 10)
    channel.basic_qos(prefetch_count=1)
    first = subscribe(channel, name)
    channel.basic_qos(prefetch_count=4)
    second = subscribe(channel, name)
    wait(connection, lambda: (len(first), len(second)) == (1, 4), "five deliveries")
    assert ready_count(channel, name) == 5


def test_a_get_does_not_keep_a_queue_with_one_active_consumer_from_the_next(broker, connect091, channel):
    fill(channel, "single", 3)
    others = [connect091(broker).channel() for _ in range(3)]
    assert [other.basic_get("single")[2] for other in others] == [b"0", b"1", b"2"]
    for other in others:
        other.basic_ack(1)
    broker.queue("single", messages=0)


def test_a_get_leaves_no_link_behind_and_its_message_can_still_be_acknowledged(broker, channel, name):
    fill(channel, name, 1)
    got = get(channel, name, auto_ack=False)

    def links():
        ids = [connection["id"] for connection in broker.get("/api/v1/connections")]
        return [link["name"] for id_ in ids for link in broker.get(f"/api/v1/connections/{id_}")["links"]]

    eventually(lambda: links() == ["channel 1"], "only the publisher's link")
    channel.basic_ack(got.tag)
    channel.close()
    broker.queue(name, messages=0)


def test_a_get_finds_a_queue_that_was_deleted_and_made_again(channel, name):
    assert drain(channel, name) == []
    channel.queue_delete(name)
    channel.queue_declare(name, durable=True)
    fill(channel, name, 1)
    assert drain(channel, name) == [(0, False)]


def test_a_queue_that_appears_gets_the_next_message_of_the_same_publisher(connection, name):
    channel = confirming(connection)
    with pytest.raises(pika.exceptions.UnroutableError):
        channel.basic_publish("", name, b"0", mandatory=True)
    channel.queue_declare(name, durable=True)
    channel.basic_publish("", name, b"1", mandatory=True)
    assert drain(channel, name) == [(1, False)]


def test_a_missing_exchange_closes_the_channel_after_the_earlier_confirms_and_drops_what_follows(raw, channel, name):
    raw.send(1, spec.Confirm.Select(nowait=True))
    for number, exchange in enumerate(["", "missing", ""]):
        raw.send(1, spec.Basic.Publish(exchange=exchange, routing_key=name), Message({}, b"%d" % number))
    assert raw.expect("Basic.Ack").delivery_tag == 1
    close = raw.expect("Channel.Close")
    assert (close.reply_code, close.class_id, close.method_id) == (404, 60, 40)
    assert drain(channel, name) == [(0, False)]


def test_an_acknowledgement_after_a_message_that_fails_has_no_effect(raw, channel, name):
    fill(channel, name, 1)
    raw.send(1, spec.Basic.Get(queue=name))
    raw.expect("Basic.GetOk")
    raw.send(1, spec.Basic.Publish(exchange="missing"), Message({}, b"result"))
    raw.send(1, spec.Basic.Ack(1))
    raw.expect("Channel.Close")
    assert drain(channel, name) == [(0, True)]


def test_pipelined_methods_are_answered_in_order(raw, channel, name):
    fill(channel, name, 1)
    methods = [spec.Tx.Select(), spec.Basic.Get(queue=name), spec.Basic.Get(queue=name), spec.Basic.Ack(1)]
    for method in [*methods, spec.Tx.Commit(), spec.Queue.Purge(queue=name), spec.Channel.Close(200, "", 0, 0)]:
        raw.send(1, method)
    for reply in ["Tx.SelectOk", "Basic.GetOk", "Basic.GetEmpty", "Tx.CommitOk", "Queue.PurgeOk", "Channel.CloseOk"]:
        raw.expect(reply)
    assert drain(channel, name) == []


def test_a_refusal_is_a_nack_and_without_confirms_closes_the_channel(connection, channel):
    with pytest.raises(pika.exceptions.NackError):
        channel.basic_publish("", "paused", b"")
    plain = connection.channel()
    plain.basic_publish("", "paused", b"")
    code, text = refusal(plain.basic_qos)
    assert code == 406
    assert "paused.ingress" in text


def test_a_retained_queue_refuses_messages_until_its_resource_is_back(start_broker, connect091):
    broker = start_broker(queue("pruned"), queue("kept"))
    channel = confirming(connect091(broker))
    fill(channel, "pruned", 1)
    broker.apply(queue("kept"))
    with pytest.raises(pika.exceptions.NackError):
        fill(channel, "pruned", 1)
    broker.apply(queue("pruned"), queue("kept"))
    fill(channel, "pruned", 1)
    assert ready_count(channel, "pruned") == 2


def test_a_consumer_timeout_closes_the_channel_and_gives_the_message_back(connection, channel):
    fill(channel, "impatient", 1)
    slow = connection.channel()
    subscribe(slow, "impatient")
    code, text = refusal(lambda: wait(connection, lambda: slow.is_closed, "the channel's close"))
    assert code == 406
    assert "delivery acknowledgement on channel 2 timed out" in text
    assert drain(channel, "impatient") == [(0, True)]


def test_a_rollback_leaves_deliveries_with_the_client_and_a_commit_takes_more_than_a_credit(connection, channel, name):
    fill(channel, name, 1)
    transacted = connection.channel()
    transacted.tx_select()
    got = get(transacted, name, auto_ack=False)
    transacted.basic_ack(got.tag)
    fill(transacted, name, 1)
    transacted.tx_rollback()
    assert ready_count(channel, name) == 0
    transacted.basic_ack(got.tag)
    fill(transacted, name, 20_000)
    assert ready_count(channel, name) == 0
    transacted.tx_commit()
    transacted.close()
    assert ready_count(channel, name) == 20_000


def test_a_message_that_a_commit_requeues_keeps_its_place(connection, channel, name):
    fill(channel, name, 5)
    transacted = connection.channel()
    transacted.tx_select()
    transacted.basic_qos(prefetch_count=1)
    got = subscribe(transacted, name)
    transacted.basic_reject(wait(connection, lambda: got, "the first")[0].tag)
    transacted.tx_commit()
    assert wait(connection, lambda: got[1:], "the second")[0].body == b"0"


def test_a_commit_holds_although_a_queue_that_it_acknowledges_has_ended(connection, channel, name):
    channel.queue_declare(f"{name}.tasks", auto_delete=True)
    fill(channel, f"{name}.tasks", 1)
    transacted = connection.channel()
    transacted.tx_select()
    got = subscribe(transacted, f"{name}.tasks", consumer_tag="c")
    wait(connection, lambda: got, "the task")
    transacted.basic_cancel("c")
    transacted.basic_ack(got[0].tag)
    fill(transacted, name, 1)
    transacted.tx_commit()
    assert drain(channel, name) == [(0, False)]


def test_a_transaction_that_is_too_large_closes_its_channel_and_stores_nothing(connection, channel, name):
    transacted = connection.channel()
    transacted.tx_select()

    def commit_too_much():
        for _ in range(17):
            transacted.basic_publish("", name, bytes(1 << 20))
        transacted.tx_commit()

    code, text = refusal(commit_too_much)
    assert (code, ready_count(channel, name)) == (406, 0)
    assert "commit more often" in text


def test_a_direct_reply_can_come_from_amqp_1_0_and_its_queue_ends_with_the_consumer(broker, connection, channel, name):
    replies = subscribe(channel, REPLIES, auto_ack=True, consumer_tag="c")
    channel.basic_publish("", name, b"", pika.BasicProperties(reply_to=REPLIES))
    address = get(channel, name).properties.reply_to
    broker.connect().send(f"/queues/{address}", proton.Message(b"answer", inferred=True))
    assert wait(connection, lambda: replies, "the reply")[0].body == b"answer"
    channel.basic_cancel("c")
    with pytest.raises(pika.exceptions.UnroutableError):
        channel.basic_publish("", address, b"late", mandatory=True)
    assert refusal(lambda: channel.basic_publish("", name, b"", pika.BasicProperties(reply_to=REPLIES))) == (
        406,
        "PRECONDITION_FAILED - fast reply consumer does not exist",
    )


def test_another_connection_cannot_take_direct_replies(broker, connect091, channel, name):
    subscribe(channel, REPLIES, auto_ack=True)
    channel.basic_publish("", name, b"", pika.BasicProperties(reply_to=REPLIES))
    address = get(channel, name).properties.reply_to
    assert refusal(lambda: connect091(broker).channel().basic_get(address))[0] == 403


def test_a_large_backlog_reaches_a_consumer_without_prefetch_in_order(connection, channel, name):
    publishing = connection.channel()
    for number in range(2000):
        publishing.basic_publish("", name, b"%d" % number + b" " * (200_000 if number % 100 == 0 else 5000))
    got = subscribe(publishing, name)
    wait(connection, lambda: len(got) == 2000, "the backlog")
    assert [int(delivery.body) for delivery in got] == list(range(2000))
    publishing.basic_ack(0, multiple=True)
    publishing.close()
    assert ready_count(channel, name) == 0


def test_a_consumer_without_prefetch_that_does_not_read_leaves_the_backlog_to_others(raw, connection, channel, name):
    with connection.channel() as publishing:
        for _ in range(600):
            publishing.basic_publish("", name, bytes(100_000))
    raw.send(1, spec.Basic.Consume(queue=name, consumer_tag="c"))
    raw.expect("Basic.ConsumeOk")
    raw.expect("Basic.Deliver")
    got = subscribe(channel, name, auto_ack=True)
    wait(connection, lambda: len(got) > 300, "most of the backlog")


def test_links_that_are_kept_for_gets_do_not_use_up_a_profiles_links(start_broker, connect091):
    names = [f"polled{number}" for number in range(4)]
    broker = start_broker(*map(queue, names), *profile("app", consume=ANYTHING, limits={"maxLinks": 1}))
    channel = connect091(broker, "app").channel()
    assert [drain(channel, name) for name in names] == [[]] * 4


def test_what_a_script_published_is_stored_although_it_left_while_its_rate_held_it_back(start_broker):
    broker = start_broker(queue("slow"), *profile("app", publish=ANYTHING, limits={"publishRate": 50}))
    script = Raw091(broker.address, "app")
    script.send(1, spec.Channel.Open())
    script.expect("Channel.OpenOk")
    for _ in range(100):
        script.send(1, spec.Basic.Publish(routing_key="slow"), Message({}, b""))
    script.close()
    broker.queue("slow", messages=100)


def test_a_connection_is_listed_with_its_name_and_protocol(broker, connect091):
    connect091(broker, client_properties={"connection_name": "billing"})
    listed = {it["containerId"]: it["protocol"] for it in broker.get("/api/v1/connections")}
    assert listed["billing"] == "0-9-1"
    eventually(lambda: broker.metric("moorline_amqp091_connections") == 1, "the others' ends")
