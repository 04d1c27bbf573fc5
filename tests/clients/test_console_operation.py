"""The web console behind a login, on a cluster with faults, and with very many queues."""

import contextlib
import socket
import threading

import pytest
from playwright.sync_api import expect

from support.console import PHONE
from support.manifests import profile, queue
from support.tls import Authority, tls_flags

TOKEN = "sésame+/=open"
MANY = 10_000


@pytest.fixture
def token_flags(tmp_path):
    (tmp_path / "token").write_text(TOKEN, encoding="utf-8")
    return ["--admin-token-file", tmp_path / "token"]


@contextlib.contextmanager
def port_forward(address):
    """Gives another port that leads to this address, as kubectl does."""

    def copy(source, sink):
        with contextlib.suppress(OSError), source:
            while data := source.recv(1 << 16):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)

    def serve():
        with contextlib.suppress(OSError):
            while True:
                ends = listener.accept()[0], socket.create_connection(address)
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=copy, args=pair, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield listener.getsockname()[1]
        listener.shutdown(socket.SHUT_RDWR)


def test_the_token_is_asked_for_and_travels_only_in_a_header(start_broker, open_console, token_flags):
    broker = start_broker(queue("orders"), args=token_flags)
    with port_forward(broker.address_of("http")) as port:
        console = open_console(f"http://localhost:{port}").visit("/queues?search=ord")
        expect(console.page.get_by_label("ClientProfile")).to_be_focused()
        console.sign_in("a guess")
        expect(console.page.get_by_role("alert")).to_contain_text("not the admin token")
        console.sign_in(TOKEN)
        expect(console.names()).to_have_text(["orders"])
        console.page.reload()
        expect(console.names()).to_have_text(["orders"])
        assert (console.page.context.cookies(), console.page.evaluate("localStorage.length")) == ([], 0)

        console.button("Sign out").click()
        expect(console.main).not_to_contain_text("orders")
        console.page.reload()
        expect(console.page.get_by_label("Admin token")).to_be_visible()
    assert [request.url for request in console.requests if "open" in request.url] == []
    assert "=open" not in broker.log()


def test_it_works_over_https_and_only_there_if_tls_is_required(start_broker, open_console, tmp_path):
    flags = [*tls_flags(Authority(tmp_path / "ca").issue("broker")), "--require-tls"]
    broker = start_broker(queue("orders"), *profile("shop"), args=flags)
    refusal = broker.http("GET", "/console/")
    assert (refusal.status, "HTTPS port" in refusal.text) == (403, True)
    console = open_console(f"https://{broker.listeners['https']}", ignore_https_errors=True, **PHONE).visit("/queues")
    console.sign_in((broker.data_dir / "admin-token").read_text().strip())
    console.link("orders").click()
    console.link("Send…").click()
    console.button("Send").click()
    expect(console.card("Message")).to_contain_text("Accepted")
    console.link("orders").click()
    expect(console.figure("Messages")).to_have_text("1")
    console.page.evaluate("sessionStorage.setItem(sessionStorage.key(0), 'one that was replaced')")
    expect(console.page.get_by_role("alert")).to_contain_text("no longer takes that login")


def test_any_pod_shows_the_whole_cluster_and_what_it_has_lost(make_cluster, open_console):
    cluster = make_cluster(queue("orders")).start()
    leader = cluster.leader_of("orders")
    watcher, third = cluster.others(leader)
    client = third.connect()
    client.send("orders", "one", "two")
    client.receiver("orders")
    console = open_console(watcher).visit("/")
    expect(console.main).to_contain_text("3 pods, all in sync")
    console.names(console.card("Deepest")).click()
    expect(console.main.get_by_role("row").filter(has_text=client.container)).to_contain_text(third.name)
    console.button("Messages").click()
    expect(console.main.locator("summary code")).to_have_text(["one", "two"])

    console.visit("/")
    expect(console.figure("Messages")).to_have_text("2")
    third.kill()
    expect(console.card("Pods").get_by_role("row").filter(has_text=third.name)).to_contain_text("Out of reach")
    expect(console.card("Groups")).to_contain_text(f"{third.name} is not in sync")
    leader.kill()
    expect(console.main).to_contain_text("groups without a leader")
    watcher.kill()
    expect(console.page.get_by_role("alert")).to_contain_text("The broker does not answer. What follows is from")
    expect(console.button("Retrying")).to_be_visible()


def test_it_asks_only_for_what_is_in_view_and_for_nothing_while_paused(start_broker, open_console):
    broker = start_broker(queue("orders"))
    console = open_console(broker)
    console.page.clock.install()
    console.visit("/queues").link("orders").click()
    expect(console.main).to_contain_text("No client is receiving")
    console.button("Settings").click()
    console.next_answer("console/queues/")

    def asked_in_a_minute():
        console.requests.clear()
        console.page.clock.run_for(60_000)
        # Requests are reported in order, so this one marks the end.
        console.page.evaluate("fetch('/healthz').then(answer => answer.text())")
        return {request.url.removeprefix(console.origin) for request in console.requests} - {"/healthz"}

    shown = broker.queue("orders")["id"]
    assert asked_in_a_minute() <= {f"/api/v1/console/queues/{shown}", f"/api/v1/console/history?queue={shown}"}
    console.button("Live").click()
    broker.connect().send("orders", "unseen")
    assert asked_in_a_minute() == set()
    console.button("Paused").click()
    expect(console.figure("Messages")).to_have_text("1")


def test_ten_thousand_queues_make_no_view_large(start_broker, open_console):
    broker = start_broker()

    def resource(number):
        spec = {"address": f"q{number:05}", "subscriptions": [{"topic": f"events/{number}"}]}
        spec["policy"] = {"deadLetter": {"queue": f"q{MANY - 1 - number % 100:05}"}}
        return {"namespace": "default", "name": spec["address"], "spec": {"queue": spec}}

    for first in range(0, MANY, 1000):
        changes = {"apply": [resource(number) for number in range(first, first + 1000)]}
        assert broker.http("POST", "/api/v1/resources", changes).json()["refused"] == []
    broker.connect().send("q07654", "the only backlog")
    console = open_console(broker)
    views = {"/": "overview", "/topology": "topology", "/queues?sort=messages": "queues"}
    for route, answer in views.items():
        assert len(console.next_answer(f"console/{answer}", visiting=route)) < 40_000, route
        expect(console.main).to_contain_text("q07654")
        assert console.page.locator("*").count() < 1500, route
    asked = {request.url.partition("/api/v1/")[2].partition("?")[0] for request in console.requests}
    assert asked == {"", "access", "cluster", "console/history", *(f"console/{answer}" for answer in views.values())}

    expect(console.main).to_contain_text("of 10,000")
    console.button("Next").click()
    expect(console.names().first).to_have_text("q00049")
    console.page.get_by_role("searchbox").fill("events/9876")
    expect(console.names()).to_have_text(["q09876"])
    expect(console.visit("/topology").main).to_contain_text("There is no room for 9,9")
