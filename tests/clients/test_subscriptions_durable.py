"""Durable subscriptions: what they are known by, who may attach, and when they are replaced."""

import pytest
from proton import Message

from support.jms import SOLE_CONNECTION
from support.links import Refused, refused
from support.manifests import ANYTHING, CREATE_ALL, endpoint, profile, topic
from support.termini import DURABLE, direct_binding, no_local, selector

USE = {"publish": ANYTHING, "consume": ANYTHING}
COMPETING = {"accessType": "NonExclusive"}
MANIFESTS = [
    *profile("anyone", password=None, **USE, create=CREATE_ALL),
    *profile("user", **USE),
    *profile(
        "templated", **USE, create=CREATE_ALL, templates={"topicEndpoint": COMPETING | {"limits": {"maxMessages": 9}}}
    ),
    topic("pooled", subscriptionPolicy=COMPETING | {"limits": {"maxMessages": 5}}),
    endpoint("audit", topic="orders/>", selector="amount > 1000"),
    endpoint("renamed", linkName="Ledger 1", topic="ledger"),
    endpoint("kept", topic="kept"),
    endpoint("open-ended"),
    endpoint("sized", topic="pooled", limits={"maxMessages": 50}),
]
JMS = {"desired": [SOLE_CONNECTION]}

# Whether the client is a JMS one, the prefix, and the capabilities.
BY_NAME = [
    (False, "dsub://", []),
    (True, "dsub://", []),
    (False, "", ["topic", "global"]),
    (True, "topic://", ["topic", "shared", "global"]),
    (False, "topic://", []),
    (False, "", ["topic", "shared"]),
]
BY_CLIENT_ID = [
    (False, "", ["topic"]),
    (True, "topic://", ["topic"]),
    (True, "topic://", ["topic", "shared"]),
]


@pytest.fixture
def subscribe(broker, name):
    """Attaches to the subscription `name` of the topic `name`, on a new connection."""

    def attach(container, jms, prefix, capabilities):
        connection = broker.connect(container=f"{name}-{container}", **(JMS if jms else {}))
        return connection.receiver(prefix + name, name=name, capabilities=capabilities, **DURABLE)

    return attach


@pytest.mark.parametrize(
    ("prefix", "durable", "expiry"),
    [("topic://", 1, "never"), ("topic://", 2, "never"), ("dsub://", 0, "link-detach"), ("DSub://", 0, "session-end")],
)
def test_a_durable_subscription_collects_until_acknowledged(broker, client, name, prefix, durable, expiry):
    source = {"address": prefix + name, "name": name, "durable": durable, "expiry": expiry}
    client.receiver(**source).detach()
    client.send(f"topic://{name}", 1, 2)
    assert broker.queue(name, messages=2, consumers=0)["durable"] is True
    subscriber = client.receiver(**source)
    first, _unacknowledged = subscriber.drain()
    first.accept()
    subscriber.detach()
    assert client.receiver(**source).take(1) == [2]


@pytest.mark.parametrize("case", BY_NAME, ids=str)
def test_one_known_by_name_survives_a_closing_detach_and_serves_any_client(client, name, subscribe, case):
    subscribe("first", *case).close()
    client.send(f"topic://{name}", "meanwhile")
    assert subscribe("second", *case).take_all() == ["meanwhile"]


@pytest.mark.parametrize("case", BY_CLIENT_ID, ids=str)
def test_one_known_by_client_id_is_that_clients_own_and_a_closing_detach_ends_it(broker, client, name, subscribe, case):
    first, second = subscribe("first", *case), subscribe("second", *case)
    client.send(f"topic://{name}", "to both")
    assert (first.take_all(), second.take_all()) == (["to both"], ["to both"])
    first.close()
    assert [q["clientId"] for q in broker.queues(name)] == [f"{name}-second"]


@pytest.mark.parametrize("case", [BY_NAME[0], *BY_CLIENT_ID], ids=str)
@pytest.mark.parametrize("leaving", ["detach", "end", "close", "drop"])
def test_anything_but_a_closing_detach_keeps_it(broker, client, name, subscribe, case, leaving):
    subscriber = subscribe("only", *case)
    getattr(subscriber if leaving == "detach" else subscriber.connection, leaving)()
    broker.queue(name, consumers=0)
    client.send(f"topic://{name}", "meanwhile")
    broker.queue(name, messages=1)


def test_a_closing_detach_ends_it_only_when_no_one_else_is_attached(broker, name):
    jms = broker.connect(**JMS)
    source = {"address": name, "capabilities": ["topic", "shared"], **DURABLE}
    first, second = jms.receiver(name=name, **source), jms.receiver(name=f"{name}|2", **source)
    first.close()
    jms.send(f"topic://{name}", "for the second")
    assert second.take_all() == ["for the second"]
    second.close()
    assert broker.queues(name) == []


def test_only_a_jms_clients_link_name_stops_at_the_pipe(broker, client, name):
    client.receiver(f"dsub://{name}", name=f"{name}-plain|2")
    broker.connect(**JMS).receiver(f"dsub://{name}", name=f"{name}-jms|2")
    assert {q["name"] for q in broker.queues() if name in q["name"]} == {f"{name}-plain|2", f"{name}-jms"}


def test_creating_one_takes_a_right_but_using_one_does_not(broker, client, name):
    user = broker.connect("user")
    with refused("amqp:unauthorized-access"):
        user.receiver(f"dsub://{name}", name=name)
    client.receiver(f"dsub://{name}", name=name).close()
    client.send(f"topic://{name}", "hello")
    assert user.receiver(f"dsub://{name}", name=name).take_all() == ["hello"]


def test_it_is_exclusive_so_a_second_consumer_is_refused_until_the_first_leaves(broker, client, name):
    first, other = client.receiver(f"dsub://{name}", name=name), broker.connect()
    with refused("amqp:resource-locked", name):
        other.receiver(f"dsub://{name}", name=name)
    client.send(f"topic://{name}", "hello")
    first.detach()
    assert other.receiver(f"dsub://{name}", name=name).take_all() == ["hello"]


@pytest.mark.parametrize("why", ["capability", "template", "topic policy"])
def test_consumers_compete_when_something_says_so(broker, client, name, why):
    user = "templated" if why == "template" else None
    address = "pooled" if why == "topic policy" else name
    source = {"name": name, "capabilities": ["shared"] if why == "capability" else []}
    consumers = [broker.connect(user).receiver(f"dsub://{address}", **source) for _ in range(2)]
    client.send(f"topic://{address}", 1, 2)
    assert [consumer.take(1) for consumer in consumers] == [[1], [2]]


def test_settings_come_from_the_resource_then_the_topic_then_the_template(broker, name):
    templated = broker.connect("templated")
    for link_name, address in [("sized", "pooled"), (f"{name}-topic", "pooled"), (f"{name}-template", name)]:
        templated.receiver(f"dsub://{address}", name=link_name).detach()
    limits = [broker.queue(each)["limits"]["maxMessages"] for each in ("sized", f"{name}-topic", f"{name}-template")]
    assert limits == [50, 5, 9]


CHANGES = {
    "topic": ("/*", {"f": selector("n > 0")}),
    "selector": ("/a", {"f": selector("n > 1")}),
    "no filter": ("/a", {}),
    "more filters": ("/a", {"f": selector("n > 0"), "g": direct_binding("s")}),
    "no-local": ("/a", {"f": selector("n > 0"), "g": no_local([])}),
}


def publish(broker, name, body):
    broker.connect().send(f"topic://{name}/a", Message(body, subject="s", properties={"n": 5}))


@pytest.mark.parametrize("change", CHANGES)
def test_another_topic_or_filter_set_replaces_it_and_drops_its_messages(broker, client, name, change):
    client.receiver(f"dsub://{name}/a", name=name, filters={"f": selector("n > 0")}).detach()
    publish(broker, name, "old")
    suffix, filters = CHANGES[change]
    subscriber = client.receiver(f"dsub://{name}{suffix}", name=name, filters=filters)
    publish(broker, name, "new")
    assert subscriber.take_all() == ["new"]


def test_the_same_filters_under_other_keys_and_descriptors_replace_nothing(broker, client, name):
    filters = {"f": selector("n > 0"), "g": direct_binding("s")}
    client.receiver(f"dsub://{name}/a", name=name, filters=filters).detach()
    publish(broker, name, "old")
    respelt = {"x": direct_binding.by_symbol("s"), "y": selector.by_symbol("n > 0")}
    assert client.receiver(f"topic://{name}/a", name=name, filters=respelt, **DURABLE).take_all() == ["old"]


def test_it_is_not_replaced_while_others_are_attached(broker, client, name):
    attached = client.receiver(f"dsub://{name}/a", name=name, capabilities=["shared"])
    publish(broker, name, "old")
    with refused("amqp:resource-locked"):
        broker.connect().receiver(f"dsub://{name}/b", name=name, capabilities=["shared"])
    assert attached.take_all() == ["old"]


def test_a_refused_replacement_drops_nothing(broker, client, name):
    client.receiver(f"dsub://{name}/a", name=name).detach()
    publish(broker, name, "old")
    with refused("amqp:invalid-field"):
        client.receiver(f"dsub://{name}/b", name=name, filters={"f": selector("n >")})
    assert client.receiver(f"dsub://{name}/a", name=name).take_all() == ["old"]


def orders(*amounts):
    return [Message(amount, properties={"amount": amount}) for amount in amounts]


@pytest.mark.parametrize("filters", [{}, {"f": selector("amount > 1000")}], ids=["omitted", "repeated"])
def test_a_declared_endpoint_collects_by_its_own_topic_and_selector(client, filters):
    client.send("topic://orders/eu", *orders(5, 5000))
    assert client.take_all("topic://orders/>", name="audit", filters=filters, **DURABLE) == [5000]


@pytest.mark.parametrize(("address", "filters"), [("orders/eu", {}), ("orders/>", {"f": selector("amount > 1")})])
def test_a_declared_topic_or_selector_is_never_replaced(client, address, filters):
    client.send("topic://orders/eu", *orders(5000))
    with pytest.raises(Refused, match="audit"):
        client.receiver(f"dsub://{address}", name="audit", filters=filters)
    assert client.take_all("dsub://orders/>", name="audit") == [5000]


def test_a_declared_endpoint_is_known_by_name_even_to_jms_and_survives_a_closing_detach(broker, client):
    source = {"address": "topic://kept", "name": "kept", "capabilities": ["topic"], **DURABLE}
    broker.connect(**JMS).receiver(**source).close()
    client.send("topic://kept", "meanwhile")
    assert broker.connect(**JMS).receiver(**source).take_all() == ["meanwhile"]


def test_a_declared_endpoint_is_found_by_its_link_name_without_a_right_to_create(broker, client):
    client.send("topic://ledger", "entry")
    assert broker.connect("user").take_all("dsub://ledger", name="Ledger 1") == ["entry"]


def test_the_client_chooses_the_topic_where_an_endpoint_declares_none(client, name):
    client.receiver(f"dsub://{name}/a", name="open-ended").close()
    client.send(f"topic://{name}/a", "first", "dropped")
    subscriber = client.receiver(f"dsub://{name}/a", name="open-ended")
    assert subscriber.take(1) == ["first"]
    subscriber.close()
    subscriber = client.receiver(f"dsub://{name}/b", name="open-ended")
    client.send(f"topic://{name}/a", "old topic")
    client.send(f"topic://{name}/b", "new topic")
    assert subscriber.take_all() == ["new topic"]


@pytest.mark.parametrize("extra", [direct_binding("only"), selector("amount > 1"), no_local([])])
def test_a_client_cannot_narrow_an_endpoint_that_declares_its_topic(client, extra):
    client.send("topic://kept", "stored")
    with refused("amqp:invalid-field", "declares"):
        client.receiver("dsub://kept", name="kept", filters={"f": extra})
    assert client.take_all("dsub://kept", name="kept")[-1] == "stored"


def test_no_local_goes_by_one_client_at_a_time(broker, name):
    source = {"address": f"dsub://{name}", "name": name, "capabilities": ["shared"], "filters": {"f": no_local([])}}
    first, second = (broker.connect(container=f"{name}-{n}") for n in range(2))
    subscriber = first.receiver(**source)
    with refused("amqp:resource-locked", "no-local"):
        second.receiver(**source)
    second.send(f"topic://{name}", "from the second")
    subscriber.detach()

    subscriber = second.receiver(**source)
    first.send(f"topic://{name}", "from the first")
    second.send(f"topic://{name}", "its own")
    assert subscriber.take_all() == ["from the second", "from the first"]


def test_subscriptions_follow_an_edited_topic_as_far_as_their_rights_go(start_broker):
    profiles = [
        *profile("anyone", password=None, **USE, create=CREATE_ALL),
        *profile("narrow", consume=["topic://n/1"]),
    ]
    broker = start_broker(*profiles, topic("news", topic="n/1"))
    client, durable = broker.connect(), {"address": "news", "name": "absent", **DURABLE}
    attached, narrow = client.receiver("news"), broker.connect("narrow").receiver("news")
    client.receiver(**durable).detach()
    client.send("news", "before")
    broker.apply(*profiles, topic("news", topic="n/2"))
    assert narrow.await_detach().condition == "amqp:unauthorized-access"
    client.send("topic://n/1", "old topic")
    client.send("news", "after")
    assert attached.take_all() == client.take_all(**durable) == ["before", "after"]


def test_a_client_that_reconnects_at_once_gets_its_id_back(broker, name):
    for _ in range(30):
        connection = broker.connect(container=name, **JMS)
        connection.receiver(f"dsub://{name}", name=name)
        connection.drop()
    assert broker.queue(name, consumers=0)["durable"]
