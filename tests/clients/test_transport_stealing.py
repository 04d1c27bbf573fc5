"""When a link takes the place of one with the same name, and when both are kept."""

import pytest

from support.links import refused
from support.manifests import ANYTHING, CREATE_ALL, profile
from support.raw import RawClient, message
from support.termini import DURABLE

RIGHTS = {"publish": ANYTHING, "consume": ANYTHING, "create": CREATE_ALL | {"onPublish": True}}
MANIFESTS = [*profile("app", **RIGHTS), *profile("other", **RIGHTS)]
STOLEN = "amqp:link:stolen"


def test_senders_of_one_connection_can_share_a_name(start_broker):
    broker = start_broker()
    with RawClient(broker.address) as raw:
        raw.begin()
        for handle in range(3):
            raw.attach_sender(handle, "work", name="same")
        for handle in range(3):
            raw.transfer(handle, handle, message(handle))
        assert raw.outcomes(3) == dict.fromkeys(range(3), "accepted")
        assert raw.unread("detach") == []
    assert sorted(broker.connect().take_all("work")) == [0, 1, 2]


def test_a_client_that_reconnects_steals_its_sender(broker, name):
    old = broker.connect("app", container=name).sender(name, name="out")
    new = broker.connect("app", container=name).sender(name, name="out")
    assert old.await_detach().condition == STOLEN
    new.send("a")


def test_a_stolen_receiver_hands_over_what_it_held(broker, name):
    broker.connect("app").send(name, "a", "b")
    old = broker.connect("app", container=name).receiver(name, name="in")
    old.receive()
    new = broker.connect("app", container=name).receiver(name, name="in")
    assert new.take(2) == ["a", "b"]
    assert old.await_detach().condition == STOLEN


@pytest.mark.parametrize("differs", ["profile", "container", "name", "role", "address"])
def test_a_link_that_differs_in_anything_steals_nothing(broker, name, differs):
    same = {"profile": "app", "container": name, "name": "out", "role": "sender", "address": name}
    other = {"profile": "other", "container": "else", "name": "else", "role": "receiver", "address": f"{name}-else"}
    second = same | {differs: other[differs]}
    old = broker.connect("app", container=name).sender(name, name="out")
    connection = broker.connect(second["profile"], container=second["container"])
    getattr(connection, second["role"])(second["address"], name=second["name"])
    old.send("still attached")


def test_stealing_comes_before_the_check_for_a_locked_subscription(broker, name):
    def subscribe(container):
        return broker.connect("app", container=container).receiver(f"topic://{name}", name=name, **DURABLE)

    old = subscribe("first")
    with refused("amqp:resource-locked"):
        subscribe("second")
    new = subscribe("first")
    assert old.await_detach().condition == STOLEN
    broker.connect("app").send(f"topic://{name}", "a")
    assert new.take(1) == ["a"]


def test_a_shared_link_is_never_stolen(broker, name):
    options = {"name": name, "capabilities": ["shared"], **DURABLE}
    links = [broker.connect("app", container=name).receiver(f"topic://{name}", **options) for _ in range(2)]
    broker.connect("app").send(f"topic://{name}", "a", "b")
    assert [link.take(1) for link in links] == [["a"], ["b"]]
