"""Streams in AMQP 1.0: declaring, where a reader starts, filters, named readers, retention and a cluster."""

import random
import time

import pytest
from proton import Described, Message, int32, symbol, timestamp, ulong

from support.jms import JmsClient, poll
from support.links import Detached, bodies_of, refused
from support.management import Management, queue_address
from support.manifests import profile, queue, stream, topic
from support.reading import OFFSET, OFFSET_SPEC, declare, offsets_of, read, reader, starting
from support.termini import DURABLE, RELEASED, no_local, selector, symbol_keys
from support.transactions import begin
from support.waiting import eventually

MANIFESTS = [
    stream("audit", retention={"maxAge": "1h"}, subscriptions=[{"topic": "orders/>"}]),
    stream("replicated"),
    stream("single", initialMemberCount=1),
    queue("plain"),
    topic("news"),
]
MEGABYTE = 1 << 20
# The start of an amqp-value section with an int.
INTEGER_BODY = b"\x00\x53\x77\x71"


@pytest.fixture
def events(client, name):
    """A stream of five messages, each of which has its offset as its body."""
    client.send(declare(client, name), *range(5))
    return name


def later_than_all_so_far():
    """A timestamp after every message that has been confirmed, and not after any that is sent from now on."""
    unix_ms = int(time.time() * 1000) + 1
    eventually(lambda: time.time() * 1000 >= unix_ms, "the next millisecond")
    return timestamp(unix_ms)


def test_a_stream_is_declared_described_and_deleted_but_not_purged(client, name):
    management, settings = Management(client), {"queue_type": "stream", "max_age": "7D", "max_length_bytes": MEGABYTE}
    assert [management.put_queue(name, **settings).status for _ in range(2)] == [201, 200]
    for other in ({"max_age": "8D"}, {"max_length_bytes": None}, {"queue_type": "quorum", "max_age": None}):
        assert management.put_queue(name, **settings | other).status == 409
    client.send(name, "kept")
    receiver = reader(client, name)
    shown = management.get_queue(name).body
    assert (shown["type"], shown["message_count"], shown["consumer_count"]) == ("stream", 1, 1)
    assert management.purge_queue(name).status == 400
    assert receiver.take_all() == ["kept"]
    assert management.delete_queue(name).body == {"message_count": 1}
    assert receiver.await_detach().condition == "amqp:resource-deleted"


@pytest.mark.parametrize(
    ("properties", "arguments", "status", "saying"),
    [
        ({"durable": False}, {}, 400, "a stream is durable"),
        ({"exclusive": True}, {}, 400, "a stream is durable"),
        ({"auto_delete": True}, {}, 400, "a stream is durable"),
        ({}, {"message_ttl": 5}, 409, "`x-message-ttl` is for queues"),
        ({}, {"max_age": "7d"}, 409, "x-max-age"),
        ({}, {"max_length_bytes": 0}, 409, "at least 1"),
        ({}, {"stream_filter_size_bytes": 15}, 400, "from 16 to 255"),
        ({}, {"stream_max_segment_size_bytes": 3_000_000_001}, 400, "3000000000"),
    ],
)
def test_what_a_stream_cannot_have_is_refused(client, name, properties, arguments, status, saying):
    reply = Management(client).put_queue(name, properties, queue_type="stream", **arguments)
    assert (reply.status, saying in reply.body) == (status, True), reply


def test_a_declaration_is_compared_with_the_resource(client):
    management = Management(client)
    assert management.put_queue("audit", queue_type="stream", max_age="3600s").body["type"] == "stream"
    assert "spec.retention.maxAge: 2h" in management.put_queue("audit", queue_type="stream", max_age="2h").body
    assert "Stream default/audit has that name" in management.put_queue("audit").body
    assert "Queue default/plain has that name" in management.put_queue("plain", queue_type="stream").body


def test_streams_are_refused_until_the_cluster_version_is_2(start_broker):
    client = start_broker(queue("plain"), args=["--max-cluster-version", "1"]).connect()
    assert "newer cluster version" in Management(client).put_queue("events", queue_type="stream").body
    with refused("amqp:invalid-field", "newer cluster version"):
        reader(client, "plain")


def test_every_start_and_reading_consumes_nothing(client, events):
    between = later_than_all_so_far()
    client.send(events, 5, 6)
    starts = [("first", 0), (symbol("last"), 6), ("next", 7), (int32(2), 2), (ulong(99), 7), (between, 5), ("1h", 0)]
    for start, offset in starts:
        assert read(client, events, start) == list(range(offset, 7)), start
    assert client.take_all(events, filters={OFFSET_SPEC: 4}) == [4, 5, 6]
    assert client.take_all(events, distribution="copy") == list(range(7))
    waiting = client.receiver(events)
    client.send(events, 7)
    assert waiting.take_all() == [7]


def test_the_answer_repeats_the_start_and_says_that_messages_are_copied(client, events):
    source = reader(client, events, 3).source
    assert (source.filters, source.distribution) == (starting(3), "copy")


def test_a_start_is_never_ignored(broker, client, events):
    for wrong in (-1, True, "soon", "10"):
        with refused("amqp:precondition-failed", "must be first, last, next"):
            reader(client, events, wrong)
    for address in ("plain", "news", "topic://orders/>", f"topic://{events}"):
        with refused("amqp:precondition-failed", "is not a stream"):
            reader(client, address)
    with refused("amqp:not-found"):
        reader(client, "missing")
    assert not broker.queues("missing")


def test_the_offset_replaces_the_publishers_and_outcomes_have_no_effect(client, events):
    client.send(events, Message(5, annotations=symbol_keys({OFFSET: 77, "x-own": "kept"})))
    receiver = reader(client, events)
    arrived = receiver.drain()
    assert offsets_of(arrived) == list(range(6))
    assert arrived[5].message.annotations == {OFFSET: 5, "x-own": "kept"}
    arrived[0].release()
    arrived[1].reject()
    arrived[2].modify(failed=True)
    assert receiver.drain() == []
    assert read(client, events, sender_mode="settled") == list(range(6))


def test_rabbitmqs_addresses_get_its_labels(start_broker):
    client = start_broker(args=["--rabbitmq-compat"]).connect()
    address = queue_address(declare(client, "events"))
    client.send(address, "one")
    labels = {OFFSET: 0, "x-exchange": "", "x-routing-key": "events"}
    assert reader(client, address).receive().message.annotations == labels


def test_a_drain_gives_what_the_credit_allows(client, events):
    receiver = reader(client, events)
    assert [bodies_of(receiver.drain(credit)) for credit in (2, 9, 9)] == [[0, 1], [2, 3, 4], []]


def test_a_stream_collects_its_topics(client):
    for address in ("orders/new", "refunds/new", "orders/paid"):
        client.send(f"topic://{address}", address)
    assert read(client, "audit") == ["orders/new", "orders/paid"]


def test_filters_choose_messages_and_leave_their_offsets(client, name):
    values = [symbol_keys({"x-stream-filter-value": value} if value else {}) for value in ("red", "blue", None) * 2]
    client.send(declare(client, name), *[Message(properties={"n": n}, annotations=it) for n, it in enumerate(values)])
    red = {"rabbitmq:stream-filter": "red"}
    for filters, expected in [
        ({"s": selector("n > 3")}, [4, 5]),
        ({"s": Described(ulong(0x120), "n % 2 = 0")}, [2, 4]),
        (red, [3]),
        (red | {"rabbitmq:stream-match-unfiltered": True}, [2, 3, 5]),
    ]:
        assert offsets_of(reader(client, name, 1, filters=filters).drain()) == expected
    with refused("amqp:invalid-field", "no-local"):
        reader(client, name, filters={"n": no_local([])})


def test_a_reader_needs_the_right_to_the_queue_address(start_broker):
    rights = profile("reader", consume=["queue://events"]) + profile("listener", consume=["topic://>"])
    broker = start_broker(stream("events"), *rights)
    broker.connect("reader", container="app").receiver("events", name="sub", capabilities=["topic"], **DURABLE).close()
    listener = broker.connect("listener", container="app")
    for options in ({}, {"capabilities": ["topic"], **DURABLE}):
        with refused("amqp:unauthorized-access"):
            listener.receiver("events", **options)
    with refused("amqp:not-found"):
        listener.receiver(name="sub", source=None)


def test_a_named_reader_goes_on_from_its_first_unacknowledged_message_after_a_crash(start_broker):
    broker = start_broker(stream("events"))
    client = broker.connect(container="app")
    client.send("events", *range(6))
    receiver = reader(client, "events", name="billing", **DURABLE)
    arrived = receiver.drain()
    arrived[4].accept()
    arrived[1].reject()
    arrived[0].accept()
    receiver.close()
    broker.restart()
    client = broker.connect(container="app")
    assert read(client, "events", name="billing", **DURABLE) == [2, 3, 4, 5]
    assert read(client, "events", name="billing", **DURABLE) == []
    # Another client's name is another reader, and a source that expires has no name.
    assert read(broker.connect(), "events", name="billing", **DURABLE) == list(range(6))
    assert read(client, "events", name="billing", durable=2) == list(range(6))


def test_a_named_reader_is_sent_again_what_it_releases(client, events):
    receiver = reader(client, events, name="billing", **DURABLE)
    arrived = receiver.drain()
    for delivery in arrived:
        delivery.release() if delivery.body == 1 else delivery.accept()
    again = receiver.drain()
    assert (bodies_of(again), offsets_of(again)) == ([1], [1])
    again[0].accept()
    receiver.close()
    assert read(client, events, name="billing", **DURABLE) == []


def test_a_transaction_publishes_and_moves_a_named_reader_only_at_its_commit(client, events):
    sender, receiver = client.sender(events), reader(client, events, name="billing", **DURABLE)
    undone = begin(client)
    undone.send(sender, "undone")
    undone.settle(*receiver.drain(2))
    undone.roll_back()
    arrived, done = receiver.drain(), begin(client)
    assert bodies_of(arrived) == list(range(5))
    done.send(sender, 5)
    done.settle(*arrived[:3])
    done.settle(arrived[3], outcome=RELEASED)
    done.commit()
    receiver.close()
    assert read(client, events, name="billing", **DURABLE) == [3, 4, 5]


def test_a_later_link_takes_a_named_reader_over(broker, client, events):
    options = {"name": "billing", "capabilities": ["shared", "global"], **DURABLE}
    first = reader(client, events, receiver_mode="second", **options)
    assert first.take(2) == [0, 1]
    second = reader(broker.connect(), events, **options)
    assert first.await_detach().condition == "amqp:link:stolen"
    assert second.take_all() == [2, 3, 4]


@pytest.mark.parametrize("client_id", ["app", None])
def test_a_jms_durable_subscriber_is_a_named_reader_until_it_unsubscribes(broker, client, events, client_id):
    jms = JmsClient(broker, client_id)

    def subscribe():
        if client_id:
            return jms.durable_consumer(("topic", events), events)
        return jms.shared_consumer(("topic", events), events, durable=True)

    subscribe().detach()
    client.send(events, 5, 6)
    consumer = subscribe()
    arrived = poll(consumer)
    assert offsets_of(arrived) == [5, 6]
    arrived[0].accept()
    consumer.detach()
    consumer = subscribe()
    assert offsets_of(poll(consumer)) == [6]
    consumer.detach()
    jms.unsubscribe(events)
    with refused("amqp:not-found"):
        jms.unsubscribe(events)
    assert poll(subscribe()) == []


def test_a_source_that_asks_for_a_topic_reads_a_stream_only_if_it_is_durable_and_new_or_says_queue(client, name):
    options = {"capabilities": ["topic"], **DURABLE}
    client.receiver(name, name="earlier", **options).detach()
    declare(client, name)
    receivers = [
        client.receiver(name, name="earlier", **options),
        client.receiver(name, capabilities=["topic"]),
        client.receiver(f"topic://{name}", **DURABLE),
        client.receiver(name, **options),
        *[client.receiver(f"{before}queue://{name}", capabilities=["topic"]) for before in ("", "topic://")],
    ]
    client.send(name, "to the stream")
    client.send(f"topic://{name}", "to the topic")
    expected = ["topic"] * 3 + ["stream"] * 3
    assert [receiver.take_all() for receiver in receivers] == [[f"to the {node}"] for node in expected]


def test_retention_by_bytes_frees_the_disk_and_tells_the_readers_that_it_overtakes(start_broker):
    broker = start_broker(stream("events", retention={"maxBytes": "4Mi"}))
    client, count = broker.connect(), 160
    sender, payload = client.sender("events"), Message(random.Random(1).randbytes(MEGABYTE)).encode()
    sender.send("oldest")
    receivers = [reader(client, "events"), reader(client, "events", name="billing", **DURABLE)]
    assert [receiver.take(1) for receiver in receivers] == [["oldest"]] * 2
    for _ in range(count):
        assert sender.post_encoded(payload).outcome == "accepted"
    eventually(lambda: broker.disk_bytes() < count * MEGABYTE / 2, "disk space to come back")
    for receiver in receivers:
        with pytest.raises(Detached) as caught:
            receiver.receive()
        assert caught.value.condition == "amqp:resource-deleted"
        assert f"offsets 1 to {count - 3}" in caught.value.description
        receiver.await_detach()
    assert offsets_of(client.receiver("events", name="billing", **DURABLE).drain()) == [count - 2, count - 1, count]


def test_a_named_reader_that_was_told_goes_on_although_retention_has_dropped_more_since(client, name):
    address = declare(client, name, max_length_bytes=10_000)
    client.receiver(address, name="billing", **DURABLE).detach()
    client.send(address, *["x" * 1000] * 20)
    receiver = client.receiver(address, name="billing", **DURABLE)
    with pytest.raises(Detached):
        receiver.receive()
    receiver.await_detach()
    client.send(address, *["x" * 1000] * 20)
    assert offsets_of(client.receiver(address, name="billing", **DURABLE).drain()) == list(range(31, 40))


def test_retention_by_age_empties_a_stream_and_its_offsets_go_on(broker, client, name):
    client.send(declare(client, name, max_age="1s"), 0, 1)
    broker.queue(name, messages=0)
    receiver = reader(client, name, 0)
    client.send(name, 2)
    assert offsets_of(receiver.drain()) == [2]


def test_messages_that_came_one_at_a_time_are_found_by_offset_and_by_time(start_broker):
    broker = start_broker(stream("events"))
    sender, count, times = broker.connect().sender("events"), 3100, {}
    payloads = [INTEGER_BODY + number.to_bytes(4) for number in range(count)]
    for number, payload in enumerate(payloads):
        if number % 777 == 1:
            times[number] = later_than_all_so_far()
        sent = sender.post_encoded(payload)
        assert sent.outcome == "accepted"
        sent.delivery.settle()
    compacted = b"".join(payloads[:3])
    eventually(lambda: any(compacted in file.read_bytes() for file in broker.data_dir.rglob("*.segment")), "compaction")
    for _ in ("before a crash", "after"):
        client = broker.connect()
        for number, unix_ms in times.items():
            assert [reader(client, "events", start).take(1) for start in (number, unix_ms)] == [[number]] * 2
        arrived = reader(client, "events").drain(2 * count)
        # Decoding is slow, and an offset directly precedes the publisher's bytes.
        assert [it.encoded[-16:] for it in arrived] == [n.to_bytes(8) + payload for n, payload in enumerate(payloads)]
        broker.restart()


def test_readers_on_followers_outlast_the_leader_and_a_pod_rebuilds_its_copy(cluster):
    leader = cluster.leader_of("replicated")
    one, other = [pod.connect(container="app") for pod in cluster.others(leader)]
    plain, named = reader(one, "replicated"), reader(other, "replicated", name="billing", **DURABLE)
    one.send("replicated", 0, 1, 2)
    assert plain.take(3) == named.take(3) == [0, 1, 2]

    leader.wipe()
    other.send("replicated", 3, 4)
    assert offsets_of(plain.drain()) == [3, 4]
    assert named.take(1) == [3]
    named.close()

    cluster.start()
    client = leader.connect(container="app")
    arrived = reader(client, "replicated").drain()
    assert offsets_of(arrived) == bodies_of(arrived) == list(range(5))
    assert read(client, "replicated", name="billing", **DURABLE) == [4]


def test_a_pod_without_a_copy_serves_readers(cluster):
    holder = cluster.leader_of("single")
    publisher, client = holder.connect(), cluster.others(holder)[0].connect()
    publisher.send("single", *[Message(n, properties={"n": n}) for n in range(3)])
    assert read(client, "single", filters={"s": selector("n <> 1")}) == [0, 2]
    receiver = reader(client, "single", "last", name="billing", **DURABLE)
    assert receiver.take(1) == [2]
    receiver.flow(1)
    publisher.send("single", 3)
    assert receiver.take(1) == [3]
    receiver.close()
    assert read(client, "single", name="billing", **DURABLE) == []
    client.receiver(name="billing", source=None).close()
    assert read(client, "single", name="billing", **DURABLE) == [0, 1, 2, 3]
