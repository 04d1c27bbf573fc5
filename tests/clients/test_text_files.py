"""Files as editors and shells save them, and sizes as Kubernetes spells them."""

import pytest

from support.cli import Cli
from support.manifests import ANYTHING, profile, queue

PASSWORD = "mot de passé"
MANIFESTS = [*profile("app", password=PASSWORD, publish=ANYTHING, consume=ANYTHING), queue("orders")]
ENCODINGS = ["utf-8", "utf-16-le", "utf-16-be"]


def saved(path, text, encoding):
    path.write_text(f"\ufeff{text}\n", encoding=encoding, newline="\r\n")
    return path


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_lines_a_password_and_a_token_read_alike(broker, tmp_path, encoding):
    lines, password = saved(tmp_path / "l", "één\ntwee", encoding), saved(tmp_path / "p", PASSWORD, encoding)
    token = saved(tmp_path / "t", (broker.data_dir / "admin-token").read_text().strip(), encoding)
    cli, send = Cli(broker), ["send", "orders", "--lines", "--user", "app", "--password-file", password]
    cli(*send, "--file", lines)
    cli(*send, stdin=lines.read_bytes())
    assert [it["messages"] for it in cli.json("list", "queues", "--token-file", token)] == [4]
    assert broker.connect("app", password=PASSWORD).take_all("orders") == ["één", "twee"] * 2


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_the_broker_reads_its_token_alike(start_broker, tmp_path, encoding):
    token = "a-token-of-ample-length-0123456789"
    broker = start_broker(args=["--admin-token-file", saved(tmp_path / "t", token, encoding)])
    assert [broker.http("GET", "/api/v1/queues", token=it).status for it in (token, "wrong")] == [200, 401]


def test_a_size_takes_every_kubernetes_spelling(start_broker):
    sizes = {"1e6": 10**6, "12E2": 1200, "+1Ki": 1024, ".5Mi": 1 << 19, "2.k": 2000, "1Ei": 1 << 60, "1500m": 2}
    broker = start_broker(*(queue(f"q{at}", limits={"maxBytes": size}) for at, size in enumerate(sizes)))
    assert [broker.queue(f"q{at}")["limits"]["maxBytes"] for at in range(len(sizes))] == list(sizes.values())
