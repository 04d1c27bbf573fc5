"""The console says what is so: its findings, its counts, the age of its figures, and where a message goes."""

import os
import re
import signal
import time

import pytest
from playwright.sync_api import expect
from proton import Message, symbol

from support.cli import Cli
from support.console import PHONE
from support.dead_letters import reject
from support.manifests import endpoint, queue, topic
from support.termini import selector
from support.waiting import eventually

LONG = "long-" * 45
MANIFESTS = [
    queue("orders", subscriptions=[{"topic": "orders/>"}], deadLetter={"exchange": "dlx"}),
    endpoint("audit", topic="orders/>", selector="amount > 1000"),
    topic("new-orders", topic="orders/new"),
    topic("fresh-orders", topic="orders/new"),
    topic("dlx", topic="dlx"),
    queue("parked", subscriptions=[{"topic": "dlx"}]),
    *(queue(name, deadLetter={"queue": "mixed"}) for name in ("first", "second")),
    queue("brief", messageTTL="1ms", deadLetter={"queue": "mixed"}),
    queue("mixed"),
    *(queue(f"idle-{number}") for number in range(40)),
]


@pytest.fixture
def console(broker, open_console):
    """Its clock can be moved on, so that no test waits for a poll."""
    console = open_console(broker)
    console.page.clock.install()
    return console


def route_of(broker, name, query=""):
    return f"/queues/{broker.queue(name)['id']}?{query}"


def test_a_stalled_backlog_needs_attention_for_the_reason_that_describe_gives(start_broker, open_console):
    broker = start_broker()
    client = broker.connect()
    labels = {"failing": "Failing repeatedly", "picky": "Not selected", "idle": "No credit"}
    for name in labels:
        client.send(name, "waits")
    client.receiver("picky", filters={"jms": selector("colour = 'red'")}).flow(5)
    client.receiver("idle")
    failing = client.receiver("failing")
    failing.receive().modify(failed=True)
    failing.receive()
    console = open_console(broker).visit("/")
    for name, label in labels.items():
        expect(console.card("Needs attention").get_by_role("row").filter(has_text=name)).to_contain_text(label)
    for name in ("picky", "idle"):
        (finding,) = Cli(broker).json("describe", "queue", name)["findings"]
        expect(console.visit(route_of(broker, name)).main).to_contain_text(finding["detail"])


def test_a_topic_leads_through_its_queues_and_their_exchange_to_dead_letters(console):
    console.visit("/topology?search=orders/new")
    expect(console.main.locator(".arrow:not(.fallback) title")).to_have_text(
        ["dlx → parked", "orders/new → audit", "orders/new → orders", "orders → dlx"]
    )
    expect(console.figure("Dead-letter exchanges")).to_have_text(["dlx"])
    expect(console.main).to_contain_text("Topics fresh-orders, new-orders")


@pytest.mark.parametrize("action", ["Purge…", "Delete…"])
def test_a_dialog_counts_for_itself_while_updates_are_paused(broker, console, client, name, action):
    client.send(name, "one")
    expect(console.visit(route_of(broker, name)).figure("Messages")).to_have_text("1")
    console.button("Live").click()
    client.send(name, "two")
    console.button(action).click()
    expect(console.dialog).to_contain_text("2 messages now")
    client.send(name, "three")
    console.page.clock.run_for(1000)
    expect(console.dialog).to_contain_text("3 messages now")
    console.page.route("**/console/queues/*", lambda route: route.abort())
    console.page.clock.run_for(5000)
    expect(console.dialog).to_contain_text("How many that is now is unknown")
    expect(console.main).to_contain_text("Updates are paused. What follows is from")


def preview_redrive(broker, console, client, name):
    client.send(name, 1, 2, 3)
    console.visit(route_of(broker, name)).button("Redrive…").click()
    console.dialog.get_by_label("To the queue").fill("idle-0")
    console.button("Preview").click()
    expect(console.dialog).to_contain_text("3 messages would move")


def test_a_redrive_states_no_count_that_is_old_or_lost(broker, console, client, name):
    preview_redrive(broker, console, client, name)
    client.receiver(name).take(1)
    expect(console.dialog).to_contain_text("The queue has changed since the preview")
    console.button("Preview again").click()

    def lose_answer(route):
        route.fetch()
        route.abort()

    expect(console.dialog).to_contain_text("2 messages would move")
    console.page.route("**/redrive", lose_answer)
    console.button("Move 2 messages").click()
    expect(console.dialog).to_contain_text("It is unknown how many messages moved.")
    assert broker.queue(name)["messages"] == 0


def test_a_redrive_that_is_stopped_says_how_far_it_came(broker, console, client, name):
    preview_redrive(broker, console, client, name)
    held = []
    console.page.route("**/redrive", lambda route: held.append(route))
    console.button("Move 3 messages").click()
    console.button("Stop").click()
    expect(console.dialog).to_contain_text("Stopping…")
    # The first step moves two messages, and says that there are more.
    (step,) = eventually(lambda: console.page.title() and held, "the first step")
    answer = step.fetch(post_data=step.request.post_data_json | {"limit": 2}).json()
    step.fulfill(json=answer | {"next": 1})
    expect(console.dialog).to_contain_text("Stopped after moving 2 messages.")
    assert (len(held), broker.queue(name)["messages"]) == (1, 1)


def test_dead_letters_are_narrowed_by_reason_and_source(broker, console, client):
    reject(client, "first", Message("kept", properties={"n": 1}), Message("moved", properties={"n": 2}))
    reject(client, "second", Message("other", properties={"n": 2}))
    client.send("brief", "expired")
    broker.queue("mixed", messages=4)
    bodies = console.visit(route_of(broker, "mixed")).main.locator("summary code")
    for reason, source, shown in [("expired", "", ["expired"]), ("rejected", "first", ["kept", "moved"])]:
        console.main.get_by_label("Reason").select_option(reason)
        console.main.get_by_label("Died in").fill(source)
        console.button("Peek").click()
        expect(bodies).to_have_text(shown)
    console.main.get_by_label("Selector").fill("n = 2")
    for button in ("Redrive…", "Preview", "Move 1 message"):
        console.button(button).click()
    expect(console.dialog).to_contain_text("Moved 1 message.")
    assert client.take_all("first") == ["moved"]


def test_figures_look_stale_within_seconds_of_the_broker_falling_silent(broker, console):
    expect(console.visit("/queues").link("orders")).to_be_visible()
    os.kill(broker.pid, signal.SIGSTOP)
    try:
        os.waitid(os.P_PID, broker.pid, os.WSTOPPED | os.WNOWAIT)
        console.page.clock.run_for(5000)
        expect(console.button("No answer")).to_be_visible(timeout=1000)
        expect(console.page.get_by_role("alert")).to_contain_text("What follows is from")
        expect(console.main.locator(".stale")).to_contain_text("orders")
    finally:
        os.kill(broker.pid, signal.SIGCONT)
    expect(console.button("Live")).to_be_visible()
    expect(console.main.locator(".stale")).to_have_count(0)


def test_a_connection_is_not_mistaken_for_another_after_a_restart(start_broker, open_console):
    broker = start_broker()
    broker.connect(container="before")
    console = open_console(broker).visit("/connections")
    route = console.link("before").get_attribute("href").removeprefix("#")
    broker.restart()
    reused = int(re.search(r"\d+", route)[0])
    while not any(it["id"] >= reused for it in broker.get("/api/v1/connections")):
        broker.connect(container="after")
    assert broker.get(f"/api/v1/connections/{reused}")["containerId"] == "after"
    expect(open_console(broker).visit(route).main).to_contain_text("It is not there")


def test_a_failed_peek_recovers_and_shows_a_forged_record_of_deaths(broker, console, client, name):
    client.send(name, Message("forged", annotations={symbol("x-opt-deaths"): [7, {"queue": 1}]}))
    console.page.route("**/messages?*", lambda route: route.abort(), times=1)
    expect(console.visit(route_of(broker, name)).main).to_contain_text("could not be peeked at")
    console.page.clock.run_for(2000)
    console.main.locator("summary").click()
    expect(console.main.locator("dt").filter(has_text="Malformed")).to_have_count(2)
    expect(console.main).not_to_contain_text(re.compile("undefined|could not be peeked"))


def test_back_and_reload_keep_the_scroll_position(console):
    link = console.visit("/queues").link("idle-39")
    link.click()
    expect(console.page.get_by_role("heading", level=1)).to_have_text("idle-39")
    for move in (console.page.go_back, console.page.reload):
        move()
        expect(link).to_be_in_viewport()


def test_the_graphs_show_the_hour_before_the_page_was_opened(broker, console):
    now = int(time.time()) * 1000
    points = [
        {"unixMs": now - age * 10_000, "messages": 900 if age == 180 else 0, "unacknowledged": 0, "rates": [0, 0, 0]}
        for age in range(359, 0, -1)
    ]
    history = {"nowUnixMs": now, "periodMs": 10_000, "points": points}
    console.page.route("**/console/history?*", lambda route: route.fulfill(json=history))
    graph = console.visit(route_of(broker, "idle-1")).page.get_by_role("img", name="Depth over the last 1 h")
    expect(graph.locator(".first .line")).to_have_attribute("d", re.compile(r"L(49|50)\.\d\d,10\.00"))


def test_a_test_message_goes_where_its_explanation_says(broker, console):
    console.visit("/send")
    console.page.get_by_label("Address").fill("topic://orders/new")
    expect(console.page.get_by_role("list", name="Missed")).to_contain_text("fails the selector amount > 1000")
    console.page.get_by_label("Application properties").fill("[1]")
    console.button("Send").click()
    expect(console.card("Message")).to_contain_text("have to be a JSON object")
    console.page.get_by_label("Application properties").fill(f'{{"amount": {2**63 - 1}}}')
    console.button("Send").click()
    expect(console.card("Message")).to_contain_text("Accepted")
    expect(console.page.get_by_role("list", name="Reached").get_by_role("link")).to_have_text(["audit", "orders"])
    (stored,) = broker.get(f"/api/v1/queues/{broker.queue('audit')['id']}/messages")["messages"]
    assert stored["applicationProperties"] == {"amount": 2**63 - 1}


@pytest.mark.parametrize("options", [PHONE, {"viewport": {"width": 1280, "height": 800}}], ids=["phone", "desktop"])
def test_long_names_differ_and_nothing_is_cut_or_off_to_the_side(start_broker, open_console, options):
    broker = start_broker()
    client = broker.connect(container="worker")
    for ending in ("eu", "us"):
        client.send(LONG + ending, "waits")
    client.receiver(LONG + "eu", name=LONG)
    console = open_console(broker, **options)
    # Ages are then at their widest: 23 h 58 min.
    console.page.clock.install(time=time.time() + 24 * 3600 - 100)
    whole = "html, nav, .scrolls, td, .badge, .tile, .box bdi + bdi, summary .numeric"
    overflowing = """whole => [...document.querySelectorAll(whole)]
        .filter(it => it.scrollWidth > it.clientWidth + 1 || it.getBoundingClientRect().right > screen.width)
        .map(it => it.outerHTML.slice(0, 80))"""
    views = {
        "/": "No consumers",
        "/queues": "No consumers",
        "/topology": "No consumers",
        route_of(broker, LONG + "us"): "waits",
        f"/send?address={LONG}us": "It would reach 1 queue",
        f"/connections/{broker.get('/api/v1/connections')[0]['id']}": "Consumes",
    }
    for route, text in views.items():
        expect(console.visit(route).main).to_contain_text(text)
        assert console.page.evaluate(overflowing, whole) == [], route
    heights = console.main.locator("tbody tr").evaluate_all("rows => rows.map(row => row.offsetHeight)")
    assert max(heights) < (200 if options is PHONE else 100)
    expect(console.visit("/queues").names()).to_have_text([re.compile(f"….*-{ending}$") for ending in ("eu", "us")])
