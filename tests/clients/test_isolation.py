"""What one namespace or profile does must not harm another, nor get round its own limits."""

import shutil
import ssl

import pytest

from support.client import ConnectionEnded
from support.dead_letters import reject
from support.links import Refused, refused
from support.management import Management
from support.manifests import ANYTHING, CREATE_ALL, profile, queue, topic
from support.termini import DURABLE
from support.tls import Authority, tls_flags
from support.transactions import Failed, begin
from support.waiting import eventually

ALL_RIGHTS = {"publish": ANYTHING, "consume": ANYTHING, "create": CREATE_ALL}
APP = profile("app", **ALL_RIGHTS)
PRICES = {"topic": "prices/>"}
MANIFESTS = [
    *APP,
    *profile("app", "shop", **ALL_RIGHTS),
    *profile("reader", consume=ANYTHING, create=CREATE_ALL),
    *profile("bound", templates={"topicEndpoint": {"limits": {"maxMessages": 3}}}, **ALL_RIGHTS),
    *profile("nobody"),
    topic("prices", allowedNamespaces=["shop"], **PRICES),
    topic("secret", topic="hr/salaries"),
    queue("own", subscriptions=[PRICES]),
    queue("foreign", "shop", initialMemberCount=1, subscriptions=[PRICES | {"namespace": "default"}]),
]
BODY = b"x" * 10_000


@pytest.fixture
def app(broker):
    return broker.connect("app")


@pytest.fixture
def rationed(start_broker):
    """A broker whose namespaces have room for five bodies."""
    broker = start_broker(*APP, queue("orders"))
    assert broker.http("PUT", "/api/v1/quotas", {"default": {"maxBytes": 5 * len(BODY) + 5000}}).status == 200
    return broker


def test_a_foreign_subscriber_in_another_group_follows_the_commit(broker, app):
    assert broker.queue("own")["group"] != broker.queue("foreign")["group"]
    sender, undone, done = app.sender("topic://prices/eur"), begin(app), begin(app)
    undone.send(sender, "undone")
    done.send(sender, "done")
    undone.roll_back()
    done.commit()
    assert [app.take_all("own"), broker.connect("app@shop").take_all("foreign")] == [["done"], ["done"]]


def test_open_transactions_count_against_the_quota_of_bytes(rationed):
    app = rationed.connect("app")
    sender, first, second = app.sender("orders"), begin(app), begin(app)
    first.send(sender, *[BODY] * 3)
    with pytest.raises(Failed) as caught:
        second.send(sender, *[BODY] * 3)
    assert "quota maxBytes" in caught.value.description
    first.commit()
    rationed.queue("orders", messages=3)
    for _ in range(2):
        eventually(lambda: sender.post(BODY).outcome == "accepted", "the room to come back")


def test_the_brokers_dead_message_queue_counts_against_the_quota(rationed):
    app = rationed.connect("app")
    for count in range(1, 6):
        eventually(lambda: app.sender("orders").post(BODY).outcome == "accepted", "room")
        reject(app, "orders")
        rationed.queue("#DEAD_MSG_QUEUE", messages=count)
    sender = app.sender("orders")
    eventually(lambda: sender.post(BODY).outcome == "rejected", "the quota to be full")


def test_an_internal_exchange_does_not_close_its_topic(broker, app, name):
    subscriber, sender = app.receiver(f"topic://{name}"), app.sender(f"topic://{name}")
    assert Management(broker.connect("reader")).put_exchange(name, internal=True).status == 204
    sender.send("old link")
    app.sender(name, capabilities=["topic"]).send("new link")
    assert subscriber.take_all() == ["old link", "new link"]


@pytest.mark.parametrize("asked", [1, 1000])
def test_a_clients_topic_sets_limits_for_its_own_profile_only(broker, app, name, asked):
    on_demand = {"capabilities": ["topic", "create-on-demand"], "node_properties": {"qpid.max_count": asked}}
    app.receiver(name, **on_demand).close()
    for user, most in [("app", asked), ("bound", 3)]:
        broker.connect(user).receiver(f"dsub://{name}", name=f"{name}-{user}")
        assert broker.queue(f"{name}-{user}")["limits"]["maxMessages"] == most


def test_another_profile_cannot_shorten_a_shared_subscriptions_life(broker, app, name):
    shared = {"name": name, "capabilities": ["shared"]}
    app.receiver(f"topic://{name}", expiry="never", **shared).detach()
    app.send(f"topic://{name}", "kept")
    broker.connect("reader").receiver(f"topic://{name}", **shared).close()
    assert app.receiver(f"topic://{name}", **shared).take_all() == ["kept"]


def test_deleting_a_profile_ends_its_private_subscriptions_and_its_bindings(start_broker):
    broker = start_broker(*APP, *profile("gone", **ALL_RIGHTS))
    for user in ("app", "gone"):
        broker.connect(user, container=user).receiver("topic://news", name="link", expiry="never").detach()
    management = Management(broker.connect("gone"))
    management.put_queue("bound")
    assert management.bind("amq.fanout", "bound").status == 204
    broker.queue("gone_link")
    broker.apply(*APP)
    broker.await_gone("gone_link")
    broker.queue("bound", subscriptions=[])
    broker.queue("app_link")


def test_looking_up_a_subscription_takes_the_right_to_its_topic(broker, name):
    owner = broker.connect("app", container=name)
    owner.receiver(name, name=name, capabilities=["topic"], **DURABLE).detach()
    with refused("amqp:not-found"):
        broker.connect("nobody", container=name).receiver(name=name, source=None)


@pytest.mark.parametrize("role", ["sender", "receiver"])
@pytest.mark.parametrize("prefix", ["", "queue://", "topic://", "/exchanges/"])
def test_a_refusal_does_not_tell_whether_a_topic_exists(broker, role, prefix):
    def refusal(address):
        with pytest.raises(Refused) as caught:
            getattr(broker.connect("nobody"), role)(prefix + address)
        return caught.value.condition, caught.value.description.replace(address, "NAME")

    assert refusal("secret") == refusal("missing")


def test_an_authority_is_withdrawn_even_while_the_brokers_certificate_is_bad(start_broker, tmp_path):
    authority, successor = Authority(tmp_path / "old"), Authority(tmp_path / "new")
    served, trusted = authority.issue("broker"), tmp_path / "clients.crt"
    shutil.copy(authority.cert, trusted)
    till = profile("till", password=None, authentication={"certificate": {"commonName": "till"}})
    broker = start_broker(*till, args=tls_flags(served, trusted))
    context = authority.context(authority.issue("till"))
    broker.connect(tls=context, mechanism="EXTERNAL").close()

    served.cert.write_text("not a certificate")
    eventually(lambda: "does not hold certificates" in broker.log(), "the fault to be logged")
    shutil.copy(successor.cert, trusted)
    eventually(lambda: "reloaded the TLS files" in broker.log(), "the authorities to be reloaded")
    with pytest.raises((ConnectionEnded, ssl.SSLError)):
        broker.connect(tls=context, mechanism="EXTERNAL")
