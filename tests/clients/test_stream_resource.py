"""A Stream in manifest files, in the admin API and in `moorline export`."""

import pytest

from support.cli import INCOMPLETE, Cli
from support.links import refused
from support.management import Management
from support.manifest_commands import export, moorline, specs
from support.manifests import ANYTHING, CREATE_ALL, profile, queue, stream, to_yaml
from support.reading import read
from support.waiting import eventually

RESOURCES = "/api/v1/resources"


def declare(broker, kind, name, **spec):
    """The reasons for refusing it."""
    resource = {"namespace": "default", "name": name, "spec": {kind: {"address": name} | spec}}
    return [it["message"] for it in broker.http("POST", RESOURCES, {"apply": [resource]}).json()["refused"]]


def test_it_collects_topics_and_dead_letters_under_a_queues_rights(start_broker):
    broker = start_broker(
        stream("history", subscriptions=[{"topic": "orders/>"}]),
        queue("work", deadLetter={"queue": "history"}),
        *profile("app", publish=ANYTHING, consume=["queue://*"]),
        *profile("stranger", publish=["topic://>"], consume=["topic://>"]),
    )
    client = broker.connect("app")
    client.send("topic://orders/new", "published")
    client.send("work", "failed")
    client.receiver("work").receive().reject()
    broker.queue("history", messages=2)
    assert read(client, "history") == ["published", "failed"]
    for attach in (broker.connect("stranger").sender, broker.connect("stranger").receiver):
        with refused("amqp:unauthorized-access"):
            attach("history")


def test_removed_and_applied_again_it_has_its_messages_and_has_missed_none(start_broker):
    history = stream("history", subscriptions=[{"topic": "orders"}], deletionPolicy="Delete")
    broker = start_broker(history)
    client = broker.connect()
    client.send("history", "before")
    broker.apply(queue("history"))
    eventually(lambda: "a retained stream, and a stream cannot become a queue" in broker.log(), "the refusal")
    client.send("topic://orders", "meanwhile")
    broker.restart()
    broker.apply(history)
    assert read(broker.connect(), "history") == ["before", "meanwhile"]


def test_a_queue_gets_the_address_once_the_retained_stream_is_deleted(start_broker):
    broker = start_broker(stream("history"))
    broker.connect().send("history", "old")
    broker.apply()
    Cli(broker)("delete", "stream", "history", "--yes")
    broker.apply(queue("history"))
    broker.queue("history", kind="queue", declared=True, messages=0)


def test_retention_is_edited_under_attached_links(start_broker):
    broker = start_broker(stream("history"))
    client = broker.connect()
    sender, reader = client.sender("history"), client.receiver("history")
    for limit in (None, 20_000, None):
        broker.apply(stream("history", retention={"maxBytes": limit}))
        for _ in range(40):
            assert sender.post(bytes(1000)).outcome == "accepted"
            reader.receive().accept()
        eventually(lambda limit=limit: (broker.queue("history")["bytes"] <= 20_000) == bool(limit), "the new retention")


def test_the_admin_api_refuses_what_cannot_be_and_destroys_by_the_policy(start_broker):
    broker = start_broker()
    client = broker.connect()
    client.send("made", "kept")
    for name, spec, saying in [
        ("made", {}, "belongs to a queue that a client created"),
        ("a", {"address": "#DEAD_MSG_QUEUE"}, "cannot be a stream"),
        ("a", {"retention": {"maxBytes": 0}}, "spec.retention.maxBytes: must be at least 1"),
        ("a", {"retention": {"maxAgeMs": 0}}, "spec.retention.maxAge: must be"),
        ("a", {"policy": {"messageTtlMs": 1}}, "takes only initialMemberCount and shard"),
    ]:
        assert saying in declare(broker, "stream", name, **spec)[0]
    assert client.take_all("made") == ["kept"]

    assert declare(broker, "stream", "brief", deletionPolicy="Delete") == []
    client.send("brief", "gone")
    key = {"kind": "Stream", "namespace": "default", "name": "brief"}
    broker.http("POST", RESOURCES, {"remove": [{"key": key, "honourDeletionPolicy": True}]})
    assert declare(broker, "queue", "brief") == []
    assert client.take_all("brief") == []
    assert "Stream brief" in broker.log()


def test_it_is_refused_until_the_cluster_version_is_2(start_broker):
    old = start_broker(args=["--max-cluster-version", "1"])
    assert "a Stream needs a newer cluster version than 1" in declare(old, "stream", "history")[0]


def test_a_namespaces_quotas_count_it(start_broker):
    broker = start_broker(stream("history"))
    broker.http("PUT", "/api/v1/quotas", {"default": {"maxQueues": 1, "maxBytes": 5000}})
    assert "maxQueues" in declare(broker, "stream", "second")[0]
    sender = broker.connect().sender("history")
    eventually(lambda: sender.post(bytes(3000)).outcome == "rejected", "the quota to be reached")


def test_the_export_of_a_clients_stream_takes_it_over_with_its_templates_cap(start_broker):
    template = {"limits": {"maxBytes": "1Mi", "maxMessages": 1}, "messageTTL": "1ms", "shard": 2}
    app = profile("app", publish=ANYTHING, consume=ANYTHING, create=CREATE_ALL, templates={"queue": template})
    declared = stream("declared", retention={"maxAge": "36h"}, initialMemberCount=1)
    broker = start_broker(declared, *app)
    client = broker.connect("app")
    management = Management(client)
    assert management.put_queue("made", queue_type="stream", max_age="7D", max_length_bytes=1 << 30).status == 201
    management.bind("amq.direct", "made", "key")
    client.send("made", "one", "two")

    exported = specs(export(broker, "-ojson").stdout)
    assert exported["declared"] == declared["spec"]
    assert exported["made"] == {
        "retention": {"maxAge": "7d", "maxBytes": "1Mi"},
        "shard": 2,
        "subscriptions": [{"topic": "amq.direct", "subjects": ["key"]}],
    }
    broker.apply(export(broker).stdout)
    broker.queue("made", declared=True)
    assert read(client, "made") == ["one", "two"]


def test_a_restore_turns_no_queue_into_a_stream(start_broker, tmp_path):
    source, target = start_broker(stream("history")), start_broker(queue("history"))
    source.connect().send("history", "saved")
    Cli(source)("backup", tmp_path / "backup")
    done = Cli(target)("restore", tmp_path / "backup", exits=INCOMPLETE)
    assert "it is a stream in the backup, and a queue on the broker" in done.text + done.err
    assert target.connect().take_all("history") == []


@pytest.mark.parametrize(
    ("manifests", "saying"),
    [
        ([stream("a", retention={"maxAge": "0d"})], "spec.retention.maxAge: must be whole days from 1d"),
        ([stream("a", retention={"maxAge": 7})], "spec.retention.maxAge: must be whole days from 1d"),
        ([stream("a", retention={"maxBytes": 0})], "spec.retention.maxBytes: must be a size of at least one byte"),
        ([stream("a", maxAge="7d")], "did you mean retention.maxAge?"),
        ([stream("a", messageTTL="1h")], "spec.messageTTL: unknown field"),
        ([queue("a"), stream("a")], 'the address "a" is already taken by Queue default/a'),
    ],
)
def test_validate_names_the_fault(manifests, saying):
    assert saying in moorline("validate", "-", stdin=to_yaml(manifests), status=1).stdout
