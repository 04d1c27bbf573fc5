"""Quotas through the admin API. Their effects, and a profile's limits, are tested in the simulation."""

from support.cli import Cli
from support.links import refused
from support.manifests import ANYTHING, CREATE_ALL, profile, queue, topic
from support.metrics import scrape
from support.transactions import begin

FULL = "amqp:resource-limit-exceeded"
QUOTAS = "/api/v1/quotas"
ALL_RIGHTS = {"publish": ANYTHING, "consume": ANYTHING, "create": CREATE_ALL | {"onPublish": True}}
TENANTS = [*profile("app", "shop", **ALL_RIGHTS), *profile("app", "billing", **ALL_RIGHTS)]


def set_quotas(broker, **quotas):
    response = broker.http("PUT", QUOTAS, quotas)
    assert response.status == 200, response


def admin_cli(broker):
    return Cli(broker, MOORLINE_TOKEN_FILE=broker.data_dir / "admin-token")


def test_quotas_are_stored_and_checked_for_misspellings(start_broker):
    broker = start_broker()
    quotas = {"default": {"maxQueues": 5}, "namespaces": {"shop": {"maxBytes": 1000}}}
    set_quotas(broker, **quotas)
    mistyped = broker.http("PUT", QUOTAS, {"default": {"maxQueue": 1}})
    assert mistyped.status == 400
    assert "maxQueue" in mistyped.json()["error"]
    broker.restart()
    assert broker.get(QUOTAS) == quotas


def test_the_quota_of_queues_covers_the_declared_and_the_created(start_broker):
    broker = start_broker(*TENANTS, queue("declared", "shop"))
    set_quotas(broker, namespaces={"shop": {"maxQueues": 2}})
    shop = broker.connect("app@shop")
    shop.send("created", "hello")
    for source in ({"address": "third"}, {"address": "dsub://news"}, {"dynamic": True}):
        with refused(FULL, "quota maxQueues"):
            shop.receiver(**source)
    broker.connect("app@billing").send("third", "hello")
    assert [(it["namespace"], it["quota"]) for it in broker.get("/api/v1/alarms")] == [("shop", "maxQueues")]
    assert "maxQueues" in admin_cli(broker)("explain", "third", "-n", "shop", "--profile", "app", exits=6).text

    third = {"namespace": "shop", "name": "third", "spec": {"queue": {"address": "third"}}}
    (refusal,) = broker.http("POST", "/api/v1/resources", {"apply": [third]}).json()["refused"]
    assert refusal["reason"] == "OverQuota"
    assert broker.http("DELETE", f"/api/v1/queues/{broker.queue('created')['id']}").status == 204
    assert broker.http("POST", "/api/v1/resources", {"apply": [third]}).json()["refused"] == []


def test_the_least_member_count_is_checked_and_refuses_a_queue_that_asks_for_fewer(start_broker):
    broker = start_broker()
    assert broker.http("PUT", QUOTAS, {"default": {"minMemberCount": 0}}).status == 400
    set_quotas(broker, namespaces={"shop": {"minMemberCount": 3}})
    spec = {"queue": {"address": "lone", "policy": {"initialMemberCount": 1}}}
    apply = [{"namespace": namespace, "name": "lone", "spec": spec} for namespace in ("shop", "billing")]
    (refusal,) = broker.http("POST", "/api/v1/resources", {"apply": apply}).json()["refused"]
    assert (refusal["key"]["namespace"], refusal["reason"]) == ("shop", "OverQuota")
    assert "minMemberCount" in refusal["message"]


def test_definitions_beyond_a_namespaces_share_are_refused_and_others_have_room(start_broker):
    broker = start_broker(args=["--memory-limit", "128Mi"])
    rules = [{"topic": f"t/{n}", "filter": {"selectors": [f"customer = '{'x' * 5000}'"]}} for n in range(60)]

    def declare(namespace, count):
        specs = {f"q{n}": {"queue": {"address": f"q{n}", "subscriptions": rules}} for n in range(count)}
        apply = [{"namespace": namespace, "name": name, "spec": spec} for name, spec in specs.items()]
        return broker.http("POST", "/api/v1/resources", {"apply": apply}).json()["refused"]

    refused = declare("greedy", 8)
    assert [refusal["reason"] for refusal in refused] == ["OverQuota"] * 3
    assert "namespace greedy" in refused[0]["message"]
    assert declare("other", 1) == []


def test_lists_of_several_pages_are_whole(start_broker):
    broker = start_broker()
    names = [f"q{n:04}" for n in range(1100)]
    apply = [{"namespace": "shop", "name": name, "spec": {"queue": {"address": name}}} for name in names]
    assert broker.http("POST", "/api/v1/resources", {"apply": apply}).json()["refused"] == []
    for listed in (broker.get("/api/v1/resources")["resources"], broker.get("/api/v1/export")["declared"]):
        assert [item["resource"]["name"] for item in listed] == names
    assert [view["name"] for view in broker.get("/api/v1/queues")] == names
    assert broker.get("/api/v1/queues?name=none") == []


def test_a_subscriber_misses_a_transactions_messages_only_if_it_commits(start_broker):
    broker = start_broker(
        *TENANTS,
        topic("news", "shop", topic="news", allowedNamespaces=["billing"]),
        queue("invoices", "billing", subscriptions=[{"topic": "news", "namespace": "shop"}]),
    )
    set_quotas(broker, namespaces={"billing": {"maxBytes": 1}})
    shop = broker.connect("app@shop")
    sender, abandoned, committed = shop.sender("topic://news"), begin(shop), begin(shop)
    abandoned.send(sender, "one", "two", "three")
    abandoned.roll_back()
    committed.send(sender, "four", "five")
    assert "MessagesMissed" not in [it["reason"] for it in broker.get("/api/v1/alarms")]
    committed.commit()
    assert scrape(broker).value("moorline_messages_missed_total", namespace="billing") == 2


def test_a_full_subscriber_of_another_namespace_is_described_as_missing_messages(start_broker):
    subscriptions = [{"topic": "news", "namespace": "shop"}]
    broker = start_broker(
        *TENANTS,
        topic("news", "shop", topic="news", allowedNamespaces=["billing"]),
        queue("invoices", "billing", subscriptions=subscriptions, limits={"maxMessages": 1}),
    )
    broker.connect("app@shop").send("topic://news", "fills it")
    assert (
        "misses what other namespaces publish"
        in admin_cli(broker)("describe", "queue", "invoices", "-n", "billing").text
    )


def test_a_full_namespace_shows_wherever_one_looks(start_broker):
    broker = start_broker(
        *TENANTS,
        topic("news", "shop", topic="news", allowedNamespaces=["billing"]),
        queue("own", "shop", subscriptions=[{"topic": "news"}]),
        queue("invoices", "billing", subscriptions=[{"topic": "news", "namespace": "shop"}]),
    )
    cli, body = admin_cli(broker), "x" * 1000
    set_quotas(broker, namespaces={"billing": {"maxBytes": 1500}})
    explain = ("explain", "topic://news", body, "-n", "shop")
    assert len(cli.json(*explain)["reached"]) == 2
    broker.connect("app@shop").send("topic://news", body, body)

    (alarm,) = [it for it in broker.get("/api/v1/alarms") if it["reason"] == "QuotaReached"]
    assert (alarm["namespace"], alarm["quota"]) == ("billing", "maxBytes")
    assert alarm in broker.queue("invoices")["alarms"]
    assert "alarms" not in broker.queue("own")
    assert alarm["message"] in broker.log()
    assert alarm["message"] in cli("list", "members").text
    assert "quotaReached" in [
        it["cause"] for it in cli.json("describe", "queue", "invoices", "-n", "billing")["findings"]
    ]
    assert "quota reached, misses messages" in cli("list", "queues", "-n", "billing").text
    assert scrape(broker).value("moorline_alarms", reason="QuotaReached", namespace="billing") == 1
    assert "billing" not in broker.http("GET", "/metrics", token="").text

    explained = cli.json(*explain, exits=7)
    assert [(it["name"], it["reason"]) for it in explained["missed"]] == [("invoices", "quota")]
    assert alarm in explained["alarms"]
    assert "billing is full" in cli("explain", "invoices", body, "-n", "billing", exits=6).text
    set_quotas(broker, namespaces={"shop": {"maxBytes": 2500}})
    assert cli.json(*explain, exits=6)["reached"] == []
