"""What the API server refuses at once."""

import re

import pytest
from cluster import CommandFailed, resource


@pytest.fixture(scope="module")
def system(release):
    return release.namespace


@pytest.mark.parametrize(
    ("manifest", "saying"),
    [
        (resource("Broker", "big", replicas=3), "does not replicate"),
        (resource("Broker", "1st"), "start it with a letter"),
        (resource("Broker", "a", storage={"size": "10GB"}), "spec.storage.size"),
        (resource("Queue", "a", limits={"maxMessages": 0}), "spec.limits.maxMessages"),
        (resource("Queue", "a", limits={"maxBytes": 0}), "at least one byte"),
        (resource("Queue", "a", limits={"maxBytes": "100m"}), "at least one byte"),
        (resource("Queue", "a", limits={"maxBytes": "0Ki"}), "at least one byte"),
        (resource("Queue", "a", limits={"maxMessageBytes": "17Mi"}), "at most 16Mi"),
        (resource("Queue", "a", subscriptions=[{"topic": "!a", "selector": "b"}]), "an exclusion takes no selector"),
        (resource("Queue", "a", accessType="Shared"), "spec.accessType"),
        (resource("Queue", "a", messageTTL="1h"), 'unknown field "spec.messageTTL"'),
        (resource("TopicEndpoint", "a", autoDelete=True), 'unknown field "spec.autoDelete"'),
        (resource("ClientProfile", "a" * 245), "at most 244 characters"),
    ],
    ids=lambda value: value if isinstance(value, str) else value["kind"],
)
def test_an_impossible_value_is_refused(system, manifest, saying):
    with pytest.raises(CommandFailed, match=re.escape(saying)):
        system.apply(manifest)


def test_what_names_stored_data_is_immutable(namespace):
    namespace.apply(resource("Queue", "orders"), resource("TopicEndpoint", "audit", linkName="Audit"))
    for name, field, value in [
        ("queue/orders", "address", "other"),
        ("queue/orders", "brokerRef", {"name": "other"}),
        ("topicendpoint/audit", "linkName", None),
    ]:
        with pytest.raises(CommandFailed, match=f"{field} is immutable"):
            namespace.patch(name, **{field: value})

    namespace.patch("queue/orders", address="orders")
    assert namespace.get("mq/orders")["spec"] == {"address": "orders"}


def test_a_brokers_storage_is_immutable(system):
    with pytest.raises(CommandFailed, match="storage is immutable"):
        system.patch("broker/moorline", storage={"size": "1Gi"})
