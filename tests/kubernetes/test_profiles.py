"""Passwords, the Secret for clients, and revocation."""

import json

from cluster import profile, resource, secret, until
from observe import await_conditions, await_warning, can_log_in

from support.client import Connection

GIVEN = {"passwordSecretRef": {"name": "login", "key": "word"}}


def test_the_secret_says_how_to_connect_and_its_password_stays(release, namespace):
    namespace.declare(profile())
    binding = namespace.binding()
    host, password = f"moorline.{release.namespace.name}.svc", binding["password"]
    assert binding == {
        "type": "amqp",
        "provider": "moorline",
        "host": host,
        "port": "5671",
        "uri": f"amqps://app%40{namespace.name}:{password}@{host}:5671",
        "ca.crt": release.namespace.secret("moorline-serving-cert")["ca.crt"],
        "username": f"app@{namespace.name}",
        "password": password,
    }

    namespace.declare(profile(publish=[]))
    assert namespace.secret("app-moorline") == binding
    assert can_log_in(namespace, binding)
    assert not can_log_in(namespace, binding | {"password": "guess"})


def test_a_secret_keeps_the_plain_port_until_it_is_moved(release, namespace):
    def move(port):
        namespace.kubectl("patch", "secret/app-moorline", f"--patch={json.dumps({'stringData': {'port': port}})}")
        return until(namespace.binding, lambda binding: binding["uri"].endswith(f":{port}"))

    namespace.declare(profile())
    secure, plain = namespace.binding(), move("5672")
    uri = secure["uri"].replace("amqps:", "amqp:").replace(":5671", ":5672")
    assert plain == secure | {"port": "5672", "uri": uri}
    namespace.declare(profile(publish=[]))
    assert namespace.binding() == plain
    address = namespace.forward("service/moorline", plain["port"], release.namespace.name)
    Connection(address, plain["username"], plain["password"]).open().close()
    assert move("5671") == secure

    move("5672")
    namespace.kubectl("patch", "secret/app-moorline", '--patch={"data": {"password": null}}')
    renewed = until(namespace.binding, lambda binding: "password" in binding)
    assert (renewed["port"], renewed["password"] == plain["password"]) == ("5672", False)


def test_a_given_password_is_awaited_followed_and_revoked(namespace):
    namespace.apply(profile(authentication=GIVEN))
    namespace.await_not_ready("clientprofile/app", "SecretNotFound", "login")
    await_conditions(namespace, "clientprofile/app", Ready="False", Reconciling="True", ResolvedRefs="False")
    await_warning(namespace, "clientprofile/app", "SecretNotFound", "login")

    namespace.apply(secret("login", word="first"))
    namespace.await_ready("clientprofile/app")
    first = namespace.binding()
    assert first["password"] == "first"
    assert can_log_in(namespace, first)

    namespace.apply(secret("login", word="second"))
    second = until(namespace.binding, lambda binding: binding["password"] == "second")
    until(lambda: can_log_in(namespace, second))
    assert can_log_in(namespace, first)
    namespace.declare(profile(authentication=GIVEN | {"passwordOverlap": "0s"}))
    assert not can_log_in(namespace, first)

    client = namespace.connect(second)
    namespace.kubectl("replace", "--force", "-f-", stdin=json.dumps(secret("login", word="second")))
    namespace.declare(resource("Queue", "orders"))
    client.send("orders", "the Secret was gone for a moment")

    namespace.kubectl("delete", "secret/login")
    namespace.await_not_ready("clientprofile/app", "SecretNotFound")
    assert not can_log_in(namespace, second)


def test_deleting_a_profile_revokes_it_and_removes_its_secret(namespace):
    namespace.declare(profile())
    binding = namespace.binding()
    namespace.kubectl("delete", "clientprofile/app")
    until(lambda: not can_log_in(namespace, binding))
    until(lambda: not namespace.get("secret/app-moorline"))


def test_another_partys_secret_is_never_overwritten(namespace):
    namespace.apply(secret("app-moorline", theirs="precious"), profile())
    namespace.await_not_ready("clientprofile/app", "Conflict", "app-moorline")
    assert namespace.secret("app-moorline") == {"theirs": "precious"}

    namespace.kubectl("delete", "secret/app-moorline")
    namespace.await_ready("clientprofile/app")


def test_a_tenant_cannot_open_the_broker_to_strangers(namespace):
    namespace.apply(resource("ClientProfile", "guest", authentication={"anonymous": True}))
    namespace.await_not_ready("clientprofile/guest", "Invalid", "namespace")


def test_a_profile_reads_no_secret_but_a_password_in_its_own_namespace(release, make_namespace):
    owner, stranger = make_namespace(), make_namespace()
    owner.apply(secret("login", word="theirs"))
    owner.declare(profile(authentication=GIVEN))
    stranger.apply(profile(authentication=GIVEN))
    stranger.await_not_ready("clientprofile/app", "SecretNotFound", f"{stranger.name}/login does not exist")
    assert not stranger.get("secret/app-moorline")

    system = release.namespace
    system.apply(profile("nosy", authentication={"passwordSecretRef": {"name": "moorline-admin", "key": "token"}}))
    system.await_not_ready("clientprofile/nosy", "SecretNotFound", "belongs to a Broker")
    assert not system.get("secret/nosy-moorline")
    system.kubectl("delete", "clientprofile/nosy")


def test_no_password_reaches_a_status_an_event_or_a_log(release, namespace):
    namespace.apply(secret("login", word="s3cret-given"), secret("taken-moorline", theirs="s3cret-theirs"))
    namespace.apply(profile("taken", authentication=GIVEN))
    namespace.declare(profile(), profile("given", authentication=GIVEN))
    await_warning(namespace, "clientprofile/taken", "Conflict")
    generated = namespace.binding()
    assert can_log_in(namespace, generated)
    assert not can_log_in(namespace, generated | {"password": "s3cret-wrong"})

    logs = ["logs", "--selector=app.kubernetes.io/name=moorline", "--tail=-1"]
    visible = namespace.kubectl("get", "moorline,events", "--output=json") + release.namespace.kubectl(*logs)
    assert f"name={namespace.name}/given-moorline" in visible
    secrets = ["s3cret", generated["password"], release.namespace.secret("moorline-admin")["token"], "SCRAM-SHA-256$"]
    assert [text for text in secrets if text in visible] == []
