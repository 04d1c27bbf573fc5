"""A real Celery worker, with classic queues and with quorum queues."""

import shutil
import time

import pytest
from celery import chord

from support.broker import Broker
from support.celery_app import working
from support.waiting import PATIENCE_SECONDS, eventually

PREFETCH = 2
QUEUE_TYPES = {
    "classic": {},
    # Celery then keeps a countdown in the broker, in a chain of 28 exchanges and queues with TTLs.
    "quorum": {
        "task_default_queue_type": "quorum",
        "task_default_exchange_type": "topic",
        "broker_transport_options": {"confirm_publish": True},
    },
}
WAIT = {"timeout": PATIENCE_SECONDS, "interval": 0.05}


@pytest.fixture(scope="module", params=QUEUE_TYPES)
def queue_type(request):
    return request.param


@pytest.fixture(scope="module")
def module_broker(queue_type, tmp_path_factory):
    broker = Broker(tmp_path_factory.mktemp(queue_type)).start()
    yield broker
    broker.dispose()
    shutil.rmtree(broker.data_dir)


@pytest.fixture(scope="module")
def app(module_broker, queue_type, tmp_path_factory):
    folder = tmp_path_factory.mktemp("celery")
    # A chord needs results that every process can read.
    settings = {"result_backend": f"file://{folder}", "worker_prefetch_multiplier": PREFETCH, **QUEUE_TYPES[queue_type]}
    with working(folder, broker_url=module_broker.url, **settings) as application:
        yield application


def test_a_task_runs_and_is_acknowledged(broker, app):
    assert app.tasks["add"].delay(2, 3).get(**WAIT) == 5
    broker.queue("celery", messages=0)


def test_a_task_is_retried(app):
    assert app.tasks["fail_twice"].delay().get(**WAIT) == 2


def test_a_countdown_holds_a_task_back(app):
    sent = time.time()
    # Three seconds take two links of the chain.
    assert app.tasks["now"].apply_async(countdown=3).get(**WAIT) >= sent + 2.9


def test_a_chord_joins_its_results(app):
    header = [app.tasks["add"].s(number, number) for number in range(10)]
    assert chord(header, app=app)(app.tasks["total"].s()).get(**WAIT) == 90


def test_the_worker_answers_a_broadcast(app):
    (answer,) = eventually(lambda: app.control.ping(limit=1), "an answer")
    assert list(answer.values()) == [{"ok": "pong"}]


def test_more_waiting_tasks_than_the_prefetch_do_not_stall_the_worker(broker, app, queue_type):
    waiting = 5 * PREFETCH
    for _ in range(waiting):
        app.tasks["now"].apply_async(countdown=4096)
    assert app.tasks["add"].delay(1, 1).get(**WAIT) == 2
    broker.queue("celery" if queue_type == "classic" else "celery_delayed_12", messages=waiting)


def test_results_come_back_through_the_broker(start_broker, tmp_path):
    with working(tmp_path, broker_url=start_broker().url, result_backend="rpc://") as app:
        results = [app.tasks["add"].delay(number, 1) for number in range(5)]
        assert [result.get(**WAIT) for result in results] == [1, 2, 3, 4, 5]
