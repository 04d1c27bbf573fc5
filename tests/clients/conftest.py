"""Fixtures. A test fails if a broker that it used died or panicked."""

import contextlib
import itertools
import shutil

import pytest

pytest.register_assert_rewrite("support")

from support import amqp091  # noqa: E402 - imported after the line above, so that its failures explain themselves
from support.broker import Broker  # noqa: E402
from support.cluster import Cluster  # noqa: E402

LOG_TAIL_CHARS = 4000
_names = itertools.count()


@pytest.fixture
def make_broker(tmp_path):
    """`make_broker(*manifests, args=[...])` gives a broker for this test alone, not yet started."""
    brokers = []

    def make(*manifests, args=()):
        brokers.append(Broker(tmp_path / f"broker-{len(brokers)}", manifests, args))
        return brokers[-1]

    yield make
    failures = []
    for broker in brokers:
        print(broker.log()[-LOG_TAIL_CHARS:])
        try:
            broker.dispose()
        except AssertionError as failure:
            failures.append(failure)
        shutil.rmtree(broker.data_dir, ignore_errors=True)
    assert not failures


@pytest.fixture
def start_broker(make_broker):
    """Like `make_broker`, but the broker is ready."""
    return lambda *manifests, args=(): make_broker(*manifests, args=args).start()


@pytest.fixture(scope="module")
def module_broker(request, tmp_path_factory):
    manifests, args = (getattr(request.module, name, ()) for name in ("MANIFESTS", "ARGS"))
    broker = Broker(tmp_path_factory.mktemp("broker"), manifests, args).start()
    yield broker
    broker.dispose()
    shutil.rmtree(broker.data_dir)


@pytest.fixture
def broker(module_broker):
    """The broker that the tests of one file share, started with that file's `MANIFESTS` and `ARGS`."""
    logged = len(module_broker.log())
    yield module_broker
    module_broker.drop_connections()
    print(module_broker.log()[logged:][-LOG_TAIL_CHARS:])
    module_broker.check()


@pytest.fixture
def make_cluster(tmp_path):
    """`make_cluster(*manifests, size=3)` gives a cluster for this test alone, not yet started."""
    with contextlib.ExitStack() as stack:
        numbers = itertools.count()

        def make(*manifests, **options):
            cluster = Cluster(tmp_path / f"cluster-{next(numbers)}", manifests, **options)
            stack.callback(cluster.dispose)
            stack.callback(lambda: print(cluster.logs(LOG_TAIL_CHARS)))
            return cluster

        yield make


@pytest.fixture(scope="module")
def module_cluster(request, tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("cluster"), getattr(request.module, "MANIFESTS", ()))
    try:
        yield cluster
    finally:
        cluster.dispose()


@pytest.fixture
def cluster(module_cluster):
    """The three pods that the tests of one file share, with that file's `MANIFESTS`. Each test finds them whole."""
    try:
        yield module_cluster.start()
    finally:
        module_cluster.drop_connections()
        print(module_cluster.logs(LOG_TAIL_CHARS))
    module_cluster.check()


@pytest.fixture
def client(broker):
    """An anonymous connection to the shared broker."""
    return broker.connect()


@pytest.fixture
def connect091():
    """`connect091(broker, user=None, **options)` gives a pika connection, which is closed when the test ends."""
    with contextlib.ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(amqp091.connect(*args, **options))


@pytest.fixture(scope="module")
def browser():
    # Imported here, so that the other tests do without Playwright.
    from support.console import chromium

    with chromium() as started:
        yield started


@pytest.fixture
def open_console(browser):
    """`open_console(broker)` gives a new tab for that broker, or for an origin."""
    from support.console import Console

    with contextlib.ExitStack() as stack:

        def open_tab(where, **options):
            origin = where if isinstance(where, str) else f"http://{where.listeners['http']}"
            return stack.enter_context(contextlib.closing(Console(browser, origin, **options)))

        yield open_tab


@pytest.fixture
def name():
    """A name that no other test uses. Without a ClientProfile, attaching to it creates a queue."""
    return f"node{next(_names):04}"
