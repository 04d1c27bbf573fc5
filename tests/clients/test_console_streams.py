"""Streams in the web console."""

from playwright.sync_api import expect

from support.manifests import ANYTHING, PASSWORD, profile, queue, stream
from support.reading import offsets_of, reader
from support.termini import DURABLE

MANIFESTS = [
    queue("orders"),
    stream("events", retention={"maxAge": "7d"}, subscriptions=[{"topic": "orders/>"}]),
    *profile("app", publish=ANYTHING, consume=ANYTHING),
    *profile("operator", admin="Operate"),
    *profile("viewer", admin="View"),
]
ODD_NAME = "<b>a&b=c</b>"


def test_a_stream_is_found_read_and_its_reader_rewound_and_deleted(broker, open_console):
    client = broker.connect("app", container="till")
    client.send("events", *[f"event {n}" for n in range(30)])
    receiver = reader(client, "events", name=ODD_NAME, **DURABLE)
    receiver.take(10)
    client.flush()

    console = open_console(broker).visit("/")
    console.sign_in(PASSWORD, "operator@default")
    expect(console.figure("Streams")).to_have_text("1")
    expect(console.figure("Messages")).to_have_text("0")
    expect(console.visit("/topology").main).to_contain_text("Stream · 1 reader")
    console.visit("/queues").button("Streams").click()
    expect(console.names()).to_have_text(["events"])
    console.link("events").click()
    expect(console.figure("Last offset")).to_have_text("29")
    readers = console.card("Named readers")
    expect(readers.locator("td")).to_contain_text([ODD_NAME, "Attached", "10", "20", "0"])
    expect(console.card("Links")).to_contain_text("till")
    for absent in ("Purge", "Redrive", "Unacknowledged", "Ready"):
        expect(console.main).not_to_contain_text(absent)

    console.button("Rewind…").click()
    console.dialog.get_by_label("To", exact=True).fill("soon")
    console.button("Rewind").click()
    expect(console.dialog.get_by_role("alert")).to_contain_text("an age such as")
    console.dialog.get_by_label("To", exact=True).fill("3")
    console.button("Rewind").click()
    expect(readers.locator("td[data-label=Lag]")).to_have_text("27")
    receiver.flow(1)
    assert offsets_of([receiver.receive()]) == [3]

    viewer = open_console(broker).visit(f"/queues/{broker.queue('events')['id']}")
    viewer.sign_in(PASSWORD, "viewer@default")
    expect(viewer.card("Named readers")).to_contain_text(ODD_NAME)
    expect(viewer.card("Named readers").get_by_role("button")).to_have_count(0)

    console.button("Delete…").click()
    expect(console.dialog).to_contain_text("is at offset 3")
    console.button("Delete").click()
    expect(readers).to_contain_text("No named readers")

    console.button("Messages").click()
    bodies = console.main.locator("summary code")
    console.page.get_by_label("Start").fill("2")
    console.button("Peek").click()
    expect(bodies).to_have_text([f"event {n}" for n in range(2, 27)])
    console.button("Next").click()
    expect(bodies).to_have_text(["event 27", "event 28", "event 29"])
    console.button("Settings").click()
    expect(console.card("Settings").locator("dd")).to_have_text(["7 d", "No limit"])
