"""Bindings between exchanges, alternates, weights and `x-cc`, as docs/exchanges.md has them."""

import json
from collections import Counter
from itertools import pairwise

import pytest
from proton import Message, symbol

from support import exchanges
from support.cli import NOT_FOUND, Cli
from support.exchanges import collect, publish
from support.links import refused
from support.management import Management, exchange_address, queue_address
from support.manifest_commands import export, moorline
from support.manifests import CREATE_ALL, profile, queue, topic
from support.segments import at, run
from support.transactions import begin
from support.versions import held

ARGS = ["--rabbitmq-compat"]


@pytest.fixture
def management(client):
    return Management(client)


@pytest.fixture
def routed(start_broker):
    broker = start_broker(*exchanges.MANIFESTS)
    exchanges.declare(broker.connect())
    return broker


def make(management, name, kind="fanout", key="", **arguments):
    """An exchange, and a queue of the same name that is bound to it."""
    assert management.put_exchange(name, kind, arguments=arguments).status == 204
    assert management.put_queue(name).status == 201
    assert management.bind(name, name, key).status == 204
    return name


def test_a_cycle_ends_and_a_queue_gets_one_copy_that_names_the_first_exchange(client, management, name):
    a, b, c = names = [make(management, f"{name}-{letter}") for letter in "abc"]
    for source, destination in [(a, b), (a, c), (b, c), (c, a), (a, a)]:
        assert management.bind_exchange(source, destination).status == 204
    management.bind(b, a)
    client.send(exchange_address(b, "key"), "once")
    annotations = client.receiver(queue_address(c), distribution="copy").receive().message.annotations
    assert (annotations["x-exchange"], annotations["x-routing-key"]) == (b, "key")
    assert collect(client, names) == names


def test_a_binding_between_exchanges_is_listed_and_deleted_and_goes_with_either_end(client, management, name):
    source, destination = make(management, f"{name}-s", "topic", "none"), make(management, f"{name}-d")
    path, address = f"/bindings?src={source}&dste={destination}&key=a.*", exchange_address(source, "a.b")
    management.bind_exchange(source, destination, "a.*")
    (listed,) = management.request("GET", path).body
    assert (listed["destination_exchange"], publish(client, address)) == (destination, "accepted")
    assert management.request("DELETE", listed["location"]).status == 204
    assert publish(client, address) == "released"
    management.bind_exchange(source, destination, "a.*")
    management.delete_exchange(source)
    management.put_exchange(source, "topic")
    assert (management.request("GET", path).body, publish(client, address)) == ([], "released")


def test_a_long_chain_keeps_its_publishers_order_in_a_transaction_too(client, management, name):
    chain = [f"{name}-{number}" for number in range(200)] + [make(management, name)]
    for source, destination in reversed(list(pairwise(chain))):
        management.put_exchange(source, "fanout")
        assert management.bind_exchange(source, destination).status == 204
    sender, transaction = client.sender(exchange_address(chain[0])), begin(client)
    sender.send(*range(50))
    transaction.send(sender, *range(50, 60))
    transaction.commit()
    assert client.take_all(name) == list(range(60))


def test_alternates_chain_until_one_comes_round_again(broker, client, management, name):
    a, b = f"{name}-a", f"{name}-b"
    for own, other in [(a, b), (b, a)]:
        make(management, own, "direct", own, **{"alternate-exchange": other})
    listener, counted = client.receiver(f"topic://{a}"), broker.metric("moorline_messages_to_alternates_total")
    assert [(publish(client, exchange_address(a, key)), collect(client, [a, b])) for key in (a, b)] == [
        ("accepted", [a]),
        ("accepted", [b]),
    ]
    assert broker.metric("moorline_messages_to_alternates_total") == counted + 1
    assert len(listener.take_all()) == 2
    listener.close()
    assert publish(client, exchange_address(a, "neither")) == "released"
    assert management.put_exchange(a, "direct", arguments={"alternate-exchange": "other"}).status == 409


def test_a_dead_letter_goes_through_bindings_and_alternates(client, management, name):
    last = make(management, f"{name}-last")
    management.put_exchange(f"{name}-second", arguments={"alternate-exchange": last})
    management.put_exchange(f"{name}-first", "fanout")
    management.bind_exchange(f"{name}-first", f"{name}-second")
    management.put_queue(name, dead_letter_exchange=f"{name}-first", message_ttl=0)
    client.send(name, "dead")
    assert client.receiver(last).take(1) == ["dead"]


def test_extra_keys_reach_each_queue_once(client, management, name):
    a, b, c = names = [make(management, f"{name}-{letter}") for letter in "abc"]
    for queue_name in names:
        management.bind("amq.direct", queue_name, queue_name)
    for address in (exchange_address("amq.direct", a), queue_address(a)):
        assert publish(client, address, b, b, a, "missing") == "accepted"
        assert collect(client, names) == [a, b]
    for bad in (c, [1], [c] * 1025):
        sent = client.sender(queue_address(a)).post(Message("bad", annotations={symbol("x-cc"): bad}))
        assert (sent.error.name, "x-cc" in sent.error.description) == ("amqp:invalid-field", True)
    assert collect(client, names) == []


@pytest.mark.parametrize(("match", "reached"), [("all", 2), ("any", 2), ("all-with-x", 1), ("any-with-x", 3)])
def test_only_the_with_x_matches_count_headers_that_start_with_x(client, management, name, match, reached):
    management.put_queue(name)
    assert management.bind("amq.headers", name, arguments={"x-match": match, "x-a": name, "b": name}).status == 204
    for keys in (["x-a"], ["b"], ["x-a", "b"], []):
        publish(client, exchange_address("amq.headers"), **dict.fromkeys(keys, name))
    assert len(client.take_all(name)) == reached


def test_keys_are_shared_by_weight_and_move_only_to_a_queue_that_joins(client, management):
    def homes(queues):
        sender = client.sender()
        sender.send(*(Message(key, address=exchange_address("hash", str(key))) for key in range(400)))
        found = [(key, name) for name in queues for key in client.take_all(name)]
        assert len(found) == 400
        return dict(found)

    management.put_exchange("hash", "x-consistent-hash")
    for name in ("one", "three", "new"):
        management.put_queue(name)
    assert [management.bind("hash", "one", key).status for key in ("0", "many", "1")] == [400, 400, 204]
    management.bind("hash", "three", "3")
    before = homes(["one", "three"])
    assert 70 < Counter(before.values())["one"] < 130
    management.bind("hash", "new", "1")
    assert {home for key, home in homes(["one", "three", "new"]).items() if home != before[key]} == {"new"}
    with refused("amqp:invalid-field", "bind a queue"):
        client.receiver(exchange_address("hash", "1"))


def test_no_key_is_the_empty_key_only_for_rabbitmqs_clients(client, start_broker, name):
    for connection, outcome in [(client, "accepted"), (start_broker().connect(), "released")]:
        make(Management(connection), name, "direct")
        assert connection.sender(exchange_address(name)).post(Message(subject="OrderCreated")).outcome == outcome


def test_a_sender_is_detached_once_its_exchange_is_deleted(client, management, name):
    sender = client.sender(exchange_address(make(management, name)))
    sender.send("routed")
    management.delete_exchange(name)
    assert sender.post("too late").outcome == "released"
    assert sender.await_detach().condition == "amqp:not-found"
    assert client.take_all(name) == ["routed"]


def test_a_client_passes_on_only_what_it_may_read_to_where_it_may_write(start_broker):
    def manifests(*publish_to):
        rights = {"publish": ["topic://own", *publish_to], "consume": ["topic://own", "topic://readable"]}
        declared = [topic(name, exchange={"type": "Fanout"}) for name in ("readable", "writable")]
        return [*profile("app", **rights, create=CREATE_ALL), *declared, queue("q", subscriptions=subscriptions)]

    subscriptions, alternate = [{"topic": "writable"}], "alternate-exchange"
    broker = start_broker(*manifests("topic://writable"))
    client = broker.connect("app")
    management = Management(client)
    assert management.put_exchange("own", arguments={alternate: "readable"}).status == 403
    assert management.put_exchange("own", arguments={alternate: "writable"}).status == 204
    assert "`publish`" in management.bind_exchange("own", "unknown").body
    refusals = [("writable", "own"), ("own", "readable"), ("own", "writable")]
    assert [management.bind_exchange(*pair).status for pair in refusals] == [403] * 3
    assert management.bind_exchange("readable", "own").status == 204
    assert publish(client, exchange_address("own")) == "accepted"
    broker.apply(*manifests())
    assert publish(client, exchange_address("own")) == "released"
    broker.queue("q", messages=1)


def test_extra_keys_need_the_right_to_each_queue(start_broker):
    broker = start_broker(*profile("app", publish=["queue://mine"]), queue("mine"), queue("theirs"))
    assert publish(broker.connect("app"), queue_address("mine"), "theirs") == "rejected"
    assert [it["messages"] for it in broker.queues()] == [0, 0]


def test_a_missing_alternate_is_named(start_broker):
    broker = start_broker(exchanges.MANIFESTS[0])
    (listed,) = broker.get("/api/v1/resources")["resources"]
    assert listed["lacks"] == [{"alternate": "unrouted"}]
    assert 'alternate "unrouted"' in Cli(broker)("explain", "events", "body", exits=NOT_FOUND).text
    assert 'alternate is "unrouted"' in moorline("validate", broker.manifest_dir).stderr


def test_an_export_gives_a_client_no_way_around_its_rights(start_broker):
    rights = {"publish": ["topic://own*", "queue://own*"], "consume": ["topic://own*"], "create": CREATE_ALL}
    broker = start_broker(*profile("app", **rights))
    management = Management(broker.connect("app"))
    for name, target in [("own-any", ""), ("own-named", "own-any")]:
        assert management.put_exchange(name, arguments={"alternate-exchange": target}).status == 204
        assert management.put_queue(name, dead_letter_exchange=target).status == 201
    done = export(broker, "-ojson")
    assert [item["metadata"]["name"] for item in json.loads(done.stdout)["items"]] == ["own-named"] * 2 + ["app"]
    assert done.stderr.count("may not publish") == 2


def test_explain_and_describe_show_the_way(routed):
    cli = Cli(routed)
    explained = cli.json("explain", exchange_address("events", "refund.us"), "body")
    assert [it["name"] for it in explained["reached"]] == ["spare"]
    hops = [(it["from"], it["to"], it["alternate"]) for it in explained["passedOn"]]
    assert hops == [("events", "refunds", False), ("refunds", "spare", True)]
    described = cli("describe", "topic", "orders").text
    assert all(words in described for words in ("ConsistentHash of customer", "order.#", "weight 3")), described


def test_the_console_draws_the_way(routed, open_console):
    from playwright.sync_api import expect

    arrows = open_console(routed).visit("/topology").main.locator(".arrow title")
    for arrow in ("events → refunds", "events → unrouted", "orders → big-orders"):
        expect(arrows.filter(has_text=arrow)).to_have_count(1)


def test_an_export_routes_alike_on_another_broker(routed, start_broker):
    exchanges.check(start_broker(export(routed).stdout).connect())


def test_a_backup_routes_alike_on_another_broker(routed, start_broker, tmp_path):
    target = start_broker()
    run("backup", tmp_path / "backup", *at(routed))
    run("restore", tmp_path / "backup", *at(target))
    exchanges.check(target.connect())

    other = start_broker()
    Management(other.connect()).put_exchange("refunds", "direct")
    assert "default/refunds differs" in Cli(other)("restore", tmp_path / "backup").text


def test_every_pod_routes_alike_and_after_the_coordinator_has_died(make_cluster):
    cluster = make_cluster(*exchanges.MANIFESTS).start()
    coordinator = cluster.coordinator()
    first, second = cluster.others(coordinator)
    exchanges.declare(first.connect())
    exchanges.check(second.connect())
    coordinator.kill()
    cluster.coordinator(first)
    exchanges.check(first.connect())


def test_what_the_last_release_cannot_store_waits_for_the_cluster_version(make_broker):
    broker = make_broker(queue("declared"))
    broker.program = held()
    management = Management(broker.start().connect())
    replies = [
        management.put_exchange("hash", "x-consistent-hash"),
        management.put_exchange("other", arguments={"alternate-exchange": "amq.fanout"}),
        management.put_exchange("declared"),
        management.bind_exchange("amq.topic", "amq.fanout"),
        management.put_queue("q", message_ttl=0),
        management.put_queue("q", max_length=0),
        management.put_queue("q", overflow="reject-publish-dlx"),
    ]
    assert [(reply.status, "finish the upgrade" in reply.body) for reply in replies] == [(400, True)] * len(replies)
