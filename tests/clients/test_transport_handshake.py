"""Protocol headers, SASL and timeouts."""

import socket

import pytest

from support.client import ConnectionEnded
from support.manifests import PASSWORD, profile
from support.raw import AMQP_HEADER, SASL_HEADER, RawClient, begin_frame, frame, open_frame

MANIFESTS = profile("app")
LOGIN = f"\0app\0{PASSWORD}".encode()
OK, AUTH = 0, 1


@pytest.fixture
def raw(broker):
    with RawClient(broker.address) as raw:
        yield raw


def test_plain_logs_in_with_the_right_password_only(broker):
    broker.connect("app").close()
    with pytest.raises(ConnectionEnded) as caught:
        broker.connect("app", password="wrong")
    assert caught.value.condition == "amqp:unauthorized-access"


def test_plain_without_an_initial_response_is_challenged(raw):
    assert "PLAIN" in raw.start_sasl()
    raw.send("sasl-init", mechanism="PLAIN")
    raw.expect("sasl-challenge")
    raw.send("sasl-response", response=LOGIN)
    assert raw.expect("sasl-outcome")["code"] == OK


def test_the_brokers_header_waits_for_the_clients(raw):
    raw.start_sasl()
    raw.send("sasl-init", mechanism="PLAIN", initial_response=LOGIN)
    assert raw.expect("sasl-outcome")["code"] == OK
    raw.socket.shutdown(socket.SHUT_WR)
    assert raw.read_to_end() == b""


def test_the_whole_handshake_can_be_pipelined(raw):
    init = frame("sasl-init", mechanism="PLAIN", initial_response=LOGIN)
    raw.write(SASL_HEADER, init, AMQP_HEADER, open_frame(), begin_frame())
    assert raw.read(8) == SASL_HEADER
    assert raw.expect("sasl-outcome")["code"] == OK
    assert raw.read(8) == AMQP_HEADER
    assert raw.expect("begin")["remote_channel"] == 0


@pytest.mark.parametrize(
    ("mechanism", "response"),
    [("PLAIN", b"\0app\0wrong"), ("PLAIN", b"app"), ("PLAIN", b"other" + LOGIN), ("ANONYMOUS", None), ("GSSAPI", b"x")],
)
def test_a_failed_login_ignores_what_was_pipelined_behind_it(raw, mechanism, response):
    raw.start_sasl()
    raw.write(frame("sasl-init", mechanism=mechanism, initial_response=response), AMQP_HEADER, open_frame())
    assert raw.expect("sasl-outcome")["code"] == AUTH
    assert raw.read_to_end() == b""


@pytest.mark.parametrize("header", [AMQP_HEADER, b"AMQP\x01\x01\x08\x00", b"GET / HTTP/1.1\r\n\r\n", b"\x16\x03\x01"])
def test_a_header_that_is_not_served_is_answered_with_sasls(raw, header):
    raw.write(header)
    assert raw.read_to_end() == SASL_HEADER


def test_a_broker_without_profiles_takes_any_login_or_none(start_broker):
    broker = start_broker()
    broker.connect().send("work", "anonymous")
    broker.connect("guest").send("work", "plain")
    assert broker.connect(sasl=False).take_all("work") == ["anonymous", "plain"]


def test_a_client_with_an_idle_timeout_is_sent_heartbeats(start_broker):
    with RawClient(start_broker().address) as raw:
        raw.begin(idle_time_out=500)
        assert [raw.next().kind for _ in range(3)] == ["heartbeat"] * 3
        assert raw.remote_open["idle_time_out"] > 0


def test_a_client_that_never_opens_is_closed(raw):
    raw.start_sasl()
    raw.write(frame("sasl-init", mechanism="PLAIN", initial_response=LOGIN), AMQP_HEADER)
    raw.expect("sasl-outcome")
    assert raw.read(8) == AMQP_HEADER
    assert "did not log in and open" in raw.closing_error()[1]
