"""What a stranger or a tenant can learn of other tenants."""

import base64
import hashlib
import re

from support.manifests import profile, queue
from support.raw import RawClient
from support.scram import log_in_by_scram
from support.waiting import eventually


def salt(broker, name):
    with RawClient(broker.address) as raw:
        challenge = log_in_by_scram(raw, f"{name}@billing", "guess")[1]
    return base64.b64decode(re.search(rb"s=([^,]+)", challenge)[1])


def test_only_a_token_reads_queue_names_and_the_metrics_token_reads_nothing_else(start_broker, tmp_path):
    (tmp_path / "token").write_text("for-prometheus\n")
    given = start_broker(*profile("app"), queue("payroll"), args=["--metrics-token-file", tmp_path / "token"])
    kept = start_broker(*profile("app"), queue("payroll"))
    for broker, token in [(given, "for-prometheus"), (kept, (kept.data_dir / "metrics-token").read_text().strip())]:
        anonymous = broker.http("GET", "/metrics", token="").text
        assert "moorline_connections 0" in anonymous
        assert "payroll" not in anonymous
        assert 'queue="payroll"' in broker.http("GET", "/metrics", token=token).text
        assert broker.http("GET", "/metrics", token="wrong").status == 401
        assert broker.http("GET", "/api/v1/queues", token=token).status == 401


def test_an_open_broker_on_loopback_needs_no_token(start_broker):
    assert "payroll" in start_broker(queue("payroll")).http("GET", "/metrics", token="").text


def test_no_salt_follows_from_the_cluster_id_and_each_outlasts_a_restart(start_broker):
    broker = start_broker(*profile("app", "billing"))

    def salts():
        return [salt(broker, "app"), salt(broker, "nobody")]

    cluster_id, before = int(broker.get("/api/v1/resources")["clusterId"], 16), salts()
    number = cluster_id.to_bytes(8, "big")
    guesses = [
        f"nobody@billing {cluster_id}".encode(),
        number + b"nobody@billing",
        number + b"ClientProfile billing/app",
    ]
    assert not {hashlib.sha256(guess).digest()[:16] for guess in guesses} & set(before)
    broker.restart()
    assert salts() == before


def test_salts_that_version_1_took_from_the_cluster_id_are_replaced_as_it_rises(start_broker):
    broker = start_broker(*profile("app", "billing"), args=["--max-cluster-version", "1"])
    before = salt(broker, "app")
    broker.args = []
    broker.restart()
    eventually(lambda: salt(broker, "app") != before, "the new salt")
    broker.connect("app@billing")
