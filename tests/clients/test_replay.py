"""`moorline replay`: what is copied, what stops it, and that it is exact whatever is killed."""

import time

import pytest
from proton import Message, symbol

from support.cli import DENIED, INCOMPLETE, NOT_FOUND, REFUSED, USAGE, Cli
from support.manifests import ANYTHING, PASSWORD, endpoint, profile, queue, stream
from support.teams import JSON_LOG, Caller, audit, basic, the_record
from support.termini import DURABLE
from support.waiting import PATIENCE_SECONDS, eventually

MANIFESTS = [
    stream("long", shard=0, initialMemberCount=3),
    *(queue(name, shard=1) for name in ("stream", "target", "twice")),
    stream("lone", initialMemberCount=1),
    queue("lone-copy", shard=1, initialMemberCount=1),
]
LONG = 1200
# It is true of every message, and so slow that there is time to kill something between a replay's steps.
SLOW = " OR ".join(f"n = {n}" for n in range(400)) + " OR n IS NULL"


def numbered(numbers):
    return [Message(n, properties={"n": n}) for n in numbers]


def progress(cli, *arguments, exits=0):
    return cli.json("replay", *arguments, exits=exits)["progress"]


def ask(broker, source, **request):
    return broker.http("POST", f"/api/v1/queues/{broker.queue(source)['id']}/replay", request)


def test_a_range_is_copied_in_order_behind_what_the_queue_holds_and_again_if_asked_again(start_broker):
    broker = start_broker(stream("events"), queue("work"), endpoint("audit"), stream("other"))
    cli, client = Cli(broker), broker.connect()
    client.send("events", *numbered(range(10)))
    client.send("work", "own")
    dry = cli("replay", "events", "--to=work", "--since=2h", "--dry-run").text
    assert broker.queue("work")["messages"] == 1
    assert cli("replay", "events", "--to=work", "--since=2h").text == dry.replace("Would copy", "Copied")
    assert progress(cli, "events", "--to=work", "--resume")["copied"] == 10
    cli("replay", "events", "--to=work", "--since=3", "--until=9", "-s", "n <> 5")
    cli("replay", "events", "--to=work", "--since=2999-01-01T00:00:00Z")
    assert client.take_all("work") == ["own", *range(10), 3, 4, 6, 7, 8]
    assert broker.queue("events")["messages"] == 10

    client.receiver("topic://news", name="mine", **DURABLE).detach()
    for subscription in ("audit", "mine"):
        cli("replay", "events", "--to", subscription, "--since=last")
        broker.queue(subscription, messages=1)
    for wrong in (
        ["--since=soon"],
        ["--since=5", "--until=2"],
        ["--since=0", "-s", "n >"],
        ["--resume", "-s", "n"],
        [],
    ):
        cli("replay", "events", "--to=work", *wrong, exits=USAGE)
    cli("replay", "events", "--to=other", "--since=first", exits=USAGE)
    cli("replay", "events", "--to=nowhere", "--since=first", exits=NOT_FOUND)
    cli("replay", "work", "--to=audit", "--since=first", exits=NOT_FOUND)
    cli("replay", "other", "--to=work", "--resume", exits=NOT_FOUND)


def test_it_stops_at_the_namespaces_quota_and_goes_on_once_there_is_room(start_broker):
    broker = start_broker(stream("events"), queue("work"))
    cli, client, bodies = Cli(broker), broker.connect(), [f"{n:1000}" for n in range(10)]
    client.send("events", *bodies)
    broker.http("PUT", "/api/v1/quotas", {"default": {"maxBytes": 17_000}})
    for flags, status in ((["--dry-run"], 0), ([], INCOMPLETE)):
        stopped = cli.json("replay", "events", "--to=work", "--since=first", *flags, exits=status)
        assert "quota maxBytes is 17000" in stopped["obstacle"]
    assert broker.queue("events")["bytes"] + broker.queue("work")["bytes"] <= 17_000
    assert client.take_all("work") == bodies[:6]
    cli("replay", "events", "--to=work", "--resume")
    assert client.take_all("work") == bodies[6:]


def test_a_copy_has_its_offset_its_priority_its_group_and_a_fresh_ttl(start_broker):
    broker = start_broker(stream("events"), queue("work", priorities=True))
    client = broker.connect()
    usual = Message("usual", ttl=3600, group_id="a", annotations={symbol("x-stream-offset"): 77, symbol("x-own"): 1})
    client.send("events", usual, Message("expired", expiry_time=time.time() - 1), Message("urgent", priority=9))
    client.send("events", Message("same group", group_id="a"))
    began = time.time()
    assert "Left out 1 message whose absolute expiry" in Cli(broker)("replay", "events", "--to=work", "--since=0").text
    peeked = broker.get(f"/api/v1/queues/{broker.queue('work')['id']}/messages")["messages"]
    assert peeked[0]["expiresUnixMs"] >= int((began + 3600) * 1000)
    receiver = client.receiver("work")
    urgent, usual = receiver.receive().message, receiver.receive().message
    assert (urgent.body, urgent.annotations["x-stream-offset"], urgent.first_acquirer) == ("urgent", 2, False)
    assert (usual.annotations["x-stream-offset"], usual.annotations["x-own"]) == (0, 1)
    assert broker.connect().take_all("work") == []


def test_copies_pass_a_deduplication_window_and_replace_no_last_value(start_broker):
    broker = start_broker(stream("events"), queue("work", deduplication={}, lastValue={"property": "key"}))
    client = broker.connect()
    client.send("events", Message("old", id="same", properties={"key": "a"}))
    client.send("work", Message("new", id="same", properties={"key": "a"}))
    Cli(broker)("replay", "events", "--to=work", "--since=first")
    assert client.take_all("work") == ["new", "old"]


@pytest.mark.parametrize("overflow", ["Reject", "DropOldest"])
def test_a_full_target_stops_it_and_loses_nothing(start_broker, overflow):
    broker = start_broker(stream("events"), queue("small", limits={"maxMessages": 4, "overflow": overflow}))
    cli, client, to_small = Cli(broker), broker.connect(), ["replay", "events", "--to=small"]
    client.send("events", *range(6))
    client.send("small", "own")
    assert "room for only 3 messages" in cli(*to_small, "--since=first", "--dry-run").text
    stopped = cli(*to_small, "--since=first", exits=INCOMPLETE).err
    assert 'stopped at offset 3: "small" is full' in stopped
    assert "--resume" in cli(*to_small, "--since=first", exits=REFUSED).err
    assert "First resume or abandon" in cli(*to_small, "--since=first", "--dry-run").text
    client.send("events", "too late")
    assert client.take_all("small") == ["own", 0, 1, 2]
    broker.queue("small", messages=0)
    broker.restart()
    cli(*stopped.splitlines()[-1].split()[1:])
    assert broker.connect().take_all("small") == [3, 4, 5]


def test_a_paused_target_or_a_large_message_stops_it_and_it_can_be_abandoned(start_broker):
    limits = {"maxMessageBytes": 1000}
    broker = start_broker(stream("events"), queue("work", limits=limits, paused={"ingress": True}))
    cli, client, to_work = Cli(broker), broker.connect(), ["replay", "events", "--to=work"]
    client.send("events", "first", "x" * 2000, "last")
    assert "paused.ingress" in cli(*to_work, "--since=first", exits=INCOMPLETE).err
    broker.apply(stream("events"), queue("work", limits=limits))
    eventually(lambda: "maxMessageBytes" in cli(*to_work, "--resume", exits=INCOMPLETE).err, "the pause to end")
    abandoned = cli.json(*to_work, "--abandon")
    assert abandoned["progress"]["next"] == 1
    cli(*to_work, "--since=2")
    assert ask(broker, "events", action="resume", to="work", id=abandoned["id"]).status == 404
    assert client.take_all("work") == ["first", "last"]


def test_it_says_what_retention_dropped_before_it_was_read(start_broker):
    broker = start_broker(stream("events", retention={"maxBytes": "64Ki"}), queue("work"))
    cli, client = Cli(broker), broker.connect()
    client.send("events", *range(10))
    ask(broker, "events", action="begin", to="work", since="first")
    ask(broker, "events", action="resume", to="work", step=4)
    client.send("events", *["x" * 1000] * 100)
    assert "Retention dropped 6 messages" in cli("replay", "events", "--to=work", "--resume", exits=INCOMPLETE).text
    assert client.take_all("work") == [0, 1, 2, 3]
    assert "Retention has dropped all before" in cli("replay", "events", "--to=work", "--since=1h", "--dry-run").text


def test_it_takes_operate_in_the_streams_namespace_and_is_audited(start_broker):
    shop = [stream("events", "shop"), queue("work", "shop"), *profile("viewer", "shop", admin="View")]
    shop += profile("operator", "shop", admin="Operate", publish=ANYTHING)
    broker = start_broker(*shop, queue("loot", "other"), *profile("rival", "other", admin="Operate"), args=[JSON_LOG])
    broker.connect("operator@shop").send("events", *numbered(range(3)))
    events, loot = broker.queue("events")["id"], broker.queue("loot")["id"]
    operator, viewer = (
        Cli(broker, MOORLINE_USER=f"{it}@shop", MOORLINE_PASSWORD=PASSWORD) for it in ("operator", "viewer")
    )
    viewer("replay", "events", "--to=work", "--since=first", "--dry-run", exits=DENIED)
    operator("replay", "events", "--to-id", loot, "--since=first", exits=NOT_FOUND)
    begin = {"action": "begin", "to": "loot", "since": "first"}
    assert Caller(broker, basic("rival@other"))("POST", f"queues/{events}/replay", begin).status == 404
    operator("replay", "events", "--to=work", "--since=first", "-s", "n < 2 OR n = 4111999")
    record = the_record(
        broker, action="replay", messages=2, who="operator@shop", object="stream events", outcome="done"
    )
    assert record["detail"].startswith("to work: replay ")
    the_record(broker, action="replay", outcome="denied", who="viewer@shop")
    assert "4111999" not in str(audit(broker))
    assert broker.queue("loot")["messages"] == 0


def fill_long(broker):
    """The stream is read a megabyte at a time, so this makes several steps."""
    if broker.queue("long")["messages"] == 0:
        Cli(broker)("send", "long", "--lines", stdin="".join(f"{n:<6000}\n" for n in range(LONG)).encode())


def check_exact(broker, name):
    peeked = Cli(broker).json("peek", name, "--limit", 2 * LONG)
    assert [int(message["body"]) for message in peeked["messages"]] == list(range(LONG))


def await_copies(broker, name, beyond=0):
    eventually(lambda: broker.queue(name)["messages"] > beyond, "more copies")


def test_each_message_is_copied_once_if_the_command_and_then_the_broker_are_killed(start_broker):
    broker, to_work = start_broker(stream("long"), queue("work")), ["replay", "long", "--to=work"]
    fill_long(broker)
    with Cli(broker).start(*to_work, "--since=first", "-s", SLOW) as command:
        await_copies(broker, "work")
        command.kill()
        assert b"moorline replay long -n default --to work --resume" in command.communicate()[1]
    before = min(broker.queue("work")["messages"], LONG - 1)
    with Cli(broker).start(*to_work, "--resume"):
        await_copies(broker, "work", beyond=before)
        broker.kill()
    broker.start()
    assert Cli(broker).json(*to_work, "--resume")["progress"]["copied"] == LONG
    check_exact(broker, "work")


def test_two_pods_that_drive_one_replay_repeat_nothing(cluster):
    fill_long(cluster[0])
    ask(cluster[0], "long", action="begin", to="twice", since="first")
    resume = ["replay", "long", "--to=twice", "--resume"]
    with Cli(cluster[1]).start(*resume) as one, Cli(cluster[2]).start(*resume) as other:
        assert [command.wait(PATIENCE_SECONDS) for command in (one, other)] == [0, 0]
    check_exact(cluster[0], "twice")


def test_it_works_through_a_pod_that_has_neither_the_stream_nor_the_queue(cluster):
    pod = cluster.others(cluster.leader_of("lone"), cluster.leader_of("lone-copy"))[0]
    pod.connect().send("lone", *range(100))
    Cli(pod)("replay", "lone", "--to=lone-copy", "--since=1h")
    assert pod.connect().take_all("lone-copy") == list(range(100))


@pytest.mark.parametrize("killed", ["stream", "target"])
def test_it_goes_on_by_itself_if_either_leader_is_killed(cluster, killed):
    fill_long(cluster[0])
    victim = cluster.leader_of("long" if killed == "stream" else killed)
    survivor = cluster.others(victim)[0]
    with Cli(survivor).start("replay", "long", "--to", killed, "--since=first", "-s", SLOW) as command:
        await_copies(survivor, killed)
        victim.kill()
        assert command.wait(3 * PATIENCE_SECONDS) == 0
    check_exact(survivor, killed)
