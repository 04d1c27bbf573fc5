"""The web console's views and actions, in Chromium."""

import re

import pytest
from playwright.sync_api import expect
from proton import Message, symbol, timestamp

from support.dead_letters import reject
from support.manifests import queue, topic

MARKUP = "<img src=x onerror=alert(1)><b id=injected>&amp;\"'"
MANIFESTS = [
    topic("sales", topic="sales/eu"),
    queue("billing", subscriptions=[{"topic": "sales/>"}], deadLetter={"queue": "billing-dead"}),
    queue("billing-dead"),
    queue("unrelated"),
    queue("stuck", deadLetter={"queue": "missing"}),
    queue("vast", limits={"maxMessages": 2**63 - 1}),
]


@pytest.fixture
def console(broker, open_console):
    return open_console(broker)


def route_of(broker, name, query=""):
    return f"/queues/{broker.queue(name)['id']}?{query}"


def order(body, region):
    return Message(body, properties={"region": region})


def test_the_overview_leads_from_a_backlog_to_its_cause(start_broker, open_console):
    broker = start_broker(queue("idle"))
    client = broker.connect()
    client.send("old", "first")
    client.send("deep", 1, 2, 3)
    client.receiver("old")
    console = open_console(broker)
    console.page.goto(console.origin)
    expect(console.page).to_have_url(f"{console.origin}/console/")
    expect(console.figure("Messages")).to_have_text("4")
    expect(console.main).to_contain_text("1 pod, all in sync")
    expect(console.names(console.card("Deepest"))).to_have_text(["deep", "old"])
    expect(console.names(console.card("Oldest"))).to_have_text(["old", "deep"])
    expect(console.names(console.card("Needs attention"))).to_have_text(["deep"])
    console.names(console.card("Needs attention")).click()
    expect(console.main).to_contain_text("No consumer is attached, and 3 messages are waiting")
    expect(console.page).to_have_title("deep · Moorline")


def test_the_picture_joins_topics_to_queues_to_dead_letter_queues(console):
    console.visit("/topology?search=sales")
    columns = {"Topics": ["sales/>", "sales/eu"], "Queues and subscriptions": ["billing"]}
    for column, boxes in (columns | {"Dead-letter queues": ["billing-dead"]}).items():
        expect(console.figure(column)).to_have_text(boxes)
    arrows = console.main.locator(".arrow:not(.fallback) title")
    expect(arrows).to_have_text(["sales/> → billing", "sales/eu → billing", "billing → billing-dead"])
    console.figure("Dead-letter queues").click()
    expect(console.page.get_by_role("heading", level=1)).to_have_text("billing-dead")
    console.link("Show routes").click()
    expect(console.figure("Queues and subscriptions")).to_have_text(["billing"])


def test_the_list_is_searched_and_sorted_by_keyboard_and_its_address_keeps_that(console, client, name):
    for suffix, depth in [("a", 2), ("b", 3), ("c", 1)]:
        client.send(f"{name}-{suffix}", *range(depth))
    console.visit("/queues")
    expect(console.link("billing")).to_be_visible()
    console.page.keyboard.type(f"/{name.upper()}")
    expect(console.names()).to_have_text([f"{name}-{suffix}" for suffix in "abc"])
    console.button("Messages").press("Enter")
    expect(console.names()).to_have_text([f"{name}-{suffix}" for suffix in "bac"])
    console.page.keyboard.press("Enter")
    expect(console.names()).to_have_text([f"{name}-{suffix}" for suffix in "cab"])

    console.page.reload()
    console.link(f"{name}-c").focus()
    client.send(f"{name}-c", *range(5))
    expect(console.names()).to_have_text([f"{name}-{suffix}" for suffix in "abc"])
    expect(console.link(f"{name}-c")).to_be_focused()
    console.page.get_by_role("searchbox").fill("no such thing")
    expect(console.main).to_contain_text("Nothing matches")


def test_the_graphs_follow_a_queue(broker, console, client, name):
    client.send(name, "first")
    console.visit(route_of(broker, name))
    expect(console.card("Depth")).to_contain_text("Messages 1")
    client.send(name, *range(40))
    client.receiver(name).take(10)
    expect(console.figure("Messages")).to_have_text("31")
    expect(console.card("Depth")).to_contain_text("Messages 31")
    # A line starts at 100, which is the floor, so each of these has risen from it.
    risen = re.compile(r",\d?\d\.\d\d")
    for graph, series in [("Depth", "first"), ("Rate", "first"), ("Rate", "third")]:
        expect(console.card(graph).locator(f".{series} .line")).to_have_attribute("d", risen)
    expect(console.card("Rate").locator(".fourth .line")).not_to_have_attribute("d", risen)


def test_a_consumer_leads_to_its_connection_and_back(broker, console, name):
    worker = broker.connect(container=f"worker-{name}")
    worker.send(name, "held")
    worker.receiver(name, name="the-link").receive()
    console.visit(route_of(broker, name))
    expect(console.main.get_by_role("row").filter(has_text="the-link")).to_contain_text("No credit")
    console.link(worker.container).click()
    expect(console.card("Links")).to_contain_text("the-link")
    console.card("Links").get_by_role("link", name=name).click()
    expect(console.figure("Unacknowledged")).to_have_text("1")
    console.visit(f"/connections?search=worker-{name}")
    console.link(worker.container).click()
    expect(console.card("Connection")).to_contain_text("moorline-0")
    worker.drop()
    expect(console.main).to_contain_text("It is not there")


def test_a_peek_pages_and_selects_and_consumes_nothing(broker, console, client, name):
    client.send(name, *[order(f"order {number}", "EU" if number % 10 == 9 else "US") for number in range(30)])
    bodies = console.visit(route_of(broker, name)).main.locator("summary code")
    expect(bodies).to_have_text([f"order {number}" for number in range(25)])
    console.button("Next").click()
    expect(bodies).to_have_text([f"order {number}" for number in range(25, 30)])
    for selector, shown in [("region != 'EU'", "write <> instead of !="), ("region = 'none'", "No message matches")]:
        console.page.get_by_label("Selector").fill(selector)
        console.button("Peek").click()
        expect(console.main).to_contain_text(shown)
    console.visit(route_of(broker, name, "tab=messages&selector=region='EU'"))
    expect(bodies).to_have_text(["order 9", "order 19", "order 29"])
    assert len(client.take_all(name)) == 30


def test_a_peek_shows_the_dead_letters_that_wait(broker, console, client):
    reject(client, "stuck", "dead")
    broker.queue("stuck", deadLetters=1)
    bodies = console.visit(route_of(broker, "stuck")).main.locator("summary code")
    expect(bodies).to_have_text(["dead"])
    client.send("stuck", "alive")
    for button, body in [("Show messages", "alive"), ("Show waiting dead letters", "dead")]:
        console.button(button).click()
        expect(bodies).to_have_text([body])


def test_a_redrive_moves_what_was_previewed_once_it_is_confirmed(broker, console, client):
    reject(client, "billing", order("eu 1", "EU"), order("us", "US"), order("eu 2", "EU"))
    client.send("billing-dead", order("never died", "EU"))
    broker.queue("billing-dead", messages=4)
    console.visit(route_of(broker, "billing-dead", "selector=region='EU'"))
    expect(console.main.locator("summary").filter(has_text="rejected in billing")).to_have_count(2)
    console.button("Redrive…").click()
    console.button("Preview").click()
    expect(console.dialog).to_contain_text("2 to billing")
    expect(console.dialog).to_contain_text("1 left here: not dead letters")
    assert broker.queue("billing")["messages"] == 0

    reject(client, "billing", order("died after the preview", "EU"))
    broker.queue("billing-dead", messages=5)
    console.button("Move 2 messages").click()
    expect(console.dialog).to_contain_text("Moved 2 messages.")
    console.button("Close").click()
    expect(console.figure("Messages")).to_have_text("3")
    assert client.take_all("billing") == ["eu 1", "eu 2"]

    console.button("Redrive…").click()
    console.dialog.get_by_label("Selector").clear()
    console.dialog.get_by_label("To the queue").fill("unrelated")
    console.dialog.get_by_label("At most").fill("1")
    console.button("Preview").click()
    console.button("Move 1 message").click()
    expect(console.dialog).to_contain_text("Moved 1 message.")
    assert (len(client.take_all("unrelated")), len(client.take_all("billing-dead"))) == (1, 2)


def test_purging_and_deleting_ask_first(broker, console, client, name):
    client.send(name, 1, 2, 3)
    console.visit(route_of(broker, name))
    for action in ("Purge…", "Delete…"):
        console.button(action).press("Enter")
        expect(console.dialog).to_contain_text("3 messages")
        console.page.keyboard.press("Enter")
        expect(console.dialog).to_be_hidden()
    assert [request.url for request in console.requests if request.method != "GET"] == []

    console.button("Purge…").click()
    console.button("Purge").click()
    expect(console.main).to_contain_text("No messages")
    expect(console.button("Purge…")).to_be_focused()
    assert broker.queue(name)["messages"] == 0
    console.button("Delete…").click()
    console.button("Delete").click()
    expect(console.page).to_have_url(re.compile("#/queues$"))
    assert broker.queues(name) == []


def test_a_declared_queue_is_read_only_and_says_so(broker, console):
    console.visit(route_of(broker, "billing", "tab=settings"))
    expect(console.main).to_contain_text(
        "edit the manifest of the Queue default/billing. To remove it, delete that resource."
    )
    expect(console.card("Routes and storage")).to_contain_text("sales/>")
    expect(console.button("Delete…")).to_have_count(0)


def test_times_and_limits_too_large_for_javascript_are_shown(broker, console, client):
    latest = 2**63 - 1
    client.send("vast", Message("one day", annotations={symbol("x-opt-delivery-time"): timestamp(latest)}))
    console.visit(route_of(broker, "vast")).main.locator("summary").click()
    expect(console.main.locator("dt:has(:text-is('due')) + dd")).to_have_text(str(latest))
    console.button("Settings").click()
    expect(console.card("Settings")).to_contain_text(f"{latest:,}")


def test_a_wrong_address_says_what_is_wrong(console):
    wrong = {
        "/queues/987654": "no queue has that id",
        "/queues/..": "no such page",
        "/queues?sort=x&show=y&offset=-1&search=no such thing": "Nothing matches",
    }
    for route, saying in wrong.items():
        expect(console.visit(route).main).to_contain_text(saying, ignore_case=True)


def test_whatever_clients_write_is_shown_as_text(start_broker, open_console):
    broker = start_broker()
    console = open_console(broker)
    client = broker.connect(container=f"container {MARKUP}")
    address, topic_name = f"queue {MARKUP}", f"topic {MARKUP}"
    fields = {"subject": f"subject {MARKUP}", "id": f"id {MARKUP}", "annotations": {"x-note": f"note {MARKUP}"}}
    properties = {f"key {MARKUP}": f"value {MARKUP}", "disguise": "abc\u202edef\x1b", "large": 2**63 - 1}
    reject(client, address, Message(f"body {MARKUP}</pre><script>alert(1)</script>", properties=properties, **fields))
    client.receiver(address, name=f"link {MARKUP}")
    client.receiver(f"topic://{topic_name}", name="listener")
    broker.queue("#DEAD_MSG_QUEUE", messages=1)

    def shows(*labels):
        for label in labels:
            expect(console.main).to_contain_text(f"{label} {MARKUP}")
        expect(console.page.locator("#injected, main img, dialog img, body script")).to_have_count(0)

    console.visit("/topology")
    shows("queue", "topic")
    console.visit("/queues")
    shows("queue", "container")
    console.link(address).click()
    shows("queue", "container", "link")
    console.button("Delete…").click()
    expect(console.dialog).to_contain_text(address)
    console.button("Cancel").click()
    console.link(client.container).click()
    shows("container", "link", "queue", "topic")
    console.visit(route_of(broker, "#DEAD_MSG_QUEUE"))
    console.main.locator("summary").click()
    shows("body", "subject", "id", "key", "value", "note", "queue")
    expect(console.main).to_contain_text(r"abc\u{202e}def\u{1b}")
    expect(console.main).to_contain_text(str(2**63 - 1))
    console.button("Redrive…").click()
    console.button("Preview").click()
    expect(console.dialog).to_contain_text(f"1 to {address}")
    shows()

    # The policy would stop even a script of the console's own that tried.
    attempt = "text => { try { document.body.innerHTML = text } catch (error) { return error.name } }"
    spare = console.page.context.new_page()
    spare.goto(f"{console.origin}/console/")
    assert spare.evaluate(attempt, "<b>markup</b>") == "TypeError"


def test_an_alarm_shows_in_the_overview_and_on_its_queue(start_broker, open_console):
    broker = start_broker(queue("orders"))
    assert broker.http("PUT", "/api/v1/quotas", {"default": {"maxBytes": 10}}).status == 200
    assert broker.connect().sender("orders").post("more than ten bytes").outcome == "rejected"
    console = open_console(broker)
    for route in ("/", route_of(broker, "orders")):
        console.page.goto(f"{console.origin}/console/#{route}")
        expect(console.page.get_by_text("quota maxBytes is 10")).to_be_visible()
    expect(console.page.get_by_role("status").filter(has_text="Quota reached:")).to_be_visible()
