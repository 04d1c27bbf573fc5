"""RabbitMQ's management link, request by request."""

import proton
import pytest
from proton import Message

from support.dead_letters import reject
from support.links import refused
from support.management import Management, exchange_address, queue_address
from support.manifests import queue, topic
from support.waiting import eventually

MANIFESTS = [queue("declared", limits={"maxMessages": 10}), topic("news", topic="feeds/news")]


@pytest.fixture
def management(client):
    return Management(client)


def test_open_offers_link_pairs_and_attach_echoes_paired(client):
    assert "LINK_PAIR_V1_0" in list(client.engine.remote_offered_capabilities)
    assert client.engine.remote_properties["product"] == "Moorline"
    client.tap.amend_next_attach(properties={proton.symbol("paired"): True})
    link = client.session.sender("pair")
    link.target.address = "/management"
    link.open()
    client.wait(lambda: link.credit, "credit")
    assert client.frames[-2]["properties"] == {"paired": True}


def test_a_queue_is_put_shown_purged_and_deleted(broker, client, management, name):
    name = f"{name}/eu west"
    arguments = {"queue_type": "quorum", "max_length": 10}
    assert management.get_queue(name).status == 404
    assert [management.put_queue(name, **arguments).status for _ in range(2)] == [201, 200]
    client.send(queue_address(name), 1, 2, 3)
    client.receiver(queue_address(name)).receive()
    broker.queue(name, unacknowledged=1)

    info = management.get_queue(name).body
    assert list(info.pop("replicas")) == [info.pop("leader")] == ["moorline-0"]
    assert info == {
        "name": name,
        "vhost": "default",
        "type": "quorum",
        "durable": True,
        "auto_delete": False,
        "exclusive": False,
        "arguments": {"x-queue-type": "quorum", "x-max-length": 10},
        "message_count": 2,
        "consumer_count": 1,
    }
    assert (type(info["message_count"]), type(info["consumer_count"])) == (proton.ulong, proton.uint)
    assert management.purge_queue(name).body == {"message_count": 2}
    client.send(queue_address(name), 4)
    assert [management.delete_queue(name).body["message_count"] for _ in range(2)] == [1, 0]
    assert (management.get_queue(name).status, management.purge_queue(name).status) == (404, 404)


@pytest.mark.parametrize(
    ("properties", "arguments", "saying"),
    [
        ({}, {"max_length": 6}, "arguments"),
        ({}, {}, "arguments"),
        ({}, {"max_length": 5, "queue_type": "quorum"}, "x-queue-type"),
        ({}, {"max_length": 5, "expires": 60_000}, "x-expires"),
        ({"auto_delete": True}, {"max_length": 5}, "auto_delete"),
        ({"durable": False}, {"max_length": 5}, "durable"),
    ],
)
def test_putting_a_queue_that_differs_is_a_conflict(management, name, properties, arguments, saying):
    management.put_queue(name, max_length=5)
    reply = management.put_queue(name, properties, **arguments)
    assert (reply.status, saying in reply.body) == (409, True), reply


@pytest.mark.parametrize(
    ("arguments", "status", "saying"),
    [
        ({"queue_type": "delayed"}, 409, "classic, quorum, stream"),
        ({"queue_type": "other"}, 409, "x-queue-type"),
        ({"max_length": "5"}, 409, "x-max-length"),
        ({"message_ttl": -1}, 409, "x-message-ttl"),
        ({"message_ttl": 2**62}, 409, "messageTTL"),
        ({"overflow": "drop-tail"}, 409, "drop-head, reject-publish, reject-publish-dlx"),
        ({"delayed_retry_type": "all", "delayed_retry_min": 0}, 409, "x-delayed-retry-min"),
        ({"max_age": "1D"}, 409, "x-max-age"),
        ({"dead_letter_routing_key": "key"}, 409, "x-dead-letter-exchange"),
        ({"padding": "x" * 5000}, 403, "4096 bytes"),
    ],
)
def test_a_bad_argument_is_named(management, arguments, status, saying):
    reply = management.put_queue("refused", **arguments)
    assert (reply.status, saying in reply.body) == (status, True), reply
    assert management.get_queue("refused").status == 404


def test_an_unknown_argument_is_logged(broker, management, name):
    assert management.put_queue(name, queue_leader_locator="balanced").status == 201
    assert "x-queue-leader-locator" in broker.log()


def test_a_retry_type_without_a_delay_is_logged(broker, management, name):
    assert management.put_queue(name, delayed_retry_type="all").status == 201
    assert "x-delayed-retry-type" in broker.log()


@pytest.mark.parametrize(
    ("method", "path", "body", "status"),
    [
        (None, "/queues/q", None, 400),
        ("GET", None, None, 400),
        ("GET", "/nothing", None, 400),
        ("GET", "/queues/%FF", None, 400),
        ("GET", "/queues/" + "q" * 256, None, 400),
        ("PATCH", "/queues/q", None, 405),
        ("PUT", "/queues/q", "text", 400),
        ("PUT", "/queues/q", {1: 2}, 400),
        ("PUT", "/queues/q", {"arguments": []}, 400),
        ("PUT", "/queues/q", {"exclusive": True, "arguments": {"x-queue-type": "quorum"}}, 400),
        ("PUT", "/queues/%23P2P%2FQTMP%2Fq", {}, 400),
        ("PUT", "/queues/amq.q", {}, 403),
        ("PUT", "/queues/%23DEAD_MSG_QUEUE", {}, 403),
        ("PUT", "/queues/news", {}, 409),
        ("PUT", "/exchanges/x", {"type": "x-delayed-message"}, 400),
        ("PUT", "/exchanges/x", {"arguments": {"alternate-exchange": 1}}, 400),
        ("PUT", "/exchanges/amq.x", {}, 403),
        ("PUT", "/exchanges/amq.topic", {"type": "fanout"}, 409),
        ("DELETE", "/exchanges/amq.topic", None, 403),
        ("DELETE", "/exchanges/", None, 403),
        ("POST", "/bindings", {"source": "amq.topic"}, 400),
        ("POST", "/bindings", {"source": "amq.topic", "destination_exchange": "missing"}, 404),
        ("POST", "/bindings", {"source": "amq.topic", "destination_queue": "missing"}, 404),
        ("POST", "/bindings", {"source": "missing", "destination_queue": "declared"}, 404),
    ],
)
def test_a_bad_request_is_explained_and_the_link_goes_on(management, method, path, body, status):
    reply = management.request(method, path, body)
    assert (reply.status, type(reply.body)) == (status, str), reply
    assert management.get_queue("declared").status == 200


def test_declared_resources_are_read_only(management):
    assert management.put_queue("declared", queue_type="quorum", max_length=10).status == 200
    assert management.put_queue("declared", max_length=11).status == 409
    assert management.put_exchange("news", "topic").status == 204
    replies = [
        management.delete_queue("declared"),
        management.bind("amq.topic", "declared"),
        management.delete_exchange("news"),
    ]
    assert [(reply.status, "resource declares" in reply.body) for reply in replies] == [(403, True)] * 3


@pytest.mark.parametrize(
    ("kind", "key", "arguments", "reaching"),
    [
        ("direct", "a.b", None, ["a.b"]),
        ("direct", "", None, [None]),
        ("fanout", "ignored", None, ["a.b", "a.c", "b", None]),
        ("topic", "a.*", None, ["a.b", "a.c"]),
        ("topic", "#", None, ["a.b", "a.c", "b", None]),
        ("headers", "", {"x-match": "all", "key": "b", "kind": "test"}, ["b"]),
        ("headers", "", {"x-match": "any", "key": "a.c", "other": 1}, ["a.c"]),
    ],
)
def test_an_exchanges_type_says_how_a_binding_is_read(client, management, name, kind, key, arguments, reaching):
    management.put_queue(name)
    assert management.put_exchange(f"{name}-x", kind).status == 204
    assert [management.bind(f"{name}-x", name, key, arguments).status for _ in range(2)] == [204, 204]
    sender = client.sender()
    for sent in ["a.b", "a.c", "b", None]:
        message = Message([sent], address=exchange_address(f"{name}-x", sent), properties={"key": sent, "kind": "test"})
        assert sender.post(message).outcome == ("accepted" if sent in reaching else "released")
    assert client.take_all(name) == [[sent] for sent in reaching]


def test_a_message_says_which_exchange_and_key_it_came_by(client, management, name):
    management.put_queue(name)
    management.bind("news", name, "eu.#")
    client.send(exchange_address("news", "eu.west"), Message("by key", annotations={proton.symbol("x-own"): 1}))
    client.send(exchange_address("news"), Message("by subject", subject="eu.east"))
    assert [delivery.message.annotations for delivery in client.receiver(name).drain()] == [
        {"x-own": 1, "x-exchange": "news", "x-routing-key": "eu.west"},
        {"x-exchange": "news", "x-routing-key": "eu.east"},
    ]


def test_a_binding_is_listed_and_deleted_at_its_location(client, management, name):
    management.put_queue(name)
    for size in (1, 2):
        management.bind("amq.match", name, "a;b c", {"size": size})
    first, second = management.bindings("amq.match", name, "a;b c")
    assert [management.request("DELETE", first["location"]).status for _ in range(2)] == [204, 204]
    assert management.bindings("amq.match", name, "a;b c") == [second]
    client.send("amq.match", *(Message(size, properties={"size": size}) for size in (1, 2)))
    assert client.take_all(name) == [2]


def test_deleting_an_exchange_deletes_its_bindings(client, management, name):
    management.put_queue(name)
    management.put_exchange(f"{name}-x", "fanout")
    management.bind(f"{name}-x", name)
    assert [management.delete_exchange(f"{name}-x").status for _ in range(2)] == [204, 204]
    management.put_exchange(f"{name}-x", "fanout")
    assert client.sender(exchange_address(f"{name}-x")).post("lost").outcome == "released"


def test_an_auto_delete_exchange_ends_with_its_last_binding(client, management, name):
    management.put_exchange(name, "fanout", auto_delete=True)
    for bound in ("a", "b"):
        management.put_queue(name + bound)
        management.bind(name, name + bound)
    management.delete_queue(name + "a")
    client.send(exchange_address(name), "still there")
    management.request("DELETE", management.bindings(name, name + "b")[0]["location"])
    with refused("amqp:not-found"):
        client.sender(exchange_address(name))


def test_no_client_publishes_to_an_internal_exchange(client, management, name):
    management.put_exchange(name, internal=True)
    for address in (exchange_address(name), name):
        with refused("amqp:unauthorized-access", "internal"):
            client.sender(address)


def test_an_exclusive_queue_is_its_connections_and_ends_with_it(broker, client, management):
    name = management.put_queue("", {"exclusive": True}).body["name"]
    assert name.startswith("amq.gen-")
    other = Management(broker.connect())
    other.connection.send(queue_address(name), "reply")
    with refused("amqp:resource-locked"):
        other.connection.receiver(name)
    replies = [other.put_queue(name), other.purge_queue(name), other.delete_queue(name), other.bind("amq.topic", name)]
    assert [reply.status for reply in replies] == [400] * 4

    assert client.take_all(name) == ["reply"]
    assert management.get_queue(name).body["exclusive"]
    client.drop()
    broker.await_gone(name)


def test_an_auto_delete_queue_ends_with_its_last_consumer(client, management, name):
    management.put_queue(name, {"auto_delete": True})
    client.send(name, "a publisher does not count")
    first, second = client.receiver(name), client.receiver(name)
    first.close()
    assert management.get_queue(name).status == 200
    second.close()
    eventually(lambda: management.get_queue(name).status == 404, "the queue to end")


def test_a_queue_expires_only_while_it_has_no_consumer(broker, client, management, name):
    management.put_queue(name, expires=1000)
    receiver = client.receiver(name)
    management.put_queue(f"{name}-unused", expires=1001)
    broker.await_gone(f"{name}-unused")
    assert management.get_queue(name).status == 200
    receiver.close()
    broker.await_gone(name)


def test_a_full_queue_drops_its_head_unless_told_to_reject(client, management, name):
    management.put_queue(name, max_length=2)
    client.send(name, 1, 2, 3)
    assert client.take_all(name) == [2, 3]
    management.put_queue(f"{name}-r", max_length_bytes=100, overflow="reject-publish")
    sender = client.sender(f"{name}-r")
    assert [sender.post("x" * 60).outcome for _ in range(2)] == ["accepted", "rejected"]


@pytest.mark.parametrize(("single", "second_gets"), [(False, [1]), (True, [])])
def test_consumers_compete_unless_one_is_to_be_active(client, management, name, single, second_gets):
    management.put_queue(name, single_active_consumer=single)
    client.receiver(name)
    client.send(name, 1)
    assert client.take_all(name) == second_gets


def test_requests_wait_for_credit_to_reply_and_only_so_many_are_taken(client, management):
    management.sender.wait(lambda: management.sender.link.credit, "credit")
    ids = [management.post("GET", "/queues/declared") for _ in range(20)]
    client.sender("declared")
    assert management.sender.link.queued == 12
    assert [management.reply_to(request_id).status for request_id in ids] == [200] * 20


def test_a_request_needs_a_link_for_its_reply(client):
    sender = client.sender("/management")
    sender.post(Message(subject="GET", address="/queues/declared"))
    assert sender.await_detach().condition == "amqp:precondition-failed"


def test_requests_and_links_are_bounded(client, management):
    management.post("PUT", "/queues/q", {"padding": "x" * 40_000})
    assert management.sender.await_detach().condition == "amqp:link:message-size-exceeded"
    for _ in range(15):
        client.receiver("/management")
    with refused("amqp:resource-limit-exceeded", "16"):
        client.receiver("/management")


@pytest.mark.parametrize("request_for", [Management.purge_queue, Management.delete_queue])
def test_a_queues_dead_letters_have_arrived_when_its_purge_or_delete_is_answered(client, management, name, request_for):
    management.put_queue(f"{name}-dead")
    management.put_queue(name, dead_letter_exchange="", dead_letter_routing_key=f"{name}-dead")
    reject(client, name, *range(300))
    assert request_for(management, name).body == {"message_count": 0}
    assert management.get_queue(f"{name}-dead").body["message_count"] == 300
