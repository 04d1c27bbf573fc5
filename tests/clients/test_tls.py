"""TLS on each kind of port, client certificates, and replacing the files."""

import http.client
import itertools
import json
import re
import shutil
import socket
import ssl
import subprocess
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

import pytest
from proton import Message, SSLDomain
from proton.utils import BlockingConnection

from support.broker import Broker
from support.client import ConnectionEnded
from support.manifests import ANYTHING, CREATE_ALL, PASSWORD, profile, queue
from support.raw import RawClient
from support.tls import Authority, Identity, tls_flags
from support.waiting import PATIENCE_SECONDS, eventually

RIGHTS = {"publish": ANYTHING, "consume": ANYTHING, "create": CREATE_ALL}
RHEA = Path(__file__).parent / "rhea" / "scenarios.mjs"


def certified(name, namespace, common_name):
    return profile(name, namespace, None, authentication={"certificate": {"commonName": common_name}}, **RIGHTS)


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture(scope="module")
def module_broker(authority, tmp_path_factory):
    manifests = [queue("orders"), queue("orders", "billing"), *profile("shop", **RIGHTS)]
    flags = tls_flags(authority.issue("broker"), authority.cert)
    broker = Broker(
        tmp_path_factory.mktemp("broker"), [*manifests, *certified("till", "billing", "till.example")], flags
    )
    yield broker.start()
    broker.dispose()
    shutil.rmtree(broker.data_dir)


def over_https(broker, authority, path, token=""):
    with closing(http.client.HTTPSConnection(*broker.address_of("https"), context=authority.context())) as connection:
        connection.request("GET", path, headers={"Authorization": f"Bearer {token}"})
        return connection.getresponse().status


def served_name(broker, authority, listener):
    with authority.context().wrap_socket(socket.socket(), server_hostname="localhost") as secured:
        secured.connect(broker.address_of(listener))
        return secured.getpeercert()["subject"][0][0][1]


def by_certificate(broker, context, act_as):
    with RawClient(broker.address_of("amqps")) as raw:
        raw.socket = context.wrap_socket(raw.socket, server_hostname="localhost")
        offered = raw.start_sasl()
        raw.send("sasl-init", mechanism="EXTERNAL", initial_response=act_as.encode())
        return "EXTERNAL" in offered, raw.expect("sasl-outcome")["code"] == 0


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_messages_of_every_size_pass_through_tls(broker, authority, version):
    context = authority.context()
    context.maximum_version = version
    client, bodies = broker.connect("shop", tls=context), ["x" * size for size in (1, 20_000, 9_000_000, 1)]
    client.send("orders", *bodies)
    assert client.take_all("orders") == bodies


@pytest.mark.parametrize(("scheme", "listener"), [("amqps", "amqps"), ("wss", "https")])
def test_rhea_works_over_tls(broker, authority, monkeypatch, scheme, listener):
    monkeypatch.setenv("NODE_EXTRA_CA_CERTS", str(authority.cert))
    url = f"{scheme}://shop:{quote(PASSWORD)}@localhost:{broker.address_of(listener)[1]}"
    output = subprocess.check_output(["node", RHEA, "large", url], timeout=PATIENCE_SECONDS)
    assert json.loads(output) == {"bytes": 3_000_000, "intact": True}


def test_a_certificate_logs_in_as_the_profile_that_claims_its_name(broker, authority):
    domain, identity = SSLDomain(SSLDomain.MODE_CLIENT), authority.issue("till.example")
    domain.set_trusted_ca_db(str(authority.cert))
    domain.set_credentials(str(identity.cert), str(identity.key), None)
    url = f"amqps://localhost:{broker.address_of('amqps')[1]}"
    with closing(BlockingConnection(url, ssl_domain=domain, timeout=PATIENCE_SECONDS)) as connection:
        connection.create_sender("orders").send(Message("hello"))
    broker.queue("orders", namespace="billing", messages=1)


def test_a_certificate_gives_no_other_profile(broker, authority):
    context = authority.context(authority.issue("till.example"))
    for act_as in ("", "till@billing", "till.example"):
        assert by_certificate(broker, context, act_as) == (True, True)
    for act_as in ("shop", "till", "till@elsewhere"):
        assert by_certificate(broker, context, act_as) == (True, False)


def test_external_needs_one_claimed_name_and_a_password_works_without(broker, authority):
    for identity in (None, authority.issue("unclaimed"), authority.issue("till.example/CN=other")):
        assert by_certificate(broker, authority.context(identity), "") == (False, False)
        broker.connect("shop", tls=authority.context(identity)).close()


def test_a_forged_or_expired_certificate_is_refused(broker, authority, tmp_path):
    for identity in (Authority(tmp_path).issue("till.example"), authority.issue("till.example", expired=True)):
        with pytest.raises((ConnectionEnded, ssl.SSLError)):
            broker.connect(tls=authority.context(identity), mechanism="EXTERNAL")
    eventually(lambda: broker.log().count("invalid peer certificate") == 2, "the reasons to be logged")


def test_a_second_claim_to_a_name_is_refused_and_giving_it_up_ends_its_connections(start_broker, authority):
    broker = start_broker(*certified("till", "billing", "till"), args=tls_flags(authority.issue("b"), authority.cert))
    rival = {"namespace": "rival", "name": "thief", "spec": {"clientProfile": {"commonName": "till"}}}
    (refusal,) = broker.http("POST", "/api/v1/resources", {"apply": [rival]}).json()["refused"]
    assert refusal["reason"] == "Conflict"
    client = broker.connect(tls=authority.context(authority.issue("till")), mechanism="EXTERNAL")
    assert [each["namespace"] for each in broker.get("/api/v1/connections")] == ["billing"]
    broker.apply(*certified("till", "billing", "another"))
    assert "no longer takes this certificate" in client.await_end().description


def test_require_tls_leaves_only_probes_and_metrics_on_the_plain_ports(start_broker, authority):
    flags = [*tls_flags(authority.issue("broker")), "--require-tls", "--wss", "127.0.0.1:0"]
    broker = start_broker(*profile("shop"), *profile("guest", password=None), args=flags)
    with RawClient(broker.address) as raw:
        assert raw.start_sasl() == ["ANONYMOUS"]
    for sasl in (True, False):
        with pytest.raises(ConnectionEnded, match="requires TLS"):
            broker.connect(sasl=sasl)
    url = f"ws://{broker.listeners['http']}"
    assert "403" in subprocess.run(["node", RHEA, "large", url], capture_output=True, text=True).stderr
    assert [broker.http("GET", path, token="").status for path in ("/healthz", "/readyz", "/metrics")] == [200] * 3
    assert [broker.http("GET", path).status for path in ("/metrics", "/api/v1/queues")] == [403, 403]

    token = (broker.data_dir / "admin-token").read_text().strip()
    assert [over_https(broker, authority, "/api/v1/queues", each) for each in ("", token)] == [401, 200]
    broker.connect("shop", tls=authority.context())
    assert served_name(broker, authority, "wss") == "broker"


def test_files_reload_as_a_mounted_secret_changes_and_a_bad_set_changes_nothing(start_broker, authority, tmp_path):
    versions = itertools.count()

    def mount(cert, key):
        version = tmp_path / f"..version-{next(versions)}"
        version.mkdir()
        shutil.copy(cert, version / "tls.crt")
        shutil.copy(key, version / "tls.key")
        (tmp_path / "..next").symlink_to(version)
        (tmp_path / "..next").replace(tmp_path / "..data")

    first, second, expired = authority.issue("first"), authority.issue("second"), authority.issue("x", expired=True)
    mount(first.cert, first.key)
    for name in ("tls.crt", "tls.key"):
        (tmp_path / name).symlink_to(f"..data/{name}")
    broker = start_broker(args=tls_flags(Identity(tmp_path / "tls.crt", tmp_path / "tls.key")))
    early = broker.connect(tls=authority.context())
    for cert, key, complaint in [
        (second.cert, first.key, "is not the key of"),
        (second.key, second.cert, "does not hold certificates"),
        (expired.cert, expired.key, "is valid only from"),
    ]:
        mount(cert, key)
        eventually(lambda complaint=complaint: complaint in broker.log(), complaint)
        assert served_name(broker, authority, "amqps") == "first"
    mount(second.cert, second.key)
    eventually(lambda: served_name(broker, authority, "amqps") == "second", "the new certificate")
    assert served_name(broker, authority, "https") == "second"
    early.send("work", "still connected")


def test_a_broker_does_not_start_with_flags_that_cannot_work(make_broker, authority):
    one, other = authority.issue("one"), authority.issue("other")
    for flags, complaint in [
        (tls_flags(Identity(one.cert, other.key)), "is not the key of"),
        (tls_flags(one, client_ca=one.key), "does not hold certificates"),
        (["--amqps", "127.0.0.1:0"], "--amqps needs --tls-cert"),
        (["--tls-cert", one.cert], "--tls-key"),
        (["--node-id", "0"], "--peers"),
        (["--memory-limit", "1Mi"], "at least 128Mi"),
    ]:
        ended = subprocess.run(make_broker(args=flags).command(), capture_output=True, text=True)
        assert (ended.returncode != 0, complaint in ended.stderr) == (True, True), ended.stderr


@pytest.mark.parametrize(
    ("other", "complaint"), [("b" * 32, "peer secret differs"), (None, "a peer secret|no peer secret")]
)
def test_peers_without_the_same_secret_say_so_at_both_ends(make_broker, tmp_path, other, complaint):
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as two:
        peers = ",".join(f"127.0.0.1:{each.getsockname()[1]}" for each in (one, two))
    nodes = []
    for number, secret in enumerate(["a" * 32, other]):
        flags = ["--node-id", str(number), "--peers", peers]
        if secret:
            (tmp_path / f"secret-{number}").write_text(secret)
            flags += ["--peer-secret-file", tmp_path / f"secret-{number}"]
        nodes.append(make_broker(args=flags))
        nodes[-1].launch()
    eventually(lambda: all(re.search(complaint, node.log()) for node in nodes), "both to say why")
    assert not any("a" * 32 in node.log() for node in nodes)
