"""What the admin API, the command line, the metrics and the console say of groups, duplicates and last values."""

import re

import pytest
from playwright.sync_api import expect
from proton import Message

from support.cli import Cli
from support.manifests import ANYTHING, CREATE_ALL, PASSWORD, profile, queue
from support.metrics import scrape
from support.teams import Caller, basic
from support.waiting import eventually

HOSTILE = "<b id=injected>\x1b[31m\u202e"
MANIFESTS = [
    queue("prices", groups={"property": "desk"}, deduplication={"window": "1h"}, lastValue={"property": "symbol"}),
    queue("unordered", groups={"enabled": False}, deduplication={"property": "order"}),
    queue("retried", delayedRetry={"type": "All", "min": "1h"}),
]
SERIES = ["group_keys", "remembered_ids", "messages_duplicate_total", "messages_replaced_total"]


def hold_up(broker, name, key, user=None):
    """Leaves one message of the key with the client `slow` and three behind it, beside a consumer with credit."""
    client = broker.connect(user, container="slow")
    client.send(name, *[Message(number, group_id=key) for number in range(4)], capabilities=["create-on-demand"])
    client.receiver(name, name="worker").receive()
    idle = broker.connect(user, container="idle")
    idle.receiver(name).flow(5)
    idle.flush()
    return broker.queue(name, unacknowledged=1, consumers=2, groupKeys=1)


def publish_prices(broker):
    """Leaves 2 keys and 5 ids, after 4 duplicates and 3 replacements."""
    prices = [Message(n, id=n, properties={"desk": desk, "symbol": desk}) for n, desk in enumerate("aaaab")]
    broker.connect().send("prices", *prices, *prices[:4])
    return broker.queue("prices", groupKeys=2, rememberedIds=5, duplicates=4, replaced=3)


def blocking_keys(broker, view):
    return broker.get(f"/api/v1/queues/{view['id']}/blocking-keys")


def series_of(broker, name):
    found = scrape(broker).of_queue(queue=name)
    return [found.get(series) for series in SERIES]


def lines_of(result):
    return [re.sub(r" +", " ", line) for line in result.text.splitlines()]


def test_the_settings_and_figures_are_listed_described_and_scraped(start_broker):
    broker = start_broker(*MANIFESTS)
    assert series_of(broker, "prices") == [0, 0, 0, 0]
    view = publish_prices(broker)
    assert [view["groups"], view["lastValue"]] == [{"property": "desk"}, {"property": "symbol"}]
    assert broker.queue("unordered")["deduplication"] == {"property": "order", "windowMs": 600_000}
    assert series_of(broker, "prices") == [2, 5, 4, 3]
    assert {
        "Groups: by the property desk; keys: 2",
        "Deduplication: by message-id, for 3600s; ids remembered: 5; duplicates under this leader: 4",
        "Last values: by the property symbol; replaced under this leader: 3",
    } <= set(lines_of(Cli(broker)("describe", "queue", "prices")))
    assert "Groups: off; keys: 0" in lines_of(Cli(broker)("describe", "queue", "unordered"))


def test_a_queue_without_settings_reports_keys_only_once_its_messages_have_some(broker, name):
    cli = Cli(broker)
    broker.connect().send(name, "plain")
    assert series_of(broker, name) == [None] * 4
    assert not re.search("Groups|Deduplication|Last values", cli("describe", "queue", name).text)
    for _ in range(2):
        cli("send", name, "keyed", "--group-id=a", "--property=_AMQ_DUPL_ID=1")
    assert series_of(broker, name) == [1, 1, 1, None]
    assert {
        "Groups: by group-id; keys: 1",
        "Deduplication: by _AMQ_DUPL_ID, for 600s; ids remembered: 1; duplicates under this leader: 1",
    } <= set(lines_of(cli("describe", "queue", name)))


def test_describe_names_the_key_that_holds_a_queue_up_and_its_consumer(broker, name):
    hold_up(broker, name, HOSTILE)
    cli = Cli(broker)

    def explained():
        described = cli.json("describe", "queue", name)
        return "grouped" in [finding["cause"] for finding in described["findings"]] and described

    described = eventually(explained, "the finding")
    (key,) = described["blockingKeys"]
    (holder,) = [receiver for receiver in described["receivers"] if receiver["unacknowledged"]]
    assert [key[field] for field in ("key", "waiting", "unacknowledged", "delayed")] == [HOSTILE, 3, 1, 0]
    assert key["heldSinceUnixMs"] == holder["oldestUnacknowledgedUnixMs"]
    (row,) = [line for line in lines_of(cli("describe", "queue", name)) if "injected" in line]
    assert re.search(rf" 3 1 0 \d+s {holder['connection']} slow worker$", row)
    assert row.isprintable()


def test_a_key_that_waits_for_a_retry_is_reported(broker, client):
    client.send("retried", Message("failing", group_id="a"), Message("behind", group_id="a"))
    receiver = client.receiver("retried")
    receiver.receive().release()
    client.flush()
    view = broker.queue("retried", delayed=1)
    assert receiver.drain() == []
    (key,) = blocking_keys(broker, view)
    assert [key[field] for field in ("key", "waiting", "unacknowledged", "delayed")] == ["a", 1, 0, 1]
    assert key["heldSinceUnixMs"] is None


def test_every_pod_reports_the_same_keys(make_cluster):
    cluster = make_cluster(queue("orders")).start()
    follower, _ = cluster.others(cluster.leader_of("orders"))
    view = hold_up(follower, "orders", "a")
    first, *others = [blocking_keys(pod, view) for pod in cluster]
    assert [(key["key"], key["consumer"]["containerId"]) for key in first] == [("a", "slow")]
    assert others == [first, first]


@pytest.mark.parametrize(("right", "shown"), [("View", None), ("Operate", "customer-7")])
def test_only_a_team_that_may_read_messages_sees_the_text_of_a_key(start_broker, open_console, right, shown):
    broker = start_broker(*profile("team", "shop", admin=right, publish=ANYTHING, consume=ANYTHING, create=CREATE_ALL))
    view = hold_up(broker, "orders", "customer-7", "team@shop")
    team = Caller(broker, basic("team@shop"))
    (key,) = team.get(f"queues/{view['id']}/blocking-keys")
    assert (key["key"], key["waiting"]) == (shown, 3)
    assert team.get(f"console/queues/{view['id']}")["blockingKeys"] == [key]
    console = open_console(broker).visit(f"/queues/{view['id']}")
    console.sign_in(PASSWORD, "team@shop")
    expect(console.card("Keys that hold it up")).to_contain_text(shown or "Needs admin: Operate")


def test_the_console_leads_from_a_key_to_its_consumer(broker, name, open_console):
    view = hold_up(broker, name, HOSTILE)
    console = open_console(broker).visit(f"/queues/{view['id']}")
    keys = console.card("Keys that hold it up")
    expect(keys.locator("td")).to_have_text(
        [re.compile("^<b id=injected>"), "slowworker", "3", "1", "0", re.compile("s$")]
    )
    expect(console.page.locator("#injected")).to_have_count(0)
    expect(console.main).to_contain_text("Waiting in groups")
    keys.get_by_role("link", name="slow").click()
    expect(console.page).to_have_url(re.compile("#/connections/"))
    expect(console.main).to_contain_text("worker")


def test_the_console_shows_the_settings_and_figures(start_broker, open_console):
    broker = start_broker(*MANIFESTS)
    console = open_console(broker).visit(f"/queues/{publish_prices(broker)['id']}?tab=settings")
    for label, figure in {"Group keys": "2", "Remembered ids": "5", "Duplicates": "4", "Replaced": "3"}.items():
        expect(console.figure(label)).to_have_text(figure)
    for setting in ["By the property desk", "By message-id, for 1 h", "By the property symbol"]:
        expect(console.card("Settings")).to_contain_text(setting)
    console.visit(f"/queues/{broker.queue('retried')['id']}?tab=settings")
    expect(console.card("Settings")).to_contain_text("By group-id")
    expect(console.figure("Group keys")).to_have_count(0)
