"""The management link gives a client nothing that its profile does not."""

import pytest

from support.dead_letters import reject, take
from support.links import refused
from support.management import Management, exchange_address
from support.manifests import ANYTHING, CREATE_ALL, profile, queue, topic
from support.waiting import eventually

OWN = ["queue://shop*", "topic://shop*"]
TEMPLATES = {"queue": {"limits": {"maxMessages": 2, "overflow": "Reject"}}}
MANIFESTS = [
    *profile("admin", publish=ANYTHING, consume=ANYTHING, create=CREATE_ALL),
    *profile("admin", "other", publish=ANYTHING, consume=ANYTHING, create=CREATE_ALL),
    *profile("shop", publish=[*OWN, "topic://orders"], consume=OWN, create=CREATE_ALL, templates=TEMPLATES),
    *profile("admin", "small", publish=ANYTHING, consume=ANYTHING, create=CREATE_ALL),
    *profile("limited", consume=OWN, create=CREATE_ALL, limits={"maxLinks": 2, "maxEndpoints": 1}),
    *profile("reader", consume=OWN),
    *profile("writer", publish=OWN),
    queue("secret"),
    topic("shop-alias", topic="secrets"),
    topic("orders"),
]


@pytest.fixture
def login(broker):
    return lambda user: Management(broker.connect(user))


def test_a_client_learns_nothing_of_names_outside_its_patterns(login):
    shop = login("shop")
    for name in ("secret", "missing"):
        replies = [shop.get_queue(name), shop.put_queue(name), shop.purge_queue(name), shop.delete_queue(name)]
        replies += [shop.put_exchange(name), shop.delete_exchange(name), shop.bind("orders", name)]
        assert [reply.status for reply in replies] == [403] * 7
    assert shop.put_queue("").status == 403


def test_creating_takes_the_right_to_create_and_finding_alike_does_not(login, name):
    shop, reader, name = login("shop"), login("reader"), f"shop-{name}"
    for reply, right in [(reader.put_queue(name), "create.queues"), (reader.put_exchange(name), "create.topics")]:
        assert (reply.status, right in reply.body) == (403, True)
    for management, status in [(shop, 201), (reader, 200)]:
        assert management.put_queue(name).status == status
        assert management.put_exchange(f"{name}-x").status == 204
        assert management.bind(f"{name}-x", name, "key").status == 204


def test_only_its_creators_profile_deletes_a_queue_or_an_exchange(login, name):
    shop, admin, name = login("shop"), login("admin"), f"shop-{name}"
    admin.put_queue(name)
    admin.put_exchange(f"{name}-x")
    assert (shop.delete_queue(name).status, shop.delete_exchange(f"{name}-x").status) == (403, 403)
    assert (admin.delete_queue(name).status, admin.delete_exchange(f"{name}-x").status) == (200, 204)


def test_purging_takes_the_right_to_consume(login, name):
    login("shop").put_queue(f"shop-{name}")
    assert [login(user).purge_queue(f"shop-{name}").status for user in ("writer", "reader")] == [403, 200]


def test_binding_takes_the_right_to_consume_the_topic_and_a_say_over_the_queue(login, name):
    shop, reader, name = login("shop"), login("reader"), f"shop-{name}"
    shop.put_queue(name)
    shop.put_exchange(f"{name}-x")
    shop.bind(f"{name}-x", name, "key")
    assert [shop.bind(exchange, name).status for exchange in ("orders", "shop-alias", "amq.topic")] == [403] * 3
    assert reader.bind(f"{name}-x", name, "other key").status == 403
    assert reader.request("DELETE", reader.bindings(f"{name}-x", name, "key")[0]["location"]).status == 403
    assert login("admin").bind(f"{name}-x", name, "other key").status == 204


@pytest.mark.parametrize(("exchange", "key"), [("", "secret"), ("shop-alias", "key"), ("amq.fanout", None)])
def test_a_dead_letter_target_takes_the_right_to_publish(login, exchange, key):
    reply = login("shop").put_queue("shop-refused", dead_letter_exchange=exchange, dead_letter_routing_key=key)
    assert (reply.status, "`publish`" in reply.body) == (403, True), reply


@pytest.mark.parametrize("arguments", [{}, {"max_length": 100}])
def test_the_template_comes_before_rabbitmqs_defaults_and_caps_limits(login, name, arguments):
    shop = login("shop")
    assert [shop.put_queue(f"shop-{name}", **arguments).status for _ in range(2)] == [201, 200]
    sender = shop.connection.sender(f"shop-{name}")
    assert [sender.post(n).outcome for n in range(3)] == ["accepted", "accepted", "rejected"]


def test_each_namespace_has_its_own_queues_and_exchanges(login, name):
    here, there = login("admin"), login("admin@other")
    here.put_queue(name)
    here.put_exchange(f"{name}-x", "fanout")
    here.bind(f"{name}-x", name)
    assert (there.get_queue(name).status, there.bind(f"{name}-x", name).status) == (404, 404)
    with refused("amqp:not-found"):
        there.connection.sender(exchange_address(f"{name}-x"))
    assert there.put_queue(name, max_length=1).body["vhost"] == "other"
    there.delete_queue(name)
    assert here.get_queue(name).status == 200


def test_narrowing_a_profile_removes_the_bindings_that_it_no_longer_allows(start_broker):
    def shop(*topics):
        return profile("shop", publish=ANYTHING, consume=["queue://q", *topics], create=CREATE_ALL)

    broker = start_broker(*shop("topic://amq.fanout", "topic://amq.topic"))
    management = Management(broker.connect("shop"))
    management.put_queue("q")
    management.bind("amq.fanout", "q")
    management.bind("amq.topic", "q", "#")
    broker.apply(*shop("topic://amq.topic"))
    eventually(lambda: len(broker.queue("q")["subscriptions"]) == 1, "a binding to go")
    for exchange in ("amq.fanout", "amq.topic"):
        management.connection.send(exchange, exchange)
    assert management.connection.take_all("q") == ["amq.topic"]


def test_a_profiles_limits_count_management_links_and_their_queues(login):
    limited = login("limited")
    with refused("amqp:resource-limit-exceeded", "maxLinks"):
        limited.connection.sender("/management")
    assert limited.put_queue("shop-first").status == 201
    reply = limited.put_queue("shop-second")
    assert (reply.status, "maxEndpoints" in reply.body) == (403, True), reply
    limited.delete_queue("shop-first")
    assert limited.put_queue("shop-second").status == 201
    limited.sender.close()
    limited.connection.sender("/management")


def test_a_namespaces_quota_bounds_its_queues_and_the_copies_of_its_dead_letters(broker, login):
    quotas = {"namespaces": {"small": {"maxQueues": 4, "maxBytes": 25_000}}}
    assert broker.http("PUT", "/api/v1/quotas", quotas).status in (200, 204)
    small, copies = login("admin@small"), ["a", "b", "c"]
    small.put_queue("work", dead_letter_exchange="amq.fanout")
    for name in copies:
        small.put_queue(name)
        small.bind("amq.fanout", name)
    reply = small.put_queue("fifth")
    assert (reply.status, "maxQueues" in reply.body) == (403, True), reply

    reject(small.connection, "work", "x" * 10_000, "small enough")
    assert [take(small.connection, name, 1) for name in copies] == [["small enough"]] * 3
