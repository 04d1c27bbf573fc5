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
    assert moorline("validate", "-", stdin=done.stdout).stdout == "14 resources, no errors\n"
    assert_remarks(
        done.stderr.splitlines(),
        'default: policy "bounded" is folded into',
        'default: policy "orders" is folded into',
        'default: user "Auditor" may read only the names that "(dead|audit)$" matches now',
        'default: user "Auditor" needs the Secret auditor-password',
        'default: user "Auditor" logs in as auditor',
        'billing-eu: vhost "Billing/EU" becomes this namespace',
        'billing-eu: vhost "Billing/EU" loses its default queue type',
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
    found, remarks = run(
        queues=[{"name": f"{kind}-queue", "type": kind, "arguments": arguments} for kind in ("classic", "quorum")],
        policies=[policy(0, {"max-length-bytes": 1}), policy(1, strongest), policy(2, {"max-length": 1}, "exchanges")],
        parameters=[
            {"component": "operator_policy", "name": "o", "value": policy(0, {"max-length": 3}, "quorum_queues")}
        ],
    )
    alike = {"messageTTL": "1s", "deadLetter": {"exchange": "", "strategy": "AtMostOnce"}}
    classic, quorum = {"deliveryLimit": -1, "countsOnlyReady": True}, {"consumerTimeout": "30m", "priorities": True}
    assert found == {
        "classic-queue": alike | classic | {"limits": {"maxMessages": 5, "overflow": "DropOldest"}},
        "quorum-queue": alike | quorum | {"limits": {"maxMessages": 3, "overflow": "Reject"}},
    }
    assert remarks[0].startswith('queue "classic-queue" has a policy\'s x-max-length in place of its own')


def test_whatever_has_no_equivalent_is_listed_and_costs_nothing_else():
    arguments = {"x-expires": 1, "x-max-length": 7, "x-message-ttl": 0, "x-queue-mode": "lazy"}
    found, remarks = run(
        exchanges=[
            {"name": "sharded", "type": "x-modulus-hash"},
            {"name": "q", "type": "direct", "arguments": {"alternate-exchange": "other", "odd": 1}},
        ],
        queues=[
            {"name": "q", "arguments": arguments | {"x-overflow": "reject-publish-dlx"}},
            {"name": "brief", "auto_delete": True, "arguments": []},
            {"name": "queue://odd"},
        ],
        bindings=[
            bind("sharded", "q"),
            bind("amq.headers", "q", **{"x-match": "most"}),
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
        'exchange "sharded" is left out',
        'exchange "q" loses odd',
        'binding of "sharded" to "q" by "" is left out',
        'binding of "amq.headers" to "q" by "" is left out: x-match must be',
        'exchange "q" has the alternate "other", which is not imported',
        'queue "q" loses x-expires',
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
    assert found["q"]["limits"] == {"maxMessages": 7, "overflow": "RejectAndDeadLetter"}
    assert (found["q"]["messageTTL"], found["q"]["subscriptions"]) == ("0s", [{"topic": "q", "subjects": ["k"]}])


def test_a_stream_keeps_its_retention_members_and_bindings_and_a_policy_beats_its_arguments():
    own = {"x-max-age": "1M", "x-max-length-bytes": 1000, "x-initial-cluster-size": 5}
    odd = {"x-max-age": "soon", "x-max-length-bytes": 1024, "x-stream-max-segment-size-bytes": 9}
    retention = {"max-age": "36h", "max-length-bytes": 5_000_000}
    found, remarks = run(
        queues=[
            {"name": "own", "arguments": {"x-queue-type": "stream"} | own},
            {"name": "ruled", "type": "stream", "arguments": {"x-max-length-bytes": 1}},
            {"name": "odd", "type": "stream", "arguments": odd},
        ],
        bindings=[bind("amq.topic", "own", "a.#")],
        policies=[
            {"name": "kept", "pattern": "ruled", "apply-to": "streams", "definition": retention},
            {"name": "counted", "pattern": "", "priority": 9, "definition": {"max-length": 1, "max-length-bytes": 1}},
        ],
    )
    bound = [{"topic": "amq.topic", "subjectPatterns": ["a.#"]}]
    assert found == {
        "own": {"retention": {"maxAge": "30d", "maxBytes": "1k"}, "initialMemberCount": 5, "subscriptions": bound},
        "ruled": {"retention": {"maxAge": "36h", "maxBytes": "5M"}},
        "odd": {"retention": {"maxBytes": "1Ki"}},
    }
    assert_remarks(
        remarks,
        'queue "ruled" has a policy\'s x-max-length-bytes in place of its own',
        'queue "odd" loses x-max-age: `x-max-age` must be',
        'queue "odd" loses x-stream-max-segment-size-bytes',
        'policy "kept" is folded',
        'policy "counted" is left out: as in RabbitMQ, it passes over queues whose type does not support max-length',
    )


def test_bindings_between_exchanges_alternates_and_weights_are_kept():
    alternate = {"name": "p", "pattern": "^a$", "apply-to": "exchanges", "definition": {"alternate-exchange": "b"}}
    hashing = {"name": "b", "type": "x-consistent-hash", "arguments": {"hash-property": "message_id"}}
    found, _ = run(
        exchanges=[{"name": "a", "type": "topic"}, hashing],
        queues=[{"name": "q"}],
        bindings=[bind("b", "q", "3"), bind("a", "b", "x.*", kind="exchange"), bind("b", "a", "1", kind="exchange")],
        policies=[alternate],
    )
    assert [found[name]["subscriptions"] for name in "abq"] == [
        [{"topic": "b", "weight": 1}],
        [{"topic": "a", "subjectPatterns": ["x.*"]}],
        [{"topic": "b", "weight": 3}],
    ]
    assert found["a"]["exchange"] == {"type": "Topic", "alternate": "b"}
    assert found["b"]["exchange"] == {"type": "ConsistentHash", "hashProperty": "MessageId"}


@pytest.mark.parametrize(
    ("kind", "key", "value"),
    [("quorum", "queue-mode", "lazy"), ("quorum", "ha-mode", "all"), ("classic", "delivery-limit", 3)],
)
def test_a_policy_with_a_key_that_the_type_lacks_is_passed_over_for_the_next(kind, key, value):
    definitions = {"skipped": {key: value, "message-ttl": 1000}, "used": {"dead-letter-exchange": "amq.fanout"}}
    policies = [{"name": name, "pattern": "", "definition": it} for name, it in definitions.items()]
    found, remarks = run(queues=[{"name": "q", "type": kind}], policies=[policies[0] | {"priority": 9}, policies[1]])
    assert (found["q"].get("messageTTL"), found["q"]["deadLetter"]["exchange"]) == (None, "amq.fanout")
    assert_remarks(remarks, 'policy "skipped" is left out', 'policy "used" is folded')
    assert remarks[0].endswith(key)


def test_a_tie_goes_to_the_first_in_the_file_and_is_listed_even_if_the_loser_wins_elsewhere():
    tied = [("z", "q", 1), ("a", "", 2)]
    policies = [{"name": name, "pattern": it, "definition": {"max-length": most}} for name, it, most in tied]
    found, remarks = run(queues=[{"name": "q"}, {"name": "other"}], policies=policies)
    assert [found[name]["limits"]["maxMessages"] for name in ("q", "other")] == [1, 2]
    assert remarks[-1].startswith('policy "a" ties with the policy "z", which is used for "q"')


def test_an_operator_policy_is_read_as_the_pairs_that_rabbitmq_exports():
    pairs = [["pattern", "q"], ["definition", [["max-length", 3]]], ["priority", 0], ["apply-to", "queues"]]
    found, _ = run(queues=[{"name": "q"}], parameters=[{"component": "operator_policy", "name": "o", "value": pairs}])
    assert found["q"]["limits"]["maxMessages"] == 3


def test_virtual_hosts_that_would_share_a_namespace_are_refused():
    done = moorline("import", "-", stdin=json.dumps({"vhosts": [{"name": "Shop"}, {"name": "shop"}]}), status=1)
    assert (done.stdout, '"Shop"' in done.stderr) == ("", True)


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
