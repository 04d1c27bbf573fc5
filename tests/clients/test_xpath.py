"""XPath filters over XML bodies."""

import select
import socket
from contextlib import suppress

import pytest
from proton import Described, Message, ulong

from support.frames import encode
from support.links import Refused
from support.termini import xquery

MARGIN = "let $o := ./order return $o/total - $o/tax > 50"
RICH = "<order><total>100</total><tax>20</tax></order>"
POOR = "<order><total>60</total><tax>20</tax></order>"
SENTINEL = "<note>sentinel</note>"


@pytest.mark.parametrize("prefix", ["queue://", "topic://"])
def test_let_arithmetic_and_comparison_work_from_the_document_node(client, name, prefix):
    receiver = client.receiver(prefix + name, filters={"f": xquery(MARGIN)})
    client.send(prefix + name, POOR, RICH, POOR)
    assert receiver.take_all() == [RICH]


@pytest.mark.parametrize(
    "expression", ["/order[@id = '7']", "//item/@sku = 'b'", "count(./order/item) = 2", "./order/item[2]"]
)
def test_paths_predicates_and_functions_select(client, name, expression):
    wanted = "<?xml version='1.0'?><order id='7'><item sku='a'/><item sku='b'/></order>"
    receiver = client.receiver(f"topic://{name}", filters={"f": xquery(expression)})
    client.send(f"topic://{name}", "<order id='8'><item sku='a'/></order>", wanted)
    assert receiver.take_all() == [wanted]


def test_the_body_may_be_a_string_a_binary_or_data_sections(client, name):
    receiver = client.receiver(name, filters={"f": xquery(MARGIN)})
    xml = RICH.encode()
    split = b"".join(encode(Described(ulong(0x75), part)) for part in (xml[:10], xml[10:]))
    sender = client.sender(name)
    sender.send(RICH, xml, Message(xml, inferred=True))
    assert sender.post_encoded(split).outcome == "accepted"
    assert len(receiver.drain()) == 4


def test_a_body_that_is_not_xml_does_not_match(client, name):
    receiver = client.receiver(f"topic://{name}", filters={"f": xquery("not(./absent)")})
    client.send(f"topic://{name}", "plain text", "<open>", b"\xff\xfe\x00", "", 7, {"a": "<a/>"}, None, SENTINEL)
    assert receiver.take_all() == [SENTINEL]


def test_an_expression_that_fails_on_a_message_does_not_match_it(client, name):
    receiver = client.receiver(f"topic://{name}", filters={"f": xquery(MARGIN)})
    client.send(f"topic://{name}", RICH.replace("100", "plenty"), RICH)
    assert receiver.take_all() == [RICH]


def test_the_predefined_entities_are_ordinary_text(client, name):
    receiver = client.receiver(f"topic://{name}", filters={"f": xquery("./note = 'a<b'")})
    client.send(f"topic://{name}", "<note>a&lt;b</note>")
    assert receiver.take_all() == ["<note>a&lt;b</note>"]


def test_declared_entities_are_never_expanded(client, name):
    receiver = client.receiver(f"topic://{name}", filters={"f": xquery("contains(./note, 'sentinel')")})
    simple = "<!DOCTYPE note [<!ENTITY e 'sentinel'>]><note>&e;</note>"
    doubling = "".join(f"<!ENTITY e{n + 1} '&e{n};&e{n};'>" for n in range(40))
    exploding = f"<!DOCTYPE note [<!ENTITY e0 'sentinel'>{doubling}]><note>&e40;</note>"
    client.send(f"topic://{name}", simple, exploding, SENTINEL)
    assert receiver.take_all() == [SENTINEL]


def test_nothing_is_fetched_for_a_body_or_an_expression(client, name, tmp_path):
    file = tmp_path / "note.txt"
    file.write_text("sentinel")
    with socket.create_server(("127.0.0.1", 0)) as own_server:
        url = f"http://127.0.0.1:{own_server.getsockname()[1]}/note"
        receiver = client.receiver(f"topic://{name}", filters={"f": xquery("contains(./note, 'sentinel')")})
        fetchers = []
        for expression in (f"doc('{url}')", f"unparsed-text('{file.as_uri()}') = 'sentinel'"):
            with suppress(Refused):
                fetchers.append(client.receiver(f"topic://{name}", filters={"f": xquery(expression)}))
        bodies = [f"<!DOCTYPE note [<!ENTITY e SYSTEM '{at}'>]><note>&e;</note>" for at in (file.as_uri(), url)]
        client.send(f"topic://{name}", *bodies, f"<!DOCTYPE note SYSTEM '{url}'><note/>", SENTINEL)
        assert receiver.take_all() == [SENTINEL]
        assert not any(fetcher.take_all() for fetcher in fetchers)
        assert select.select([own_server], [], [], 0)[0] == [], "the broker connected"
