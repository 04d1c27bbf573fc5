"""`moorline list`, `describe`, `peek`, `purge`, `delete` and `explain`."""

import os
import re
import subprocess

import proton
import pytest

from support.cli import FAILED, NOT_FOUND, REFUSED, USAGE, Cli
from support.dead_letters import reject
from support.management import Management
from support.manifests import endpoint, queue, topic
from support.termini import DURABLE, selector
from support.waiting import PATIENCE_SECONDS, eventually

MANIFESTS = [
    queue("twin"),
    queue("twin", "shop"),
    queue("held-back", paused={"egress": True}),
    queue("orphan", deadLetter={"queue": "nowhere"}),
    queue("impatient", consumerTimeout="1s"),
    topic("sales", topic="sales/>", allowedNamespaces=["shop"]),
    queue("all", subscriptions=[{"topic": "sales/>"}]),
    queue("no-eu", subscriptions=[{"topic": "sales/>"}, {"topic": "!sales/eu"}]),
    queue("us", subscriptions=[{"topic": "sales/us"}]),
    queue("full", subscriptions=[{"topic": "sales/>"}], limits={"maxMessages": 1}),
    queue("tiny", subscriptions=[{"topic": "sales/>"}], limits={"maxMessageBytes": 10}),
    queue("closed", subscriptions=[{"topic": "sales/>"}], paused={"ingress": True}),
    endpoint("large", topic="sales/>", selector="total > 100"),
    queue("invited", "shop", subscriptions=[{"topic": "sales/>", "namespace": "default"}]),
    queue("uninvited", "other", subscriptions=[{"topic": "sales/>", "namespace": "default"}]),
]
HOSTILE = "evil\x1b[2J\n\t\u202e\x9b"


@pytest.fixture
def cli(broker):
    return Cli(broker)


def await_causes(cli, name, *causes):
    def found():
        return [finding["cause"] for finding in cli.json("describe", "queue", name)["findings"]]

    eventually(lambda: found() == list(causes), f"{causes} and not {found()}")


def test_a_list_is_an_aligned_table_of_one_namespace_or_all(cli):
    heading, *rows = cli("list", "queues").text.splitlines()
    assert heading.split()[:5] == ["NAMESPACE", "NAME", "ID", "MESSAGES", "READY"]
    assert all(row[heading.index("NAME ")] != " " == row[heading.index("NAME ") - 1] for row in rows)
    assert {row.split()[0] for row in rows} == {"default", "other", "shop"}
    assert [it["name"] for it in cli.json("-n", "shop", "get", "queues")] == ["invited", "twin"]
    assert cli.json("list", "subscriptions", "-n", "shop") == []


def test_a_name_that_two_namespaces_have_is_never_guessed(cli, broker):
    assert "--id" in cli("purge", "twin", "--yes", exits=USAGE).err
    theirs = cli.json("describe", "queue", "twin", "-n", "shop")["id"]
    assert cli.json("describe", "queue", "--id", theirs)["namespace"] == "shop"
    assert "in the namespace shop" in cli("purge", "--id", theirs, "-n", "default", "--yes", exits=NOT_FOUND).err
    cli("describe", "queue", "missing", exits=NOT_FOUND)


def test_describe_follows_a_backlog_through_its_causes(cli, client, name):
    client.send(name, "a", "b")
    await_causes(cli, name, "noConsumers")
    picky = client.receiver(name, filters={"jms": selector("colour = 'red'")})
    await_causes(cli, name, "noCredit")
    picky.flow(5)
    await_causes(cli, name, "filtered")
    assert "selector colour = 'red'" in cli("describe", "queue", name).text
    picky.close()
    slow = client.receiver(name)
    deliveries = [slow.receive()]
    await_causes(cli, name, "unacknowledged")
    deliveries.append(slow.receive())
    (consumer,) = cli.json("describe", "queue", name)["receivers"]
    assert (consumer["containerId"], consumer["credit"], consumer["unacknowledged"]) == (client.container, 0, 2)
    for delivery in deliveries:
        delivery.accept()
    await_causes(cli, name)
    cli("send", name, "later", "--delay=1h")
    await_causes(cli, name, "delayed")


def test_describe_names_a_pause_a_timeout_and_a_missing_dead_letter_queue(cli, client):
    client.send("held-back", "a")
    await_causes(cli, "held-back", "egressPaused")
    reject(client, "orphan", "a")
    await_causes(cli, "orphan", "deadLettersWaiting")
    assert '"nowhere", which does not exist' in cli("describe", "queue", "orphan").text
    client.send("impatient", "a")
    client.receiver("impatient").receive()
    await_causes(cli, "impatient", "timedOut", "redelivering")


def test_a_subscription_leads_to_its_connection_and_back(cli, broker, name):
    client = broker.connect(desired=["sole-connection-for-container"])
    receiver = client.receiver(f"topic://{name}", name=name, **DURABLE)
    client.receiver(f"topic://{name}", name="shared", capabilities=["shared"])
    (listed,) = (it for it in cli.json("list", "subscriptions") if it["name"] == name)
    (connection,) = listed["connections"]
    assert connection in [it["id"] for it in cli.json("list", "connections")]
    described = cli.json("describe", "connection", connection)
    assert described["containerId"] == listed["clientId"] == client.container
    links = [(it["name"], it["role"], it["address"]) for it in described["links"]]
    assert links == [(name, "receiver", f"topic://{name}"), ("shared", "receiver", f"topic://{name}")]
    assert described["links"][0]["queue"] == listed["id"]

    receiver.detach()
    detached = cli.json("describe", "subscription", name)
    assert (detached["receivers"], [it["id"] for it in detached["clientConnections"]]) == ([], [connection])
    assert listed["id"] in [it["id"] for it in cli.json("describe", "connection", connection)["subscriptions"]]
    cli("describe", "connection", 1 << 50, exits=NOT_FOUND)


def test_topics_are_shown_with_their_subscribers_and_senders(cli, client):
    topics = {it["topic"]: it["address"] for it in cli.json("list", "topics")}
    assert {"sales/>": "sales", "sales/us": None}.items() <= topics.items()
    client.sender("topic://sales/eu", name="till")
    described = cli.json("describe", "topic", "sales/eu")
    assert {it["name"] for it in described["queues"]} == {"all", "full", "tiny", "closed", "large", "invited"}
    assert [it["name"] for it in described["senders"]] == ["till"]
    cli("describe", "topic", "unheard/of", exits=NOT_FOUND)


def test_peek_shows_every_state_and_changes_nothing(cli, broker, client, name):
    client.send(name, *(proton.Message(f"m{n}", id=f"id{n}", properties={"n": n}) for n in range(1200)))
    receiver = client.receiver(name)
    receiver.receive()
    receiver.receive().modify(failed=True, annotations={"x-opt-why": "busy"})
    before = eventually(lambda: [it for it in broker.queues(name, unacknowledged=1) if it["totals"]["redelivered"]], "")
    first = cli.json("peek", name, "-c3")
    assert [(it["position"], it["state"], it["deliveryCount"], it["messageId"]) for it in first["messages"]] == [
        (0, "unacknowledged", 0, "id0"),
        (1, "ready", 1, "id1"),
        (2, "ready", 0, "id2"),
    ]
    assert first["messages"][1]["annotations"] == {"x-opt-why": "busy"}
    rest = cli.json("peek", name, "--after", first["next"], "-c1197")
    assert ([it["body"] for it in rest["messages"]], rest["next"]) == ([f"m{n}" for n in range(3, 1200)], None)
    assert [it["body"] for it in cli.json("peek", name, "-s", "n IN ('x') OR n = 1150")["messages"]] == ["m1150"]
    counts = ["messages", "unacknowledged", "consumers", "totals"]
    assert [broker.queue(name)[count] for count in counts] == [before[0][count] for count in counts]
    assert receiver.receive().message.delivery_count == 1


def test_peek_cuts_a_long_body_unless_asked_not_to(cli, client, name):
    client.send(name, "é" * 5000)
    (cut,), (whole,) = (cli.json("peek", name, *flags)["messages"] for flags in ([], ["--full"]))
    assert (cut["body"], cut["truncated"], whole["body"], whole["truncated"]) == ("é" * 2048, True, "é" * 5000, False)


@pytest.mark.parametrize("query", ["limit=0", "limit=1001", "after=-1", "selector=a%20%3E", "selektor=a"])
def test_a_bad_peek_is_refused_with_its_cause(broker, query):
    response = broker.http("GET", f"/api/v1/queues/{broker.queue('all')['id']}/messages?{query}")
    assert (response.status, query.split("=")[0] in response.json()["error"]) == (400, True)


def test_nothing_that_a_client_wrote_can_steer_the_terminal(cli, broker, name):
    client = broker.connect(container=HOSTILE)
    client.send(name, proton.Message(HOSTILE, subject=HOSTILE, properties={HOSTILE: HOSTILE}))
    client.receiver(name, name=HOSTILE, filters={"jms": selector(f"a = '{HOSTILE}'")})
    client.receiver(f"topic://{name}", name=HOSTILE * 2)
    (connection,) = (it["id"] for it in cli.json("list", "connections") if it["containerId"] == HOSTILE)
    for arguments in (
        ["list", "connections"],
        ["list", "subscriptions"],
        ["describe", "connection", connection],
        ["describe", "queue", name],
        ["describe", "topic", name],
        ["describe", "member", "moorline-0"],
        ["peek", name],
        ["peek", name, "--full"],
        ["peek", name, "-ojson"],
        ["explain", f"topic://{name}"],
    ):
        shown = cli(*arguments).text
        assert "evil" in shown, arguments
        assert not re.search("[\x1b\u202e\x9b]|^\t", shown, re.MULTILINE), arguments


def test_a_closed_pipe_is_no_error(cli):
    reading, writing = os.pipe()
    os.close(reading)
    with cli.start("list", "queues", stdout=writing) as process:
        os.close(writing)
        assert (process.wait(PATIENCE_SECONDS), process.stderr.read()) == (0, b"")


def test_purge_asks_first_and_names_the_broker(cli, broker, client, name):
    client.send(name, "a", "b")
    assert "--yes" in cli("purge", name, stdin=b"y\n", exits=USAGE).err
    asked = cli.on_terminal("purge", name, typed=b"\n", exits=FAILED)
    assert re.search(f"Destroy 2 messages in the queue .{name}.*{broker.listeners['http']}", asked)
    assert broker.queue(name)["messages"] == 2
    cli.on_terminal("purge", name, typed=b"y\n")
    assert broker.queue(name)["messages"] == 0


def test_delete_takes_only_what_no_resource_declares(cli, broker, client, name):
    client.send(name, "a")
    client.receiver("topic://t", name=name, **DURABLE).detach()
    Management(client).put_exchange(f"{name}/x")
    cli("delete", "queue", name, exits=USAGE)
    cli("delete", "subscription", name, "-y")
    assert [it["kind"] for it in broker.queues(name)] == ["queue"]
    cli("delete", "queue", name, "-y")
    cli("delete", "topic", f"{name}/x", "-y")
    assert not broker.queues(name)
    assert f"{name}/x" not in [it["address"] for it in broker.get("/api/v1/topics")]
    cli("delete", "queue", "all", "-y", exits=REFUSED)
    cli("delete", "topic", "sales", "-y", exits=REFUSED)


def test_explain_says_what_sending_then_does(cli, broker, client):
    client.send("full", "only one")
    message = ["topic://sales/eu", "-ptotal:int=5", "a body"]
    explained = cli.json("explain", *message, exits=REFUSED)
    expected = {
        "full": "full",
        "tiny": "tooLarge",
        "closed": "paused",
        "large": "filter",
        "no-eu": "excluded",
        "uninvited": "noConsent",
        "us": "otherTopic",
        "orphan": "noSubscription",
    }
    assert expected.items() <= {it["name"]: it["reason"] for it in explained["missed"]}.items()
    assert "fails the selector total > 100" in cli("explain", *message, exits=REFUSED).text
    assert [it["namespace"] for it in explained["missed"] if it["name"] == "twin"] == ["default"]

    before = {it["id"]: it["totals"]["stored"] for it in broker.queues()}
    assert "other subscriber" in cli("send", *message, exits=REFUSED).err
    grown = [it for it in broker.queues() if it["totals"]["stored"] > before[it["id"]]]
    assert {it["name"] for it in grown} == {it["name"] for it in explained["reached"]} == {"all", "invited"}


def test_explain_takes_plain_json_and_tells_of_dead_ends(cli, broker):
    question = {"address": "topic://sales/eu", "applicationProperties": {"total": 100.5}, "subject": "s", "body": "b"}
    assert "large" in [it["name"] for it in broker.http("POST", "/api/v1/explain", question).json()["reached"]]
    for fault in ({"applicationProperties": {"a": []}}, {"message": "AAAA"}, {"address": ""}, {"adress": "a"}):
        assert broker.http("POST", "/api/v1/explain", {"address": "all", **fault}).status == 400
    assert [it["name"] for it in cli.json("explain", "us")["reached"]] == ["us"]
    assert "no queue" in cli("explain", "topic://unheard/of", exits=NOT_FOUND).err
    assert "sending would make one" in cli("explain", "missing", exits=NOT_FOUND).err
    assert "there is no queue" in cli("explain", "/queues/missing", exits=REFUSED).err
    assert "maxMessageBytes" in cli("explain", "tiny", "x" * 1000, exits=REFUSED).err
    assert "wildcards" in cli("explain", "sales", exits=REFUSED).err


def test_the_completions_for_bash_complete(cli):
    script = cli("completions", "bash").text
    script += 'COMP_WORDS=(moorline redr); COMP_CWORD=1; _moorline moorline redr moorline; echo "${COMPREPLY[@]}"'
    assert subprocess.run(["bash"], input=script, capture_output=True, text=True).stdout == "redrive\n"
