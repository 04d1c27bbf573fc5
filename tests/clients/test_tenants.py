"""Namespaces that share a broker: consent across them, and rights and templates on the less obvious paths."""

import pytest
from proton import Message

from support.links import Detached, refused
from support.manifests import ANYTHING, CREATE_ALL, endpoint, profile, queue, topic
from support.termini import DURABLE

DENIED = "amqp:unauthorized-access"
FULL = "amqp:resource-limit-exceeded"
ALL_RIGHTS = {"publish": ANYTHING, "consume": ANYTHING, "create": CREATE_ALL}
TEMPLATE = {"limits": {"maxMessages": 2}, "deadLetter": {"queue": "failed"}}
MANIFESTS = [
    *[manifest for namespace in ("shop", "pricing") for manifest in profile("admin", namespace, **ALL_RIGHTS)],
    *profile("other", "shop", **ALL_RIGHTS),
    *profile("clerk", "shop", publish=["queue://inbox", "topic://open/>"], create={"temporary": True}),
    *profile(
        "bound",
        "shop",
        publish=["queue://node*", "topic://node*"],
        consume=["queue://node*", "topic://node*"],
        create=CREATE_ALL | {"onPublish": True},
        templates={"queue": TEMPLATE, "topicEndpoint": TEMPLATE},
    ),
    queue("inbox", "shop"),
    queue("failed", "shop"),
    queue("failed", "pricing"),
    topic("alias", "shop", address="open/alias", topic="closed/feed"),
    topic("feed", "pricing", topic="prices/>", allowedNamespaces=["shop"]),
    queue("tiny", "shop", limits={"maxMessages": 1}, subscriptions=[{"topic": "prices/rare", "namespace": "pricing"}]),
]


@pytest.fixture
def shop(broker):
    return broker.connect("admin@shop")


@pytest.fixture
def pricing(broker):
    return broker.connect("admin@pricing")


def test_subscriptions_across_namespaces_last_as_long_as_the_topics_consent(start_broker):
    foreign = {"topic": "prices/eur/>", "namespace": "pricing"}
    rules = [foreign, {"topic": "!prices/eur/test", "namespace": "pricing"}, {"topic": "own"}]
    audit = endpoint("audit", "shop", topic="prices/eur/>")
    audit["spec"] |= foreign
    manifests = [
        *profile("admin", "shop", **ALL_RIGHTS),
        *profile("admin", "pricing", **ALL_RIGHTS),
        queue("prices", "shop", subscriptions=rules),
        queue("greedy", "shop", subscriptions=[{"topic": ">", "namespace": "pricing"}]),
        queue("prices", "rival", subscriptions=[foreign]),
        audit,
    ]
    broker = start_broker(*manifests)
    shop, pricing = broker.connect("admin@shop"), broker.connect("admin@pricing")
    publisher = pricing.sender("topic://prices/eur/gold")
    publisher.send("before")

    broker.apply(*manifests, topic("feed", "pricing", topic="prices/>", allowedNamespaces=["shop"]))
    publisher.send("during")
    pricing.send("topic://prices/eur/test", "excluded")
    pricing.send("topic://own", "not that namespace's")
    shop.send("topic://prices/eur/gold", "not this namespace's")

    broker.apply(*manifests, topic("feed", "pricing", topic="prices/>"))
    auditor = shop.receiver("dsub://prices/eur/>", name="audit")
    publisher.send("after")
    shop.send("topic://own", "own")
    assert shop.take_all("prices") == ["during", "own"]
    assert auditor.take_all() == ["during", "excluded"]
    assert shop.take_all("greedy") == []
    broker.queue("prices", namespace="rival", messages=0)


def test_consent_gives_clients_nothing(shop, pricing):
    subscriber = shop.receiver("topic://prices/>")
    pricing.send("topic://prices/gold", "for Queues and TopicEndpoints only")
    assert subscriber.take_all() == []
    with refused("amqp:not-found"):
        shop.sender("feed")


def test_a_full_subscriber_in_another_namespace_is_no_concern_of_the_publishers(shop, pricing):
    pricing.send("topic://prices/rare", "fits", "does not")
    assert shop.take_all("tiny") == ["fits"]


def test_another_namespaces_temporary_queue_looks_like_one_that_never_was(shop, pricing):
    def refusal(attach, address):
        with pytest.raises(Detached) as caught:
            attach(address)
        return caught.value.condition, caught.value.description.replace(address, "")

    address = shop.receiver(dynamic=True).address
    for attach in (pricing.sender, pricing.receiver):
        assert refusal(attach, address) == refusal(attach, "#P2P/QTMP/never")


@pytest.mark.parametrize("to", ["failed", "#P2P/QUE/failed", "/queues/failed", "open/alias", "topic://open/alias"])
def test_the_anonymous_relay_checks_what_each_address_resolves_to(broker, to):
    relay = broker.connect("clerk@shop").sender()
    assert relay.post(Message("no", address=to)).error.name == DENIED
    relay.send(Message("yes", address="topic://open/news"))


@pytest.mark.parametrize("kind", ["temporary-queue", "temporary-topic"])
def test_replying_to_anothers_temporary_node_takes_a_right(broker, shop, kind):
    clerk = broker.connect("clerk@shop")
    theirs, own = (client.sender(dynamic=True, capabilities=[kind]).address for client in (shop, clerk))
    relay = clerk.sender()
    relay.send(Message("to myself", address=own))
    assert relay.post(Message("no", address=theirs)).error.name == DENIED
    for attach in (clerk.sender, clerk.receiver):
        with refused(DENIED):
            attach(theirs)


def test_another_profile_cannot_end_a_durable_subscription(broker, name):
    owner = broker.connect("admin@shop", container=name)
    owner.receiver(name, name=name, capabilities=["topic"], **DURABLE).detach()
    owner.send(f"topic://{name}", "kept")
    owner.close()

    impostor = broker.connect("other@shop", container=name)
    impostor.receiver(name, name=name, capabilities=["topic"], **DURABLE).close()
    with refused(DENIED):
        impostor.receiver("elsewhere", name=name, capabilities=["topic"], **DURABLE)
    with pytest.raises(Detached) as caught:
        impostor.receiver(name=name, source=None).close()
    assert caught.value.condition == DENIED
    broker.queue(name, messages=1)


def by_receiving(client, name):
    return client.receiver(name), name


def on_demand(client, name):
    asked = {"capabilities": ["create-on-demand"], "node_properties": {"qpid.max_count": 100}}
    return client.receiver(f"#P2P/QUE/{name}", **asked), name


def by_relaying(client, name):
    client.sender().send(Message("creates it", address=f"#P2P/QUE/{name}"))
    receiver = client.receiver(name)
    receiver.take(1)
    return receiver, name


def temporary(client, _):
    receiver = client.receiver(dynamic=True, node_properties={"qpid.max_count": 100})
    return receiver, receiver.address


def durable_subscription(client, name):
    return client.receiver(f"dsub://{name}", name=name), f"topic://{name}"


def through_a_topic_on_demand(client, name):
    asked = {"capabilities": ["create-on-demand", "topic"], "node_properties": {"qpid.max_count": 100}}
    return client.receiver(name, name=name, **asked, **DURABLE), name


@pytest.mark.parametrize(
    "create", [by_receiving, on_demand, by_relaying, temporary, durable_subscription, through_a_topic_on_demand]
)
def test_a_templates_limits_and_dead_letter_queue_hold_however_the_node_is_made(broker, shop, name, create):
    client = broker.connect("bound@shop")
    receiver, address = create(client, name)
    sender = client.sender(address)
    sender.send(name, "second")
    assert sender.post("third").error.name == FULL

    receiver.receive().reject()
    assert shop.receiver("failed").take(1) == [name]
    broker.queue("failed", namespace="pricing", messages=0)
    with refused(DENIED):
        client.sender("failed")
