"""SCRAM, guessing, secrets, and who may use the admin API."""

import base64
import hashlib
import hmac
import http.client
import stat
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from support.client import ConnectionEnded
from support.manifests import ANYTHING, PASSWORD, profile, queue
from support.raw import RawClient
from support.scram import log_in_by_scram
from support.tls import Authority, tls_flags

OK, AUTH, TRY_LATER = 0, 1, 4
DENIED = "amqp:unauthorized-access"
MANIFESTS = [*profile("shop"), *profile("guessed"), *profile("shop", "billing", password="pässword, =2C")]


def by_scram(broker, user, password=PASSWORD):
    with RawClient(broker.address) as raw:
        code, challenge = log_in_by_scram(raw, user, password)
        if code == OK:
            raw.begin()
        return code, challenge.decode().partition(",")[2]


def by_plain(broker, user, password, source_host=None):
    with RawClient(broker.address, source_host) as raw:
        return raw.log_in(user, password)


def status_of(broker, method="GET", **headers):
    with closing(http.client.HTTPConnection(*broker.address_of("http"))) as connection:
        connection.request(method, "/api/v1/resources", "{}", {k.replace("_", "-"): v for k, v in headers.items()})
        return connection.getresponse().status


def test_scram_logs_in_with_the_right_password_only(broker):
    assert by_scram(broker, "shop")[0] == OK
    assert by_scram(broker, "shop@billing", "pässword, =2C")[0] == OK
    assert by_scram(broker, "shop", "wrong")[0] == AUTH
    assert by_scram(broker, "shop@billing")[0] == AUTH


def test_scram_does_not_tell_which_names_exist(start_broker):
    broker = start_broker(*profile("shop"))
    real, unknown, other = (by_scram(broker, user, "wrong") for user in ("shop", "nobody", "no-one"))
    assert (real[0], len(real[1])) == (unknown[0], len(unknown[1]))
    assert unknown != other
    broker.restart()
    assert [by_scram(broker, user, "wrong") for user in ("shop@default", "nobody@default")] == [real, unknown]


def test_only_what_can_succeed_is_offered(broker, start_broker):
    guest = start_broker(*profile("guest", password=None))
    offers = []
    for each in (broker, guest, start_broker()):
        with RawClient(each.address) as raw:
            offers.append(raw.start_sasl())
    assert offers == [["SCRAM-SHA-256", "PLAIN"], ["SCRAM-SHA-256", "PLAIN", "ANONYMOUS"], ["PLAIN", "ANONYMOUS"]]


def test_a_remembered_password_waits_for_the_throttle_like_a_guess(broker):
    assert by_plain(broker, "shop", PASSWORD, "127.0.0.4") == OK
    assert [by_plain(broker, "shop", f"guess {n}", "127.0.0.4") for n in range(5)] == [AUTH] * 5
    started = time.monotonic()
    assert [by_plain(broker, "shop", password, "127.0.0.4") for password in ("guess", PASSWORD)] == [AUTH, OK]
    assert time.monotonic() - started >= 1


def test_a_burst_of_guesses_is_mostly_not_checked_and_locks_no_one_else_out(broker):
    with ThreadPoolExecutor(60) as pool:
        guesses = [pool.submit(by_plain, broker, "guessed", f"guess {n}", "127.0.0.2") for n in range(60)]
        assert any(guess.result() == TRY_LATER for guess in reversed(guesses))
        assert by_plain(broker, "guessed", PASSWORD, "127.0.0.3") == OK
        assert by_plain(broker, "shop", PASSWORD, "127.0.0.2") == OK
    codes = [guess.result() for guess in guesses]
    assert 5 <= codes.count(AUTH) < codes.count(TRY_LATER)
    assert by_plain(broker, "guessed", PASSWORD, "127.0.0.2") == OK


def test_a_new_password_leaves_connections_open_but_withdrawing_a_way_in_ends_them(start_broker):
    broker = start_broker(*profile("shop"), *profile("guest", password=None))
    shop, guest = broker.connect("shop"), broker.connect()
    broker.apply(*profile("shop", password="rotated"), *profile("guest"))
    assert (by_scram(broker, "shop", "rotated")[0], by_scram(broker, "shop")[0]) == (OK, OK)
    assert "no longer takes anonymous clients" in guest.await_end().description
    shop.begin()
    broker.apply(*profile("shop", password=None))
    assert shop.await_end().condition == DENIED


def test_no_secret_reaches_the_log_or_the_api_at_the_most_verbose_level(start_broker, tmp_path, monkeypatch):
    monkeypatch.setenv("RUST_LOG", "trace")
    authority, token = Authority(tmp_path / "ca"), "an-admin-token-to-look-for"
    identity = authority.issue("broker")
    (tmp_path / "token").write_text(token)
    flags = [*tls_flags(identity), "--admin-token-file", tmp_path / "token"]
    broker = start_broker(queue("orders"), *profile("shop", publish=ANYTHING), args=flags)
    for options in ({}, {"tls": authority.context()}):
        broker.connect("shop", **options).send("orders", "hello")
        for user, password in (("shop", f"{PASSWORD}!"), (PASSWORD, "shop")):
            with pytest.raises(ConnectionEnded):
                broker.connect(user, password=password, **options)
    salt = base64.b64decode(by_scram(broker, "shop")[1].split(",")[0][2:])
    salted = hashlib.pbkdf2_hmac("sha256", PASSWORD.encode(), salt, 4096)
    keys = [hashlib.sha256(hmac.digest(salted, b"Client Key", "sha256")).digest()]
    keys.append(hmac.digest(salted, b"Server Key", "sha256"))
    stored = b"".join(file.read_bytes() for file in broker.data_dir.glob("*.segment"))
    assert all(base64.b64encode(key) in stored for key in keys)

    assert broker.http("GET", "/api/v1/queues", token=f"{token}!").status == 401
    paths = ["/metrics", "/api/v1/resources", "/api/v1/connections"]
    seen = "".join(broker.http("GET", path, token=token).text for path in paths) + broker.log()
    assert "DEBUG" in seen
    assert "refused a login" in seen
    secrets = [PASSWORD.encode(), token.encode(), identity.key.read_bytes().splitlines()[2], *keys]
    for secret in [*secrets, *map(base64.b64encode, keys)]:
        for spelling in (secret.decode("latin-1"), secret.hex(), str(list(secret))[1:-1]):
            assert spelling not in seen


def test_the_admin_api_is_open_only_while_the_broker_is(start_broker):
    broker = start_broker()
    assert status_of(broker) == 200
    broker.apply(*profile("shop"))
    file = broker.data_dir / "admin-token"
    token = file.read_text().strip()
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert "admin-token" in broker.http("GET", "/api/v1/queues", token="").json()["error"]
    broker.restart()
    assert [status_of(broker, Authorization=f"Bearer {each}") for each in ("", token[:-1], token)] == [401, 401, 200]
    assert status_of(start_broker(args=["--require-profile"])) == 401


def test_the_open_admin_api_refuses_what_another_sites_page_could_send(start_broker):
    broker = start_broker()
    assert status_of(broker, "POST", Origin=f"http://{broker.listeners['http']}", Sec_Fetch_Site="same-origin") == 200
    for origin in ("http://shop.example", "http://localhost:1", "null"):
        assert status_of(broker, "POST", Origin=origin) == 403
    assert status_of(broker, Sec_Fetch_Site="cross-site") == 403
    assert status_of(broker, Host="rebound.example", Origin="http://rebound.example") == 403
