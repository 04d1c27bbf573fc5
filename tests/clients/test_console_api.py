"""The console's files, and the answers that the broker cuts to size for it."""

from pathlib import Path

import pytest

from support.cli import Cli
from support.dead_letters import reject
from support.manifests import endpoint, queue, topic
from support.versions import OLD_VERSION
from support.waiting import eventually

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


def troubles(row):
    return [finding["cause"] for finding in row["findings"] if finding["severity"] != "info"]


def history(broker, query=""):
    return broker.get(f"{API}/history?{query}")["points"]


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
    for path in ("overview", "topology", "queues", "queues/1", "connections", "history"):
        assert broker.http("GET", f"{API}/{path}").status == 401
    assert broker.http("POST", "/api/v1/messages", {"address": "orders"}).status == 401
    assert broker.http("GET", "/").status == 200


@pytest.mark.parametrize("query", ["queues?offset=-1", "queues?serch=a", "topology?queue=x", "connections?offset=x"])
def test_a_bad_question_is_refused_with_the_name_of_its_fault(broker, query):
    response = broker.http("GET", f"{API}/{query}")
    assert response.status == 400
    assert query.partition("?")[2].partition("=")[0] in response.json()["error"]


def test_the_list_is_narrowed_by_topic_namespace_and_kind(broker):
    assert rows(broker, "search=sales/us&namespace=default") == [("default", "all-sales")]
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
    client.receiver("heavy").receive()
    broker.queue("dead", messages=1)
    assert {row["name"]: troubles(row) for row in broker.get(f"{API}/queues?show=troubled")["rows"]} == {
        "dead": ["deadLetterQueue"],
        "full": ["noConsumers", "full"],
        "heavy": ["full"],
        "astray": ["deadLetterTargetMissing"],
        "paused": ["egressPaused", "ingressPaused"],
        "left": ["retained"],
    }
    assert rows(broker, "show=deadLetters") == [("default", "dead")]
    assert broker.get(f"{API}/overview")["deadLetters"] == 1


def test_a_search_for_a_topic_finds_the_queues_that_explain_does(broker):
    message = {"applicationProperties": {"total": 500}}
    for address in ("topic://sales/eu", "eu", "topic://sales/us", "topic://sales/test", "topic://sales"):
        reached = broker.http("POST", "/api/v1/explain", {"address": address, **message}).json()["reached"]
        picture = broker.get(f"{API}/topology?namespace=default&search={address}")
        fed = {feed["queue"] for topic in picture["topics"] for feed in topic["feeds"]}
        assert fed == {queue["id"] for queue in picture["queues"]} == {verdict["id"] for verdict in reached}, address


def test_every_answer_can_be_narrowed_to_a_namespace(broker, client):
    client.send("all-sales", "one")
    ours = broker.queue("large-sales")["id"]
    overview = broker.get(f"{API}/overview?namespace=other")
    assert (overview["queues"], overview["all"]["messages"], overview["attention"]) == (1, 0, [])
    picture = broker.get(f"{API}/topology?namespace=other")
    assert {box["namespace"] for box in picture["topics"] + picture["queues"]} == {"other"}
    assert broker.get(f"{API}/connections?namespace=other")["total"] == 0
    for path in (f"queues/{ours}?", f"history?queue={ours}&", f"topology?queue={ours}&"):
        statuses = [broker.http("GET", f"{API}/{path}namespace={name}").status for name in ("default", "other")]
        assert statuses == [200, 404], path


def test_many_queues_with_one_fault_hide_no_backlog(start_broker):
    small = [queue(f"full-{number}", limits={"maxMessages": 1}) for number in range(7)]
    small += [queue(f"dead-{number}") for number in range(7)]
    sources = [queue(f"source-{number}", deadLetter={"queue": f"dead-{number}"}) for number in range(7)]
    broker = start_broker(*small, *sources)
    client = broker.connect()
    for manifest in small:
        client.send(manifest["metadata"]["name"], "one")
    client.send("backlog", *range(20))
    overview = broker.get(f"{API}/overview")
    shown = [row["name"] for row in overview["attention"]]
    assert (overview["troubled"], shown) == (15, ["full-0", "full-1", "full-2", "backlog", "dead-0", "dead-1"])


def test_a_retry_loop_holds_no_dead_letters_and_an_exchange_leads_to_some(start_broker):
    broker = start_broker(
        queue("work", deadLetter={"queue": "work-retry"}),
        queue("work-retry", messageTTL="1h", deadLetter={"queue": "work"}),
        topic("dlx", topic="dead/orders"),
        queue("orders", deadLetter={"exchange": "dlx"}),
        queue("parked", subscriptions=[{"topic": "dead/>"}]),
    )
    client = broker.connect()
    client.send("work", *range(5))
    reject(client, "orders", "a", "b")
    broker.queue("parked", messages=2)
    overview = broker.get(f"{API}/overview")
    assert overview["deadLetters"] == 2
    assert {row["name"]: troubles(row) for row in overview["attention"]} == {
        "work": ["noConsumers"],
        "parked": ["deadLetterQueue"],
    }
    for row in overview["attention"]:
        assert Cli(broker).json("describe", "queue", row["name"])["findings"] == row["findings"]


def test_every_pod_has_the_same_history_and_it_outlives_the_leader(make_cluster):
    cluster = make_cluster(queue("orders"), size=4).start()
    leader = cluster.leader_of("orders")
    # So one of the four pods has no copy of the queue.
    assert len(cluster.group_of("orders")["members"]) == 3
    leader.connect().send("orders", 1, 2, 3)
    orders = f"queue={leader.queue('orders')['id']}"

    def agreed(query):
        first, *others = (history(pod, query) for pod in cluster)
        return first and first[-1]["messages"] == 3 and others == [first] * 3 and first

    before = eventually(lambda: agreed("") and agreed("namespace=default") and agreed(orders), "the same history")
    leader.kill()
    for pod in cluster.others(leader):
        kept = {point["unixMs"]: point["messages"] for point in history(pod, orders)}
        assert kept[before[-1]["unixMs"]] == 3


def test_before_the_version_rises_no_pod_asks_another_for_history_or_sends(make_cluster):
    cluster = make_cluster(queue("orders"), size=4, args=[f"--max-cluster-version={OLD_VERSION}"]).start()
    eventually(lambda: history(cluster[0]), "the first sample")
    # The fourth pod keeps none of its own.
    assert history(cluster[3]) == []
    refusal = cluster[0].http("POST", "/api/v1/messages", {"address": "orders"})
    assert (refusal.status, "cluster version 2" in refusal.text) == (503, True)
