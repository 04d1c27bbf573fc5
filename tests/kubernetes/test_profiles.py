"""Passwords, the Secret for clients, and revocation."""

from cluster import profile, resource, secret, until

from support.client import ConnectionEnded

GIVEN = {"passwordSecretRef": {"name": "login", "key": "word"}}


def can_log_in(namespace, binding):
    try:
        namespace.connect(binding)
    except ConnectionEnded:
        return False
    return True


def test_the_secret_says_how_to_connect_and_its_password_stays(release, namespace):
    namespace.declare(profile())
    binding = namespace.binding()
    host, password = f"moorline.{release.namespace.name}.svc", binding["password"]
    assert binding == {
        "type": "amqp",
        "provider": "moorline",
        "host": host,
        "port": "5672",
        "uri": f"amqp://app%40{namespace.name}:{password}@{host}:5672",
        "username": f"app@{namespace.name}",
        "password": password,
    }

    namespace.declare(profile(publish=[]))
    assert namespace.secret("app-moorline") == binding
    assert can_log_in(namespace, binding)
    assert not can_log_in(namespace, binding | {"password": "guess"})


def test_a_given_password_is_awaited_followed_and_revoked(namespace):
    namespace.apply(profile(authentication=GIVEN))
    namespace.await_not_ready("clientprofile/app", "SecretNotFound", "login")

    namespace.apply(secret("login", word="first"))
    namespace.await_ready("clientprofile/app")
    first = namespace.binding()
    assert first["password"] == "first"
    assert can_log_in(namespace, first)

    namespace.apply(secret("login", word="second"))
    second = until(namespace.binding, lambda binding: binding["password"] == "second")
    until(lambda: can_log_in(namespace, second))
    assert not can_log_in(namespace, first)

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
