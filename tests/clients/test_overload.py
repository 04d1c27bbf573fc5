"""Under 256 MiB the broker stays within its memory, serves a client that behaves, and loses nothing confirmed."""

import resource
import shutil
import socket
import struct
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, suppress

import pytest
from pika import spec

from support import traffic091
from support.manifests import ANYTHING, profile, queue
from support.overload import (
    LIMIT_BYTES,
    MIB,
    ConfinedBroker,
    bystander,
    consume,
    memory_cgroup,
    memory_of,
    numbered,
    peak_of,
    publish,
    send_in_frames,
    small_volume,
    subscribe,
)
from support.raw import AMQP_HEADER, RawClient, attach_frame, begin_frame, frame, open_frame
from support.raw091 import Raw091
from support.waiting import eventually

OVER_LIMIT = "amqp:resource-limit-exceeded"


@pytest.fixture
def confined(tmp_path):
    """Not yet started."""
    broker = ConfinedBroker(tmp_path, [queue("bystander"), queue("work", subscriptions=[{"topic": "news"}])])
    with memory_cgroup() as broker.cgroup:
        try:
            yield broker
            broker.check()
            print(f"peak: {peak_of(broker) // MIB} MiB, cgroup: {broker.cgroup}\n{broker.log()[-2000:]}")
            assert "memory_mib=256" in broker.log()
            assert peak_of(broker) < LIMIT_BYTES * 7 // 8
        finally:
            broker.dispose()
            shutil.rmtree(broker.data_dir, ignore_errors=True)


@pytest.fixture
def keep():
    """Keeps a socket, or any other context, until the test ends."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with ExitStack() as stack:
        yield stack.enter_context


def drain(broker, address, count, size):
    with RawClient(broker.address) as raw:
        consume(subscribe(raw, address, count), count, size)
        broker.queue(address, messages=0)


def test_a_producer_with_no_consumer_stores_ten_times_the_limit(confined):
    broker, size = confined.start(), 160 << 10
    count = 10 * LIMIT_BYTES // size
    with bystander(broker):
        publish(broker, "work", count, size)
        assert broker.queue("work", messages=count)["bytes"] > 10 * LIMIT_BYTES
        drain(broker, "work", count, size)


def test_subscribers_that_stop_reading_hold_no_one_up(confined):
    broker, count, size = confined.start(), 4000, 100_000
    with ExitStack() as stalled, bystander(broker):
        for address in ["topic://news"] * 100 + ["dsub://news"]:
            subscribe(stalled.enter_context(RawClient(broker.address)), address, 1_000_000)
        publish(broker, "topic://news", count, size)
        drain(broker, "work", count, size)
    durable = broker.queue("link-0", consumers=0, messages=count)
    assert durable["bytes"] > LIMIT_BYTES


def test_0_9_1_consumers_without_a_prefetch_that_stop_reading_hold_no_one_up(confined):
    broker, count = confined.start(), 4000
    with bystander(broker):
        with ExitStack() as stalled, traffic091.publishing(broker, "work", 100_000) as publisher:
            for _ in range(20):
                stalled.enter_context(traffic091.consuming(broker, "work", prefetch=0))
            # All at once, since nothing but the broker's reading holds a 0-9-1 publisher back.
            publisher.send(count)
            publisher.await_confirms()
        assert broker.queue("work", consumers=0, messages=count)["bytes"] > LIMIT_BYTES
        with traffic091.consuming(broker, "work") as consumer:
            assert sorted(consumer.take(count)) == list(range(count))


def test_a_client_that_ignores_credit_and_reads_nothing_is_paced(confined, keep):
    broker, count = confined.start(), 100_000
    raw = keep(RawClient(broker.address))
    raw.begin().write(attach_frame(0, "work", receiver=False))
    blind = {"delivery_id": 0, "delivery_tag": b"", "settled": True}
    thousand = frame("transfer", handle=0, payload=numbered(0, 3000), **blind) * 1000
    with bystander(broker):
        for _ in range(count // 1000):
            raw.write(thousand)
        broker.queue("work", messages=count)


def test_clients_that_never_finish_their_messages_are_closed_and_a_large_one_still_passes(confined, keep):
    broker, part = confined.start(), numbered(0, 15 * MIB)
    hoarders = [keep(RawClient(broker.address)).begin() for _ in range(30)]

    def hoard(raw):
        with suppress(OSError):
            for handle in range(4):
                raw.write(attach_frame(handle, "work", receiver=False))
                send_in_frames(raw, handle, part, handle, finish=False)

    with bystander(broker), ThreadPoolExecutor(2 * len(hoarders)) as pool:
        for raw in hoarders:
            pool.submit(hoard, raw)
        closed, _ = wait([pool.submit(raw.expect, "close") for raw in hoarders], return_when=FIRST_COMPLETED)
        condition, description = closed.pop().result().error
        assert (condition, "short of memory" in description) == (OVER_LIMIT, True)
        broker.connect().send("small", "a newcomer is served")
        for raw in hoarders:
            with suppress(OSError):
                raw.socket.shutdown(socket.SHUT_RDWR)
            raw.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    for raw in hoarders:
        raw.socket.close()
    publish(broker, "work", 1, 15 * MIB)
    drain(broker, "work", 1, 15 * MIB)


def test_many_large_messages_at_once_take_turns_and_no_one_is_closed(confined):
    broker, clients, count, size = confined.start(), 20, 3, 15 * MIB
    names = [f"large-{number}" for number in range(clients)]
    broker.apply(*map(queue, names), file="large.yaml")
    with bystander(broker), ThreadPoolExecutor(clients) as pool:
        list(pool.map(lambda name: publish(broker, name, count, size), names))
        list(pool.map(lambda name: drain(broker, name, count, size), names))


def test_five_thousand_sockets_that_say_nothing_keep_no_one_out(confined, keep):
    broker = confined.start()
    with bystander(broker):
        silent = [keep(socket.create_connection(broker.address)) for _ in range(5000)]
        broker.connect().send("work", "among the silent")
        # Nor do those that stop just short of the largest frame that may come before a login.
        for each in silent:
            with suppress(ConnectionError):
                each.sendall(AMQP_HEADER + struct.pack(">IBBH", 64 << 10, 2, 0, 0) + bytes(60 << 10))
        assert broker.connect().take_all("work") == ["among the silent"]
        assert broker.http("GET", "/readyz").status == 200
    assert "too many sockets have not logged in" in broker.log()


def test_a_full_disk_holds_publishers_back_until_it_is_drained(confined, keep):
    keep(small_volume(confined.data_dir))
    broker, size = confined.start(), 100_000
    client = broker.connect()
    replies = client.receiver(dynamic=True)
    sender, raw = client.sender(replies.address), keep(RawClient(broker.address))
    raw.begin().attach_sender(0, "work")
    accepted = 0
    while True:
        send_in_frames(raw, accepted, numbered(accepted, size))
        if (answer := raw.expect("disposition")).outcome != "accepted":
            break
        accepted += 1
    assert "disk is nearly full" in answer.error[1]
    eventually(lambda: broker.metric("moorline_disk_low") == 1, "the alarm")

    latecomer = keep(RawClient(broker.address))
    latecomer.begin().write(attach_frame(0, "work", receiver=False))
    latecomer.transfer(0, 0, numbered(0, size))
    assert latecomer.expect("detach").error[0] == "amqp:link:transfer-limit-exceeded"
    sender.send("needs no disk")
    assert replies.take_all() == ["needs no disk"]

    drain(broker, "work", accepted, size)
    eventually(lambda: broker.metric("moorline_disk_low") == 0, "the alarm to end")
    # The alarm ends when 4 MiB are free, which is less than what follows.
    eventually(lambda: broker.metric("moorline_log_disk_bytes") < 8 * MIB, "the space to come back")
    with bystander(broker):
        publish(broker, "work", 100, size)


def test_connections_beyond_the_memory_limit_are_refused_and_each_takes_under_24_kib(start_broker, keep):
    manifests = [queue("work"), *profile("guest", password=None, consume=ANYTHING)]
    manifests += [queue("work", "other"), *profile("app", "other", publish=ANYTHING, consume=ANYTHING)]
    broker = start_broker(*manifests, args=["--memory-limit", "128Mi"])
    login = frame("sasl-init", mechanism="ANONYMOUS")

    def connect():
        raw = keep(RawClient(broker.address))
        raw.start_sasl()
        raw.write(login, AMQP_HEADER, open_frame(), begin_frame(), attach_frame(0, "work", receiver=True))
        raw.expect("sasl-outcome")
        raw.read(len(AMQP_HEADER))
        while (answer := raw.next()).kind not in ("attach", "close"):
            pass
        if answer.kind == "attach" and answer["source"]:
            return raw.flow(handle=0, delivery_count=0, link_credit=100)
        return (answer if answer.kind == "close" else raw.expect("detach")).error

    for _ in range(100):
        connect()
    before, count = memory_of(broker, "RssAnon"), 0
    while not (refusal := connect()):
        count += 1
    each = (memory_of(broker, "RssAnon") - before) / count
    print(f"{count} more connections took {each:.0f} bytes each")
    assert (refusal[0], "memory limit" in refusal[1], count > 1000) == (OVER_LIMIT, True, True)
    assert each < 24 << 10

    other = broker.connect("app@other")
    other.send("work", "served")
    assert other.take_all("work") == ["served"]
    (alarm,) = eventually(lambda: broker.get("/api/v1/alarms"), "the alarm")
    assert (alarm["reason"], alarm["namespace"]) == ("QuotaReached", "default")


@pytest.fixture
def two_tenants(start_broker):
    """With the least memory. `RawClient` comes into the namespace default."""
    rights = {"publish": ANYTHING, "consume": ANYTHING, "create": {"temporary": True}}
    manifests = [queue("work"), *profile("guest", password=None, **rights)]
    manifests += [queue("work", "other"), *profile("app", "other", **rights)]
    return start_broker(*manifests, args=["--memory-limit", "128Mi"])


def alarms_of(broker):
    return {(alarm["reason"], alarm.get("namespace")) for alarm in broker.get("/api/v1/alarms")}


def test_a_tenant_that_fills_its_temporary_queues_leaves_room_for_those_of_another(two_tenants, keep):
    greedy, raw = two_tenants.connect(), keep(RawClient(two_tenants.address)).begin()
    size, refusals = MIB, []
    # An empty queue takes one message, and ever smaller ones fill what is left.
    for handle in range(100):
        raw.attach_sender(handle, greedy.receiver(dynamic=True).address)
        send_in_frames(raw, handle, numbered(0, size), handle)
        if (answer := raw.expect("disposition")).outcome != "accepted":
            refusals.append(answer.error[1])
            size = max(size // 2, 100)
    assert "its pod is short of memory for temporary queues" in refusals[0]

    other, body = two_tenants.connect("app@other"), bytes(MIB)
    replies = other.receiver(dynamic=True)
    other.send(replies.address, body)
    assert replies.take_all() == [body]
    eventually(lambda: alarms_of(two_tenants) == {("QuotaReached", "default")}, "the alarm")


def test_large_messages_pass_those_that_another_tenant_does_not_read(two_tenants, keep):
    count, body = 30, bytes(MIB)
    publish(two_tenants, "work", count, 8 * MIB, window=1)
    for _ in range(count):
        subscribe(keep(RawClient(two_tenants.address)), "work", 1)
    eventually(lambda: ("MemoryLow", None) in alarms_of(two_tenants), "the alarm")

    other = two_tenants.connect("app@other")
    for _ in range(5):
        other.send("work", body)
        assert other.take_all("work") == [body]
    # Stalled clients are closed one at a time, so most of their messages still wait.
    assert len(two_tenants.get("/api/v1/connections")) > count // 2
    eventually(lambda: ("QuotaReached", "default") in alarms_of(two_tenants), "the alarm of the stalled tenant")


def test_0_9_1_connections_beyond_the_memory_limit_are_refused_and_each_takes_under_27_kib(start_broker, keep):
    broker = start_broker(queue("work"), args=["--memory-limit", "128Mi"])

    def connect():
        raw = keep(closing(Raw091(broker.address)))
        raw.send(1, spec.Channel.Open())
        raw.send(1, spec.Basic.Consume(queue="work"))
        raw.expect("Channel.OpenOk")
        raw.expect("Basic.ConsumeOk")

    for _ in range(100):
        connect()
    before, count = memory_of(broker, "RssAnon"), 0

    def connect_until_refused():
        nonlocal count
        while True:
            connect()
            count += 1

    with pytest.raises(AssertionError, match="memory limit"):
        connect_until_refused()
    each = (memory_of(broker, "RssAnon") - before) / count
    print(f"{count} more connections took {each:.0f} bytes each")
    assert (count > 1000, each < 27 << 10) == (True, True)
