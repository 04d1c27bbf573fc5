"""Who an AMQP 0-9-1 client is, and what it may do."""

import shutil
from contextlib import closing
from urllib.parse import quote

import amqp
import kombu
import pika
import pytest

from support import amqp091
from support.amqplib import run_scenario, seen_by
from support.broker import Broker
from support.manifests import ANYTHING, CREATE_ALL, PASSWORD, profile, queue, token_profile
from support.tls import Authority, tls_flags
from support.tokens import Issuer

RIGHTS = {"publish": ANYTHING, "consume": ANYTHING, "create": CREATE_ALL}
AWKWARD_PASSWORD = "p@ss/w:rd %41+?#"
PASSWORDS = {"default": PASSWORD, "staging": PASSWORD, "billing-eu": AWKWARD_PASSWORD}
MANIFESTS = [
    *(queue("orders", namespace) for namespace in [*PASSWORDS, "closed"]),
    queue("accounts"),
    *(it for namespace, password in PASSWORDS.items() for it in profile("shop", namespace, password, **RIGHTS)),
    *profile("till", "staging", None, authentication={"certificate": {"commonName": "till.example"}}, **RIGHTS),
    *profile("clerk", publish=["orders"], consume=["accounts"]),
]
ACCESS_REFUSED, NOT_ALLOWED = 403, 530


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture(scope="module")
def module_broker(authority, tmp_path_factory):
    broker = Broker(tmp_path_factory.mktemp("broker"), MANIFESTS, tls_flags(authority.issue("broker"), authority.cert))
    yield broker.start()
    broker.dispose()
    shutil.rmtree(broker.data_dir)


@pytest.fixture
def issuer():
    with closing(Issuer()) as started:
        yield started


def take_order(broker):
    """Removes the one order that has been sent, and says in which namespace it was."""
    found = broker.queue("orders", messages=1)
    assert broker.http("DELETE", f"/api/v1/queues/{found['id']}/messages").status == 200
    broker.queue("orders", namespace=found["namespace"], messages=0)
    return found["namespace"]


def namespace_of(broker, connection):
    amqp091.confirming(connection).basic_publish("", "orders", b"hello", mandatory=True)
    return take_order(broker)


def refused(code):
    """pika puts the broker's close in the text of its own error."""
    return pytest.raises(pika.exceptions.AMQPConnectionError, match=rf"\({code}\)")


@pytest.mark.parametrize("mechanism", ["PLAIN", "AMQPLAIN"])
def test_a_password_logs_in_and_a_wrong_one_is_refused(broker, mechanism):
    def dial(password):
        return amqp.Connection(broker.listeners["amqp"], "shop@staging", password, mechanism, confirm_publish=True)

    with dial(PASSWORD) as connection:
        connection.channel().basic_publish(amqp.Message("hello"), routing_key="orders")
    assert take_order(broker) == "staging"
    with pytest.raises(amqp.AccessRefused, match=f"Login was refused using authentication mechanism {mechanism}"):
        dial("wrong").connect()


def test_guest_gets_into_an_open_broker_and_no_other(broker, start_broker, connect091):
    open_broker = start_broker(queue("orders"))
    assert namespace_of(open_broker, connect091(open_broker)) == "default"
    with refused(ACCESS_REFUSED):
        connect091(broker)


def test_external_logs_in_as_the_profile_that_claims_the_certificate(broker, authority, connect091):
    def dial(common_name):
        context = authority.context(authority.issue(common_name) if common_name else None)
        return connect091(broker, tls=context, credentials=pika.credentials.ExternalCredentials())

    assert namespace_of(broker, dial("till.example")) == "staging"
    for common_name in ("unclaimed", None):
        with pytest.raises(pika.exceptions.AuthenticationError, match="EXTERNAL"):
            dial(common_name)


def test_where_tls_is_required_the_plain_port_takes_no_login(start_broker, authority, connect091):
    flags = [*tls_flags(authority.issue("broker")), "--require-tls"]
    broker = start_broker(queue("orders"), *profile("shop", **RIGHTS), args=flags)
    with pytest.raises(pika.exceptions.AMQPConnectionError, match="requires TLS"):
        connect091(broker, "shop")
    channel = amqp091.confirming(connect091(broker, "shop", tls=authority.context()))
    channel.basic_publish("", "orders", bytes(1_000_000))
    assert amqp091.get(channel, "orders").body == bytes(1_000_000)


@pytest.mark.parametrize(
    ("user", "vhost", "namespace"),
    [
        ("shop", "/", "default"),
        ("shop", "staging", "staging"),
        ("shop", "Billing/EU", "billing-eu"),
        ("shop@staging", "/", "staging"),
        ("shop@staging", "staging", "staging"),
    ],
)
def test_the_virtual_host_chooses_the_namespace(broker, connect091, user, vhost, namespace):
    connection = connect091(broker, user, password=PASSWORDS[namespace], virtual_host=vhost)
    assert namespace_of(broker, connection) == namespace


@pytest.mark.parametrize(
    ("user", "password", "vhost"),
    [
        ("shop", PASSWORD, "closed"),
        ("shop", PASSWORD, "missing"),
        ("shop", PASSWORD, "billing-eu"),
        ("shop", AWKWARD_PASSWORD, "/"),
        ("shop@default", PASSWORD, "staging"),
    ],
)
def test_a_virtual_host_that_the_login_cannot_have_is_refused(broker, connect091, user, password, vhost):
    with refused(NOT_ALLOWED):
        connect091(broker, user, password=password, virtual_host=vhost)


FORBIDDEN = {
    "publish": lambda channel: channel.basic_publish("", "accounts", b"forged"),
    "publish by CC": lambda channel: channel.basic_publish(
        "", "orders", b"forged", pika.BasicProperties(headers={"CC": ["accounts"]})
    ),
    "publish to an exchange": lambda channel: channel.basic_publish("amq.topic", "news", b"forged"),
    "get": lambda channel: channel.basic_get("orders"),
    "consume": lambda channel: amqp091.subscribe(channel, "orders"),
    "purge": lambda channel: channel.queue_purge("orders"),
    "delete": lambda channel: channel.queue_delete("orders"),
    "declare": lambda channel: channel.queue_declare("new", durable=True),
    "declare a temporary queue": lambda channel: channel.queue_declare("", exclusive=True),
    "declare an exchange": lambda channel: channel.exchange_declare("new"),
    "bind": lambda channel: channel.queue_bind("accounts", "amq.topic", "#"),
}


@pytest.mark.parametrize("action", FORBIDDEN.values(), ids=FORBIDDEN)
def test_what_a_profile_may_not_do_closes_only_the_channel(broker, connect091, action):
    connection = connect091(broker, "clerk")
    code, text = amqp091.refusal(lambda: action(amqp091.confirming(connection)))
    assert (code, text.startswith("ACCESS_REFUSED")) == (ACCESS_REFUSED, True), text
    assert connection.channel().basic_get("accounts") == (None, None, None)
    assert namespace_of(broker, connection) == "default"


def test_a_right_that_is_withdrawn_ends_a_consumer_and_a_deleted_profile_its_connection(start_broker, connect091):
    other = profile("other")
    broker = start_broker(queue("orders"), *other, *profile("shop", **RIGHTS))
    connection = connect091(broker, "shop")
    amqp091.subscribe(connection.channel(), "orders")
    broker.queue("orders", consumers=1)
    broker.apply(queue("orders"), *other, *profile("shop", publish=ANYTHING))
    broker.queue("orders", consumers=0)
    broker.apply(queue("orders"), *other)
    assert await_close(connection)[0] in (320, ACCESS_REFUSED)


def await_close(connection):
    return amqp091.refusal(lambda: amqp091.wait(connection, lambda: None, "the broker to close the connection"))


def test_a_connection_ends_with_its_token_unless_the_secret_is_updated(start_broker, issuer, connect091):
    app = token_profile("app", "shop", {"groups": "shop"}, **RIGHTS)
    broker = start_broker(queue("orders", "shop"), app, args=[issuer.flag()])
    for token, code in [(issuer.token(groups="shop", aud="other"), ACCESS_REFUSED), (issuer.token(), NOT_ALLOWED)]:
        with refused(code):
            connect091(broker, "app@shop", password=token)

    brief = issuer.token(groups="shop", lasts=3)
    renewed, lapsing = (connect091(broker, "app@shop", password=brief) for _ in range(2))
    renewed.update_secret(issuer.token(groups="shop"), "renewal")
    assert "expired" in await_close(lapsing)[1]
    assert namespace_of(broker, renewed) == "shop"

    another_users = issuer.token(groups="shop", sub="other")
    assert amqp091.refusal(lambda: renewed.update_secret(another_users, "renewal"))[0] == NOT_ALLOWED


@pytest.fixture(params=["amqp", "amqps"])
def uri(request, broker, authority, monkeypatch):
    """As the operator writes it in a profile's Secret: with no path, and the login escaped."""
    for variable in ("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"):
        monkeypatch.setenv(variable, str(authority.cert))
    login = ":".join(quote(part, safe="") for part in ("shop@billing-eu", AWKWARD_PASSWORD))
    return f"{request.param}://{login}@localhost:{broker.address_of(request.param)[1]}"


def test_pika_takes_the_uri_of_a_profiles_secret(broker, uri):
    with pika.BlockingConnection(pika.URLParameters(uri)) as connection:
        assert namespace_of(broker, connection) == "billing-eu"


def test_kombu_takes_the_uri_of_a_profiles_secret(broker, uri):
    with kombu.Connection(uri, transport_options={"confirm_publish": True}) as connection:
        connection.connect()
        connection.Producer().publish("hello", routing_key="orders")
    assert take_order(broker) == "billing-eu"


def test_amqplib_takes_the_uri_of_a_profiles_secret(broker, uri):
    assert seen_by("send", uri, "orders") == "confirmed"
    assert take_order(broker) == "billing-eu"
    assert "403 (ACCESS-REFUSED)" in run_scenario("send", uri.replace("p%40ss", "wrong"), "orders").stderr
