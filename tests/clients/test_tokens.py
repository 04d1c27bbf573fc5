"""Logging in with tokens, and with a password that has just been replaced."""

import base64
import json
import subprocess
import time
from contextlib import closing
from pathlib import Path

import jwt
import pytest
import rabbitmq_amqp_python_client as rabbitmq

from support.cli import DENIED, USAGE, Cli
from support.client import ConnectionEnded
from support.management import Management
from support.manifests import ANYTHING, CREATE_ALL, profile, queue, token_profile
from support.raw import RawClient
from support.scram import log_in_by_scram
from support.teams import Caller, basic
from support.tls import Authority
from support.tokens import AUDIENCE, Issuer, Key
from support.versions import held, new
from support.waiting import PATIENCE_SECONDS, eventually

RIGHTS = {"publish": ANYTHING, "consume": ANYTHING, "create": CREATE_ALL}
SHOP = [queue("orders", "shop"), token_profile("app", "shop", {"groups": "shop"}, admin="View", **RIGHTS)]
OK, AUTH, TEMPORARY = 0, 1, 4
UNAUTHORIZED = "amqp:unauthorized-access"


@pytest.fixture
def issuer():
    with closing(Issuer()) as started:
        yield started


def sasl_code(broker, token, user="app@shop"):
    with RawClient(broker.address) as raw:
        return raw.log_in(user, token)


def login_of(broker, user, token, **options):
    """Whom the broker takes the client for."""
    client = broker.connect(user, password=token, **options)
    (found,) = (it for it in broker.get("/api/v1/connections") if it["containerId"] == client.container)
    return f"{found['profile']}@{found['namespace']}"


def test_every_algorithm_logs_in_with_keys_discovered_over_https(start_broker, tmp_path):
    authority = Authority(tmp_path / "ca")
    with closing(Issuer(authority.issue("issuer"))) as issuer:
        issuer.keys = [
            Key(name) for name in ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "EdDSA")
        ]
        broker = start_broker(*SHOP, args=[issuer.flag(caFile=str(authority.cert), userClaim="email")])
        for key in issuer.keys:
            broker.connect("app@shop", password=issuer.token(key, groups=["shop"], email="till@corp.test")).send(
                "orders", 1
            )
        broker.queue("orders", messages=9)
        assert {it["subject"] for it in broker.get("/api/v1/connections")} == {"till@corp.test"}

        distrustful = start_broker(*SHOP, args=[issuer.flag()])
        assert sasl_code(distrustful, issuer.token(groups=["shop"])) == TEMPORARY
        assert "UnknownIssuer" in distrustful.log()


def test_a_token_that_is_not_for_this_broker_is_refused_and_makes_it_fetch_nothing(start_broker, issuer):
    issuer.keys.append(Key("EdDSA"))
    broker = start_broker(*SHOP, args=[issuer.flag(algorithms=["ES256"])])
    with closing(Issuer()) as other:
        pointers = {"jku": f"{other.url}/keys", "x5u": other.url, "jwk": other.keys[0].jwk()}
        claims = {"iss": issuer.url, "aud": AUDIENCE, "exp": time.time() + 60, "groups": "shop"}
        for number, (token, why) in enumerate(
            [
                (issuer.token(aud="another"), "audience"),
                (issuer.token(iss=other.url), "does not trust"),
                (other.token(), "does not trust"),
                (issuer.token(issuer.keys[1], sub="a"), "algorithm"),
                (jwt.encode(claims, "s" * 32, "HS256"), "algorithm"),
                (issuer.token(lasts=-1, sub="b"), "expired"),
                (issuer.token(nbf=time.time() + 300, sub="c"), "not valid yet"),
                (issuer.token(other.keys[0], headers=pointers, sub="d"), "no key"),
            ]
        ):
            logged = len(broker.log())
            assert sasl_code(broker, token, f"app{number}@shop") == AUTH
            assert why in broker.log()[logged:]
            assert token not in broker.log()
        assert sasl_code(broker, jwt.encode(claims, None, "none")) == AUTH
        assert other.requests == []
    assert sasl_code(broker, issuer.token(groups="shop")) == OK


def test_claims_never_choose_the_namespace(start_broker, issuer):
    thief = token_profile("app", "thief", {"groups": "shop"}, **RIGHTS)
    second = token_profile("auditor", "shop", {"role": "auditor"})
    broker = start_broker(*SHOP, thief, second, args=[issuer.flag()])
    token = issuer.token(groups=["shop"])
    for user, options in [
        ("app@shop", {}),
        ("@shop", {}),
        ("no", {"hostname": "vhost:shop"}),
        ("me@corp.test", {"hostname": "vhost:shop"}),
    ]:
        assert login_of(broker, user, token, **options) == "app@shop"

    both = issuer.token(groups=["shop"], role="auditor")
    assert login_of(broker, "auditor@shop", both) == "auditor@shop"
    for user, shown, options, why in [
        ("no", token, {}, "namespace default"),
        ("auditor@shop", token, {}, "its claims are not"),
        ("app@shop", issuer.token(groups=["bank"]), {}, "its claims are not"),
        ("app@shop", token, {"hostname": "vhost:thief"}, "virtual host"),
        ("@shop", both, {}, "app@shop, auditor@shop"),
    ]:
        with pytest.raises(ConnectionEnded, match=why):
            broker.connect(user, password=shown, **options)


def test_a_service_account_logs_in_only_to_its_own_namespace(start_broker, issuer):
    account = {"authentication": {"serviceAccount": {"name": "till"}}, "admin": "View"}
    broker = start_broker(
        *profile("app", "shop", **account),
        *profile("app", "thief", **account),
        args=[issuer.flag(serviceAccounts=True)],
    )
    token = issuer.token(sub="system:serviceaccount:shop:till")
    assert login_of(broker, "no", token) == "app@shop"
    assert Caller(broker, {"Authorization": f"Bearer {token}"}).get("access")["who"] == "app@shop"
    for user, shown in [("app@thief", token), ("no", issuer.token(sub="system:serviceaccount:shop:other"))]:
        with pytest.raises(ConnectionEnded, match="ServiceAccount"):
            broker.connect(user, password=shown)


def test_keys_rotate_and_logins_outlast_the_issuer_and_a_restart(start_broker, issuer):
    broker = start_broker(*SHOP, args=[issuer.flag()])
    old = issuer.token(groups="shop")
    assert sasl_code(broker, old) == OK
    issuer.keys = [Key()]
    new = issuer.token(groups="shop")
    assert sasl_code(broker, new) == OK
    issuer.is_down = True
    broker.restart()
    assert (sasl_code(broker, new), sasl_code(broker, old)) == (OK, AUTH)
    eventually(lambda: broker.metric("moorline_issuer_keys_failing") == 1, "the failure to show")


def test_a_connection_ends_with_its_token_unless_that_is_refreshed(start_broker, issuer):
    broker = start_broker(*SHOP, *profile("plain", "shop"), args=[issuer.flag(userClaim="email")])
    assert sasl_code(broker, issuer.token()) == OK
    brief = issuer.token(groups="shop", lasts=3)
    refreshed, lapsing = (broker.connect("app@shop", password=brief) for _ in range(2))
    assert Management(refreshed).request("PUT", "/auth/tokens", issuer.token(groups="shop").encode()).status == 204
    ended = lapsing.await_end()
    assert (ended.condition, "expired" in ended.description) == (UNAUTHORIZED, True)
    refreshed.send("orders", "after the first token's end")

    for bad, why in [
        (issuer.token(groups="shop", sub="other", email="same"), "another user"),
        (issuer.token(), "does not take"),
        ("x", "malformed"),
    ]:
        client = broker.connect("app@shop", password=issuer.token(groups="shop", email="same"))
        assert Management(client).request("PUT", "/auth/tokens", bad.encode()).status == 403
        assert why in client.await_end().description
    assert Management(broker.connect("plain@shop")).request("PUT", "/auth/tokens", brief.encode()).status == 400


def test_a_connection_ends_when_its_profile_no_longer_takes_its_token(start_broker, issuer):
    broker = start_broker(*SHOP, args=[issuer.flag()])
    client = broker.connect("app@shop", password=issuer.token(groups="shop"))
    broker.apply(SHOP[0], token_profile("app", "shop", {"groups": "shop"}, **RIGHTS))
    client.send("orders", "the same claims")
    broker.apply(SHOP[0], token_profile("app", "shop", {"groups": "bank"}, **RIGHTS))
    assert "no longer takes this token" in client.await_end().description


def test_rhea_logs_in_by_xoauth2_with_a_large_token(start_broker, issuer):
    broker = start_broker(*SHOP, args=[issuer.flag()])
    token = issuer.token(groups=[f"group-{number}" for number in range(700)] + ["shop"])
    host, port = broker.address
    options = {"host": host, "port": port, "username": "app@shop", "token": token, "reconnect": False}
    script = f"""require("rhea").connect({json.dumps(options)})
        .on("accepted", () => process.exit(0))
        .open_sender("orders").once("sendable", (it) => it.sender.send({{body: 1}}))"""
    subprocess.run(["node", "-e", script], cwd=Path(__file__).parent, check=True, timeout=PATIENCE_SECONDS)
    broker.queue("orders", messages=1)
    with RawClient(start_broker(*profile("app"), args=[issuer.flag()]).address) as raw:
        assert "XOAUTH2" not in raw.start_sasl()


def test_rabbitmqs_client_logs_in_and_refreshes_with_a_shared_secret(start_broker, tmp_path):
    secret, keys = b"s" * 33, tmp_path / "keys.json"
    # As Notepad saves it.
    keys.write_text(json.dumps({"keys": [{"kty": "oct", "k": base64.urlsafe_b64encode(secret).decode()}]}), "utf-16")
    flag = f"--oidc-issuer={{name: corp, issuer: uaa, audience: rabbitmq, keysFile: {keys}, algorithms: [HS256]}}"
    broker = start_broker(
        token_profile("app", None, {"scope": "rabbitmq.write:*/*"}, **RIGHTS), args=[flag, "--rabbitmq-compat"]
    )

    def token(lasts):
        return jwt.encode(
            {"iss": "uaa", "aud": "rabbitmq", "exp": time.time() + lasts, "scope": ["rabbitmq.write:*/*"]}, secret
        )

    brief, recovery = token(3), rabbitmq.RecoveryConfiguration(active_recovery=False)
    options = {"oauth2_options": rabbitmq.OAuth2Options(brief), "recovery_configuration": recovery}
    connection = rabbitmq.Environment(broker.url, **options).connection()
    connection.dial()
    connection.refresh_token(token(600))
    broker.connect("no", password=brief).await_end()
    connection.management().declare_queue(rabbitmq.QuorumQueueSpecification("made"))
    connection.close()
    broker.queue("made")


def test_the_admin_api_and_the_command_line_take_tokens(start_broker, issuer, tmp_path):
    broker = start_broker(*SHOP, queue("accounts", "bank"), args=[issuer.flag()])
    token = issuer.token(groups=["shop", "x" * 4000])
    bearer = {"Authorization": f"Bearer {token}"}
    for headers in (bearer | {"Moorline-Profile": "@shop"}, basic("app@shop", token)):
        assert [it["name"] for it in Caller(broker, headers).get("queues")] == ["orders"]
    assert "NAME@NAMESPACE" in Caller(broker, bearer)("GET", "queues").text

    (file := tmp_path / "token").write_text(f"{token}\n")
    cli = Cli(broker)
    cli("send", "orders", "hello", "-n", "shop", "--token-file", file)
    assert [it["messages"] for it in cli.json("list", "queues", "-n", "shop", "--token-file", file)] == [1]
    file.write_text(issuer.token(groups="shop", lasts=-1))
    assert "expired" in cli("list", "queues", "-n", "shop", "--token-file", file, exits=DENIED).err
    file.write_text("\n")
    assert "is empty" in cli("send", "orders", "hello", "--token-file", file, exits=USAGE).err


@pytest.mark.parametrize(
    ("manifests", "args", "why"),
    [
        ([token_profile("app", None, {})], [], "claims"),
        (profile("app", password=None, admin="View"), [], "anonymous"),
        ([], ["--oidc-issuer={name: a, issuer: 'http://corp.test', audience: b}"], "not an https:// URL"),
        (
            [],
            ["--oidc-issuer={name: a, issuer: 'https://corp.test', audience: b, algorithms: [HS256]}"],
            "anyone could sign",
        ),
        ([], ["--oidc-issuer={name: a, issuer: 'https://corp.test', audience: b, algorithms: [none]}"], "is none of"),
        ([], ["--oidc-issuer={name: a, issuer: 'https://corp.test'}"], "audience"),
    ],
)
def test_settings_that_cannot_work_are_refused_with_the_cause(make_broker, manifests, args, why):
    broker = make_broker(queue("orders"), *manifests, args=args)
    ended = subprocess.run(broker.command(), capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    assert ended.returncode != 0
    assert why in ended.stderr


@pytest.mark.parametrize(
    ("manifests", "program", "why"),
    [
        (SHOP, new, 'lists no issuer "corp"'),
        (profile("app", authentication={"serviceAccount": {"name": "till"}}), new, "in no pod"),
        (profile("app", admin="View"), held, "admin needs a newer cluster version"),
    ],
)
def test_a_profile_that_this_broker_cannot_serve_is_refused_and_leaves_it_closed(make_broker, manifests, program, why):
    broker = make_broker(*manifests)
    broker.program = program()
    assert why in broker.start().log()
    with pytest.raises(ConnectionEnded):
        broker.connect()


def test_a_replaced_password_overlaps_on_every_pod_until_it_is_ended(make_cluster):
    cluster = make_cluster(*profile("app", password="first")).start()

    def fitting():
        """The same by PLAIN and by SCRAM, on every pod."""
        codes = set()
        for pod in cluster:
            for password in ("first", "second", "third"):
                with RawClient(pod.address) as raw:
                    codes |= {
                        (password, sasl_code(pod, password, "app")),
                        (password, log_in_by_scram(raw, "app", password)[0]),
                    }
        assert len(codes) == 3, codes
        return sorted(password for password, code in codes if code == OK)

    cluster.apply(*profile("app", password="second"))
    cluster.coordinator().restart()
    cluster.await_whole()
    assert fitting() == ["first", "second"]
    assert "previousPassword" not in json.dumps([cluster[0].get(f"/api/v1/{it}") for it in ("resources", "export")])
    cluster.apply(*profile("app", password="third"))
    assert fitting() == ["second", "third"]
    cluster.apply(*profile("app", password="third", authentication={"passwordOverlap": "0s"}))
    assert [sasl_code(pod, "second", "app") for pod in cluster] == [AUTH] * 3


def test_an_overlap_ends_by_itself_and_at_once_with_its_profile(start_broker):
    overlap = {"authentication": {"passwordOverlap": "3s"}}
    broker = start_broker(*profile("app", password="first", **overlap), *profile("other", password="first"))
    broker.apply(*profile("app", password="second", **overlap), *profile("other", password="second"))
    assert sasl_code(broker, "first", "app") == OK
    eventually(lambda: sasl_code(broker, "first", "app") == AUTH, "the overlap to end")
    assert sasl_code(broker, "first", "other") == OK
    broker.apply(*profile("app", password="second"))
    broker.apply(*profile("app", password="second"), *profile("other", password="second"))
    assert sasl_code(broker, "first", "other") == AUTH
