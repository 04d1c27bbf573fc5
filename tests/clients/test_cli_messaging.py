"""`moorline send` and `moorline receive`."""

import json
import random
import re
import signal
import struct
import subprocess

import proton
import pytest

from support.broker import binary
from support.cli import DENIED, FAILED, INCOMPLETE, NOT_FOUND, REFUSED, UNREACHABLE, USAGE, Cli
from support.dead_letters import reject
from support.manifests import queue
from support.waiting import PATIENCE_SECONDS, eventually

MANIFESTS = [
    queue("small", limits={"maxMessages": 2}),
    queue("paused", paused={"ingress": True}),
    queue("work", deadLetter={"queue": "dead"}),
    queue("dead"),
]
HOSTILE = "\x1b]0;title\x07\x9b2J\u202egnp.exe"


@pytest.fixture
def cli(broker):
    return Cli(broker)


def test_a_sent_message_has_the_fields_and_types_that_were_given(cli, client, name):
    properties = ["region=EU", "total:int=5", "big:long=5", "urgent:bool=true", "rate:double=0.5", "a:b:string=c=d"]
    fields = ["--subject=new", "--message-id=m1", "--correlation-id=c1", "--reply-to=back", "--content-type=text/plain"]
    sent = cli.json("send", name, "héllo", "--priority=7", "--ttl=1h", *fields, *(f"-p{text}" for text in properties))
    assert sent == {"accepted": 1, "refused": 0, "unconfirmed": 0}
    message = client.receiver(name).receive().message
    assert (message.body, message.subject, message.id, message.correlation_id) == ("héllo", "new", "m1", "c1")
    assert (message.reply_to, message.content_type, message.priority, message.durable) == (
        "back",
        "text/plain",
        7,
        True,
    )
    assert 0 < message.ttl <= 3600
    assert message.properties == {"region": "EU", "total": 5, "big": 5, "urgent": True, "rate": 0.5, "a:b": "c=d"}
    assert (type(message.properties["total"]), type(message.properties["big"])) == (proton.int32, int)


@pytest.mark.parametrize("flag", ["-ptotal:int=five", "-ptotal:integer=5", "-pnothing", "-p=x", "--ttl=soon", "-c0"])
def test_a_bad_flag_sends_nothing(cli, broker, name, flag):
    cli("send", name, "body", flag, exits=USAGE)
    assert not broker.queues(name)


def test_lines_pass_through_in_order(cli, broker, name):
    lines = b"".join(b"line %d\n" % number for number in range(700))
    assert cli("send", name, "--lines", stdin=lines + b"\ndos\r\nlast").text == "Sent 703 messages.\n"
    assert cli("receive", name, "--count=703").out == lines + b"\ndos\nlast\n"
    assert broker.queue(name)["messages"] == 0


def test_a_large_binary_file_passes_through_unchanged(cli, name, tmp_path):
    content = random.randbytes(1_500_000)
    (tmp_path / "blob").write_bytes(content)
    cli("send", name, "--file", tmp_path / "blob")
    cli("send", name, stdin=b"two\nlines\n")
    assert cli("receive", name, "-c1", "--raw").out == content
    assert cli("receive", name, "-c1", "--raw").out == b"two\nlines\n"
    assert "at most 16 MiB" in cli("send", name, stdin=bytes((16 << 20) + 1), exits=REFUSED).err


def test_receive_takes_no_more_than_it_was_asked_for_and_selects(cli, broker, client, name):
    client.send(name, *(proton.Message(f"m{n}", properties={"n": n}) for n in range(6)))
    assert cli("receive", name, "-c2", "--selector", "n >= 3").text == "m3\nm4\n"
    left = [(it["body"], it["deliveryCount"], it["firstAcquirer"]) for it in cli.json("peek", name)["messages"]]
    assert left == [(f"m{n}", 0, True) for n in (0, 1, 2, 5)]
    assert "selector" in cli("receive", name, "--selector", "n >", exits=USAGE).err


def test_a_timeout_is_a_failure_only_short_of_a_count(cli, name):
    assert cli("receive", name, "--timeout=50ms").out == b""
    assert "0 messages of 2" in cli("receive", name, "--timeout=50ms", "-c2", exits=INCOMPLETE).err


def test_a_durable_subscription_collects_between_runs(cli, broker, name):
    for owner in ([], ["--client-id=till"]):
        subscribe = ["receive", f"topic://{name}/>", "--durable", name, "--selector=n > 0", *owner]
        cli(*subscribe, "--timeout=1ms")
        for number in range(3):
            cli("send", f"topic://{name}/eu", number, f"-pn:int={number}")
        assert cli(*subscribe, "-c2").text == "1\n2\n"
    assert {it["clientId"]: it["messages"] for it in broker.queues(name, durable=True)} == {None: 2, "till": 0}


def test_a_message_that_cannot_be_written_is_not_acknowledged(cli, broker, client, name):
    client.send(name, "a", "b")
    with open("/dev/full", "wb") as full, cli.start("receive", name, stdout=full) as process:
        assert process.wait(PATIENCE_SECONDS) == FAILED
        assert b"No space left" in process.stderr.read()
    assert [(it["body"], it["deliveryCount"]) for it in cli.json("peek", name)["messages"]] == [("a", 0), ("b", 0)]


def test_a_closed_pipe_ends_receive_quietly_and_loses_nothing(cli, client, name):
    client.send(name, "read")
    with cli.start("receive", name) as process:
        assert process.stdout.readline() == b"read\n"
        process.stdout.close()
        client.send(name, "unread")
        assert (process.wait(PATIENCE_SECONDS), process.stderr.read()) == (0, b"")
    assert client.take_all(name) == ["unread"]


def test_a_signal_ends_receive_even_when_no_one_reads_its_output(cli, broker, client, name):
    client.send(name, bytes(1 << 20))
    with cli.start("receive", name) as process:
        process.stdout.read(1)
        process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE_SECONDS) == 130
    assert [it["deliveryCount"] for it in cli.json("peek", name)["messages"]] == [0]


def test_receive_reads_a_dead_letter_just_as_peek_shows_it(cli, broker, client):
    reject(client, "work", proton.Message({"id": [1, 2.5, None, b"\xff"]}, subject="s", properties={"n": 1}))
    broker.queue("dead", messages=1)
    (peeked,) = cli.json("peek", "dead")["messages"]
    received = cli.json("receive", "dead", "-c1")
    assert (received["body"], received["bodyEncoding"]) == ({"id": [1, 2.5, None, {"base64": "/w=="}]}, "json")
    assert [(it["queue"], it["reason"], it["count"]) for it in received["deaths"]] == [("work", "rejected", 1)]
    assert received.items() <= peeked.items()


def test_a_value_nested_without_end_is_shown_in_its_encoding(cli, client, name):
    depth = 20_000
    lists = b"".join(b"\xd0" + struct.pack("!II", 9 * (depth - level) - 4, 1) for level in range(depth)) + b"\x40"
    sender = client.sender(name)
    assert sender.post_encoded(b"\x00\x53\x77" + lists).outcome == "accepted"
    assert [(it["bodyEncoding"], it["truncated"]) for it in cli.json("peek", name)["messages"]] == [("amqp", True)]
    received = cli.json("receive", name, "-c1")
    assert (received["bodyEncoding"], received["truncated"]) == ("amqp", False)


def test_a_body_is_escaped_on_a_terminal_and_exact_in_a_pipe(cli, client, name):
    client.send(name, HOSTILE.encode() + b"\xff", HOSTILE, HOSTILE)
    assert cli.on_terminal("receive", name, "-c1") == "\\u{1b}]0;title\\u{7}\\u{9b}2J\\u{202e}gnp.exe\\xff\n"
    assert cli("receive", name, "-c1").text == HOSTILE + "\n"
    line = cli("receive", name, "-c1", "-ojson").text
    assert line.isascii()
    assert json.loads(line)["body"] == HOSTILE


def test_a_progress_bar_is_drawn_only_on_a_terminal(cli, name):
    assert "/300" in cli.on_terminal("send", name, "x", "-c300")
    assert cli("send", name, "x", "-c300").err == ""


def test_refusals_have_their_exit_codes_and_the_brokers_words(cli, broker):
    result = cli("send", "small", "a", "b", "c", "-ojson", exits=REFUSED)
    assert json.loads(result.out) == {"accepted": 2, "refused": 1, "unconfirmed": 0}
    assert "message 3 was refused" in result.err
    assert "maxMessages" in result.err
    assert "there is no queue" in cli("send", "/queues/missing", "a", exits=NOT_FOUND).err
    assert "there is no queue" in cli("receive", "/queues/missing", exits=NOT_FOUND).err
    assert "paused" in cli("send", "paused", "a", "--timeout=100ms", exits=UNREACHABLE).err


def test_a_delayed_message_waits(cli, broker, name):
    cli("send", name, "later", "--delay=1h")
    (message,) = cli.json("peek", name)["messages"]
    assert message["state"] == "delayed"
    assert message["dueUnixMs"] > message["arrivedUnixMs"]


def test_losing_the_broker_is_a_failure(start_broker):
    broker = start_broker(queue("orders"))
    with Cli(broker).start("receive", "orders") as process:
        broker.queue("orders", consumers=1)
        broker.kill()
        assert process.wait(PATIENCE_SECONDS) == UNREACHABLE


def test_another_namespace_than_the_one_named_is_never_used(broker, cli, name):
    cli("send", name, "of default", "-n", "default")
    with_password = Cli(broker, MOORLINE_PASSWORD="any")
    for login in (["-n", "shop"], ["-n", "shop", "-u", "any"], ["-u", "any@shop"]):
        for command in (["send", name, "astray"], ["receive", name, "-c1"]):
            assert "in the namespace default" in with_password(*command, *login, exits=DENIED).err
    assert broker.connect().take_all(name) == ["of default"]


def test_a_queue_that_a_command_made_is_pointed_out(cli, name):
    made = "so the broker made one"
    assert made in cli("send", name, "first").err
    assert made in cli("receive", f"{name}-slip", "-t1ms").err
    assert cli("send", name, "second").err == cli("receive", name, "-c2").err == ""
    assert cli("receive", f"topic://{name}", "-t1ms").err == ""


def test_purging_and_deleting_say_and_count_what_they_destroy(start_broker):
    broker = start_broker(queue("astray", deadLetter={"queue": "nowhere", "strategy": "AtLeastOnce"}))
    cli, client = Cli(broker), broker.connect()
    reject(client, "astray", "dies")
    broker.queue("astray", deadLetters=1)
    assert "0 messages and 1 waiting dead letter" in cli("purge", "astray", "--yes").text
    cli("send", "made", "a", "b")
    assert "with its 2 messages" in cli("delete", "queue", "made", "--yes").text
    eventually(lambda: broker.metric("moorline_messages_discarded_total") == 3, "all three to be counted")


@pytest.mark.parametrize(("redirection", "left"), [(">&-", 1), ("1</dev/null", 1), (">/dev/null", 0)])
def test_receive_acknowledges_only_what_it_could_write(broker, client, name, redirection, left):
    client.send(name, "precious")
    script = f'"$0" receive {name} -c 1 --url {broker.url} {redirection}'
    assert subprocess.run(["sh", "-c", script, binary()], check=False, timeout=PATIENCE_SECONDS).returncode == left
    broker.queue(name, messages=left, unacknowledged=0)


def test_receive_empties_a_durable_subscription_only_when_it_is_asked_to(broker, client, name):
    cli, receive = Cli(broker), ("receive", f"topic://{name}", "--durable", name, "--timeout", "1ms")
    cli(*receive)
    client.send(f"topic://{name}", 1, 2, 3)
    assert "add --replace" in cli(*receive, "--selector", "x = 1", exits=REFUSED).err
    assert broker.queue(name)["messages"] == 3
    cli(*receive, "--selector", "x = 1", "--replace")
    assert broker.queue(name)["messages"] == 0
    assert re.search(rf"replaced a durable subscription.*{name}.* messages=3", broker.log())
