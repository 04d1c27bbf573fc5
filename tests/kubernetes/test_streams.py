"""A Stream's life, from apply to delete."""

import pytest
from cluster import CommandFailed, profile, resource, until
from observe import is_refused

from support.termini import DURABLE


def test_a_stream_shows_its_offsets_and_lags_and_outlives_its_resource(namespace):
    stream = resource("Stream", "history", subscriptions=[{"topic": "orders/>"}], retention={"maxAge": "7d"})
    namespace.declare(stream, profile())
    assert "firstOffset" not in namespace.await_live("stream/history", messages=0)
    client = namespace.connect()
    reader = client.receiver("history", name="billing", **DURABLE)
    client.send("topic://orders/new", "one", "two", "three")
    reader.receive().accept()

    pods = ["moorline-0", "moorline-1", "moorline-2"]
    live = until(
        lambda: namespace.await_live("stream/history", messages=3, readers=1, namedReaders=1, members=pods),
        lambda live: [(it["name"], it["lag"]) for it in live["lags"]] == [("billing", 2)],
    )
    assert (live["firstOffset"], live["lastOffset"]) == (0, 2)
    headings, row = (line.split() for line in namespace.kubectl("get", "mstream", "--output=wide").splitlines())
    assert headings[1:8] == ["READY", "MESSAGES", "BYTES", "FIRST", "LAST", "READERS", "MAX-LAG"]
    assert row[1:8] == ["True", "3", str(live["bytes"]), "0", "2", "1", "2"]
    with pytest.raises(CommandFailed, match="address is immutable"):
        namespace.patch("stream/history", address="other")

    namespace.kubectl("delete", "stream/history")
    until(lambda: is_refused(client, "history"))
    namespace.apply(resource("Queue", "rival", address="history"))
    namespace.await_not_ready("queue/rival", "Conflict", "a retained stream")
    namespace.declare(stream)
    assert client.receiver("history", name="billing", **DURABLE).receive().body == "two"

    namespace.patch("stream/history", retention={"maxAge": "1ms"}, deletionPolicy="Delete")
    assert "lastOffset" not in namespace.await_live("stream/history", messages=0)
    namespace.kubectl("delete", "stream/history")
    namespace.await_ready("queue/rival")
