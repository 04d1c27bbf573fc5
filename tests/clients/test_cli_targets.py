"""How the client commands find their broker, and log in."""

import base64

import pytest

from support.broker import Broker, binary
from support.cli import DENIED, NOT_FOUND, REFUSED, UNREACHABLE, USAGE, Cli
from support.kube_api import api_server
from support.manifests import PASSWORD, profile, queue
from support.tls import Authority, tls_flags

RIGHTS = {"publish": ["queue://orders"], "consume": ["queue://orders"]}
MANIFESTS = [queue("orders", "shop"), queue("secret", "shop"), queue("elsewhere"), *profile("app", "shop", **RIGHTS)]
BROKERS = "/apis/moorline.dev/v1/brokers"
CORE = "/api/v1/namespaces"


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture(scope="module")
def identity(authority):
    return authority.issue("broker", "IP:127.0.0.1,DNS:main.system.svc")


@pytest.fixture(scope="module")
def module_broker(tmp_path_factory, identity):
    broker = Broker(tmp_path_factory.mktemp("broker"), MANIFESTS, tls_flags(identity)).start()
    yield broker
    broker.dispose()


def names(queues):
    return [it["name"] for it in queues]


def test_the_token_comes_from_a_flag_the_environment_or_the_default_data_folder(broker, tmp_path):
    cli, file = Cli(broker), broker.data_dir / "admin-token"
    cli.folder = tmp_path
    assert "--token-file" in cli("list", "queues", exits=DENIED).err
    cli("list", "queues", "--token-file", file)
    cli("list", "queues", "--token-file", tmp_path / "missing", exits=USAGE)
    Cli(broker, MOORLINE_TOKEN_FILE=file)("list", "queues")
    Cli(broker, MOORLINE_TOKEN=file.read_text())("list", "queues")
    Cli(broker, MOORLINE_TOKEN="guess")("list", "queues", exits=DENIED)
    (tmp_path / "moorline-data").symlink_to(broker.data_dir)
    cli("list", "queues")


def test_the_new_routes_are_behind_the_token(broker):
    for method, path in [
        ("GET", "queues/1/messages"),
        ("GET", "queues/1/consumers"),
        ("GET", "queues/1/blocking-keys"),
        ("GET", "connections/1"),
        ("GET", "links"),
        ("POST", "queues/1/redrive"),
        ("POST", "explain"),
    ]:
        assert broker.http(method, f"/api/v1/{path}", token="guess").status == 401


def test_a_login_decides_the_namespace_and_the_rights(broker, tmp_path):
    cli = Cli(broker, MOORLINE_PASSWORD=PASSWORD, MOORLINE_TOKEN_FILE=broker.data_dir / "admin-token")
    assert "--user" in cli("send", "orders", "m", exits=DENIED).err
    assert "--user" in cli("send", "orders", "m", "-n", "shop", exits=DENIED).err
    cli("send", "orders", "m", "-n", "shop", "--user=app")
    url = f"amqp://app%40shop:{PASSWORD.replace(' ', '%20')}@{broker.listeners['amqp']}"
    assert Cli()("receive", "orders", "-c1", "--url", url).text == "m\n"
    assert "publish" in cli("send", "secret", "m", "--user=app@shop", exits=DENIED).err
    assert "publish" in cli("explain", "secret", "-n", "shop", "--profile=app", exits=REFUSED).err
    (tmp_path / "password").write_text("guess\n")
    cli("send", "orders", "m", "--user=app@shop", "--password-file", tmp_path / "password", exits=DENIED)


def test_tls_is_verified(broker, authority, tmp_path):
    cli = Cli(MOORLINE_TOKEN_FILE=broker.data_dir / "admin-token", MOORLINE_PASSWORD=PASSWORD)
    stranger = Authority(tmp_path).cert
    for arguments in (
        ["list", "queues", f"--url=https://{broker.listeners['https']}"],
        ["receive", "orders", "-t1ms", "-uapp@shop", f"--url=amqps://{broker.listeners['amqps']}"],
    ):
        cli(*arguments, "--ca-file", authority.cert)
        assert "certificate" in cli(*arguments, "--ca-file", stranger, exits=UNREACHABLE).err
        assert "certificate" in cli(*arguments, exits=UNREACHABLE).err


def test_a_url_for_the_other_protocol_is_refused(broker):
    cli = Cli(broker)
    assert "amqp://" in cli("send", "orders", "m", f"--url=http://{broker.listeners['http']}", exits=USAGE).err
    assert "hunter2" not in cli("list", "queues", f"--url=amqp://a:hunter2@{broker.listeners['amqp']}", exits=USAGE).err


def secret(**entries):
    data = {key: base64.b64encode(value.encode()).decode() for key, value in entries.items()}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "secret"}, "data": data}


def listing(*items):
    return {"metadata": {}, "items": items}


def broker_resource(name, **spec):
    metadata = {"name": name, "namespace": "system"}
    return {"apiVersion": "moorline.dev/v1", "kind": "Broker", "metadata": metadata, "spec": spec}


def pod(name, ready):
    status = {"phase": "Running", "conditions": [{"type": "Ready", "status": str(ready)}]}
    return {"metadata": {"name": name}, "status": status}


@pytest.fixture
def api(broker, authority, identity, tmp_path):
    trust, main = {"ca.crt": authority.cert.read_text()}, broker_resource("main", allowedNamespaces=["*"])
    with api_server() as api:
        api.ports = {8671: broker.address_of("https"), 5671: broker.address_of("amqps")}
        api.objects = {
            BROKERS: listing(main, broker_resource("private")),
            "/apis/moorline.dev/v1/namespaces/system/brokers/main": main,
            "/apis/moorline.dev/v1/namespaces/shop/clientprofiles": listing({"metadata": {"name": "app"}}),
            f"{CORE}/system/pods": listing(pod("main-0", False), pod("main-1", True)),
            f"{CORE}/system/secrets/main-admin": secret(token=(broker.data_dir / "admin-token").read_text().strip()),
            f"{CORE}/system/secrets/main-serving-cert": secret(**trust, **{"tls.crt": identity.cert.read_text()}),
            f"{CORE}/shop/secrets/app-moorline": secret(
                host="main.system.svc", username="app@shop", password=PASSWORD, **trust
            ),
        }
        api.file = tmp_path / "kubeconfig"
        api.file.write_text(api.kubeconfig("shop"))
        yield api


@pytest.fixture
def plugin(api, tmp_path):
    (tmp_path / "kubectl-moorline").symlink_to(binary())
    return Cli(program=tmp_path / "kubectl-moorline", KUBECONFIG=api.file)


def test_the_plugin_reaches_a_ready_pod_and_keeps_to_the_contexts_namespace(api, plugin):
    assert names(plugin.json("list", "queues")) == ["orders", "secret"]
    assert api.asked[-1] == f"{CORE}/system/pods/main-1/portforward"
    assert names(plugin.json("-n", "default", "list", "queues")) == ["elsewhere"]
    assert len(plugin.json("list", "queues", "-A")) == 3
    assert "the Broker system/main in the context staging" in plugin("purge", "orders", exits=USAGE).err
    plugin("purge", "elsewhere", "--yes", exits=NOT_FOUND)


def test_sending_through_the_kubeconfig_takes_only_a_profiles_secret(api, plugin):
    api.objects = {
        path: 403 if "/system/secrets" in path or "brokers" in path else it for path, it in api.objects.items()
    }
    plugin("send", "orders", stdin=b"x" * 300_000)
    assert plugin("receive", "orders", "-c1", "--user=app", "--raw").out == b"x" * 300_000
    plugin("send", "orders", "m", "--broker=system/private", exits=USAGE)
    plugin("list", "queues", "--broker=system/main", exits=DENIED)


def test_only_the_command_line_chooses_between_a_cluster_and_a_url(api, plugin, start_broker):
    local = start_broker(queue("local"))
    cli = Cli(local, KUBECONFIG=api.file)
    assert names(cli.json("list", "queues", "-n", "default")) == ["local"]
    assert names(plugin.json("list", "queues", f"--url=http://{local.listeners['http']}")) == ["local"]
    cli("list", "queues", "-k", f"--url=http://{local.listeners['http']}", exits=USAGE)
    plugin.broker = local
    for flag in ("-k", "--context=staging", f"--kubeconfig={api.file}", "--broker=system/main"):
        assert names(cli.json("list", "queues", flag)) == names(plugin.json("list", "queues")) == ["orders", "secret"]
    cli("list", "queues", "--context=missing", exits=USAGE)

    local.kill()
    api.asked.clear()
    cli("list", "queues", exits=UNREACHABLE)
    assert api.asked == []


def test_the_broker_is_never_guessed(api, plugin):
    assert "system/main, system/private" in plugin("list", "queues", "-n", "system", exits=USAGE).err
    api.objects[BROKERS] = listing(broker_resource("private"))
    assert "--broker" in plugin("list", "queues", exits=NOT_FOUND).err
    plugin("list", "queues", "--broker=system/main")
    plugin("list", "queues", "--broker=system/../main", exits=USAGE)


def test_a_pod_has_to_show_the_brokers_certificate(api, plugin, identity, tmp_path):
    other, path = Authority(tmp_path / "other"), f"{CORE}/system/secrets/main-serving-cert"
    api.objects[path] = secret(**{"ca.crt": other.cert.read_text(), "tls.crt": other.issue("x").cert.read_text()})
    assert "certificate" in plugin("list", "queues", exits=UNREACHABLE).err
    given = broker_resource("main", allowedNamespaces=["*"], tls={"secretName": "given"})
    api.objects[BROKERS] = listing(given)
    api.objects[f"{CORE}/system/secrets/given"] = secret(**{"tls.crt": identity.cert.read_text()})
    plugin("list", "queues")
