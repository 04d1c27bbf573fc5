"""Fixtures. A test fails if a broker that it used died or panicked."""

import itertools
import shutil

import pytest

pytest.register_assert_rewrite("support")

from support.broker import Broker  # noqa: E402 - imported after the line above, so that its failures explain themselves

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
    broker = Broker(tmp_path_factory.mktemp("broker"), getattr(request.module, "MANIFESTS", ())).start()
    yield broker
    broker.dispose()
    shutil.rmtree(broker.data_dir)


@pytest.fixture
def broker(module_broker):
    """The broker that the tests of one file share, started with that file's `MANIFESTS`."""
    logged = len(module_broker.log())
    yield module_broker
    module_broker.drop_connections()
    print(module_broker.log()[logged:][-LOG_TAIL_CHARS:])
    module_broker.check()


@pytest.fixture
def client(broker):
    """An anonymous connection to the shared broker."""
    return broker.connect()


@pytest.fixture
def name():
    """A name that no other test uses. Without a ClientProfile, attaching to it creates a queue."""
    return f"node{next(_names):04}"
