"""A ClientProfile's use of the admin API: its own namespace, and nothing of any other."""

import json
import struct
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, closing

import msgpack
import pytest

from support.cli import DENIED, INCOMPLETE, NOT_FOUND, REFUSED, Cli
from support.dead_letters import reject
from support.management import Management
from support.manifests import ANYTHING, CREATE_ALL, PASSWORD, profile, queue, topic
from support.teams import Caller, basic
from support.termini import DURABLE
from support.tls import Authority, tls_flags
from support.waiting import eventually

RIGHTS = {"publish": ANYTHING, "consume": ANYTHING, "create": CREATE_ALL}
# All that belongs to the other team has this in its name.
SECRET = "zebra"
TOPOLOGY_FRAME = 2
SHOP = [
    queue("orders", "shop", deadLetter={"queue": "dead"}, subscriptions=[{"topic": "news/>"}]),
    queue("dead", "shop"),
    topic("news", "shop", topic="news/>", allowedNamespaces=["*"]),
    *profile("operator", "shop", admin="Operate", **RIGHTS),
    *profile("viewer", "shop", admin="View"),
    *profile("app", "shop", **RIGHTS),
]
OTHER = [
    queue("zebra-news", SECRET, subscriptions=[{"topic": "news/>", "namespace": "shop"}]),
    queue("zebra-full", SECRET, limits={"maxMessages": 1}, subscriptions=[{"topic": "news/>", "namespace": "shop"}]),
    queue("zebra-unwanted", SECRET, subscriptions=[{"topic": "private", "namespace": "shop"}]),
    queue("zebra-orders", SECRET, deadLetter={"queue": "zebra-dead"}),
    queue("zebra-dead", SECRET),
    topic("zebra-topic", SECRET),
    *profile("zebra-app", SECRET, **RIGHTS),
]
BODIES = {
    "explain": {"address": "topic://news/today"},
    "messages": {"address": "topic://news/today", "body": "hello"},
    "redrive": {},
    "rewind": {"name": "billing", "to": "first"},
    "replay": {"action": "begin", "to": "orders", "since": "first"},
    "resources": {"remove": [{"key": {"kind": "Queue", "namespace": SECRET, "name": "zebra-dead"}}]},
    "quotas": {},
    "cluster": {"size": 3},
    "zones": {},
}


def fill(broker):
    """Gives the other team some of everything, and returns its client."""
    quotas = {"namespaces": {SECRET: {"maxQueues": 6}, "shop": {"maxQueues": 50}}}
    assert broker.http("PUT", "/api/v1/quotas", quotas).status == 200
    client = broker.connect(f"zebra-app@{SECRET}", container="zebra-client")
    management = Management(client)
    assert [management.put_queue("zebra-made").status, management.put_exchange("zebra-exchange").status] == [201, 204]
    assert management.put_queue("zebra-too-many").status >= 400
    reject(client, "zebra-orders", "zebra-letter")
    client.send("zebra-made", "zebra-message")
    client.receiver("zebra-made", name="zebra-link")
    broker.queue("zebra-dead", messages=1)
    return client


def frames_of(backup):
    """The kind and the payload of each."""
    offset = backup.index(b"{") - 5
    while offset < len(backup):
        kind, length = struct.unpack_from("<BI", backup, offset)
        yield kind, backup[offset + 5 : offset + 5 + length]
        offset += 5 + length + 32


def topology_of(backup):
    (payload,) = (payload for kind, payload in frames_of(backup) if kind == TOPOLOGY_FRAME)
    return msgpack.unpackb(payload, strict_map_key=False)


def test_no_route_shows_or_touches_another_namespace(make_cluster):
    """It walks the routes that the broker lists, so a new one is tried without being named here."""
    cluster = make_cluster(*SHOP, *OTHER).start()
    fill(cluster[0])
    cluster[1].connect("app@shop").send("topic://news/today", "one", "two")
    pod, team = cluster[2], Caller(cluster[2], basic("operator@shop"))
    eventually(lambda: any(it.get("namespace") == SECRET for it in pod.get("/api/v1/alarms")), "the other team's alarm")
    (foreign_connection,) = pod.get(f"/api/v1/connections?namespace={SECRET}")
    own_connection = team.get("connections")[0]["id"]
    foreign_ids = [it["id"] for it in pod.queues(namespace=SECRET)]

    def state():
        queues = {it["name"]: it["messages"] for it in pod.queues(namespace=SECRET) if "news" not in it["name"]}
        return queues, [it for it in pod.get("/api/v1/topics") if it["namespace"] == SECRET], pod.get("/api/v1/quotas")

    before, routes = state(), team.get("access")["routes"]
    assert len(routes) > 25
    for route in routes:
        method, path = route["method"], route["path"].removeprefix("/api/v1/")
        body = BODIES.get(path.rpartition("/")[2]) if method in ("POST", "PUT") else None
        query = "name=billing&" if path.endswith("/readers") else ""
        if path == "restore":
            query, body = "version=1&source=1&", msgpack.packb({"Topology": []})
        assert body is not None or method in ("GET", "DELETE"), f"add a body for {route}"
        is_connection = path.startswith("connections")

        def ask(
            id_,
            more="",
            namespace="shop",
            address="news",
            changes=None,
            method=method,
            path=path,
            query=query,
            body=body,
        ):
            filled = path.replace("{id}", str(id_)).replace("{namespace}", namespace).replace("{*address}", address)
            assert "{" not in filled, f"fill in {path}"
            answer = team(method, f"{filled}?{query}{more}".rstrip("?&"), body | changes if changes else body)
            assert SECRET not in answer.text, (method, filled, more)
            return answer.status, answer.text

        own_id = own_connection if is_connection else pod.queue("dead")["id"]
        status, text = ask(own_id)
        if route["needs"] == "AdminToken":
            assert status == 403, route
            continue
        assert status in (200, 409), (route, text)
        assert ask(own_id, f"namespace={SECRET}")[0] in (200, 400, 403, 409)
        if isinstance(body, dict) and "address" in body:
            assert ask(own_id, changes={"namespace": SECRET, "address": "zebra-made"})[0] == 403
            ask(own_id, changes={"address": "topic://private"})
        # The answer for what another team has is the one for what no one has.
        for foreign_id in [foreign_connection["id"]] if is_connection and "{id}" in path else foreign_ids:
            assert ask(own_id, f"queue={foreign_id}")[0] == ask(own_id, "queue=987654")[0], route
            if "{id}" in path:
                assert ask(foreign_id) == ask(987654), route
        if "{namespace}" in path:
            assert ask(0, namespace=SECRET, address="zebra-exchange") == ask(0, namespace="none", address="none")
    assert team("POST", f"queues/{pod.queue('orders')['id']}/redrive", {"to": foreign_ids[0]}).status == 404
    assert state() == before


def test_each_route_takes_the_right_that_it_lists(start_broker):
    broker = start_broker(*SHOP)
    routes = broker.get("/api/v1/access")["routes"]
    assert {f"{it['method']} {it['path']}" for it in routes if it["needs"] == "View" and it["method"] != "GET"} == {
        "POST /api/v1/explain"
    }
    assert [it["needs"] for it in routes if it["path"].endswith(("/messages", "/backup"))] == ["Operate"] * 4
    for route in routes:
        path = route["path"].removeprefix("/api/v1/").format_map({"id": 999, "namespace": "shop", "*address": "none"})
        callers = [{}, basic("app@shop"), basic("viewer@shop"), basic("operator@shop")]
        statuses = [Caller(broker, headers)(route["method"], path).status for headers in callers]
        refused = {"View": 1, "Operate": 2, "AdminToken": 3}[route["needs"]]
        assert [it for it in statuses if it in (401, 403)] == [401] + [403] * refused == statuses[: refused + 1], route


def test_a_team_clears_its_own_dead_letters_on_the_command_line(start_broker, tmp_path):
    broker = start_broker(*SHOP, *OTHER)
    fill(broker)
    reject(broker.connect("app@shop"), "orders", "one", "two")
    broker.queue("dead", messages=2)
    cli = Cli(broker, MOORLINE_USER="operator@shop", MOORLINE_PASSWORD=PASSWORD)
    assert {it["name"]: it["messages"] for it in cli.json("list", "queues")} == {"orders": 0, "dead": 2}
    assert [it["body"] for it in cli.json("peek", "dead")["messages"]] == ["one", "two"]
    cli("backup", tmp_path / "backup")
    assert b"SCRAM" not in (tmp_path / "backup").read_bytes()
    assert cli.json("redrive", "dead", "--limit=1")["moved"] == 1
    assert [it["cause"] for it in cli.json("describe", "queue", "orders")["findings"]] == ["noConsumers"]
    cli("purge", "dead", "--yes")
    assert cli.json("restore", tmp_path / "backup")["messages"] == 2
    for command in (
        ["list", "members"],
        ["list", "connections"],
        ["list", "topics"],
        ["export"],
        ["explain", "topic://news/a"],
    ):
        assert SECRET not in cli(*command).text

    cli("peek", "zebra-dead", exits=NOT_FOUND)
    cli("restore", tmp_path / "backup", "--logins", exits=DENIED)
    assert "admin: Operate" in cli("peek", "dead", "--user", "viewer@shop", exits=DENIED).err
    assert "does not let" in cli("list", "queues", "--user", "nobody@shop", exits=DENIED).err


def test_a_backup_restores_whole_for_its_team_and_no_further(start_broker, tmp_path):
    source, target = start_broker(*SHOP, *OTHER), start_broker(*SHOP[3:], *OTHER)
    fill(source)
    client = source.connect("app@shop")
    management = Management(client)
    management.put_exchange("events", "topic")
    management.put_exchange("inner", "headers")
    management.put_queue("made", max_length=10)
    assert [management.bind("events", "made", "a.#").status, management.bind_exchange("events", "inner").status] == [
        204
    ] * 2
    client.receiver("topic://news/>", name="durable", **DURABLE).detach()
    client.send("made", "kept")
    Cli(source, MOORLINE_TOKEN_FILE=source.data_dir / "admin-token")("backup", tmp_path / "all")

    team = Cli(target, MOORLINE_USER="operator@shop", MOORLINE_PASSWORD=PASSWORD)
    assert target.http("PUT", "/api/v1/quotas", {"default": {"maxQueues": 2}}).status == 200
    assert "maxQueues" in json.dumps(team.json("restore", tmp_path / "all", exits=INCOMPLETE)["refused"])
    assert target.http("PUT", "/api/v1/quotas", {"default": {"maxBytes": 1}}).status == 200
    assert "maxBytes" in team("restore", tmp_path / "all", exits=REFUSED).err
    assert target.http("PUT", "/api/v1/quotas", {}).status == 200
    assert team.json("restore", tmp_path / "all")["messages"] == 1
    for listed in ("queues", "topics"):
        source_has, target_has = (
            {
                (it.get("name") or it["address"], json.dumps(it.get("subscriptions")))
                for it in broker.get(f"/api/v1/{listed}?namespace=shop")
            }
            for broker in (source, target)
        )
        assert source_has == target_has
    assert (target.queues("zebra-made"), target.queue("zebra-dead")["messages"]) == ([], 0)


@pytest.mark.parametrize(
    ("edit", "why"),
    [
        (lambda record: record["subscriptions"][0].update(namespace=SECRET, topic=">"), "another namespace"),
        (lambda record: record["subscriptions"].clear(), "differ in number"),
        (lambda record: record["holder"]["Client"]["asked"].update(initialMemberCount=200), "initialMemberCount"),
        (lambda record: record["holder"]["Client"].update(transient=True), "ends with a client"),
        (lambda record: record["key"].update(name={"Queue": "x" * 100_000}), "its name"),
        (lambda record: record["holder"]["Client"].update(container_id="x" * 15_000_000), "budget"),
    ],
)
def test_a_backup_written_by_hand_gets_no_more_than_a_client_could(start_broker, edit, why):
    broker = start_broker(*SHOP, *OTHER, args=["--memory-limit=256Mi"])
    management, team = Management(broker.connect("app@shop")), Caller(broker, basic("operator@shop"))
    management.put_queue("made")
    management.bind("amq.topic", "made", "a")
    saved = topology_of(team("GET", "backup").text.encode("latin-1"))["Topology"]
    (record,) = (it["Queue"] for it in saved if it.get("Queue", {}).get("key", {}).get("name") == {"Queue": "made"})
    management.delete_queue("made")
    edit(record)
    restored = team("POST", "restore?version=1&source=1", msgpack.packb({"Topology": [{"Queue": record}]})).json()
    assert (restored["queues"], why in restored["refused"][0]) == (0, True), restored["refused"][0][:600]
    assert {it["name"] for it in team.get("queues")} == {"orders", "dead"}


def messages_frame(*ranges, body=b"\x00Sw\xa1\x02hi", shelf="Messages", queue_name="orders", id_=1):
    """One message for each range."""
    numbered = [{"numbers": {"start": n, "end": n + 1}} | fields for n, fields in enumerate(ranges)]
    lot = {
        "key": {"namespace": "shop", "name": {"Queue": queue_name}},
        "id": id_,
        "shelf": shelf,
        "stretches": numbered,
    }
    bodies = [body * len(ranges), struct.pack("<I", len(body)) * len(ranges)]
    return msgpack.packb({"Messages": {"lots": [lot], "bodies": bodies}})


def test_a_request_that_would_cost_far_more_than_its_size_is_refused_unbuilt(start_broker):
    broker = start_broker(*SHOP)
    team, restore = Caller(broker, basic("operator@shop")), "restore?version=1&source=1"
    topic_record = {"topic": "t", "subscription_policy": {}, "resource": None}
    huge = b"\x00Su\xb0" + struct.pack(">I", 17 << 20) + bytes(17 << 20)
    for path, body, why in [
        (
            "explain",
            {"address": "orders", "applicationProperties": {"a": [{"a": 0}] * 20_000}},
            "applicationProperties",
        ),
        (
            "messages",
            {"address": "orders", "applicationProperties": {"a": [{"a": 0}] * 20_000}},
            "applicationProperties",
        ),
        ("explain", ["orders", {"a": [{"a": 0}] * 20_000}], "the body is not"),
        ("queues/1/redrive", {"to": [[]] * 100_000}, "more than"),
        (restore, msgpack.packb({"Messages": {"lots": [{"stretches": [{}] * 200_000}]}}), "more values"),
        (
            restore,
            msgpack.packb(
                {"Topology": [{"Topic": {"namespace": "shop", "address": "t", "record": topic_record}}] * 300}
            ),
            "more than 256",
        ),
        (restore, messages_frame({}, body=huge), "a message of more than"),
        (restore, messages_frame({"numbers": {"start": 2**64 - 2, "end": 2**64 - 1}}), "too high"),
    ]:
        answer = team("POST", path, body)
        assert (answer.status in (400, 413), why in answer.text) == (True, True), (path, answer.text[:300])

    annotations = b"\xd1" + struct.pack(">II", 9014, 2) + b"\xa3\x03x-a\xb0" + struct.pack(">I", 9000) + bytes(9000)
    restored = team("POST", restore, messages_frame({"annotations": annotations})).json()
    assert (restored["messages"], "annotations" in restored["leftOut"][0]) == (1, True)
    assert "x-a" not in team("GET", f"queues/{broker.queue('orders')['id']}/messages").text


@pytest.mark.parametrize("shelf", ["Messages", "DeadLetters"])
def test_no_history_that_a_team_gives_its_messages_harms_the_broker(start_broker, shelf):
    retried = {"deliveryLimit": 2, "messageTTL": "1h", "delayedRetry": {"type": "All", "min": "1ms"}}
    broker = start_broker(*SHOP, queue("odd", "shop", deadLetter={"queue": "dead"}, **retried))
    team, most = Caller(broker, basic("operator@shop")), 2**64 - 1
    histories = [
        *({field: value} for field in ("unix_ms", "expires_unix_ms", "due_unix_ms") for value in (0, 2**63, most)),
        *({field: 2**32 - 1} for field in ("origin", "delivery_count", "excused_count")),
        {"delivery_count": 2**32 - 1, "excused_count": 2**32 - 1},
        {"priority": 255},
        {"unfiltered": True},
        {"reason": "Rejected"},
        {"numbers": {"start": 2**63 - 1, "end": 2**63}},
        *({"annotations": odd} for odd in (b"", b"\x40", b"\xc1\xff", b"\xc1\x02\x01\x40")),
    ]
    now = {"unix_ms": int(time.time() * 1000)}
    for id_, history in enumerate(histories):
        frame = messages_frame(now | history, shelf=shelf, queue_name="odd", id_=id_)
        assert team("POST", "restore?version=1&source=1", frame).status in (200, 400), history
    client, (odd, dead) = broker.connect("app@shop"), (broker.queue(name)["id"] for name in ("odd", "dead"))
    for _ in range(3):
        assert [team("GET", f"queues/{id_}/messages?limit=99").status for id_ in (odd, dead)] == [200, 200]
        receiver = client.receiver("odd")
        for delivery in receiver.drain():
            delivery.modify(failed=True)
        receiver.close()
        assert team("POST", f"queues/{dead}/redrive", {}).status == 200
    assert team("POST", f"queues/{odd}/redrive", {"to": "orders"}).status == 200
    assert team("GET", "backup").status == 200
    broker.restart()
    broker.connect("app@shop").send("odd", "still serving")


def test_guesses_at_a_generated_password_do_not_delay_its_owner_at_the_same_address(start_broker):
    generated = "g" * 32
    broker = start_broker(*profile("team", "shop", generated, admin="View"))
    guess, owner = (Caller(broker, basic("team@shop", password)) for password in ("guess", generated))
    with ThreadPoolExecutor(14) as pool:
        for answer in as_completed([pool.submit(guess, "GET", "queues") for _ in range(14)]):
            if answer.result().status == 429:
                assert owner("GET", "queues").status == 200
                return
    raise AssertionError("the guesses were not throttled")


def test_a_certificate_logs_in_but_not_for_another_sites_page(start_broker, tmp_path):
    authority = Authority(tmp_path / "ca")
    certified = profile("till", "shop", admin="View", authentication={"certificate": {"commonName": "till"}})
    broker = start_broker(*SHOP, *certified, args=tls_flags(authority.issue("broker"), authority.cert))
    tls = authority.context(authority.issue("till"))
    assert Caller(broker, {}, tls).get("access")["who"] == "till@shop"
    assert Caller(broker, basic("operator@shop"), tls).get("access")["who"] == "operator@shop"
    for headers, status in [
        ({"Origin": "https://other.test"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Moorline-Profile": "viewer@shop"}, 401),
    ]:
        assert Caller(broker, headers, tls)("GET", "queues").status == status
    assert Caller(broker, {}, authority.context(authority.issue("stranger")))("GET", "queues").status == 401


def test_guesses_are_throttled_and_a_removed_profile_is_out_at_once(start_broker):
    broker = start_broker(*SHOP)
    guess = Caller(broker, basic("viewer@shop", "guess"))
    assert guess("GET", "queues").text == Caller(broker, basic("nobody@shop", "guess"))("GET", "queues").text
    with ThreadPoolExecutor(16) as pool:
        assert set(pool.map(lambda _: guess("GET", "queues").status, range(16))) == {401, 429}
    assert broker.metric("moorline_logins_failed_total") == 18

    team = Caller(broker, basic("operator@shop"))
    with closing(team.connect()) as connection:
        for manifests, status in [(SHOP, 200), (SHOP[:3] + SHOP[5:], 401)]:
            broker.apply(*manifests)
            connection.request("GET", "/api/v1/queues", headers=team.headers)
            answer = connection.getresponse()
            assert (answer.status, bool(answer.read())) == (status, True)


def test_answers_that_one_team_does_not_read_hold_up_only_its_own_operations(start_broker):
    broker = start_broker(*SHOP, *profile("operator", "bank", admin="Operate"), queue("accounts", "bank"))
    broker.connect("app@shop").send("orders", *["x" * (1 << 20)] * 24)
    team, other = (Caller(broker, basic(f"operator@{namespace}")) for namespace in ("shop", "bank"))
    peek = f"queues/{broker.queue('orders')['id']}/messages?limit=1"
    with ExitStack() as stalled:
        for _ in range(3):
            connection = stalled.enter_context(closing(team.connect()))
            connection.request("GET", "/api/v1/backup", headers=team.headers)
            assert stalled.enter_context(connection.getresponse()).status == 200
        assert team.get("queues")
        assert other.get(f"queues/{broker.queue('accounts')['id']}/messages")["messages"] == []
        assert team("GET", peek).status == 429
    assert team("GET", peek).status == 200
