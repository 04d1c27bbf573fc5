"""What the API server refuses at once."""

import re

import pytest
from cluster import CommandFailed, resource

from support.contradictions import CONTRADICTIONS

SPREAD = {"maxSkew": 99999999999, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}


@pytest.fixture(scope="module")
def system(release):
    return release.namespace


@pytest.mark.parametrize(
    ("manifest", "saying"),
    [
        (resource("Broker", "big", replicas=0), "spec.replicas"),
        (
            resource("Broker", "a", quotas={"namespaces": {"b": {"maxBytes": "1GB"}}}),
            "spec.quotas.namespaces.b.maxBytes",
        ),
        (resource("Broker", "a", tls={"secretName": "b", "hosts": ["c"]}), "remove them, or remove secretName"),
        (resource("Broker", "a", tls={"required": True}, service={"plaintext": True}), "remove service.plaintext"),
        (resource("Queue", "a", deadLetter={"strategy": "Discard", "queue": "b"}), "spec.deadLetter.strategy"),
        (resource("Broker", "a", topologySpreadConstraints=[SPREAD]), "maxSkew"),
        (resource("Broker", "a", allowedNamespaces=["*"], allowedNamespaceSelector={}), "remove one of them"),
        (
            resource("Broker", "a", allowedNamespaceSelector={"matchExpressions": [{"key": "b", "operator": "In"}]}),
            "In and NotIn take values",
        ),
        (resource("Broker", "a", externalService={"type": "NodePort", "loadBalancerClass": "b"}), "take the type"),
        (resource("Broker", "a", backup={"schedule": "@daily"}), "either s3 or volume"),
        (resource("Broker", "a", overrides={"pods": {}}), 'unknown field "spec.overrides.pods"'),
        (resource("Broker", "1st"), "start it with a letter"),
        (resource("Broker", "a", storage={"size": "10GB"}), "spec.storage.size"),
        (resource("Queue", "a", limits={"maxMessages": -1}), "spec.limits.maxMessages"),
        (resource("Queue", "a", limits={"maxBytes": 0}), "at least one byte"),
        (resource("Queue", "a", limits={"maxBytes": "100m"}), "at least one byte"),
        (resource("Queue", "a", limits={"maxBytes": "0Ki"}), "at least one byte"),
        (resource("Queue", "a", limits={"maxMessageBytes": "17Mi"}), "at most 16Mi"),
        (resource("Queue", "a", subscriptions=[{"topic": "!a", "selector": "b"}]), "an exclusion takes no selector"),
        (resource("Queue", "a", subscriptions=[{"topic": "!a", "subjects": ["b"]}]), "goes by topic alone"),
        (resource("Queue", "a", accessType="Shared"), "spec.accessType"),
        (resource("Queue", "a", messageTTL="7d"), "a day is 24h"),
        (resource("Queue", "a", deliveryLimit=-2), "spec.deliveryLimit"),
        (resource("Queue", "a", delayedRetry={"min": "1s"}), "is required with min"),
        (resource("Queue", "a", address="b", deadLetter={"queue": "b"}), "cannot dead-letter to itself"),
        (resource("Stream", "a", retention={"maxAge": "0d"}), "whole days from 1d"),
        (resource("Stream", "a", address="#DEAD_MSG_QUEUE"), "cannot be a stream"),
        (resource("TopicEndpoint", "a", autoDelete=True), 'unknown field "spec.autoDelete"'),
        (resource("ClientProfile", "a", authentication={"passwordSecretRef": {"name": "b/c"}}), "SecretRef.name"),
        (resource("ClientProfile", "a" * 245), "at most 244 characters"),
    ],
    ids=lambda value: value if isinstance(value, str) else value["kind"],
)
def test_an_impossible_value_is_refused(system, manifest, saying):
    with pytest.raises(CommandFailed, match=re.escape(saying)):
        system.apply(manifest)


@pytest.mark.parametrize("case", CONTRADICTIONS, ids=str)
def test_a_contradiction_is_refused_with_its_field_and_remedy(system, case):
    with pytest.raises(CommandFailed, match=f"{re.escape(case.field)}: .*{re.escape(case.saying)}"):
        system.apply(resource(case.kind, "a", **case.spec))


def test_what_names_stored_data_is_immutable(namespace):
    namespace.apply(resource("Queue", "orders"), resource("TopicEndpoint", "audit", linkName="Audit", shard=1))
    for name, field, value in [
        ("queue/orders", "address", "other"),
        ("queue/orders", "brokerRef", {"name": "other"}),
        ("queue/orders", "shard", 1),
        ("topicendpoint/audit", "linkName", None),
        ("topicendpoint/audit", "shard", None),
    ]:
        with pytest.raises(CommandFailed, match=f"{field} is immutable"):
            namespace.patch(name, **{field: value})

    namespace.patch("queue/orders", address="orders", shard=0)
    assert namespace.get("mq/orders")["spec"] == {"address": "orders", "shard": 0}


def test_a_brokers_storage_neither_shrinks_nor_moves(system):
    for size in ("1Gi", 1024):
        with pytest.raises(CommandFailed, match="volumes cannot shrink"):
            system.patch("broker/moorline", storage={"size": size})
    with pytest.raises(CommandFailed, match="storageClassName is immutable"):
        system.patch("broker/moorline", storage={"storageClassName": "other"})
