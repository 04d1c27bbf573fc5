"""What the answer to an attach repeats, and how a link is refused."""

import pytest
from proton import Described, symbol, uint, ulong

from support.links import refused
from support.termini import (
    DELETE_ON_NO_LINKS,
    direct_binding,
    headers_binding,
    no_local,
    selector,
    topic_binding,
    xquery,
)

FILTERS = [
    (direct_binding, "a.b"),
    (topic_binding, "a.*"),
    (headers_binding, {"x-match": symbol("any"), "size": uint(3), "colour": "red"}),
    (no_local, []),
    (no_local, "NoLocalFilter{}"),
    (selector, "  colour   =  'red' "),
    (xquery, "./order/total > 5"),
]


@pytest.mark.parametrize("role", ["sender", "receiver"])
@pytest.mark.parametrize("spelling", ["{}", "Queue://{}", "topic://{}", "amqp://example.com:1/{}", "#P2P/QUE/{}"])
def test_the_address_is_repeated_as_it_was_spelt(client, name, role, spelling):
    assert getattr(client, role)(spelling.format(name)).address == spelling.format(name)


def test_the_clients_own_terminus_is_repeated(client, name):
    assert client.receiver(name).target is not None
    assert client.sender(name).source is not None


@pytest.mark.parametrize("honoured", [["queue"], ["topic"], ["topic", "shared", "global"], ["create-on-demand"]])
def test_a_source_repeats_only_the_capabilities_that_were_honoured(client, name, honoured):
    source = client.receiver(name, capabilities=[*honoured, "levitation"]).source
    assert sorted(source.capabilities) == sorted(honoured)


@pytest.mark.parametrize("honoured", [["queue"], ["topic"], ["create-on-demand"]])
def test_a_target_repeats_only_the_capabilities_that_were_honoured(client, name, honoured):
    assert client.sender(name, capabilities=[*honoured, "levitation"]).target.capabilities == honoured


def test_a_dynamic_node_is_answered_with_its_address_and_capability(client):
    source = client.receiver(dynamic=True, capabilities=["temporary-queue"]).source
    assert (source.dynamic, source.capabilities) == (True, ["temporary-queue"])
    assert source.address.startswith("#P2P/QTMP/")


@pytest.mark.parametrize("how", ["dynamic", "create-on-demand"])
def test_only_the_node_properties_that_were_honoured_are_repeated(client, name, how):
    honoured = {"lifetime-policy": DELETE_ON_NO_LINKS, "qpid.max_count": ulong(5), "qpid.policy_type": "ring"}
    asking = {"dynamic": True} if how == "dynamic" else {"address": name, "capabilities": [how]}
    receiver = client.receiver(**asking, node_properties={**honoured, "colour": "red"})
    assert receiver.source.node_properties == honoured


@pytest.mark.parametrize("prefix", ["queue://", "topic://"])
@pytest.mark.parametrize("form", ["code", "symbol"])
def test_each_applied_filter_is_repeated_unchanged(client, name, prefix, form):
    for kind, value in FILTERS:
        filters = {symbol("any key"): kind(value) if form == "code" else kind.by_symbol(value)}
        # Comparing the text also compares the AMQP types.
        assert repr(client.receiver(prefix + name, filters=filters).source.filters) == repr(filters)


def test_a_filter_that_is_not_applied_is_left_out_of_the_answer(client, name):
    filters = {"known": selector("a = 1"), "unknown": Described(symbol("example.com:mood-filter"), "happy")}
    assert list(client.receiver(name, filters=filters).source.filters) == ["known"]


def test_a_refusal_is_a_null_terminus_then_a_detach_and_the_session_goes_on(client, name):
    sender, receiver = client.sender(name), client.receiver(name)
    with refused("amqp:not-found", "missing"):
        client.receiver("/queues/missing")
    attach, detach = [frame for frame in client.frames if frame.kind in ("attach", "detach")][-2:]
    assert (attach.kind, attach["source"]) == ("attach", None)
    assert (detach.kind, detach["closed"]) == ("detach", True)
    sender.send("still here")
    assert receiver.take_all() == ["still here"]
