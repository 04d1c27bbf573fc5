"""What an administrator or a team sees of a stream, and does to its named readers."""

from datetime import UTC, datetime

import pytest
from proton import Message

from support.cli import DENIED, NOT_FOUND, REFUSED, USAGE, Cli
from support.manifests import ANYTHING, PASSWORD, profile, queue, stream
from support.metrics import scrape
from support.reading import declare, offsets_of, read, reader
from support.teams import JSON_LOG, Caller, basic, the_record
from support.termini import DURABLE
from support.waiting import eventually

ARGS = [JSON_LOG]
MANIFESTS = [
    queue("orders"),
    stream("audit", retention={"maxAge": "7d", "maxBytes": "1Gi"}, subscriptions=[{"topic": "audit/>"}]),
    stream("single", initialMemberCount=1),
]


@pytest.fixture
def cli(broker):
    return Cli(broker)


@pytest.fixture
def events(client, name):
    """A stream whose messages are "0" to "4", each with that number as its property n."""
    client.send(declare(client, name), *[Message(str(n), properties={"n": n}) for n in range(5)])
    return name


def path_of(broker, name, below=""):
    return f"/api/v1/queues/{broker.queue(name)['id']}{below}"


def readers_of(broker, name):
    return {it["name"]: it for it in broker.get(path_of(broker, name))["stream"]["readers"]}


def row_of(result, name):
    return next(cells for cells in map(str.split, result.text.splitlines()) if name in cells)


def peeked(cli, name, *flags):
    return [it["position"] for it in cli.json("peek", name, *flags)["messages"]]


def causes(cli, name):
    return [it["cause"] for it in cli.json("describe", "stream", name)["findings"]]


def test_a_stream_is_shown_without_what_applies_only_to_queues(broker, cli, events):
    view = broker.queue(events)
    assert (view["kind"], view["messages"], view["totals"]) == ("stream", 5, {"stored": 5})
    assert not view.keys() & {"accessType", "deliveryLimit", "deadLetter", "deadLetters", "unacknowledged", "delayed"}
    assert [view["stream"][f"{which}Offset"] for which in ("first", "last", "next")] == [0, 4, 5]
    assert "stream" not in broker.queue("orders")

    listed = row_of(cli("list", "queues"), events)
    assert (listed[3:7], listed[-1]) == (["5", "-", "-", "-"], "stream")
    assert "7d, 1.00 GiB" in cli("list", "streams").text
    assert {it["kind"] for it in cli.json("list", "streams")} == {"stream"}
    described = cli("describe", "stream", events).text
    assert "0 to 4, and the next is 5" in described
    assert not any(word in described for word in ("ready", "acknowledged", "Exclusive", "Dead", "Findings"))
    assert cli.json("describe", "queue", f"queue://{events}")["kind"] == "stream"
    assert 'the queue "orders"' in cli("describe", "stream", "orders", exits=NOT_FOUND).err
    assert row_of(cli("explain", "topic://audit/today"), "audit")[:4] == ["yes", "default", "audit", "stream"]


def test_what_a_stream_keeps_is_no_backlog(start_broker):
    broker = start_broker(stream("events"), queue("orders", deadLetter={"queue": "events"}))
    broker.connect().send("events", *range(5))
    overview = broker.get("/api/v1/console/overview")
    assert [overview[it] for it in ("queues", "streams", "troubled", "deadLetters")] == [1, 1, 0, 0]
    assert (overview["all"]["messages"], overview["kept"]["messages"]) == (0, 5)
    assert overview["deepest"] == overview["oldest"] == []
    assert causes(Cli(broker), "events") == []
    assert scrape(broker).of_queue(queue="events") == {}


def test_peek_starts_at_an_offset_or_a_time_and_takes_a_selector(broker, client, cli, events):
    last_unix_ms = cli.json("peek", events, "--from", "last")["messages"][0]["arrivedUnixMs"]
    eventually(lambda: datetime.now(UTC).timestamp() * 1000 > last_unix_ms + 2, "the next millisecond")
    client.send(events, "5", "6")
    after = datetime.fromtimestamp((last_unix_ms + 1) / 1000, UTC).isoformat(timespec="microseconds")
    starts = {"first": 0, "3": 3, "last": 6, "next": 7, "99": 7, "1h": 0, after: 5}
    assert {start: peeked(cli, events, "--from", start) for start in starts} == {
        start: list(range(first, 7)) for start, first in starts.items()
    }
    assert peeked(cli, events, "--from", "1", "--selector", "n <> 2") == [1, 3, 4]
    page = cli("peek", events, "--after", "0", "--limit", "2")
    assert (page.text.split()[:2], "--after 2" in page.err) == (["OFFSET", "ARRIVED"], True)
    assert datetime.fromisoformat(row_of(page, "n=2")[1]).timestamp() * 1000 <= last_unix_ms + 1

    assert "an age such as" in cli("peek", events, "--from", "yesterday", exits=USAGE).err
    assert "only a stream" in cli("peek", "orders", "--from", "first", exits=USAGE).err
    assert "no dead letters" in cli("peek", events, "--dead-letters", exits=USAGE).err
    for query in ("start=-1", "start=first&after=1"):
        assert broker.http("GET", path_of(broker, events, f"/messages?{query}")).status == 400


def test_receive_reads_from_a_start_or_under_a_name(broker, cli, events):
    def received(count, *flags):
        return cli("receive", events, "--count", count, *flags).text.split()

    assert received(2, "--from", "first") == received(2, "--from", "1h") == ["0", "1"]
    assert received(2, "--from", "2000-01-01T00:00:00Z", "--selector", "n > 1") == ["2", "3"]
    assert received(1, "--from", "4") == received(1, "--from", "last") == ["4"]
    assert [received(2, "--reader", "r", "--from", "first") for _ in range(2)] == [["0", "1"], ["2", "3"]]
    assert received(1, "--reader", "own", "--client-id", "app", "--from", "2") == ["2"]
    stored = {name: (it.get("clientId"), it["position"], it["lag"]) for name, it in readers_of(broker, events).items()}
    assert stored == {"r": (None, 4, 1), "own": ("app", 3, 2)}
    assert "--from first" in cli("receive", events, "--timeout", "10ms").err
    assert "not a stream" in cli("receive", "orders", "--reader", "r", exits=REFUSED).err


def test_purge_and_redrive_are_refused_with_the_alternative(broker, cli, events):
    assert "moorline rewind" in cli("purge", events, exits=REFUSED).err
    assert "moorline replay" in cli("redrive", events, "--to", "orders", exits=REFUSED).err
    assert "the stream" in cli("delete", "queue", events, "--yes", exits=NOT_FOUND).err
    assert broker.queue(events)["messages"] == 5
    cli("delete", "stream", events, "--yes")
    broker.await_gone(events)


def test_an_attached_reader_goes_on_from_where_it_is_rewound_to(broker, cli, events):
    receiver = reader(broker.connect(container="app"), events, name="billing", **DURABLE)
    assert receiver.take(4) == ["0", "1", "2", "3"]
    eventually(lambda: readers_of(broker, events)["billing"]["position"] == 4, "the position")
    described = cli.json("describe", "stream", events)
    ((shown,), (link,)) = described["stream"]["readers"], described["receivers"]
    assert (shown["lag"], shown["connection"], link["reader"]["name"]) == (1, link["connection"], "billing")

    rewind = ["rewind", events, "--reader", "billing", "--to", "1"]
    assert 'of the client "app"' in cli(*rewind, exits=NOT_FOUND).err
    assert "from offset 4 to 1. It has 4 messages" in cli(*rewind, "--client-id", "app").text
    receiver.flow(1)
    assert offsets_of([receiver.receive()]) == [1]
    record = the_record(broker, action="rewind", object=f"stream {events}")
    assert (record["outcome"], record["detail"].partition(": ")[2]) == ("done", "from offset 4 to offset 1")

    cli("delete", "reader", "billing", "--stream", events, "--client-id", "app", "--yes")
    assert receiver.await_detach().condition == "amqp:resource-deleted"
    assert readers_of(broker, events) == {}
    the_record(broker, action="delete", object=f'reader "billing" of the client "app" of stream {events}')


def test_only_create_makes_a_reader_and_bad_requests_say_why(broker, cli, events):
    assert "--create" in cli("rewind", events, "--reader", "new", "--to", "first", exits=NOT_FOUND).err
    created = cli.json("rewind", events, "--reader", "new", "--to", "99", "--create")
    assert (created["previousPosition"], created["position"], created["lag"]) == (None, 5, 0)

    def answer(name, **body):
        response = broker.http("POST", path_of(broker, name, "/rewind"), {"name": "new", "to": 2} | body)
        return response.status, response.json().get("error")

    assert answer(events) == (200, None)
    assert answer(events, clientId="other") == (404, 'the stream has no reader "new" of the client "other"')
    assert answer("orders") == (409, '"orders" is not a stream, so it has no named readers')
    for bad in ({"to": -1}, {"to": "1.5h"}, {"to": None}, {"clientId": "", "create": True}, {"clientId": "x" * 2000}):
        assert answer(events, **bad)[0] == 400
    assert broker.http("DELETE", path_of(broker, events, "/readers?name=old")).status == 404
    assert {name: it["position"] for name, it in readers_of(broker, events).items()} == {"new": 2}


def test_a_reader_that_retention_nears_or_overtakes_is_a_finding_and_a_metric(broker, client, cli, name):
    def metric(suffix, **labels):
        return scrape(broker).value(f"moorline_stream_{suffix}", stream=name, **labels)

    declare(client, name, max_length_bytes=20_000)
    cli("rewind", name, "--reader", 'slow "one"\n', "--to", "first", "--create")
    client.send(name, *["x" * 1000] * 10)
    assert (causes(cli, name), metric("reader_lag_messages", reader='slow "one"\n')) == ([], 10)
    client.send(name, *["x" * 1000] * 7)
    assert causes(cli, name) == ["readerAtRisk"]
    assert 0.8 < metric("lag_retention_ratio") < 1

    client.send(name, *["x" * 1000] * 13)
    (slow,) = readers_of(broker, name).values()
    assert slow["missed"] == metric("missed_messages") == metric("first_offset") > 0
    assert slow["missed"] + slow["lag"] == metric("next_offset") == metric("messages_stored_total") == 30
    assert f"by {slow['missed']} messages" in cli("describe", "stream", name).text
    troubled = broker.get("/api/v1/console/queues?show=troubled")["rows"]
    assert [(it["name"], it["findings"][0]["cause"]) for it in troubled] == [(name, "readerOvertaken")]
    cli("rewind", name, "--reader", slow["name"], "--to", "next")
    assert causes(cli, name) == []


def test_streams_and_their_readers_keep_to_the_bounds_on_labels(start_broker):
    broker = start_broker(stream("a"), stream("b"), args=["--max-labelled-queues=1"])
    client, rewind = broker.connect(), path_of(broker, "b", "/rewind")
    for number in range(12):
        assert broker.http("POST", rewind, {"name": f"r{number}", "to": "first", "create": True}).status == 200
    client.send("a", "kept")
    client.send("b", *range(1024))
    metrics = scrape(broker)
    assert metrics.values("moorline_stream_messages") == [1024]
    assert metrics.values("moorline_stream_reader_lag_messages") == [1024] * 10
    assert [metrics.value(f"moorline_unlabelled_{it}", reason="limit") for it in ("queues", "messages")] == [1, 0]


def test_a_team_reaches_only_its_own_streams(start_broker):
    broker = start_broker(
        stream("events", "shop"),
        stream("ledger", "bank"),
        *profile("operator", "shop", admin="Operate", publish=ANYTHING),
        *profile("viewer", "shop", admin="View"),
        args=ARGS,
    )
    ledger, asked = broker.queue("ledger")["id"], {"name": "r", "to": "first", "create": True}
    assert broker.http("POST", f"/api/v1/queues/{ledger}/rewind", asked).status == 200
    operator, viewer = (
        Cli(broker, MOORLINE_USER=f"{it}@shop", MOORLINE_PASSWORD=PASSWORD) for it in ("operator", "viewer")
    )
    operator("rewind", "events", "--reader", "r", "--to", "first", "--create")
    the_record(broker, action="rewind", who="operator@shop", namespace="shop", outcome="done")
    assert [it["name"] for it in viewer.json("list", "streams")] == ["events"]
    assert [it["name"] for it in viewer.json("describe", "stream", "events")["stream"]["readers"]] == ["r"]
    viewer("rewind", "events", "--reader", "r", "--to", "next", exits=DENIED)
    viewer("delete", "reader", "r", "--stream", "events", "--yes", exits=DENIED)
    viewer("peek", "events", exits=DENIED)

    team = Caller(broker, basic("operator@shop"))
    requests = [("GET", "", None), ("GET", "/messages", None), ("POST", "/rewind", asked)]
    for method, below, body in [*requests, ("DELETE", "/readers?name=r", None)]:
        foreign, missing = (team(method, f"queues/{id_}{below}", body) for id_ in (ledger, 987654))
        assert (foreign.status, foreign.text) == (404, missing.text)
    assert list(readers_of(broker, "ledger")) == ["r"]


def test_a_pod_without_a_copy_shows_and_changes_a_stream(cluster):
    holder = cluster.leader_of("single")
    pod, client = cluster.others(holder)[0], holder.connect(container="app")
    client.send("single", *range(5))
    cli, name = Cli(pod), ["billing", "--client-id", "app"]
    assert peeked(cli, "single", "--from", "3") == [3, 4]
    cli("rewind", "single", "--reader", *name, "--to", "1h", "--create")
    assert row_of(cli("describe", "stream", "single"), "billing")[:5] == ["billing", "app", "0", "5", "0"]
    assert [scrape(it).values("moorline_stream_reader_lag_messages") for it in (holder, pod)] == [[5], []]
    cli("rewind", "single", "--reader", *name, "--to", "last")
    assert read(client, "single", name="billing", **DURABLE) == [4]
    cli("delete", "reader", *name, "--stream", "single", "--yes")
    assert readers_of(holder, "single") == {}
