"""Logins and profiles that change. The patterns of rights are tested in the simulation."""

import pytest

from support.client import ConnectionEnded
from support.links import refused
from support.manifests import ANYTHING, CREATE_ALL, PASSWORD, profile, queue
from support.waiting import eventually

DENIED = "amqp:unauthorized-access"
ALL_RIGHTS = {"publish": ANYTHING, "consume": ANYTHING, "create": CREATE_ALL}
MANIFESTS = [
    queue("orders"),
    *profile("admin", **ALL_RIGHTS),
    *profile("admin", "billing", password="another one", **ALL_RIGHTS),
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


def test_a_new_password_with_no_overlap_replaces_the_old(start_broker):
    broker = start_broker(*profile("shop"))
    broker.connect("shop")
    broker.apply(*profile("shop", password="rotated", authentication={"passwordOverlap": "0s"}))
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
