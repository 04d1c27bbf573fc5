"""Streams in backups and repairs: offsets, times and named readers' positions come through."""

import shutil
import time

import pytest
from proton import Described, symbol, timestamp

from support import segments
from support.broker import Broker
from support.manifests import queue, stream
from support.segments import at, holding, run, run_json
from support.termini import DURABLE
from support.waiting import eventually

INCOMPLETE = DAMAGED = 7
# Enough single messages for a compaction.
COUNT, POSITION, LATER = 1200, 700, 500
EVENTS = [f"event {number:04}" for number in range(COUNT)]
OFFSET_SPEC = "rabbitmq:stream-offset-spec"


def read(broker, address="events", start="first", **options):
    """Every message from the start on, as its offset and its body."""
    client = broker.connect(container="app")
    receiver = client.receiver(address, filters={OFFSET_SPEC: Described(symbol(OFFSET_SPEC), start)}, **options)
    found = [(it.message.annotations["x-stream-offset"], it.body) for it in receiver.drain(10 * COUNT)]
    client.close()
    return found


def resume(broker):
    return read(broker, start="next", name="billing", **DURABLE)


def stop_after_snapshots(broker):
    broker.drop_connections()
    eventually(lambda: not broker.get("/api/v1/connections"), "the connections to end")
    eventually(lambda: segments.is_snapshot_of_all(broker.data_dir), "snapshots")
    assert broker.terminate() == 0


def is_compacted(folder):
    return any(EVENTS[0].encode() in it.data and EVENTS[1].encode() in it.data for it in segments.records(folder))


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    """A stopped broker's folder, a backup of it, and a time between the message `LATER` and the one before."""
    folder = tmp_path_factory.mktemp("filled")
    broker = Broker(folder, [queue("before"), stream("events"), queue("later")]).start()
    try:
        client = broker.connect(container="app")
        reader, sender = client.receiver("events", name="billing", **DURABLE), client.sender("events")
        for event in EVENTS[:LATER]:
            sender.send(event)
        between = time.time_ns() // 1_000_000 + 1
        eventually(lambda: time.time_ns() // 1_000_000 > between, "the clock to advance")
        for event in EVENTS[LATER:]:
            sender.send(event)
        assert reader.take(POSITION) == EVENTS[:POSITION]
        for address in ("before", "later"):
            client.send(address, address)
        client.close()
        eventually(lambda: is_compacted(broker.data_dir), "a compaction")
        assert run_json("backup", folder / "backup", *at(broker))["messages"] == COUNT + 2
        stop_after_snapshots(broker)
    finally:
        broker.dispose()
    return broker.data_dir, folder / "backup", between


@pytest.fixture
def copy(make_broker, filled):
    broker = make_broker()
    shutil.copytree(filled[0], broker.data_dir)
    return broker


def test_a_restore_keeps_offsets_times_and_positions_and_adds_nothing_twice(start_broker, filled):
    _, file, between = filled
    target = start_broker()
    assert run_json("restore", file, *at(target))["messages"] == COUNT + 2
    assert run_json("restore", file, *at(target))["alreadyThere"] == COUNT + 2
    target.restart()
    assert read(target) == list(enumerate(EVENTS))
    assert read(target, start=timestamp(between))[0] == (LATER, EVENTS[LATER])
    assert resume(target) == list(enumerate(EVENTS))[POSITION:]
    assert [target.connect().take_all(address) for address in ("before", "later")] == [["before"], ["later"]]


def test_a_stream_that_has_messages_gives_new_offsets_and_no_reader_skips_one(start_broker, filled):
    target = start_broker(stream("events"))
    target.connect().send("events", "new")
    run("restore", filled[1], *at(target))
    assert read(target) == list(enumerate(["new", *EVENTS]))
    assert [body for _, body in resume(target)] == EVENTS


def test_a_trimmed_stream_comes_back_at_its_offsets_and_its_own_broker_takes_nothing_back(start_broker, tmp_path):
    source, early, late = start_broker(stream("events", retention={"maxBytes": "4Ki"})), tmp_path / "1", tmp_path / "2"
    source.connect().send("events", *EVENTS[:10])
    run("backup", early, *at(source))
    source.connect().send("events", *EVENTS[10:])
    kept = read(source)
    assert kept[0][0] > 10
    run("backup", late, *at(source))
    for file in (early, late):
        assert run_json("restore", file, "--dry-run", *at(source))["messages"] == 0
        assert run_json("restore", file, *at(source))["messages"] == 0
    target = start_broker()
    run("restore", late, *at(target))
    assert read(source) == read(target) == kept


def test_a_restore_neither_pushes_messages_out_nor_fills_a_queue_from_a_stream(start_broker, filled):
    small = start_broker(stream("events", retention={"maxBytes": "4Ki"}))
    small.connect().send("events", "mine")
    assert "maxBytes" in run("restore", filled[1], *at(small), status=INCOMPLETE).stdout
    assert read(small)[0] == (0, "mine")
    other = start_broker(queue("events"))
    assert run_json("restore", filled[1], *at(other), status=INCOMPLETE)["refusedMessages"] == COUNT
    assert other.connect().take_all("events") == []


def test_a_repair_leaves_a_gap_that_readers_pass_and_a_restore_adds_what_was_lost(copy, filled):
    lost = COUNT - 5
    holding(copy.data_dir, EVENTS[lost].encode()).damage(EVENTS[lost].encode())
    assert f"default/events: 1 message, at position {lost}" in run("inspect", copy.data_dir, status=DAMAGED).stdout
    run("repair", copy.data_dir)
    copy.start().apply(stream("events"))
    intact = [(offset, event) for offset, event in enumerate(EVENTS) if offset != lost]
    assert (read(copy), resume(copy)) == (intact, intact[POSITION:])
    assert read(copy, start=timestamp(filled[2]))[0][0] == LATER
    assert run_json("restore", filled[1], *at(copy))["messages"] == 1
    assert read(copy) == [*intact, (COUNT, EVENTS[lost])]


def test_a_stream_whose_declaration_is_lost_is_recovered_as_a_stream(copy):
    for record in [
        record for record in segments.records(copy.data_dir) if record.group == 0 and b"events" in record.data
    ]:
        record.damage(b"events")
    report = run_json("repair", copy.data_dir)["report"]
    (recovered,) = [it["name"] for it in report["queues"] if it["messages"] == COUNT]
    copy.start().apply(stream(recovered))
    assert read(copy, recovered) == list(enumerate(EVENTS))
