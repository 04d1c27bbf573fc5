"""The console as a team sees it, signed in each way."""

from contextlib import closing

from playwright.sync_api import expect

from support.console import PHONE
from support.dead_letters import reject
from support.manifests import ANYTHING, PASSWORD, profile, queue, token_profile
from support.tls import Authority, tls_flags
from support.tokens import Issuer

TEAMS = [
    queue("orders", "shop", deadLetter={"queue": "dead"}),
    queue("dead", "shop"),
    queue("accounts", "bank"),
    *profile("team", "shop", admin="Operate", publish=["queue://orders"], consume=ANYTHING),
    *profile("app", "shop"),
]


def signed_in_as(console):
    return console.page.get_by_role("note", name="Signed in as")


def test_a_team_signs_in_with_its_password_and_works_on_its_own_queues(start_broker, open_console):
    broker = start_broker(*TEAMS)
    reject(broker.connect("team@shop"), "orders", "failed")
    broker.queue("dead", messages=1)
    console = open_console(broker).visit("/queues")
    for user, password, complaint in [
        ("team@shop", "guess", "password is wrong"),
        ("app@shop", PASSWORD, "admin: View"),
    ]:
        console.sign_in(password, user)
        expect(console.page.get_by_role("alert")).to_contain_text(complaint)
    console.sign_in(PASSWORD, "team@shop")
    expect(console.names()).to_have_text(["dead", "orders"])
    expect(signed_in_as(console)).to_have_text("team@shop")
    expect(console.main).not_to_contain_text("bank")

    console.link("dead").click()
    expect(console.main).to_contain_text("failed")
    console.link("Send…").click()
    expect(console.card("Where it goes")).to_contain_text("no pattern under")
    console.page.get_by_label("Address").fill("orders")
    console.button("Send").click()
    expect(console.card("Message")).to_contain_text("Accepted")

    console.visit(f"/queues/{broker.queue('accounts')['id']}")
    expect(console.main).to_contain_text("not there")
    broker.apply(*TEAMS[:3], *TEAMS[5:])
    console.visit("/queues")
    expect(console.page.get_by_role("alert")).to_contain_text("no longer takes that login")


def test_a_viewer_signs_in_with_a_token_and_is_offered_no_action(start_broker, open_console):
    with closing(Issuer()) as issuer:
        viewer = token_profile("people", "shop", {"groups": "shop"}, admin="View")
        broker = start_broker(*TEAMS, viewer, args=[issuer.flag()])
        broker.connect("team@shop").send("orders", "private")
        console = open_console(broker, **PHONE).visit(f"/queues/{broker.queue('orders')['id']}?tab=messages")
        console.sign_in(issuer.token(groups=["shop"]), "@shop")
        expect(console.figure("Messages")).to_have_text("1")
    expect(signed_in_as(console)).to_have_text("till-7 as people@shop · view only")
    expect(console.main).to_contain_text("takes admin: Operate")
    expect(console.button("Purge…")).to_have_count(0)
    assert console.page.evaluate("document.documentElement.scrollWidth") <= 390
    assert [request.url for request in console.requests if "/messages?" in request.url] == []


def test_a_browser_with_a_certificate_needs_no_sign_in(start_broker, open_console, tmp_path):
    authority = Authority(tmp_path / "ca")
    certified = profile("desk", "shop", admin="Operate", authentication={"certificate": {"commonName": "desk"}})
    broker = start_broker(*TEAMS, *certified, args=tls_flags(authority.issue("broker"), authority.cert))
    broker.connect("team@shop").send("orders", "one")
    origin, identity = f"https://{broker.listeners['https']}", authority.issue("desk")
    certificates = [{"origin": origin, "certPath": identity.cert, "keyPath": identity.key}]
    console = open_console(origin, ignore_https_errors=True, client_certificates=certificates).visit("/queues")
    expect(signed_in_as(console)).to_have_text("desk@shop")
    console.link("orders").click()
    console.button("Purge…").click()
    console.button("Purge").click()
    broker.queue("orders", messages=0)
