"""rhea, over TCP and over WebSocket. The client's side of each scenario is in rhea/scenarios.mjs."""

import http.client
import json
import subprocess
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

import pytest

from support.manifests import ANYTHING, CREATE_ALL, PASSWORD, profile, queue, stream
from support.waiting import PATIENCE_SECONDS

SCRIPT = Path(__file__).parent / "rhea" / "scenarios.mjs"
RIGHTS = {"publish": ANYTHING, "consume": ANYTHING, "create": CREATE_ALL}
KEYED = queue("keyed", deduplication={}, lastValue={"property": "symbol"})
MANIFESTS = [queue("orders"), KEYED, stream("history-amqp"), stream("history-ws"), *profile("shop", **RIGHTS)]


def node(scenario, url):
    return subprocess.run(["node", SCRIPT, scenario, url], capture_output=True, text=True, timeout=PATIENCE_SECONDS)


def seen_by(scenario, url):
    ended = node(scenario, url)
    assert ended.returncode == 0, ended.stderr
    return json.loads(ended.stdout)


@pytest.fixture(params=["amqp", "ws"])
def url(request, broker):
    listener = broker.listeners["amqp" if request.param == "amqp" else "http"]
    return f"{request.param}://shop:{quote(PASSWORD)}@{listener}/any/path"


def test_a_stream_arrives_in_order_and_is_acknowledged(broker, url):
    assert seen_by("stream", url) == list(range(3000))
    broker.queue("orders", messages=0)


def test_a_named_reader_of_a_stream_resumes(url):
    assert seen_by("namedReader", url) == [[1, "b"], [2, "c"]]


def test_a_large_message_arrives_whole(url):
    assert seen_by("large", url) == {"bytes": 3_000_000, "intact": True}


def test_a_wildcard_subscription_applies_its_selector(url):
    assert seen_by("selector", url) == ["red 1", "red 3"]


def test_a_reply_reaches_a_temporary_queue(url):
    address, reply = seen_by("reply", url)
    assert (address[:10], reply) == ("#P2P/QTMP/", "pong")


def test_a_durable_subscription_collects(url):
    assert seen_by("durable", url) == ["while away"]


def test_a_delivery_time_holds_a_message_back_on_publish_and_on_requeue(url):
    assert seen_by("scheduling", url) == [True, True]


def test_a_failed_delivery_comes_again(url):
    assert seen_by("redelivery", url) == [0, 1]


def test_groups_deduplication_and_last_values_read_the_keys_that_it_writes(broker, url):
    assert seen_by("keys", url) == ["a1", ["b1", "new"], "a2"]
    broker.queue("keyed", messages=0)


def test_a_refusal_reaches_the_application(url):
    assert seen_by("refusal", url) == "amqp:not-found"


def test_a_wrong_password_is_refused(url):
    ended = node("refusal", url.replace(quote(PASSWORD), "wrong"))
    assert ended.returncode == 1
    assert "authenticate" in ended.stderr


def test_websocket_can_have_a_port_of_its_own_and_works_without_sasl(start_broker):
    broker = start_broker(args=["--websocket", "127.0.0.1:0"])
    assert seen_by("selector", f"ws://{broker.listeners['websocket']}") == ["red 1", "red 3"]


@pytest.mark.parametrize(("offered", "answer"), [("binary, amqp", (101, "amqp")), ("mqtt", (400, None))])
def test_a_websocket_must_offer_the_subprotocol_amqp(broker, offered, answer):
    headers = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13"}
    headers |= {"Sec-WebSocket-Key": "MDEyMzQ1Njc4OWFiY2RlZg==", "Sec-WebSocket-Protocol": offered}
    with closing(http.client.HTTPConnection(broker.listeners["http"], timeout=PATIENCE_SECONDS)) as connection:
        connection.request("GET", "/", headers=headers)
        response = connection.getresponse()
        assert (response.status, response.getheader("Sec-WebSocket-Protocol")) == answer
