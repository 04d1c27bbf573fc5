"""`moorline backup` and `moorline restore`.

`tests/data` has a backup of each format, which is never changed. To add one, run this file with MOORLINE_RECORD=v2.
"""

import hashlib
import http.client
import os
import shutil
import struct
import subprocess
from pathlib import Path

import pytest
from proton import Message

from support import everything, traffic
from support.broker import binary
from support.client import ConnectionEnded
from support.manifests import queue
from support.overload import MIB, peak_of
from support.segments import COMMAND_SECONDS, at, run, run_json
from support.waiting import eventually

DATA = Path(__file__).parent.parent / "data"
UNAVAILABLE, INCOMPLETE = 4, 7
TOPOLOGY, MESSAGES = 2, 4


def frames(data):
    """The kind and payload of each frame, checked as docs/backup.md says."""
    assert data[:12] == b"MOORLBAK\x01\0\0\0"
    offset, digest = 12, bytes(32)
    while offset < len(data):
        kind, length = struct.unpack_from("<BI", data, offset)
        end = offset + 5 + length
        digest = hashlib.sha256(digest + data[offset:end]).digest()
        assert data[end : end + 32] == digest
        yield kind, data[offset + 5 : end]
        offset = end + 32


def large_bodies(count, size=MIB):
    return [b"%07d " % number * (size // 8) for number in range(count)]


@pytest.fixture
def file(tmp_path):
    return tmp_path / "broker.backup"


def test_everything_comes_back_and_nothing_is_consumed(start_broker, file):
    source = start_broker(*everything.MANIFESTS)
    everything.fill(source)
    taken = run_json("backup", file, *at(source))
    assert (taken["resources"], taken["messages"], taken["deadLetters"]) == (11, 15, 2)
    assert file.stat().st_mode & 0o777 == 0o600
    assert run_json("restore", file, "--check") == taken
    if (version := os.environ.get("MOORLINE_RECORD")) and not (DATA / f"{version}.backup").exists():
        shutil.copy(file, DATA / f"{version}.backup")

    target = start_broker()
    restored = run_json("restore", file, "--logins", *at(target))
    assert (restored["resources"], restored["queues"], restored["messages"]) == (11, taken["queues"], 17)
    target.restart()
    everything.check(target, held_count=0)
    source.drop_connections()
    everything.check(source, held_count=1)


@pytest.mark.parametrize("name", sorted(path.name for path in DATA.glob("*.backup")))
def test_a_released_backup_restores_whole_into_a_cluster_that_has_the_resources(make_cluster, name):
    declared = [manifest for manifest in everything.MANIFESTS if manifest["metadata"]["name"] != "retired"]
    cluster = make_cluster(*declared).start()
    restored = run_json("restore", DATA / name, *at(cluster.others(cluster.leader_of("timed"))[0]))
    assert (restored["messages"], restored["kept"]) == (17, [])
    everything.check(cluster[2], held_count=0)


def test_the_bare_message_is_the_same_bytes(start_broker, file):
    source, target = start_broker(queue("orders")), start_broker()
    # Encodings that no library would choose, no body, and the largest that a broker takes.
    odd = b"\x00\x80" + (0x77).to_bytes(8, "big") + b"\xb1\0\0\0\x02hi"
    largest = b"\x00\x53\x75\xb0" + struct.pack(">I", 16 * MIB - 8) + bytes(16 * MIB - 8)
    messages = [odd, b"\x00\x53\x73\x45", largest]
    sender = source.connect().sender("orders")
    assert [sender.post_encoded(message).outcome for message in messages] == ["accepted"] * 3
    run("backup", file, *at(source))
    run("restore", file, *at(target))
    deliveries = target.connect().receiver("orders").drain()
    assert [it.encoded.endswith(message) for it, message in zip(deliveries, messages, strict=True)] == [True] * 3


def test_a_message_expires_when_it_would_have(start_broker, file):
    source, target = start_broker(queue("brief", messageTTL="3s")), start_broker(queue("brief"))
    source.connect().send("brief", "mortal")
    taken = run_json("backup", file, *at(source))
    assert run_json("restore", file, *at(target))["messages"] == taken["messages"]
    target.queue("brief", messages=0)


def test_restoring_again_adds_nothing_unless_that_is_asked_for(start_broker, file):
    source, target = start_broker(queue("orders")), start_broker(queue("orders", deliveryLimit=3))
    source.connect().send("orders", "one", "two")
    target.connect().send("orders", "its own")
    run("backup", file, *at(source))
    assert "Left as it is: Queue default/orders differs" in run("restore", file, *at(target)).stdout
    assert target.connect().receiver("orders").take(2) == ["its own", "one"]
    target.queue("orders", messages=1)
    target.restart()
    again = run_json("restore", file, *at(target))
    assert (again["messages"], again["alreadyThere"]) == (0, 2)

    source.connect().send("orders", "three")
    run("backup", file, *at(source))
    assert run_json("restore", file, *at(target))["messages"] == 1
    assert run_json("restore", file, "--again", *at(target))["messages"] == 3
    assert target.connect().take_all("orders") == ["two", "three", "one", "two", "three"]


def test_restoring_to_the_same_broker_adds_only_what_has_gone(start_broker, file):
    broker = start_broker(queue("orders"))
    broker.connect().send("orders", "one", "two", "three")
    run("backup", file, *at(broker))
    assert broker.connect().receiver("orders").take(1) == ["one"]
    broker.queue("orders", messages=2)
    restored = run_json("restore", file, *at(broker))
    assert (restored["messages"], restored["alreadyThere"]) == (1, 2)
    assert broker.connect().take_all("orders") == ["two", "three", "one"]


def test_a_ring_loses_nothing_to_a_restore_and_other_queues_take_all(start_broker, file):
    source = start_broker(queue("ring"), queue("full"))
    target = start_broker(
        queue("ring", limits={"maxMessages": 3, "overflow": "DropOldest"}),
        queue("full", limits={"maxMessages": 1}, paused={"ingress": True}),
    )
    for name in ("ring", "full"):
        source.connect().send(name, "one", "two", "three")
    target.connect().send("ring", "its own")
    run("backup", file, *at(source))
    assert "Refused: default/ring: the queue is full" in run("restore", file, *at(target), status=INCOMPLETE).stdout
    assert target.connect().take_all("ring") == ["its own", "one", "two"]
    target.queue("ring", messages=0)
    run("restore", file, *at(target))
    assert target.connect().take_all("ring") == ["three"]
    assert target.connect().take_all("full") == ["one", "two", "three"]


def test_passwords_can_be_left_out(start_broker, file):
    source, target = start_broker(*everything.MANIFESTS), start_broker()
    run("backup", file, *at(source))
    assert b"SCRAM-SHA-256" in file.read_bytes()
    run("backup", file, "--without-passwords", *at(source))
    assert b"SCRAM-SHA-256" not in file.read_bytes()
    run("restore", file, "--logins", *at(target))
    assert "shop" in target.resource_names()
    with pytest.raises(ConnectionEnded):
        target.connect("shop")
    for method, path in (("GET", "/api/v1/backup"), ("POST", "/api/v1/restore?version=1&source=1")):
        assert source.http(method, path, token="wrong").status == 401


def test_a_bad_file_is_refused_before_anything_changes(start_broker, file):
    target, sound = start_broker(), (DATA / "v1.backup").read_bytes()
    faults = {
        "cut short": sound[:-37],
        "cut short after 0 bytes": b"",
        "damaged": sound[:-100] + bytes([sound[-100] ^ 1]) + sound[-99:],
        "after its end": sound + sound,
        "has format 2": sound[:8] + b"\x02" + sound[9:],
        "not a Moorline backup": b"apiVersion: v1\n",
    }
    for saying, data in faults.items():
        file.write_bytes(data)
        assert saying in run("restore", file, *at(target), status=1).stderr
    assert (target.resource_names(), target.queues()) == ([], [])


def test_only_a_backup_or_an_empty_file_is_replaced(start_broker, file):
    source = start_broker(queue("orders"))
    file.write_text("apiVersion: v1\n")
    assert "is not a backup" in run("backup", file, *at(source), status=2).stderr
    assert file.read_text() == "apiVersion: v1\n"
    for before in (b"", (DATA / "v1.backup").read_bytes()):
        file.write_bytes(before)
        assert "1 resource, 1 queue or subscription, 0 messages" in run("backup", file, *at(source)).stdout
        assert file.read_bytes() != before


def test_a_frame_that_makes_no_sense_is_refused(start_broker):
    target, path = start_broker(), "/api/v1/restore?version=1&source=1"
    pieces = [it for it in frames((DATA / "v1.backup").read_bytes()) if it[0] in (TOPOLOGY, MESSAGES)]
    for _, payload in pieces:
        for offset in range(0, len(payload), 23):
            changed = payload[:offset] + bytes([payload[offset] ^ 1 << offset % 8]) + payload[offset + 1 :]
            assert target.http("POST", path, changed).status in (200, 400)
    for nonsense in (b"", b"\x91" * 100_000, pieces[-1][1][:-1]):
        assert target.http("POST", path, nonsense).status == 400
    assert target.http("POST", "/api/v1/restore?version=2&source=1", pieces[0][1]).status == 400


def test_an_interrupted_restore_goes_on_where_it_was(start_broker, file):
    source, target, bodies = start_broker(queue("orders")), start_broker(), large_bodies(12, MIB // 4)
    source.connect().send("orders", *bodies)
    path = f"/api/v1/restore?version=1&source={run_json('backup', file, *at(source))['source']}"
    for _, payload in list(frames(file.read_bytes()))[1:3]:
        assert target.http("POST", path, payload).status == 200
    target.restart()
    restored = run_json("restore", file, *at(target))
    assert 0 < restored["alreadyThere"] == len(bodies) - restored["messages"] < len(bodies)
    assert target.connect().take_all("orders") == bodies


def test_a_failed_or_incomplete_backup_leaves_the_last_good_one(make_cluster, file):
    cluster = make_cluster(queue("orders", initialMemberCount=1)).start()
    holder = cluster.leader_of("orders")
    holder.connect().send("orders", "one")
    other = cluster.others(holder)[0]
    assert run_json("backup", file, *at(other))["messages"] == 1
    good, files = file.read_bytes(), set(file.parent.iterdir())
    holder.terminate()
    eventually(lambda: other.http("GET", "/readyz").status == 200, "the others to serve")
    run("backup", file, *at(holder), status=UNAVAILABLE)
    assert (file.read_bytes(), set(file.parent.iterdir())) == (good, files)
    assert "default/orders" in run("backup", file, *at(other), status=INCOMPLETE).stderr
    assert (file.read_bytes(), set(file.parent.iterdir())) == (good, files | {Path(f"{file}.incomplete")})


def test_a_backup_has_the_instant_at_which_it_began_and_takes_little_memory(start_broker, file):
    source, target, bodies = start_broker(queue("orders")), start_broker(), large_bodies(128)
    sender = source.connect().sender("orders")
    for body in bodies:
        sender.send(body)
    before = peak_of(source)
    connection = http.client.HTTPConnection(source.listeners["http"])
    connection.request("GET", "/api/v1/backup")
    answer = connection.getresponse()

    # While the backup waits for its reader, all is purged, and snapshots let the log free what no one needs.
    assert source.http("DELETE", f"/api/v1/queues/{source.queue('orders')['id']}/messages").status == 200
    sender.send(Message(bytes(2 * MIB)))
    assert source.http("DELETE", f"/api/v1/queues/{source.queue('orders')['id']}/messages").status == 200
    segments = set(source.data_dir.glob("*.segment"))
    eventually(lambda: set(source.data_dir.glob("*.segment")) != segments, "the log to reclaim space")
    with file.open("wb") as out:
        shutil.copyfileobj(answer, out)
    connection.close()
    assert peak_of(source) - before < 48 * MIB
    eventually(lambda: source.disk_bytes() < 16 * MIB, "the space to be freed after the backup")

    for command in ("restore", "backup"):
        confined = ["sh", "-c", 'ulimit -d 65536 && exec "$@"', "sh", binary(), command, file, *at(target)]
        subprocess.run(confined, check=True, timeout=COMMAND_SECONDS)
    assert peak_of(target) < 96 * MIB
    assert run_json("restore", file, "--check")["messages"] == len(bodies)
    receiver = target.connect().receiver("orders")
    assert all(receiver.take(1) == [body] for body in bodies)
    file.unlink()


def test_a_cluster_under_traffic_is_backed_up_through_any_pod_and_restored_to(make_cluster, start_broker, file):
    source, bodies = start_broker(queue("orders")), large_bodies(12, MIB // 4)
    source.connect().send("orders", *bodies)
    run("backup", file, *at(source))
    cluster, backups = make_cluster(*traffic.queues("flow")).start(), []
    with traffic.Traffic(cluster, "flow") as flowing:
        assert run_json("restore", file, *at(cluster[1]))["messages"] == len(bodies)
        for pod in cluster:
            backups.append((file.with_name(pod.name), set(flowing.history.confirmed)))
            run("backup", backups[-1][0], *at(pod))
    # Each backup adds only what the one before it did not have.
    target, stored = start_broker(), []
    for backup, confirmed in backups:
        run("restore", backup, *at(target))
        stored += [tuple(map(int, body.split()[:2])) for body in target.connect().take_all("flow-archive")]
        traffic.History(flowing.history.sent, confirmed, set(stored)).check(stored)
    assert target.connect().take_all("orders") == bodies
