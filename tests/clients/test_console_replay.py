"""The console's replay dialog, in Chromium."""

from playwright.sync_api import expect
from proton import Message

from support.manifests import queue, stream

MANIFESTS = [stream("events"), queue("small", limits={"maxMessages": 3})]


def test_a_replay_copies_what_was_previewed_and_a_later_visit_can_resume_or_abandon_it(broker, open_console, client):
    def preview(selector):
        console.button("Replay…").click()
        console.dialog.get_by_label("To the queue").fill("small")
        console.dialog.get_by_label("Since").fill("1h")
        console.dialog.get_by_label("Selector").fill(selector)
        console.button("Preview").click()

    client.send("events", *(Message(n, properties={"n": n}) for n in range(8)))
    console = open_console(broker).visit(f"/queues/{broker.queue('events')['id']}")
    preview("n >= 3 AND '<b id=injected>' <> ''")
    expect(console.dialog).to_contain_text("room for only 3 messages")
    assert broker.queue("small")["messages"] == 0
    client.send("events", Message("after the preview", properties={"n": 9}))
    console.button("Copy 5 messages").click()
    expect(console.dialog).to_contain_text("Stopped after copying 3 messages.")
    expect(console.dialog).to_contain_text("is full")
    assert client.take_all("small") == [3, 4, 5]
    broker.queue("small", messages=0)

    console.page.reload()
    preview("")
    expect(console.dialog).to_contain_text("<b id=injected>")
    console.button("Resume it").click()
    expect(console.dialog).to_contain_text("Copied 5 messages.")
    console.button("Close").click()
    assert client.take_all("small") == [6, 7]

    preview("")
    console.button("Copy 9 messages").click()
    expect(console.button("Resume")).to_be_enabled()
    console.button("Close").click()
    preview("n = 0")
    console.button("Abandon it").click()
    expect(console.button("Copy 1 message")).to_be_enabled()
    console.dialog.get_by_label("Since").fill("soon")
    console.button("Preview").click()
    expect(console.dialog).to_contain_text("an age such as 90s")
