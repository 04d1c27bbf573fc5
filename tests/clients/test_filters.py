"""Subject and header bindings, no-local, and how filters combine, on queues and on topics."""

import pytest
from proton import Message, int32, symbol

from support.links import refused
from support.termini import DURABLE, direct_binding, headers_binding, no_local, selector, topic_binding, xquery


@pytest.fixture(params=["queue", "topic"])
def address(request, name):
    return f"{request.param}://{name}"


@pytest.fixture
def passing(client, address):
    """`passing(filters, messages)` gives the bodies of the messages that pass."""

    def run(filters, messages):
        receiver = client.receiver(address, filters={f"key-{n}": each for n, each in enumerate(filters)})
        client.send(address, *messages)
        return receiver.take_all()

    return run


def about(*subjects):
    return [Message(subject or "no subject", subject=subject) for subject in subjects]


def having(**properties_by_body):
    return [Message(body, properties=properties) for body, properties in properties_by_body.items()]


def test_a_direct_binding_matches_the_subject_exactly(passing):
    assert passing([direct_binding("a.*")], about("a.b", "a.*", "A.*", "a.*.c", None)) == ["a.*"]


@pytest.mark.parametrize(
    ("pattern", "matches"),
    [
        ("a.b", ["a.b"]),
        ("*", ["a", "a/b"]),
        ("a.*", ["a.b"]),
        ("a.#", ["a", "a.b", "a.b.c"]),
        ("#.c", ["a.b.c", "b.c"]),
        ("a.#.b", ["a.b"]),
        ("*.#", ["a", "a.b", "a.b.c", "b.c", "a/b"]),
        ("#.#", ["a", "a.b", "a.b.c", "b.c", "a/b"]),
        ("#", ["a", "a.b", "a.b.c", "b.c", "a/b", "no subject"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_topic_binding_matches_the_subject_by_dotted_words(passing, pattern, matches):
    assert passing([topic_binding(pattern)], about("a", "a.b", "a.b.c", "b.c", "a/b", None)) == matches


@pytest.mark.parametrize(
    ("options", "matches"),
    [
        ({}, ["both"]),
        ({"x-match": "all"}, ["both"]),
        ({"x-match": symbol("all"), "x-note": "ignored"}, ["both"]),
        ({"x-match": "any"}, ["both", "colour", "size"]),
        ({"x-match": symbol("any"), "x-note": "ignored"}, ["both", "colour", "size"]),
    ],
)
def test_a_headers_binding_matches_all_or_any_properties(passing, options, matches):
    messages = having(
        both={"colour": "red", "size": int32(3), "more": True},
        colour={"colour": "red"},
        size={"colour": "blue", "size": 3},
        neither={"size": "3", "x-note": "ignored"},
        bare=None,
    )
    assert passing([headers_binding({"colour": "red", "size": 3, **options})], messages) == matches


@pytest.mark.parametrize("value", [[], "NoLocalFilter{}"], ids=["list", "string"])
def test_no_local_leaves_out_what_this_connection_sent(broker, client, address, value):
    receiver = client.receiver(address, filters={"f": no_local(value)})
    client.send(address, "own")
    broker.connect().send(address, "foreign")
    assert receiver.take_all() == ["foreign"]


def test_no_local_goes_by_connection_when_not_durable(broker, client, address):
    receiver = client.receiver(address, filters={"f": no_local([])})
    broker.connect(container=client.container).send(address, "same client ID")
    assert receiver.take_all() == ["same client ID"]


def test_no_local_goes_by_client_id_when_durable(broker, client, name):
    subscription = {"name": name, "capabilities": ["topic"], "filters": {"f": no_local([])}, **DURABLE}
    client.receiver(name, **subscription).detach()
    client.close()
    returned = broker.connect(container=client.container)
    returned.send(f"topic://{name}", "own")
    broker.connect().send(f"topic://{name}", "foreign")
    assert returned.receiver(name, **subscription).take_all() == ["foreign"]


ONE_OF_EACH = [
    (direct_binding, "red", "green"),
    (topic_binding, "red.#", "green.#"),
    (headers_binding, {"colour": "red"}, {"colour": "green"}),
    (xquery, "./colour = 'red'", "./colour = 'green'"),
]


def coloured(*colours):
    return [Message(f"<colour>{colour}</colour>", subject=colour, properties={"colour": colour}) for colour in colours]


@pytest.mark.parametrize(("kind", "value"), [(k, v) for k, v, _ in ONE_OF_EACH] + [(selector, "colour = 'red'")])
def test_a_filter_is_known_by_its_symbol_too(passing, kind, value):
    assert passing([kind.by_symbol(value)], coloured("blue", "red")) == ["<colour>red</colour>"]


def test_a_filter_is_never_known_by_its_key(client, address):
    receiver = client.receiver(address, filters={"jms-selector": direct_binding("a = 1")})
    client.send(address, Message("by selector", properties={"a": 1}), Message("by subject", subject="a = 1"))
    assert receiver.take_all() == ["by subject"]


@pytest.mark.parametrize(("kind", "red", "green"), ONE_OF_EACH)
def test_bindings_of_one_kind_are_alternatives(passing, kind, red, green):
    matches = passing([kind(red), kind(green), kind.by_symbol(red)], coloured("red", "blue", "green"))
    assert matches == ["<colour>red</colour>", "<colour>green</colour>"]


def test_different_kinds_must_all_match(passing):
    filters = [topic_binding("*.paid"), headers_binding({"region": "EU"}), selector("total > 10"), xquery("./order")]
    messages = [
        Message("<order n='1'/>", subject="a.open", properties={"region": "EU", "total": 11}),
        Message("<order n='2'/>", subject="a.paid", properties={"region": "US", "total": 11}),
        Message("<order n='3'/>", subject="a.paid", properties={"region": "EU", "total": 10}),
        Message("<offer n='4'/>", subject="a.paid", properties={"region": "EU", "total": 11}),
        Message("<order n='5'/>", subject="a.paid", properties={"region": "EU", "total": 11}),
    ]
    assert passing(filters, messages) == ["<order n='5'/>"]


def test_a_direct_and_a_topic_binding_are_different_kinds(passing):
    filters = [direct_binding("a.x"), direct_binding("b.x"), topic_binding("a.*")]
    assert passing(filters, about("a.x", "a.y", "b.x")) == ["a.x"]


@pytest.mark.parametrize(
    "malformed",
    [
        direct_binding(7),
        topic_binding(["a"]),
        headers_binding("colour"),
        headers_binding({"x-match": "most"}),
        selector(7),
        selector("colour = "),
        xquery("./order["),
    ],
    ids=str,
)
def test_a_malformed_filter_refuses_the_attach_and_creates_nothing(broker, client, name, address, malformed):
    with refused("amqp:invalid-field"):
        client.receiver(address, name=name, filters={"f": malformed})
    assert [q for q in broker.queues() if name in q["name"]] == []
