"""The audit trail: one record for each action, with who, from where, what, how many and the outcome."""

from contextlib import closing

from proton import Message

from support.cli import Cli
from support.dead_letters import reject
from support.management import Management
from support.manifests import ANYTHING, CREATE_ALL, PASSWORD, profile, queue, token_profile
from support.teams import JSON_LOG, Caller, audit, basic, the_record
from support.termini import DURABLE
from support.tokens import Issuer

RIGHTS = {"publish": ANYTHING, "consume": ANYTHING, "create": CREATE_ALL}
SHOP = [
    queue("orders", "shop", deadLetter={"queue": "dead"}),
    queue("dead", "shop"),
    *profile("operator", "shop", admin="Operate", **RIGHTS),
    *profile("viewer", "shop", admin="View"),
]
PRIVATE = "4111-private"
BY_OPERATOR = {"who": "operator@shop", "namespace": "shop", "outcome": "done"}


def test_each_operation_leaves_one_record_whichever_pod_is_asked(make_cluster, tmp_path):
    cluster = make_cluster(*SHOP, args=[JSON_LOG]).start()
    (pod, *_), leader = cluster.others(cluster.leader_of("dead"), cluster.coordinator()), cluster.leader_of("dead")
    client, team = pod.connect("operator@shop"), Caller(pod, basic("operator@shop"))
    reject(client, "orders", *[Message(PRIVATE, properties={"card": PRIVATE})] * 5)
    dead = f"queues/{leader.queue('dead', messages=5)['id']}"
    cli = Cli(pod, MOORLINE_USER="operator@shop", MOORLINE_PASSWORD=PASSWORD)

    cli("peek", "dead", "--selector", f"card = '{PRIVATE}'")
    peeked = the_record(*cluster, action="peek", object="queue dead", messages=5, **BY_OPERATOR)
    assert peeked["from"].startswith("127.")
    cli("backup", tmp_path / "backup")
    the_record(*cluster, action="backup", messages=5, detail="without passwords", **BY_OPERATOR)
    team("POST", f"{dead}/redrive", {"dryRun": True})
    the_record(*cluster, action="redrive", messages=0, detail="a dry run")
    team("POST", f"{dead}/redrive", {"limit": 2})
    the_record(*cluster, action="redrive", object="queue dead", messages=2, detail="to orders", **BY_OPERATOR)
    held = client.receiver("dead")
    held.flow(1)
    held.receive()
    team("DELETE", f"{dead}/messages")
    the_record(*cluster, action="purge", object="queue dead", messages=2, **BY_OPERATOR)
    cli("restore", tmp_path / "backup")
    assert sum(it["messages"] for it in audit(*cluster, action="restore", **BY_OPERATOR)) == 4
    team("POST", "messages", {"address": "orders", "body": PRIVATE})
    the_record(*cluster, action="send", object="address orders", messages=1, **BY_OPERATOR)

    management = Management(client)
    management.put_queue("made")
    client.send("made", 1, 2, 3)
    team("DELETE", f"queues/{pod.queue('made')['id']}")
    the_record(*cluster, action="delete", object="queue made", messages=3, **BY_OPERATOR)
    management.put_exchange("events")
    team("DELETE", "topics/shop/events")
    the_record(*cluster, action="delete", object="topic events", **BY_OPERATOR)
    pod.http("PUT", "/api/v1/quotas", {"default": {"maxQueues": 9}})
    the_record(*cluster, action="setQuotas", who="admin", outcome="done")

    assert Caller(pod, basic("viewer@shop"))("DELETE", f"{dead}/messages").status == 403
    the_record(*cluster, action="purge", who="viewer@shop", outcome="denied")
    assert team("POST", f"{dead}/redrive", {"limit": PRIVATE}).status == 400
    the_record(*cluster, action="redrive", outcome="failed")
    assert not [word for word in (PRIVATE, PASSWORD) for each in cluster if word in each.log()]
    assert audit(*cluster, action="drop") == []


def test_what_clients_change_is_recorded_with_their_tokens_holder(start_broker):
    with closing(Issuer()) as issuer:
        broker = start_broker(
            *SHOP, token_profile("app", "shop", {"groups": "shop"}, **RIGHTS), args=[JSON_LOG, issuer.flag()]
        )
        client = broker.connect("app@shop", password=issuer.token(groups="shop", sub="till\n7"))
    by_app, management = {"who": "app@shop", "subject": "till\n7", "outcome": "done"}, Management(client)
    for _ in range(2):
        management.put_queue("made")
        management.put_exchange("events")
        management.bind("events", "made")
    for action, name in [("create", "queue made"), ("create", "topic events"), ("update", "queue made")]:
        the_record(broker, action=action, object=name, **by_app)
    client.send("made", 1, 2)
    management.purge_queue("made")
    the_record(broker, action="purge", messages=2, **by_app)
    client.send("made", 3)
    management.delete_queue("made")
    the_record(broker, action="delete", object="queue made", messages=1, **by_app)

    subscriber = client.receiver("topic://news", name="feed", **DURABLE)
    the_record(broker, action="create", object="subscription feed", **by_app)
    client.send("topic://news", 1, 2, 3, 4)
    subscriber.detach()
    client.receiver(source=None, name="feed").close()
    the_record(broker, action="delete", object="subscription feed", messages=4, **by_app)

    Management(broker.connect("viewer@shop")).purge_queue("orders")
    the_record(broker, action="purge", who="viewer@shop", outcome="denied")


def test_what_settings_destroy_is_recorded_and_summed(start_broker):
    ring = queue("ring", limits={"maxMessages": 1, "overflow": "DropOldest"})
    lost = queue("lost", deadLetter={"queue": "missing", "strategy": "AtMostOnce"})
    broker = start_broker(queue("brief", messageTTL="1ms"), ring, lost, args=[JSON_LOG])
    client, by_policy = broker.connect(), {"who": "policy", "outcome": "done"}
    client.send("brief", 1)
    the_record(broker, action="drop", object="queue brief", messages=1, detail="1 expired", **by_policy)
    reject(client, "lost", 1)
    assert "no queue took" in the_record(broker, action="drop", object="queue lost", messages=1)["detail"]

    management = Management(client)
    management.put_queue("idle", expires=1000)
    client.send("idle", 1, 2)
    for number in range(200):
        client.send("ring", number)
    the_record(broker, action="delete", object="queue idle", messages=2, **by_policy)
    client.close()
    assert broker.terminate() == 0
    pushed_out = [it["messages"] for it in audit(broker, action="drop", object="queue ring")]
    assert (sum(pushed_out), len(pushed_out) <= 2) == (199, True)


def test_each_resource_that_changes_is_recorded_at_any_log_level(start_broker, monkeypatch):
    monkeypatch.setenv("RUST_LOG", "off")
    broker = start_broker(queue("orders"), queue("same"), args=[JSON_LOG])
    broker.restart()
    broker.apply(queue("orders", deliveryLimit=3), queue("same"))
    the_record(broker, action="apply", object="Queue same", who="files")
    for detail in ("added by the manager Files", "changed by the manager Files"):
        the_record(broker, action="apply", object="Queue orders", detail=detail)

    doomed = {
        "namespace": "default",
        "name": "doomed",
        "spec": {"queue": {"address": "doomed", "deletionPolicy": "Delete"}},
    }
    clash = {"namespace": "default", "name": "clash", "spec": {"queue": {"address": "same"}}}
    broker.http("POST", "/api/v1/resources", {"apply": [doomed, clash]})
    assert "belongs to" in the_record(broker, object="Queue clash", outcome="failed")["error"]
    broker.connect().send("doomed", 1, 2)
    removal = {"key": {"kind": "Queue", "namespace": "default", "name": "doomed"}, "honourDeletionPolicy": True}
    broker.http("POST", "/api/v1/resources", {"remove": [removal]})
    the_record(broker, action="remove", object="Queue doomed", messages=2, who="admin", outcome="done")


def test_a_backup_that_is_abandoned_is_not_recorded_as_done(start_broker):
    broker = start_broker(*SHOP, args=[JSON_LOG])
    broker.connect("operator@shop").send("orders", *["x" * (1 << 20)] * 24)
    team = Caller(broker, basic("operator@shop"))
    with closing(team.connect()) as connection:
        connection.request("GET", "/api/v1/backup", headers=team.headers)
        connection.getresponse().close()
    the_record(broker, action="backup", outcome="unknown")
