"""The console's files, and the answers that the broker cuts to size for it."""

from pathlib import Path

import pytest

from support.dead_letters import reject
from support.manifests import endpoint, queue, topic

SOURCE = Path(__file__).parents[2] / "broker/admin/console"
API = "/api/v1/console"
MANIFESTS = [
    topic("eu", topic="sales/eu"),
    topic("test", topic="sales/test"),
    queue("all-sales", subscriptions=[{"topic": "sales/>"}, {"topic": "!sales/test"}]),
    endpoint("large-sales", topic="sales/eu", selector="total > 100"),
    queue("all-sales", "other", subscriptions=[{"topic": "sales/>"}]),
]


def rows(broker, query):
    return [(row["namespace"], row["name"]) for row in broker.get(f"{API}/queues?{query}")["rows"]]


def test_every_file_is_in_the_binary_and_under_the_policy(broker):
    types = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
    files = [file for file in SOURCE.rglob("*") if file.suffix in types]
    assert SOURCE / "main.js" in files
    for file in files:
        response = broker.http("GET", f"/console/{file.relative_to(SOURCE)}")
        assert (response.text, response.headers.get_content_type()) == (file.read_text("utf-8"), types[file.suffix])
        directives = [directive.split() for directive in response.headers["Content-Security-Policy"].split(";")]
        assert ["default-src", "'none'"] in directives
        assert {source for _, *sources in directives for source in sources} == {"'none'", "'self'", "'script'"}
    assert [broker.http("GET", f"/console/{file}").status for file in ("tsconfig.json", "../Cargo.toml")] == [404] * 2


def test_its_answers_need_the_token_and_its_files_do_not(start_broker, tmp_path):
    (tmp_path / "token").write_text("open-sesame")
    broker = start_broker(queue("orders"), args=["--admin-token-file", tmp_path / "token"])
    for path in ("overview", "topology", "queues", "queues/1", "connections"):
        assert broker.http("GET", f"{API}/{path}").status == 401
    assert broker.http("GET", "/").status == 200


@pytest.mark.parametrize("query", ["queues?offset=-1", "queues?serch=a", "topology?queue=x", "connections?offset=x"])
def test_a_bad_question_is_refused_with_the_name_of_its_fault(broker, query):
    response = broker.http("GET", f"{API}/{query}")
    assert response.status == 400
    assert query.partition("?")[2].partition("=")[0] in response.json()["error"]


def test_the_list_is_narrowed_by_topic_namespace_and_kind(broker):
    assert rows(broker, "search=SALES/%3E") == [("default", "all-sales"), ("other", "all-sales")]
    assert rows(broker, "search=sales&namespace=other") == [("other", "all-sales")]
    assert rows(broker, "search=sales&show=subscriptions") == [("default", "large-sales")]
    assert rows(broker, f"namespace=other&offset={2**64 - 1}") == [("other", "all-sales")]


def test_an_arrow_respects_exclusions_filters_and_namespaces(broker):
    picture = broker.get(f"{API}/topology?search=sales")
    names = {queue["id"]: f"{queue['namespace']}/{queue['name']}" for queue in picture["queues"]}
    feeds = {
        (topic["namespace"], topic["topic"]): {names[feed["queue"]]: feed["partly"] for feed in topic["feeds"]}
        for topic in picture["topics"]
    }
    assert feeds == {
        ("default", "sales/>"): {"default/all-sales": True},
        ("default", "sales/eu"): {"default/all-sales": False, "default/large-sales": True},
        ("default", "sales/test"): {},
        ("other", "sales/>"): {"other/all-sales": False},
    }


def test_each_trouble_is_named(start_broker):
    lasting = [
        queue("fine", deadLetter={"queue": "dead"}),
        queue("dead"),
        queue("full", limits={"maxMessages": 1}),
        queue("heavy", limits={"maxBytes": 2500}),
        queue("astray", deadLetter={"queue": "nowhere"}),
        queue("paused", paused={"ingress": True, "egress": True}),
    ]
    broker = start_broker(*lasting, queue("left"))
    broker.apply(*lasting)
    client = broker.connect()
    reject(client, "fine", "dies")
    client.send("full", "the only one")
    client.send("heavy", bytes(1000), bytes(1000))
    client.receiver("heavy")
    broker.queue("dead", messages=1)
    assert {row["name"]: row["troubles"] for row in broker.get(f"{API}/queues?show=troubled")["rows"]} == {
        "dead": ["holdsDeadLetters"],
        "full": ["full", "noConsumers"],
        "heavy": ["full"],
        "astray": ["targetMissing"],
        "paused": ["deliveryPaused", "publishingPaused"],
        "left": ["retained"],
    }
    assert rows(broker, "show=deadLetters") == [("default", "dead")]
    assert broker.get(f"{API}/overview")["deadLetters"] == 1
