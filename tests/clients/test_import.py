"""`moorline import`: a broker that serves its output does what the RabbitMQ definitions meant."""

import json
from pathlib import Path

import pytest

from support.client import ConnectionEnded
from support.imported import ROUTES, publish, reached
from support.links import refused
from support.management import Management, exchange_address, queue_address
from support.manifest_commands import by_name, moorline, specs
from support.manifests import PASSWORD

DEFINITIONS = Path(__file__).parents[2] / "examples/from-rabbitmq/definitions.json"


@pytest.fixture(scope="module")
def imported(module_broker):
    metadata = {"name": "auditor-password"}
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"password": PASSWORD}}
    module_broker.apply(moorline("import", DEFINITIONS).stdout, secret)
    return module_broker


@pytest.fixture
def shop(imported, broker):
    return broker.connect("shop", password="change-me")


def run(**definitions):
    """The specs by name, and the remarks. The output has to be valid."""
    done = moorline("import", "-ojson", "-", stdin=json.dumps(definitions))
    moorline("validate", "-", stdin=done.stdout)
    return specs(done.stdout), [line.removeprefix("default: ") for line in done.stderr.splitlines()]


def assert_remarks(remarks, *starts):
    assert [remark[: len(start)] for remark, start in zip(remarks, starts, strict=True)] == list(starts)


def bind(source, destination, key="", kind="queue", **arguments):
    fields = {"routing_key": key, "destination_type": kind, "arguments": arguments}
    return {"source": source, "destination": destination, **fields}


@pytest.mark.parametrize(("exchange", "key", "headers", "queues"), ROUTES)
def test_a_message_reaches_the_queues_that_it_did(shop, exchange, key, headers, queues):
    assert publish(shop, exchange, key, headers) == ("accepted" if queues else "released")
    assert reached(shop) == queues


@pytest.mark.parametrize(("region", "target"), [("eu", "orders.dead"), ("us", "audit")])
def test_dead_letters_go_through_their_exchange_by_the_given_key_or_their_own(broker, shop, region, target):
    publish(shop, "events", f"order.{region}.new")
    shop.receiver(queue_address(f"orders.{region}")).receive().reject()
    broker.queue(target, messages=1)
    assert reached(shop) == [target]
    with refused("amqp:unauthorized-access", "internal"):
        shop.sender(exchange_address("failures", "orders"))


def test_an_argument_and_a_policy_both_hold(shop):
    assert [publish(shop, "events", "order.us") for _ in range(3)] == ["accepted", "accepted", "rejected"]
    assert reached(shop) == ["orders.us"]


def test_an_application_declares_as_before_and_binds_by_the_exchanges_type(shop):
    management = Management(shop)
    assert management.put_exchange("events", "topic").status == 204
    assert management.put_queue("orders.us", queue_type="quorum", max_length=2).status == 200
    assert management.bind("events", "orders.us", "order.us.#").status == 204
    assert management.put_queue("own", {"exclusive": True}).status == 201
    assert management.bind("mirror", "own", "a fanout ignores this").status == 204
    publish(shop, "mirror", "other")
    assert (shop.take_all("own"), reached(shop)) == (["hello"], ["audit"])


def test_users_have_the_rights_that_they_had_in_each_vhost(imported, broker):
    auditor = broker.connect("auditor")
    assert auditor.take_all("orders.dead") == auditor.take_all("audit") == []
    for attach, address in [(auditor.receiver, "orders.eu"), (auditor.sender, "audit"), (auditor.sender, "events")]:
        with refused("amqp:unauthorized-access"):
            attach(address)
    billing = broker.connect("shop@billing-eu", password="change-me")
    billing.send("invoices", "one")
    assert billing.take_all("invoices") == ["one"]
    with refused("amqp:unauthorized-access"):
        billing.sender("amq.topic")
    with pytest.raises(ConnectionEnded):
        broker.connect("auditor@billing-eu")


def test_the_example_lists_all_that_differs_and_validates():
    done = moorline("import", DEFINITIONS)
    assert moorline("validate", "-", stdin=done.stdout).stdout == "13 resources, no errors\n"
    assert_remarks(
        done.stderr.splitlines(),
        'default: binding of "events" to "mirror" by "#.refund" joins exchanges',
        'default: queue "history" is left out: the type "stream" has no equivalent',
        'default: policy "bounded" is folded into',
        'default: policy "orders" is folded into',
        'default: user "Auditor" may read only the names that "(dead|audit)$" matches now',
        'default: user "Auditor" needs the Secret auditor-password',
        'default: user "Auditor" logs in as auditor',
        'billing-eu: vhost "Billing/EU" becomes this namespace',
        'billing-eu: user "shop" logs in as shop@billing-eu',
        'default: user "Auditor" loses the tags ["monitoring"]',
    )
    moved = by_name(moorline("import", "-ojson", "-n", "shop", DEFINITIONS).stdout)
    assert (moved["audit"]["metadata"]["namespace"], moved["invoices"]["spec"]["priorities"]) == ("shop", True)


def test_the_strongest_policy_and_the_operators_combine_with_the_arguments():
    def policy(priority, definition, apply_to="all"):
        return {"name": "p", "pattern": "q", "priority": priority, "apply-to": apply_to, "definition": definition}

    strongest = {
        "message-ttl": 2000,
        "max-length": 5,
        "overflow": "reject-publish",
        "dead-letter-exchange": "amq.topic",
    }
    arguments = {"x-message-ttl": 1000, "x-max-length": 9, "x-overflow": "drop-head", "x-dead-letter-exchange": ""}
    found, _ = run(
        queues=[{"name": f"{kind}-queue", "type": kind, "arguments": arguments} for kind in ("classic", "quorum")],
        policies=[policy(0, {"max-length-bytes": 1}), policy(1, strongest), policy(2, {"max-length": 1}, "exchanges")],
        parameters=[
            {"component": "operator_policy", "name": "o", "value": policy(0, {"max-length": 3}, "quorum_queues")}
        ],
    )
    alike = {"messageTTL": "1s", "consumerTimeout": "30m", "deadLetter": {"exchange": "", "strategy": "AtMostOnce"}}
    assert found == {
        "classic-queue": alike | {"limits": {"maxMessages": 5, "overflow": "DropOldest"}},
        "quorum-queue": alike | {"limits": {"maxMessages": 3, "overflow": "Reject"}, "priorities": True},
    }


def test_whatever_has_no_equivalent_is_listed_and_costs_nothing_else():
    arguments = {"x-expires": 1, "x-max-length": 7, "x-message-ttl": 0, "x-queue-mode": "lazy"}
    found, remarks = run(
        exchanges=[
            {"name": "delayed", "type": "x-delayed-message"},
            {"name": "q", "type": "direct", "arguments": {"alternate-exchange": "other"}},
        ],
        queues=[
            {"name": "q", "arguments": arguments | {"x-overflow": "reject-publish-dlx"}},
            {"name": "brief", "auto_delete": True, "arguments": []},
            {"name": "queue://odd"},
        ],
        bindings=[
            bind("delayed", "q"),
            bind("amq.headers", "q", **{"x-match": "all-with-x"}),
            bind("q", "q", "k"),
            bind("q", "missing"),
        ],
        policies=[{"name": "odd", "pattern": "a(?=b)", "definition": {}}],
        parameters=[{"component": "shovel", "name": "s", "value": {"src-uri": "amqp://user:hidden@host"}}],
        users=[{"name": "idle", "limits": {"max-channels": 1}}],
        global_parameters=[{"name": "mqtt_port_to_vhost_mapping"}, {"name": "cluster_name"}],
        novelties=[1],
    )
    assert_remarks(
        remarks,
        'policy "odd" is left out',
        'exchange "delayed" is left out',
        'exchange "q" shares its name with a queue, so clients must call it "q-exchange"',
        'exchange "q" loses alternate-exchange',
        'binding of "delayed" to "q" by "" is left out',
        'binding of "amq.headers" to "q" by "" is left out: x-match must be all or any',
        'queue "q" has reject-publish-dlx',
        'queue "q" loses x-expires',
        'queue "q" loses x-message-ttl',
        'queue "q" loses x-queue-mode',
        'queue "brief" is left out',
        'queue "queue://odd" is left out',
        'queue "missing" is not defined',
        'shovel "s" has no equivalent',
        'user "idle" is left out',
        'user "idle" loses max-channels',
        'global parameter "mqtt_port_to_vhost_mapping"',
        'section "novelties" is not read',
    )
    assert "hidden" not in str(remarks)
    assert found["q"]["limits"] == {"maxMessages": 7, "overflow": "Reject"}
    assert found["q"]["subscriptions"] == [{"topic": "q", "subjects": ["k"]}]
    assert found["q-exchange"] == {"topic": "q", "exchange": {"type": "Direct"}}


def test_chains_of_exchanges_are_followed_round_circles_as_far_as_filters_can_say():
    kinds = {"a": "direct", "b": "topic", "c": "topic"}
    joins = [("a", "b", "x.1"), ("b", "a", "#"), ("c", "b", "*.2")]
    found, remarks = run(
        exchanges=[{"name": name, "type": kind} for name, kind in kinds.items()],
        queues=[{"name": "q"}],
        bindings=[bind("b", "q", "x.*"), *(bind(*join, kind="exchange") for join in joins)],
    )
    both = {"subjects": ["x.1"], "subjectPatterns": ["x.*"]}
    assert found["q"]["subscriptions"] == [
        {"topic": "b", "subjectPatterns": ["x.*"]},
        {"topic": "a", **both},
        {"topic": "b", **both},
    ]
    assert remarks[-1].startswith('queue "q" loses what comes from "c" through "b"')


def test_rights_never_grow():
    found, remarks = run(
        exchanges=[{"name": name, "type": "topic"} for name in ("app.open", "app.keyed")],
        users=[{"name": "app", "password_hash": "c2FsdGhhc2g=", "limits": {"max-connections": 9}}],
        permissions=[{"user": "app", "configure": "^app", "write": "^app\\.", "read": "^(jobs|app\\..*)$"}],
        topic_permissions=[{"user": "app", "exchange": "app.keyed", "write": "^mine", "read": ".*"}],
    )
    assert found["app"] == {
        "authentication": {"passwordSecretRef": {"name": "app-password"}},
        "publish": ["topic://app.open"],
        "consume": ["queue://jobs", "queue://app.*", "topic://jobs", "topic://app.*"],
        "limits": {"maxConnections": 9},
    }
    starts = ['may not write the exchange "app.keyed"', "may create nothing", "needs the Secret app-password"]
    assert_remarks(remarks, *(f'user "app" {start}' for start in starts))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_file_may_come_from_windows(tmp_path, encoding):
    (tmp_path / "d.json").write_text(DEFINITIONS.read_text(), encoding=encoding, newline="\r\n")
    assert moorline("import", tmp_path / "d.json").stdout == moorline("import", DEFINITIONS).stdout


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "EOF"),
        ('{"kind": "Queue"}', "no vhosts"),
        ('{"queues": [\n{}]}', "missing field `name` at line 2"),
        (json.dumps({"bindings": [bind("amq.topic", "q", kind="Queue")]}), "expected `queue` or `exchange` at line 1"),
    ],
)
def test_another_kind_of_file_is_refused_with_the_cause(text, cause):
    done = moorline("import", "-", stdin=text, status=1)
    assert done.stdout == ""
    assert "is not a RabbitMQ definitions file" in done.stderr
    assert cause in done.stderr
