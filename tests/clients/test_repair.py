"""`moorline inspect` and `moorline repair` save all that is intact, and say exactly what is not."""

import json
import os
import random
import shutil
from pathlib import Path

import pytest
from proton import Message

from support import everything, segments
from support.broker import Broker
from support.manifests import queue
from support.segments import at, contents, flip, holding, records, run, run_json, snapshots
from support.waiting import eventually

DATA = Path(__file__).parent.parent / "data"
DAMAGED, REFUSED, NOT_FOUND = 7, 6, 3
ORDERS = [f"order {number:02} of the day" for number in range(12)]
ACCEPTED = 4
OTHERS = ["other one", "other two"]
MIB = 1 << 20
LARGE = 68
SECOND = "0000000002.segment"


def stop_after_snapshots(broker):
    broker.drop_connections()
    eventually(lambda: not broker.get("/api/v1/connections"), "the connections to end")
    eventually(lambda: segments.is_snapshot_of_all(broker.data_dir), "snapshots")
    assert broker.terminate() == 0


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """Each message has an entry to itself, and the first orders are acknowledged."""
    broker = Broker(tmp_path_factory.mktemp("small"), [queue("orders"), queue("other")]).start()
    try:
        client = broker.connect()
        sender = client.sender("orders")
        for number, body in enumerate(ORDERS):
            sender.send(Message(body, id=f"id-{number}"))
        assert client.receiver("orders").take(ACCEPTED) == ORDERS[:ACCEPTED]
        for body in OTHERS:
            client.send("other", body)
        client.close()
        stop_after_snapshots(broker)
    finally:
        broker.dispose()
    return broker.data_dir


def large_body(number):
    return f"large {number:02} ".encode() * (MIB // 9)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """A full segment, and the start of the next."""
    broker = Broker(tmp_path_factory.mktemp("large"), [queue("orders")]).start()
    try:
        sender = broker.connect().sender("orders")
        for number in range(LARGE):
            sender.send(Message(large_body(number), id=number))
        # So that the topology has a snapshot in the second segment too.
        broker.apply(queue("orders"))
        stop_after_snapshots(broker)
    finally:
        broker.dispose()
    yield broker.data_dir
    shutil.rmtree(broker.data_dir)


@pytest.fixture
def copy_of(make_broker):
    """A broker, not yet started and with no manifests, on a copy of a folder."""

    def copy(folder):
        broker = make_broker()
        broker.manifest_paths = []
        shutil.copytree(folder, broker.data_dir)
        return broker

    return copy


def repair(broker):
    """Checks what holds for every repair, starts the broker, and returns the report with its queues by name."""
    folder, before = broker.data_dir, contents(broker.data_dir)
    report = run_json("inspect", folder, status=DAMAGED)
    assert contents(folder) == before, "inspecting changed the folder"
    answer = run_json("repair", folder)
    assert answer["report"] == report
    kept = contents(Path(answer["originals"]))
    assert json.loads(kept.pop("report.json")) == report
    assert kept == {name: data for name, data in before.items() if name not in ("lock", "admin-token", "metrics-token")}
    assert run_json("inspect", folder)["damage"] == []
    broker.start()
    return report | {"queues": {found["name"]: found for found in report["queues"]}}


def test_a_sound_folder_is_listed_and_left_alone(copy_of, small):
    folder = copy_of(small).data_dir
    before = contents(folder)
    report = run_json("inspect", folder)
    assert [(it["name"], it["messages"], it["lost"]) for it in report["queues"]] == [("orders", 8, 0), ("other", 2, 0)]
    assert (report["damage"], report["unknown"], report["torn"], report["resources"]) == ([], [], None, 2)
    assert "nothing to repair" in run("repair", folder).stdout
    assert contents(folder) == before


@pytest.mark.parametrize("spot", [ORDERS[7].encode(), b"Enqueue"], ids=["body", "head"])
def test_a_flipped_bit_costs_only_its_own_entry(copy_of, small, spot):
    broker = copy_of(small)
    (record := holding(broker.data_dir, ORDERS[7].encode())).damage(spot)
    with pytest.raises(RuntimeError, match=f"offset {record.offset}.*`moorline repair {broker.data_dir}`"):
        broker.start()
    text = run("inspect", broker.data_dir, status=DAMAGED).stdout
    assert f"{record.file.name} at offset {record.offset}" in text
    assert "default/orders: 1 message, at position 7" in text

    report = repair(broker)
    assert [(it["file"], it["offset"]) for it in report["damage"]] == [(record.file.name, record.offset)]
    (loss,) = report["queues"]["orders"]["losses"]
    assert (loss["messages"], loss["after"], loss["messageIds"], loss["before"]) == (1, "id-6", ["id-7"], "id-8")
    assert report["unknown"] == []
    assert not any(it["mayBeDeliveredAgain"] or it["mayHaveLostMore"] for it in report["queues"].values())
    broker.connect().send("orders", "new")
    broker.restart()
    assert broker.connect().take_all("orders") == [*ORDERS[ACCEPTED:7], *ORDERS[8:], "new"]
    assert broker.connect().take_all("other") == OTHERS


HARMLESS = {
    "an acknowledged message": lambda folder: holding(folder, ORDERS[1].encode()).damage(),
    "the queues' snapshot": lambda folder: snapshots(folder, 1)[-1].damage(),
    "the topology's snapshot": lambda folder: snapshots(folder, 0)[-1].damage(),
    "the segment's header": lambda folder: flip(folder / "0000000001.segment", 18),
    "a batch's header": lambda folder: flip(folder / "0000000001.segment", 26),
    "the manifest": lambda folder: flip(folder / "manifest", 15),
    "no manifest": lambda folder: (folder / "manifest").unlink(),
}


@pytest.mark.parametrize("fault", HARMLESS)
def test_damage_to_what_can_be_worked_out_again_loses_nothing(copy_of, small, fault):
    broker = copy_of(small)
    HARMLESS[fault](broker.data_dir)
    assert "Nothing is lost." in run("inspect", broker.data_dir, status=DAMAGED).stdout
    assert len(repair(broker)["damage"]) == 1
    assert broker.connect().take_all("orders") == ORDERS[ACCEPTED:]
    assert broker.connect().take_all("other") == OTHERS


def test_after_a_lost_entry_no_acknowledgement_removes_the_wrong_message(copy_of, small):
    broker = copy_of(small)
    for record in [*snapshots(broker.data_dir, 1), holding(broker.data_dir, ORDERS[2].encode())]:
        record.damage()
    report = repair(broker)
    orders, (gap,) = report["queues"]["orders"], report["gaps"]
    assert gap["appearsToHold"] == [{"queue": orders["id"], "messages": 1, "messageIds": ["id-2"]}]
    assert (orders["mayHaveLostMore"], orders["mayBeDeliveredAgain"]) == (True, 9)
    assert "cannot be known" in report["unknown"][0]
    assert broker.connect().take_all("orders") == ORDERS[3:]
    assert broker.connect().take_all("other") == OTHERS


def test_messages_whose_queue_the_topology_has_lost_go_to_no_other(copy_of, small):
    broker = copy_of(small)
    declaration = next(record for record in records(broker.data_dir) if b"Declare" in record.data)
    for record in [*snapshots(broker.data_dir, 0), declaration]:
        record.damage()
    report = repair(broker)
    assert "Changes to the topology are lost" in report["unknown"][0]
    assert [(it["name"], it["messages"]) for it in broker.queues(retained=True)] == [
        ("recovered-1", 8),
        ("recovered-2", 2),
    ]
    claim = [{"namespace": "default", "name": it, "spec": {"queue": {"address": it}}} for it in ("new", "recovered-1")]
    assert broker.http("POST", "/api/v1/resources", {"apply": claim}).json() == {"refused": []}
    assert broker.connect().take_all("new") == []
    assert broker.connect().take_all("recovered-1") == ORDERS[ACCEPTED:]


def test_the_bodies_of_a_lost_and_only_snapshot_are_recovered(copy_of):
    broker = copy_of(DATA / "v1-snapshot")
    for record in snapshots(broker.data_dir, 1):
        record.damage()
    (recovered,) = (it for it in repair(broker)["queues"].values() if it["recovered"])
    claim = {"namespace": "default", "name": "claim", "spec": {"queue": {"address": recovered["name"]}}}
    assert broker.http("POST", "/api/v1/resources", {"apply": [claim]}).status == 200
    bodies = broker.connect("shop").take_all(recovered["name"])
    assert len(bodies) == recovered["messages"]
    assert {"second", "third", "kept", "EU", "US", "annotated", "held", "x" * 3000} <= set(bodies)


def test_a_repair_keeps_all_that_is_known_of_a_message(copy_of):
    broker = copy_of(DATA / "v1-everything")
    (broker.data_dir / "manifest").unlink()
    assert repair(broker)["queues"]["retried"]["mayBeDeliveredAgain"] == 1
    everything.check(broker, held_count=1)


def test_wherever_the_damage_is_the_report_accounts_for_every_message(copy_of, small):
    folder = copy_of(small).data_dir
    file = folder / "0000000001.segment"
    sound, found, choose = file.read_bytes(), list(records(folder)), random.Random(1)
    for record in found:
        start = record.offset + choose.randrange(len(record.data))
        # One bit, or a stretch that takes headers and other records with it.
        wiped = min(choose.choice([0, 300]), found[-1].offset - start)
        spoilt = bytes(wiped) if wiped > 0 else bytes([sound[start] ^ 1 << choose.randrange(8)])
        damaged = sound[:start] + spoilt + sound[start + len(spoilt) :]
        if damaged == sound:
            continue
        file.write_bytes(damaged)
        hit = b"".join(it.data for it in found if damaged[it.offset : it.offset + len(it.data)] != it.data)
        report = run_json("inspect", folder, status=DAMAGED)
        counted = {it["name"]: (it["messages"], it["lost"]) for it in report["queues"]}
        expected = {}
        for name, bodies in (("orders", ORDERS[ACCEPTED:]), ("other", OTHERS)):
            lost = sum(body.encode() in hit for body in bodies)
            expected[name] = (len(bodies) - lost, lost)
        assert counted == expected or report["gaps"], f"{len(spoilt)} bytes at {start}"


def take_large(broker):
    receiver = broker.connect().receiver("orders")
    taken = []
    while deliveries := receiver.drain(8):
        for delivery in deliveries:
            message = delivery.message
            assert message.body == large_body(message.id)
            taken.append(message.id)
            delivery.accept()
    return taken


def test_a_sealed_segment_gives_all_but_its_damaged_body(copy_of, large):
    broker = copy_of(large)
    found = list(records(broker.data_dir))
    next(record for record in found if b"large 20 " in record.data).damage()
    next(record for record in found if record.kind == segments.SUMMARY).damage()
    report = repair(broker)
    assert [it["file"] for it in report["damage"]] == ["0000000001.segment"] * 2
    assert ([loss["messageIds"] for loss in report["queues"]["orders"]["losses"]], report["unknown"]) == ([["20"]], [])
    assert take_large(broker) == [number for number in range(LARGE) if number != 20]


def test_a_missing_segment_costs_exactly_what_it_held(copy_of, large):
    broker = copy_of(large)
    (broker.data_dir / "0000000001.segment").unlink()
    second = (broker.data_dir / SECOND).read_bytes()
    left = [number for number in range(LARGE) if b"large %02d " % number in second]
    report = repair(broker)
    assert [(it["file"], it["reason"]) for it in report["damage"]] == [("0000000001.segment", "the file is missing")]
    (loss,) = report["queues"]["orders"]["losses"]
    assert (loss["positions"], loss["before"]) == ({"start": 0, "end": left[0] - 1}, str(left[0]))
    assert take_large(broker) == left


def test_without_the_active_segment_the_end_is_not_known(copy_of, large):
    broker = copy_of(large)
    (broker.data_dir / SECOND).unlink()
    report = run_json("inspect", broker.data_dir, status=DAMAGED)
    (orders,) = report["queues"]
    assert orders["mayHaveLostMore"]
    assert 60 < orders["messages"] == orders["mayBeDeliveredAgain"] < LARGE
    assert any(f"{SECOND} may have held the latest entries of group 1" in doubt for doubt in report["unknown"])


@pytest.mark.parametrize("steps", range(1, 8))
def test_an_interrupted_repair_is_finished_by_the_next_which_says_what_was_lost(copy_of, small, steps):
    broker = copy_of(small)
    folder, segment = broker.data_dir, "0000000001.segment"
    holding(folder, ORDERS[7].encode()).damage()
    report = run_json("repair", folder)["report"]
    originals, draft, finished = (folder / name for name in ("before-repair-1", "repairing", "repaired"))
    placeholder = "A repair was interrupted. Run `moorline repair` again. The original files go to before-repair-1\n"

    # The repair is undone from its end, step by step.
    def take_back_manifest():
        (folder / "manifest").rename(finished / "manifest")
        (folder / "manifest").write_text(placeholder)

    undoing = [
        finished.mkdir,
        take_back_manifest,
        lambda: (folder / segment).rename(finished / segment),
        lambda: finished.rename(draft),
        lambda: (originals / segment).rename(folder / segment),
        lambda: shutil.copy(originals / "manifest", folder),
        lambda: shutil.rmtree(originals),
    ]
    for undo in undoing[:steps]:
        undo()

    if (folder / "manifest").read_bytes() == placeholder.encode():
        with pytest.raises(RuntimeError, match="moorline repair"):
            broker.start()
        assert "interrupted" in run("inspect", folder, status=1).stderr
    answer = run_json("repair", folder)
    assert (answer["repaired"], answer["report"]) == (True, report)
    assert (Path(answer["originals"]) / segment).exists()
    assert (draft.exists(), finished.exists()) == (False, False)
    assert broker.start().connect().take_all("orders") == [*ORDERS[ACCEPTED:7], *ORDERS[8:]]


@pytest.mark.parametrize("torn", [b"", b"half a write"], ids=["whole", "torn"])
def test_zeros_that_were_laid_ahead_are_a_normal_end(copy_of, small, torn):
    broker = copy_of(small)
    folder, file = broker.data_dir, broker.data_dir / "0000000001.segment"
    sound, end = run_json("inspect", folder), file.stat().st_size
    file.write_bytes(file.read_bytes() + torn + bytes(300_000))
    before, report = contents(folder), run_json("inspect", folder)
    assert (report["damage"], report["unknown"], report["queues"]) == ([], [], sound["queues"])
    assert (report["torn"] and (report["torn"]["offset"], report["torn"]["length"])) == (
        (end, len(torn)) if torn else None
    )
    assert "nothing to repair" in run("repair", folder).stdout
    assert contents(folder) == before

    holding(folder, ORDERS[7].encode()).damage()
    report = repair(broker)
    assert (len(report["damage"]), report["queues"]["orders"]["lost"], report["unknown"]) == (1, 1, [])
    assert broker.connect().take_all("orders") == [*ORDERS[ACCEPTED:7], *ORDERS[8:]]


def test_the_folder_of_a_broker_that_was_killed_has_no_damage(start_broker):
    broker = start_broker(queue("orders"))
    broker.connect().send("orders", *ORDERS)
    broker.kill()
    report = run_json("inspect", broker.data_dir)
    assert (report["damage"], report["unknown"], report["queues"][0]["messages"]) == ([], [], len(ORDERS))


def test_a_backup_brings_back_just_what_a_repair_has_lost(copy_of, small, tmp_path):
    broker, backup = copy_of(small).start(), tmp_path / "broker.backup"
    run("backup", backup, *at(broker))
    assert broker.terminate() == 0
    holding(broker.data_dir, ORDERS[7].encode()).damage()
    repair(broker)
    assert run_json("restore", backup, *at(broker))["messages"] == 1
    assert broker.connect().take_all("orders") == [*ORDERS[ACCEPTED:7], *ORDERS[8:], ORDERS[7]]


@pytest.mark.parametrize("command", ["inspect", "repair"])
def test_only_a_stopped_brokers_folder_is_taken(start_broker, tmp_path, command):
    assert "in use" in run(command, start_broker().data_dir, status=1).stderr
    run(command, tmp_path / "misspelt", status=NOT_FOUND)
    (empty := tmp_path / "empty").mkdir()
    assert "no manifest and no segment" in run(command, empty, status=1).stderr
    assert (list(empty.iterdir()), (tmp_path / "misspelt").exists()) == ([], False)


def test_a_cluster_member_is_repaired_only_to_go_on_alone(make_cluster, copy_of):
    cluster = make_cluster(queue("orders")).start()
    cluster[0].connect().send("orders", *ORDERS)
    survivor = cluster[2]
    eventually(lambda: any(ORDERS[-1].encode() in it.data for it in records(survivor.data_dir)), "the copy")
    cluster.drop_connections()
    survivor.kill()
    for pod in cluster.others(survivor):
        pod.wipe()

    lone = copy_of(survivor.data_dir)
    flip(lone.data_dir / "manifest", 15)
    before = contents(lone.data_dir)
    assert "--alone" in run("repair", lone.data_dir, status=REFUSED).stderr
    assert contents(lone.data_dir) == before
    assert "confirmed without it" in run("repair", lone.data_dir, "--alone").stdout
    lone.start().connect().send("orders", "alone")
    assert lone.connect().take_all("orders") == [*ORDERS, "alone"]

    # In its old place, it is the seed from which empty pods make a cluster again.
    run("repair", survivor.data_dir, "--alone", "--node-id", "2")
    cluster.start()
    assert len(cluster.group_of("orders")["inSync"]) == 3
    assert cluster[0].connect().receiver("orders").take(len(ORDERS)) == ORDERS


@pytest.mark.parametrize("where", ["in a record", "between batches"])
def test_a_segment_that_was_cut_after_a_clean_stop_is_damage(start_broker, where):
    broker = start_broker(queue("q"))
    client = broker.connect()
    for body in (b"first", b"second"):
        client.send("q", body * 100)
        if body == b"first":
            broker.terminate()
            (segment,) = broker.data_dir.glob("*.segment")
            between = segment.stat().st_size
            client = broker.start().connect()
    broker.terminate()
    os.truncate(segment, between if where == "between batches" else segment.read_bytes().index(b"second"))
    assert "went on when the broker stopped" in run("inspect", broker.data_dir, status=7).stdout
    with pytest.raises(RuntimeError, match="went on when the broker stopped"):
        broker.start()
    run("repair", broker.data_dir)
    assert broker.start().connect().take_all("q") == [b"first" * 100]
