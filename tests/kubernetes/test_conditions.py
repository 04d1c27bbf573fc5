"""A resource's conditions and Events say how it stands, and the broker is kept as it declares."""

import json

from cluster import needs_own_node, profile, ready_condition, resource, run, until
from observe import PAUSE, AdminApi, await_conditions, await_warning, is_refused, warnings

WELL = {"Ready": "True", "ResolvedRefs": "True"}


def test_an_invalid_generation_is_observed_and_stalls_until_it_is_mended(namespace):
    namespace.apply(resource("TopicEndpoint", "audit", topic="orders", selector="amount >"))
    found = await_conditions(namespace, "topicendpoint/audit", Ready="False", Stalled="True")
    assert {(it["reason"], it["observedGeneration"]) for it in found.values()} == {("Invalid", 1)}
    await_warning(namespace, "topicendpoint/audit", "Invalid", "spec.selector")

    namespace.patch("topicendpoint/audit", selector="amount > 1")
    assert await_conditions(namespace, "topicendpoint/audit", **WELL)["Ready"]["observedGeneration"] == 2
    assert len(warnings(namespace, "topicendpoint/audit", "Invalid")) == 1


def test_a_missing_dead_letter_queue_is_named_while_clients_go_on(namespace):
    namespace.declare(resource("Queue", "orders", deadLetter={"queue": "dead"}), profile())
    found = await_conditions(namespace, "queue/orders", Ready="True", ResolvedRefs="False")
    assert found["ResolvedRefs"]["reason"] == "DeadLetterQueueNotFound"
    await_warning(namespace, "queue/orders", "DeadLetterQueueNotFound", '"dead"')
    namespace.connect().send("orders", "taken")

    namespace.apply(resource("Queue", "dead"))
    await_conditions(namespace, "queue/orders", **WELL)
    namespace.kubectl("delete", "queue/dead")
    await_conditions(namespace, "queue/orders", Ready="True", ResolvedRefs="False")


def test_a_missing_alternate_is_named_and_then_gets_what_is_unrouted(namespace):
    namespace.declare(resource("Topic", "events", exchange={"type": "Direct", "alternate": "strays"}), profile())
    found = await_conditions(namespace, "topic/events", Ready="True", ResolvedRefs="False")
    assert found["ResolvedRefs"]["reason"] == "AlternateNotFound"

    namespace.declare(
        resource("Topic", "strays", exchange={"type": "Fanout"}),
        resource("Topic", "shared", exchange={"type": "ConsistentHash"}, subscriptions=[{"topic": "strays"}]),
        resource("Queue", "shared", subscriptions=[{"topic": "shared", "weight": 2}], limits={"maxBytes": "1e6"}),
        resource("Queue", "instant", subscriptions=[{"topic": "shared"}], messageTTL="0s"),
    )
    await_conditions(namespace, "topic/events", **WELL)
    client = namespace.connect()
    client.send("events", "unrouted")
    assert (client.take_all("shared"), client.take_all("instant")) == (["unrouted"], [])


def test_another_namespaces_topic_flows_only_with_its_consent(make_namespace):
    pricing, shop = make_namespace(), make_namespace()
    pricing.declare(resource("Topic", "prices", topic="prices/>"), profile())
    shop.declare(
        resource("Queue", "eur", subscriptions=[{"topic": "prices/eur", "namespace": pricing.name}]), profile()
    )
    publisher = pricing.connect().sender("topic://prices/eur")
    await_warning(shop, "queue/eur", "ConsentNotFound", f"namespace {pricing.name}")

    for allowed, resolved in [([], "False"), ([shop.name], "True"), ([], "False")]:
        pricing.patch("topic/prices", allowedNamespaces=allowed)
        await_conditions(shop, "queue/eur", Ready="True", ResolvedRefs=resolved)
        publisher.send(resolved)
    assert shop.connect().take_all("eur") == ["True"]


def test_a_subscriber_that_misses_messages_says_so_and_its_publisher_does_not(make_namespace):
    pricing, shop = make_namespace(), make_namespace()
    prices = resource("Topic", "prices", allowedNamespaces=[shop.name])
    pricing.declare(prices, resource("Queue", "all", subscriptions=[{"topic": "prices"}]), profile())
    subscriptions = [{"topic": "prices", "namespace": pricing.name}]
    shop.declare(resource("Queue", "small", subscriptions=subscriptions, limits={"maxMessages": 1}), profile())
    await_conditions(shop, "queue/small", **WELL)
    pricing.connect().send("topic://prices", "taken", "missed")
    await_conditions(shop, "queue/small", MessagesMissed="True", **WELL)
    await_warning(shop, "queue/small", "MessagesMissed", "maxMessages")
    await_conditions(pricing, "queue/all", **WELL)


def test_drift_is_put_back_unless_the_resource_is_paused(release, namespace):
    names = ["edited", "removed", "paused"]
    namespace.declare(*(resource("Queue", name, limits={"maxMessages": 5}) for name in names), profile())
    client, admin = namespace.connect(), AdminApi(release.namespace)
    client.send("removed", "kept")
    namespace.kubectl("annotate", "queue/paused", f"{PAUSE}=true")
    await_conditions(namespace, "queue/paused", ReconcilePaused="True", **WELL)

    def limits():
        return {name: it["limits"].get("maxMessages") for name, it in admin.queues(namespace).items()}

    edits = [{"namespace": namespace.name, "name": it, "spec": {"queue": {"address": it}}} for it in names[::2]]
    removal = {"key": {"kind": "Queue", "namespace": namespace.name, "name": "removed"}}
    assert admin.call("POST", "/resources", {"apply": edits, "remove": [removal]}) == {"refused": []}
    until(limits, lambda found: found == {"edited": 5, "removed": 5, "paused": None})
    until(lambda: not is_refused(client, "removed"))
    assert client.take_all("removed") == ["kept"]

    namespace.patch("queue/paused", limits={"maxMessages": 6})
    namespace.await_not_ready("queue/paused", "ReconcilePaused", PAUSE)
    assert limits()["paused"] is None
    namespace.kubectl("annotate", "queue/paused", f"{PAUSE}-")
    await_conditions(namespace, "queue/paused", **WELL)
    assert limits()["paused"] == 6


@needs_own_node
def test_a_queue_alone_says_that_its_pod_is_away_and_then_that_its_volume_was_lost(release, namespace):
    namespace.declare(resource("Queue", "lone", initialMemberCount=1), resource("Queue", "replicated"), profile())
    client = namespace.connect()
    for address in ("lone", "replicated"):
        client.send(address, "one")
    (pod,) = namespace.await_live("queue/lone", messages=1)["members"]

    with release.broker.replacing(pod):
        run("kubectl", "cordon", "--selector=kubernetes.io/os")
        try:
            release.namespace.kubectl("delete", f"pvc/data-{pod}", f"pod/{pod}")
            namespace.await_not_ready("queue/lone", "NoQuorum", f"{pod} cannot be reached")
            await_conditions(namespace, "queue/replicated", **WELL)
        finally:
            run("kubectl", "uncordon", "--selector=kubernetes.io/os")

    await_warning(namespace, "queue/lone", "DataLost")
    await_warning(release.namespace, release.broker.name, "DataLost", "lost its volume")
    await_conditions(namespace, "queue/lone", **WELL)
    assert warnings(namespace, "queue/replicated", "DataLost") == []
    client = namespace.connect()
    client.send("lone", "new")
    assert (client.take_all("lone"), client.take_all("replicated")) == (["new"], ["one"])


def test_definitions_beyond_a_namespaces_share_are_refused_and_no_pod_is_killed(release, make_namespace):
    greedy, bystander = make_namespace(), make_namespace()

    def restarts():
        pods = release.namespace.get("pods")["items"]
        return sum(it["restartCount"] for pod in pods for it in pod["status"].get("containerStatuses", []))

    def is_final(ready):
        return ready.get("status") == "True" or ready.get("reason") == "OverQuota"

    def verdicts():
        return [ready_condition(found) for found in greedy.get("queues")["items"]]

    # Each Queue has 1 MB of selectors. A namespace's share is under 7 of them on the broker, and 14 in the operator.
    rules = [{"topic": f"t/{number}", "selector": f"customer = '{'x' * 1000}'"} for number in range(1000)]
    before = restarts()
    try:
        for number in range(16):
            greedy.kubectl("create", "-f-", stdin=json.dumps(resource("Queue", f"q{number}", subscriptions=rules)))
        found = until(verdicts, lambda all_: all(map(is_final, all_)))
        refusals = [it["message"] for it in found if it["reason"] == "OverQuota"]
        assert 0 < len(refusals) < len(found)
        assert all(greedy.name in message for message in refusals)
        assert {"operator's budget" in message for message in refusals} == {True, False}
        bystander.declare(resource("Queue", "orders", subscriptions=rules[:10]), profile())
        bystander.connect().send("orders", "served")
        assert restarts() == before
    finally:
        for number in range(16):
            greedy.patch(f"queue/q{number}", subscriptions=None)
