"""Logins, rights and namespaces."""

import pytest
from proton import Message

from support.client import ConnectionEnded
from support.links import Refused, refused
from support.manifests import ANYTHING, CREATE_ALL, PASSWORD, endpoint, profile, queue, topic
from support.waiting import eventually

DENIED = "amqp:unauthorized-access"
ALL_RIGHTS = {"publish": ANYTHING, "consume": ANYTHING, "create": CREATE_ALL}
MANIFESTS = [
    queue("orders"),
    queue("orders-eu"),
    queue("payroll"),
    queue("orders", "billing"),
    topic("order-feed", topic="orders/feed"),
    topic("disguised", address="orders/disguised", topic="payroll/feed"),
    endpoint("payslips", topic="payroll/slips"),
    *profile("admin", **ALL_RIGHTS),
    *profile("admin", "billing", password="another one", **ALL_RIGHTS),
    *profile("nobody"),
    *profile(
        "shop",
        publish=["queue://orders", "topic://orders/>"],
        consume=["queue://orders*", "topic://orders/>", "topic://stock/*/low"],
        create=CREATE_ALL | {"onPublish": True},
    ),
]


@pytest.fixture
def shop(broker):
    return broker.connect("shop")


@pytest.fixture
def billing(broker):
    return broker.connect("admin@billing", password="another one")


@pytest.mark.parametrize("user", ["shop", "shop@default"])
def test_the_namespace_may_be_left_out_in_the_brokers_own(broker, user):
    client = broker.connect(user)
    client.send("orders", user)
    assert client.take_all("orders") == [user]


@pytest.mark.parametrize(
    "login",
    [
        {"user": "shop", "password": "wrong"},
        {"user": "stranger"},
        {"user": "shop@billing"},
        {"user": "admin@billing", "password": PASSWORD},
        {},
        {"sasl": False},
    ],
    ids=str,
)
def test_a_bad_login_gets_no_session(broker, login):
    with pytest.raises(ConnectionEnded):
        broker.connect(**login)


def test_passwords_appear_in_no_log_listing_or_file(broker, shop):
    with pytest.raises(ConnectionEnded):
        broker.connect("shop", password=f"{PASSWORD} mistyped")
    seen = broker.log() + "".join(broker.http("GET", f"/api/v1/{p}").text for p in ("resources", "connections"))
    assert PASSWORD not in seen
    assert not any(PASSWORD.encode() in path.read_bytes() for path in broker.data_dir.rglob("*") if path.is_file())


@pytest.mark.parametrize("role", ["sender", "receiver"])
@pytest.mark.parametrize("address", ["orders", "topic://orders/new", "amq.topic", "missing"])
def test_a_profile_denies_what_it_does_not_list(broker, role, address):
    with refused(DENIED):
        getattr(broker.connect("nobody"), role)(address)


def test_publishing_and_consuming_are_separate_rights(shop):
    assert shop.take_all("orders-eu") == []
    with refused(DENIED, "orders-eu"):
        shop.sender("orders-eu")


@pytest.mark.parametrize("role", ["sender", "receiver"])
@pytest.mark.parametrize(
    "address",
    ["payroll", "QUEUE://payroll", "amqp://host/payroll", "#P2P/QUE/payroll", "/queues/%70ayroll", "topic://orders"],
)
def test_no_spelling_gets_round_a_right(shop, role, address):
    with refused(DENIED):
        getattr(shop, role)(address)


@pytest.mark.parametrize("address", ["#P2P/QUE/orders", "/queues/%6Frders", "amqp://host/Queue://orders"])
def test_every_spelling_has_the_right(shop, address):
    shop.send(address, "hello")
    assert shop.take_all(address) == ["hello"]


def test_a_topics_address_is_checked_as_its_topic(shop):
    subscriber = shop.receiver("order-feed")
    shop.send("order-feed", "hello")
    assert subscriber.take_all() == ["hello"]
    for attach in (shop.sender, shop.receiver):
        with refused(DENIED):
            attach("topic://orders/disguised")


def test_each_to_is_checked(broker, shop):
    sender = shop.sender()
    assert sender.post(Message("no", address="payroll")).error.name == DENIED
    sender.send(Message("yes", address="orders"))
    admin = broker.connect("admin")
    assert (admin.take_all("payroll"), admin.take_all("orders")) == ([], ["yes"])


@pytest.mark.parametrize("pattern", ["orders/>", "orders/*", "orders/eu*/>", "stock/*/low", "stock/a*/low"])
def test_a_subscription_inside_a_consume_pattern_is_allowed(shop, pattern):
    assert shop.receiver(f"topic://{pattern}").address == f"topic://{pattern}"


@pytest.mark.parametrize("prefix", ["topic://", "dsub://"])
@pytest.mark.parametrize("pattern", [">", "*/new", "orders*/new", "stock/>", "stock/a/*", "stock/a/low*"])
def test_a_subscription_that_reaches_outside_is_denied(shop, prefix, pattern):
    with refused(DENIED):
        shop.receiver(prefix + pattern)


def test_a_right_to_create_does_not_widen_the_patterns(broker, shop, name):
    for attach in (shop.sender, shop.receiver):
        with refused(DENIED):
            attach(name, capabilities=["create-on-demand"])
    assert broker.queues(name) == []


def test_a_subscriptions_name_does_not_give_access_to_its_topic(broker, shop):
    broker.connect("admin").send("topic://payroll/slips", "private")
    with pytest.raises(Refused):
        shop.receiver("dsub://orders/new", name="payslips")
    with refused(DENIED):
        shop.receiver("dsub://payroll/slips", name="payslips")
    broker.queue("payslips", messages=1, unacknowledged=0)


@pytest.mark.parametrize("address", ["orders", "topic://events", "amq.fanout"])
def test_each_namespace_is_its_own_address_space(broker, billing, address):
    clients = {"default": broker.connect("admin"), "billing": billing}
    receivers = [client.receiver(address) for client in clients.values()]
    for namespace, client in clients.items():
        client.send(address, namespace)
    assert [receiver.take_all() for receiver in receivers] == [["default"], ["billing"]]


def test_another_namespaces_queue_does_not_exist(billing):
    with refused("amqp:not-found"):
        billing.sender("payroll")


def test_client_ids_and_subscription_names_belong_to_a_namespace(broker, name):
    alone = {"container": name, "desired": ["sole-connection-for-container"]}
    for client in (broker.connect("admin", **alone), broker.connect("admin@billing", password="another one", **alone)):
        client.receiver(f"dsub://{name}", name=name)
    assert sorted(q["namespace"] for q in broker.queues(name)) == ["billing", "default"]


@pytest.mark.parametrize("login", [{}, {"sasl": False}, {"user": "anyone", "password": "anything"}], ids=str)
def test_without_profiles_anyone_on_loopback_gets_in_and_the_log_says_so(start_broker, login):
    broker = start_broker()
    client = broker.connect(**login)
    client.send("made-by-sending", "hello")
    assert client.take_all("made-by-sending") == ["hello"]
    assert "ClientProfile" in broker.log()


@pytest.mark.parametrize("sasl", [True, False])
def test_the_anonymous_profile_serves_clients_that_give_no_name(start_broker, sasl):
    broker = start_broker(queue("inbox"), *profile("guest", password=None, publish=["queue://inbox"]))
    guest = broker.connect(sasl=sasl)
    guest.send("inbox", "hello")
    with refused(DENIED):
        guest.receiver("inbox")


def test_require_profile_keeps_the_broker_closed_until_there_is_one(start_broker):
    broker = start_broker(queue("orders"), args=["--require-profile"])
    with pytest.raises(ConnectionEnded):
        broker.connect()
    broker.apply(queue("orders"), *profile("shop", publish=["queue://orders"]))
    broker.connect("shop").send("orders", "hello")


def test_a_bare_name_logs_in_to_the_namespace_that_the_broker_was_given(start_broker):
    manifests = [queue("orders", "edge"), *profile("shop", "edge", publish=["queue://orders"])]
    broker = start_broker(*manifests, args=["--namespace", "edge"])
    broker.connect("shop").send("orders", "hello")
    broker.queue("orders", namespace="edge", messages=1)


def test_a_change_of_rights_reaches_live_links(start_broker):
    queues = [queue("kept"), queue("revoked"), queue("granted")]
    before, after = ["queue://kept", "queue://revoked"], ["queue://kept", "queue://granted"]
    broker = start_broker(*queues, *profile("shop", publish=before, consume=before))
    shop = broker.connect("shop")
    kept, relay, revoked = shop.sender("kept"), shop.sender(), [shop.sender("revoked"), shop.receiver("revoked")]
    relay.send(Message("allowed so far", address="revoked"))
    broker.apply(*queues, *profile("shop", publish=after, consume=after))
    assert [link.await_detach().condition for link in revoked] == [DENIED, DENIED]
    assert relay.post(Message("no longer", address="revoked")).error.name == DENIED
    kept.send("still allowed")
    shop.send("granted", "now allowed")


def test_a_new_password_replaces_the_old(start_broker):
    broker = start_broker(*profile("shop"))
    broker.connect("shop")
    broker.apply(*profile("shop", password="rotated"))
    broker.connect("shop", password="rotated")
    with pytest.raises(ConnectionEnded):
        broker.connect("shop")


def test_the_first_profile_closes_the_broker_to_those_who_were_let_in_freely(start_broker):
    broker = start_broker()
    anyone = broker.connect()
    broker.apply(*profile("shop"))
    assert anyone.await_end().condition == DENIED


def test_removing_the_last_profile_ends_its_connections_and_does_not_open_the_broker(start_broker):
    broker = start_broker(*profile("shop"))
    shop = broker.connect("shop")
    broker.apply()
    assert shop.await_end().condition == DENIED
    for login in ({"user": "shop"}, {}, {"sasl": False}):
        with pytest.raises(ConnectionEnded):
            broker.connect(**login)
    eventually(lambda: broker.get("/api/v1/connections") == [], "the connections to go")
