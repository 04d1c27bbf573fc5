"""Every released format opens whole.

`tests/data` has these folders for each version, which are never changed:

- `-log`: a broker that was killed while its commands were still in the log.
- `-snapshot`: the same after its snapshots.
- `-everything`: the fields that those two lack, in a snapshot and again in entries.
- `-restored`: the entries of a restore and of a redrive.
- `-repaired`: the same after a repair that lost an entry, whose snapshots remember both the restore and the repair.
- `-kept-log` and `-kept-snapshot`, from version 2: excused failures, a move, and ended and collecting queues.
- `-paged`, from version 2: a snapshot with pages that two subscribers share, and packed ranges.
- `-routed-log` and `-routed-snapshot`, from version 2: exchanges' routes, limits of 0, and a client's purge.
- `-keys-log` and `-keys-snapshot`, from version 2: group keys, ties, a deduplication window and last values.
- `-classic-log` and `-classic-snapshot`, from version 2: what AMQP 0-9-1 declares and publishes.
- `-streams-log` and `-streams-snapshot`, from version 2: a compacted and trimmed stream, a named reader, a SQL filter.

`v1.last-everything` is from the release of version 1 itself. `v1-everything` is from an earlier build, which also wrote
the fields that had their defaults.

To add a version's, run this file with MOORLINE_RECORD=v3.
"""

import os
import shutil
import time
import uuid
from datetime import date
from pathlib import Path

import pytest
from pika import BasicProperties
from proton import Condition, Described, Message, symbol, timestamp, ulong

from support import amqp091, everything, exchanges, reading
from support.links import refused
from support.management import Management
from support.manifests import ANYTHING, CREATE_ALL, endpoint, profile, queue, stream, topic
from support.segments import at, holding, records, run, run_json, snapshots
from support.termini import DURABLE, selector
from support.waiting import eventually

DATA = Path(__file__).parent.parent / "data"
BACKUP = DATA / "v1.backup"
RING = {"limits": {"maxMessages": 2, "overflow": "DropOldest"}}
MANIFESTS = [
    *profile("shop", publish=ANYTHING, consume=ANYTHING, create=CREATE_ALL, templates={"queue": RING}),
    queue("orders", limits={"maxBytes": "1Mi"}),
    queue("europe", subscriptions=[{"topic": "news/>", "selector": "region = 'EU'"}, {"topic": "!news/test"}]),
    queue("purged"),
    topic("headlines", topic="news/top", subscriptionPolicy=RING),
    endpoint("audit"),
]
TO_DEAD = {"topicEndpoint": {"deadLetter": {"queue": "dead"}}}
KEPT = [
    *profile("shop", publish=ANYTHING, consume=ANYTHING, create=CREATE_ALL, templates=TO_DEAD),
    queue("strict", deliveryLimit=1, deadLetter={"strategy": "Discard"}),
    queue("scratch"),
    topic("sport", topic="sport"),
]
KEYS = [
    *profile("shop", publish=ANYTHING, consume=ANYTHING),
    queue("grouped"),
    queue("deduplicated", deduplication={"window": "87600h"}),
    queue("latest", lastValue={"property": "symbol"}),
    queue("scratch"),
]
CLASSIC = {"x-max-priority": 20, "x-max-length": 3}
HEADERS = {"nested": {"list": [1, "two", None]}}
IDS = ["order-1", "order-2", "no number", str(uuid.UUID(int=1 << 100)), uuid.UUID(int=7), ulong(7), b"\xff"]
PAGED = [str(number * number) for number in range(2500)]
AUDIT = {"address": "dsub://news/>", "name": "audit"}
READER = {"address": "headlines", "name": "reader", "filters": {"s": selector("region = 'US'")}, **DURABLE}
STREAMS = [
    *profile("shop", publish=ANYTHING, consume=ANYTHING, create=CREATE_ALL),
    stream("events", retention={"maxBytes": "32Ki"}),
    queue("times"),
    queue("scratch"),
]
# Enough single messages for a compaction. With the first, they are more than the stream keeps.
EVENTS = ["x" * 20_000, *(str(number) for number in range(1, 1101))]
TIMED = 500
BILLING = {"name": "billing", **DURABLE}
LARGE = {"address": "topic://sales", "name": "large", "filters": {"sql": Described(ulong(0x120), "total > 10")}}


def fill(broker):
    """Leaves a broker with some of everything that is stored."""
    client = broker.connect("shop", container="app")
    for source in (AUDIT, READER, {"address": "made"}):
        client.receiver(**source).detach()
    client.sender("on-demand", capabilities=["create-on-demand", "topic"]).close()
    client.send("made", "pushed out", "second", "third")
    client.send("purged", "gone")
    client.send("retired", "kept")
    client.send("headlines", *(Message(region, properties={"region": region}) for region in ("EU", "US")))
    client.send("orders", "accepted", "rejected", "annotated", "held", "x" * 3000)
    broker.http("DELETE", f"/api/v1/queues/{broker.queue('purged')['id']}/messages")
    retire = {"remove": [{"key": {"kind": "Queue", "namespace": "default", "name": "retired"}}]}
    assert broker.http("POST", "/api/v1/resources", retire).status == 200

    accepted, rejected, annotated, _held = (receiver := client.receiver("orders")).drain(4)
    accepted.accept()
    rejected.reject()
    annotated.modify(failed=True, annotations={symbol("x-why"): "busy"})
    receiver.connection.flush()
    broker.queue("orders", messages=3, unacknowledged=1)


def check(broker):
    client = broker.connect("shop", container="app")
    annotated, held, waiting = (delivery.message for delivery in client.receiver("orders").drain())
    assert (annotated.body, annotated.delivery_count, annotated.annotations["x-why"]) == ("annotated", 1, "busy")
    assert (held.body, held.delivery_count) == ("held", 1)
    assert (waiting.body, waiting.delivery_count) == ("x" * 3000, 0)
    assert broker.queue("orders")["limits"] == {"maxBytes": 1 << 20}
    assert broker.queue("purged")["messages"] == 0
    assert broker.queue("retired", retained=True)["messages"] == 1
    with refused("amqp:not-found", "retained"):
        client.receiver("retired")
    assert [found["address"] for found in broker.get("/api/v1/topics")] == ["headlines", "on-demand"]

    client.send("made", "fourth")
    assert client.take_all("made") == ["third", "fourth"]
    client.send("topic://news/test", Message("excluded", properties={"region": "EU"}))
    client.send("headlines", *(Message(f"new {region}", properties={"region": region}) for region in ("EU", "US")))
    assert client.take_all("europe") == ["EU", "new EU"]
    assert client.take_all(**READER) == ["US", "new US"]
    assert client.take_all(**AUDIT) == ["EU", "US", "excluded", "new EU", "new US"]


def compact(broker, scratch="purged"):
    """Has the first segment freed, which takes a snapshot of each group and copies the live bodies forward."""
    client = broker.connect("shop")
    client.send(scratch, bytes(2 << 20))
    broker.http("DELETE", f"/api/v1/queues/{broker.queue(scratch)['id']}/messages")
    eventually(lambda: not (broker.data_dir / "0000000001.segment").exists(), "the first segment to go")


def fill_classic(broker):
    with amqp091.connect(broker, "shop") as connection:
        channel = amqp091.confirming(connection)
        channel.exchange_declare("later", "x-delayed-message", arguments={"x-delayed-type": "direct"})
        channel.queue_declare("tasks", durable=True, arguments=CLASSIC)
        channel.queue_bind("tasks", "later", "task")
        for body, priority in [(b"pushed out", 0), (b"low", None), (b"high", 20), (b"middle", 12)]:
            channel.basic_publish("later", "task", body, BasicProperties(priority=priority, headers=HEADERS))
        assert amqp091.ready_count(channel, "tasks") == 3
    broker.queue("tasks", messages=3)


def check_classic(broker):
    with amqp091.connect(broker, "shop") as connection:
        channel = amqp091.confirming(connection)
        assert channel.queue_declare("tasks", durable=True, arguments=CLASSIC).method.message_count == 3
        got = [amqp091.get(channel, "tasks", auto_ack=False) for _ in range(3)]
        assert [it.body for it in got] == [b"high", b"middle", b"low"]
        assert [(it.method.exchange, it.properties.headers) for it in got] == [("later", HEADERS)] * 3
        channel.basic_nack(0, multiple=True, requeue=False)
        channel.basic_publish("later", "task", b"", BasicProperties(headers={"x-delay": 3_600_000}))
    broker.queue("tasks", messages=1, delayed=1)
    assert broker.queues("#DEAD_MSG_QUEUE") == []


def check_everything(broker):
    everything.check(broker, held_count=1)
    first, last = (delivery.message for delivery in broker.connect("shop").receiver("scratch").drain())
    assert (first.body, first.delivery_count, first.annotations["x-why"]) == ("in an entry", 1, "late")
    assert last.body == "last"
    broker.queue("scratch", messages=3, delayed=1)


def source_of(broker):
    """What its backups know it by."""
    return run_json("backup", broker.data_dir.parent / "broker.backup", *at(broker))["source"]


def fill_by_restoring(broker):
    run("restore", BACKUP, "--logins", *at(broker))
    client = broker.connect("shop")
    client.receiver("redriven").close()
    client.send("scratch", source_of(broker))
    run("redrive", "scratch", "--to", "redriven", *at(broker))


def check_restored(broker, same_source=True):
    client = broker.connect("shop")
    (source,) = client.take_all("redriven")
    assert (source == source_of(broker), client.take_all("scratch")) == (same_source, [])
    again = run_json("restore", BACKUP, "--logins", *at(broker))
    assert (again["resources"], again["queues"], again["messages"], again["alreadyThere"]) == (0, 0, 0, 17)
    everything.check(broker, held_count=0)


def check_repaired(broker):
    check_restored(broker, same_source=False)


def fill_kept(broker):
    client = broker.connect("shop")
    client.send("strict", "blamed", "excused")
    client.receiver("strict").receive().modify(failed=True)
    client.flush()
    doomed = broker.connect("shop")
    receiver = doomed.receiver("strict")
    receiver.flow(2)
    assert {receiver.receive().body for _ in range(2)} == {"blamed", "excused"}
    doomed.drop()
    broker.queue("strict", messages=1, unacknowledged=0)
    temporary = client.receiver(dynamic=True)
    client.send("scratch", "moved")
    run("redrive", "scratch", "--to", temporary.address, *at(broker))
    subscriber = client.receiver("sport", name="gone", **DURABLE)
    client.send("sport", "letter")
    letter = subscriber.receive()
    letter.delivery.local.condition = Condition("app:bad", "no total")
    letter.reject()
    subscriber.close()
    broker.apply(*KEPT)


def check_kept(broker):
    client = broker.connect("shop")
    (excused,) = client.receiver("strict").drain()
    assert (excused.body, excused.message.delivery_count) == ("excused", 1)
    # Its first failure of its own is within the limit of 1.
    excused.modify(failed=True)
    assert client.receiver("strict").receive().message.delivery_count == 2
    client.send("topic://news", "collected")
    # No queue collects for more than ten years, and the first of these folders is from 2026.
    assert broker.queue("pruned", retained=True)["messages"] == 1 or date.today().year >= 2036
    assert client.take_all("scratch") == []
    broker.queue(ended=True, deadLetters=1)
    client.receiver("dead").close()
    (death,) = client.receiver("dead").receive().message.annotations["x-opt-deaths"]
    assert (death["condition"], death["description"]) == ("app:bad", "no total")


def check_routed(broker):
    exchanges.check(broker.connect("shop"))
    assert broker.queue("scratch")["messages"] == 0


def check_paged(broker):
    client = broker.connect("shop")
    assert client.take_all("gaps") == [body for number, body in enumerate(PAGED) if number % 2]
    ranked = sorted(enumerate(PAGED), key=lambda it: -(it[0] % 10))
    assert client.take_all("ranked") == [body for _, body in ranked]


def values(*bodies):
    return [Message(body, properties={"symbol": body[0]}) for body in bodies]


def fill_keys(broker):
    client = broker.connect("shop")
    # Keys are tied only where there are several consumers.
    assert client.receiver("grouped").drain() == []
    client.send("grouped", *(Message(body, group_id=body[0]) for body in ("a1", "b1", "a2", "c1")), "no key")
    _held, accepted = (receiver := client.receiver("grouped")).receive(), receiver.receive()
    accepted.accept()
    broker.queue("grouped", messages=4)
    client.send("deduplicated", *(Message("first", id=id_) for id_ in IDS * 2))
    assert len(client.take_all("deduplicated")) == len(IDS)
    client.send("latest", *values("a1"))
    client.receiver("latest").receive()
    client.send("latest", *values("b1", "c1", "a2", "b2"))


def check_keys(broker):
    client = broker.connect("shop")
    assert client.receiver("grouped").receive().body == "a1"
    assert sorted(client.take_all("grouped")) == ["c1", "no key"]
    client.send("deduplicated", *(Message("repeat", id=id_) for id_ in IDS), Message("new", id="order-3"))
    # The first of these folders is from 2027, and its window is ten years.
    assert client.take_all("deduplicated") == ["new"] or date.today().year >= 2036
    client.send("latest", *values("c2"))
    assert client.take_all("latest") == ["a2", "b2", "c2"]


def read_events(client, start, **options):
    """Each message from the start on, by its offset."""
    deliveries = reading.reader(client, "events", start, **options).drain(2 * len(EVENTS))
    return {it.message.annotations[reading.OFFSET]: it.body for it in deliveries}


def fill_streams(broker):
    client = broker.connect("shop", container="app")
    client.receiver(**LARGE, **DURABLE).detach()
    client.send("topic://sales", *(Message(f"of {total}", properties={"total": total}) for total in (5, 50)))
    sender = client.sender("events")
    sender.send(EVENTS[0])
    reader = client.receiver("events", **BILLING)
    for event in EVENTS[1:TIMED]:
        sender.send(event)
    between = time.time_ns() // 1_000_000 + 1
    eventually(lambda: time.time_ns() // 1_000_000 > between, "the clock to advance")
    for event in EVENTS[TIMED:]:
        sender.send(event)
    client.send("times", between)
    eventually(lambda: any(b"Compact" in it.data for it in records(broker.data_dir)), "a compaction")
    first, second, _held, fourth = reader.drain(4)
    for delivery in (first, second, fourth):
        delivery.accept()
    reader.detach()


def check_streams(broker):
    client = broker.connect("shop", container="app")
    client.send("events", "new")
    kept = dict(enumerate([*EVENTS, "new"][1:], 1))
    assert read_events(client, "first") == kept
    # Only the time table of a compacted run has this.
    assert min(read_events(client, timestamp(client.receiver("times").receive().body))) == TIMED
    assert min(read_events(client, "next", **BILLING)) == 3
    client.send("topic://sales", *(Message(f"of {total}", properties={"total": total}) for total in (6, 60)))
    assert client.take_all(**LARGE, **DURABLE) == ["of 50", "of 60"]


CHECKS = {
    "streams-log": check_streams,
    "streams-snapshot": check_streams,
    "keys-log": check_keys,
    "keys-snapshot": check_keys,
    "paged": check_paged,
    "routed-log": check_routed,
    "routed-snapshot": check_routed,
    "kept-log": check_kept,
    "kept-snapshot": check_kept,
    "log": check,
    "snapshot": check,
    "classic-log": check_classic,
    "classic-snapshot": check_classic,
    "everything": check_everything,
    "restored": check_restored,
    "repaired": check_repaired,
}


def record(broker, form):
    if (version := os.environ.get("MOORLINE_RECORD")) and not (DATA / f"{version}-{form}").exists():
        shutil.copytree(broker.data_dir, DATA / f"{version}-{form}", ignore=shutil.ignore_patterns("lock", "*-token"))


@pytest.mark.parametrize("folder", sorted(path.name for path in DATA.iterdir() if path.is_dir()))
def test_a_released_data_folder_opens_whole(make_broker, folder):
    broker = make_broker()
    broker.manifest_paths = []
    shutil.copytree(DATA / folder, broker.data_dir)
    CHECKS[folder.partition("-")[2]](broker.start())


def test_the_kept_folders_have_what_they_are_kept_for():
    names = {"v1-restored": [b"RestoreQueue", b"\xa7Restore", b"Moved"], "v1-repaired": [b"restored", b"repairs\x01"]}
    # Ties name consumers that are gone after a restart, so no client can tell that they were read.
    names |= {"v2-keys-log": [b"\xa6Spread", b"\xa3Tie"], "v2-keys-snapshot": [b"\xa6places\x82"]}
    names |= {"v2-classic-log": [b"PushOut"]}
    names |= {"v2-streams-log": [b"Compact", b"Store"], "v2-streams-snapshot": [b"retained_streams"]}
    for folder, wanted in names.items():
        assert [name for name in wanted if not any(name in it.data for it in records(DATA / folder))] == []
    # A snapshot would have the broker pass over the entries before it.
    assert not [*snapshots(DATA / "v1-restored", 0), *snapshots(DATA / "v1-restored", 1)]
    assert not snapshots(DATA / "v2-keys-log", 1)


@pytest.mark.parametrize("form", ["log", "snapshot"])
def test_todays_data_folder_opens_whole(start_broker, form):
    broker = start_broker(*MANIFESTS, queue("retired"))
    fill(broker)
    if form == "snapshot":
        compact(broker)
    broker.kill()
    record(broker, form)
    broker.manifest_paths = []
    check(broker.start())


@pytest.mark.parametrize("form", ["kept-log", "kept-snapshot"])
def test_todays_data_folder_keeps_what_version_2_added(start_broker, form):
    broker = start_broker(*KEPT, queue("pruned", subscriptions=[{"topic": "news"}], collectAfterRemoval="87600h"))
    fill_kept(broker)
    if form == "kept-snapshot":
        compact(broker, "scratch")
    broker.kill()
    record(broker, form)
    broker.manifest_paths = []
    check_kept(broker.start())


@pytest.mark.parametrize("form", ["routed-log", "routed-snapshot"])
def test_todays_data_folder_keeps_the_routes_through_exchanges(start_broker, form):
    shop = profile("shop", publish=ANYTHING, consume=ANYTHING, create=CREATE_ALL)
    broker = start_broker(*shop, *exchanges.MANIFESTS, queue("scratch"))
    exchanges.declare(broker.connect("shop"))
    client = broker.connect("shop")
    client.send("scratch", "gone")
    Management(client).purge_queue("scratch")
    if form == "routed-snapshot":
        compact(broker, "scratch")
    broker.kill()
    record(broker, form)
    broker.manifest_paths = []
    check_routed(broker.start())


@pytest.mark.parametrize("form", ["keys-log", "keys-snapshot"])
def test_todays_data_folder_keeps_keys_and_ids(start_broker, form):
    broker = start_broker(*KEYS)
    fill_keys(broker)
    if form == "keys-snapshot":
        compact(broker, "scratch")
    broker.kill()
    record(broker, form)
    broker.manifest_paths = []
    check_keys(broker.start())


@pytest.mark.parametrize("form", ["classic-log", "classic-snapshot"])
def test_todays_data_folder_keeps_classic_queues(start_broker, form):
    broker = start_broker(*profile("shop", publish=ANYTHING, consume=ANYTHING, create=CREATE_ALL), queue("scratch"))
    fill_classic(broker)
    if form == "classic-snapshot":
        compact(broker, "scratch")
    broker.kill()
    record(broker, form)
    broker.manifest_paths = []
    check_classic(broker.start())


@pytest.mark.parametrize("form", ["streams-log", "streams-snapshot"])
def test_todays_data_folder_keeps_a_stream_and_a_filter_expression(start_broker, form):
    broker = start_broker(*STREAMS)
    fill_streams(broker)
    if form == "streams-snapshot":
        compact(broker, "scratch")
    broker.kill()
    record(broker, form)
    broker.manifest_paths = []
    check_streams(broker.start())


def test_todays_data_folder_keeps_pages(start_broker):
    news = {"subscriptions": [{"topic": "news"}]}
    shop = profile("shop", publish=ANYTHING, consume=ANYTHING)
    broker = start_broker(*shop, queue("gaps", **news), queue("ranked", priorities=True, **news), queue("scratch"))
    client = broker.connect("shop")
    client.send("topic://news", *(Message(body, priority=number % 10) for number, body in enumerate(PAGED)))
    client.take_all("gaps", filters={"s": selector(" OR ".join(f"JMSPriority = {n}" for n in range(0, 10, 2)))})
    broker.queue("gaps", messages=len(PAGED) // 2)
    compact(broker, "scratch")
    broker.kill()
    assert any(b"\xa5pages" in it.data for it in snapshots(broker.data_dir, 1))
    record(broker, "paged")
    broker.manifest_paths = []
    check_paged(broker.start())


def test_todays_data_folder_keeps_all_that_is_known_of_a_message(start_broker):
    broker = start_broker(*everything.MANIFESTS)
    everything.fill(broker)
    compact(broker, "scratch")
    later = Message("later", annotations={symbol("x-opt-delivery-time"): everything.FAR_OFF_MS})
    client = broker.connect("shop")
    client.send("scratch", Message("in an entry", priority=7, expiry_time=everything.FAR_OFF_MS / 1000), later)
    client.receiver("scratch").receive().modify(failed=True, annotations={"x-why": "late"})
    client.send("scratch", "last")
    broker.kill()
    record(broker, "everything")
    broker.manifest_paths = []
    check_everything(broker.start())


def test_todays_data_folder_keeps_a_restore_and_a_redrive(start_broker):
    broker = start_broker()
    fill_by_restoring(broker)
    broker.kill()
    record(broker, "restored")
    broker.manifest_paths = []
    check_restored(broker.start())


def test_todays_repair_keeps_a_restore_and_a_redrive(start_broker):
    broker = start_broker()
    fill_by_restoring(broker)
    broker.connect("shop").send("scratch", "soon lost")
    assert broker.terminate() == 0
    lost = holding(broker.data_dir, b"soon lost")
    for damaged in [lost, *snapshots(broker.data_dir, lost.group)]:
        damaged.damage()
    shutil.rmtree(run_json("repair", broker.data_dir)["originals"])
    record(broker, "repaired")
    broker.manifest_paths = []
    check_repaired(broker.start())
