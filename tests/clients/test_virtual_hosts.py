"""The hostname `vhost:NAME` chooses the namespace."""

import pytest
import rabbitmq_amqp_python_client as rabbitmq
from proton import Message
from rabbitmq_amqp_python_client.qpid.proton import ConnectionException

from support.client import ConnectionEnded
from support.management import Management
from support.manifests import ANYTHING, PASSWORD, profile, queue
from support.raw import RawClient

ARGS = ["--rabbitmq-compat"]
RIGHTS = {"publish": ANYTHING, "consume": ANYTHING}
PASSWORDS = {"default": PASSWORD, "staging": PASSWORD, "billing-eu": "another password"}
MANIFESTS = [
    *(queue("orders", namespace) for namespace in [*PASSWORDS, "closed"]),
    *(it for namespace, password in PASSWORDS.items() for it in profile("shop", namespace, password, **RIGHTS)),
    *profile("guest", password=None, **RIGHTS),
]


def namespace_of(broker, client):
    """Where its messages go."""
    client.send("orders", Message("hello", user_id=(client.engine.user or "").encode()))
    found = broker.queue("orders", messages=1)["namespace"]
    assert client.take_all("orders") == ["hello"]
    return found


@pytest.mark.parametrize(
    ("user", "hostname", "namespace"),
    [
        ("shop", "localhost", "default"),
        ("shop", "vhost:/", "default"),
        ("shop", "vhost:staging", "staging"),
        ("shop", "vhost:Billing/EU", "billing-eu"),
        ("shop@staging", "vhost:/", "staging"),
        ("shop@staging", "vhost:staging", "staging"),
    ],
)
def test_the_virtual_host_chooses_the_namespace(broker, user, hostname, namespace):
    client = broker.connect(user, password=PASSWORDS[namespace], hostname=hostname)
    assert namespace_of(broker, client) == namespace
    if hostname.startswith("vhost:"):
        assert Management(client).get_queue("orders").body["vhost"] == hostname.removeprefix("vhost:")


@pytest.mark.parametrize(
    ("user", "password", "vhost"),
    [
        ("shop", PASSWORD, "closed"),
        ("shop", PASSWORD, "missing"),
        ("shop", PASSWORD, "billing-eu"),
        ("shop", "another password", "/"),
        ("shop@default", PASSWORD, "staging"),
        (None, "", "staging"),
    ],
)
def test_one_that_the_login_cannot_have_is_refused(broker, user, password, vhost):
    with pytest.raises(ConnectionEnded) as caught:
        broker.connect(user, password=password, hostname=f"vhost:{vhost}")
    assert caught.value.condition == "amqp:unauthorized-access"


@pytest.mark.parametrize(("hostname", "refused"), [("vhost:billing-eu", False), ("vhost:staging", True), (None, True)])
def test_a_password_that_fits_elsewhere_leads_only_there(broker, hostname, refused):
    with RawClient(broker.address) as raw:
        assert raw.log_in("shop", "another password") == 0
        raw.greet().send("open", container_id="late", hostname=hostname)
        raw.expect("open")
        raw.send("close")
        assert bool(raw.expect("close")["error"]) == refused


def test_rabbitmqs_python_client_gets_its_virtual_host_or_an_error(broker):
    def dial(vhost):
        recovery = rabbitmq.RecoveryConfiguration(active_recovery=False)
        url = f"amqp://shop:another%20password@{broker.listeners['amqp']}/{vhost}"
        connection = rabbitmq.Environment(url, recovery_configuration=recovery).connection()
        connection.dial()
        return connection

    connection = dial("billing-eu")
    connection.publisher("/queues/orders").publish(rabbitmq.Message(b"hello"))
    assert broker.queue("orders", messages=1)["namespace"] == "billing-eu"
    connection.management().purge_queue("orders")
    connection.close()
    with pytest.raises(ConnectionException):
        dial("missing")


def test_an_open_broker_has_the_virtual_hosts_in_which_something_is_declared(start_broker):
    broker = start_broker(queue("orders"), queue("orders", "staging"))
    assert namespace_of(broker, broker.connect(hostname="vhost:staging")) == "staging"
    with pytest.raises(ConnectionEnded, match="declare a Queue or a Topic there"):
        broker.connect(hostname="vhost:live")
