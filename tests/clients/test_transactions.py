"""Local transactions: sends and acknowledgements commit together or not at all."""

from contextlib import contextmanager

import pytest
from proton import Delivery, Message
from proton.handlers import MessagingHandler, TransactionHandler
from proton.reactor import Container

from support.links import bodies_of
from support.manifests import ANYTHING, CREATE_ALL, profile, queue
from support.termini import MODIFIED_FAILED, REJECTED, RELEASED
from support.transactions import Coordinator, Failed, Transaction, begin
from support.waiting import PATIENCE_SECONDS

ROLLBACK = "amqp:transaction:rollback"
OVER_LIMIT = "amqp:resource-limit-exceeded"
DENIED = "amqp:unauthorized-access"
ANYONE = profile("anyone", password=None, publish=ANYTHING, consume=ANYTHING, create=CREATE_ALL | {"onPublish": True})
MANIFESTS = [
    *ANYONE,
    *profile("clerk", publish=["queue://ledger"]),
    queue("ledger"),
    queue("small", limits={"maxMessages": 2}),
    queue("far", initialMemberCount=1),
    queue("hasty", consumerTimeout="100ms"),
    queue("fussy", deadLetter={"queue": "fussy-dead"}),
    queue("fussy-dead"),
]


@contextmanager
def failing(condition, saying=""):
    with pytest.raises(Failed) as caught:
        yield
    assert caught.value.condition == condition, caught.value
    assert saying in caught.value.description


class Move:
    """An open transaction that has taken `in` from one queue, and sent `out` to another."""

    def __init__(self, client, source, target, **settling):
        self.client, self.source, self.target = client, source, target
        client.send(source, "in")
        self.consumer, self.producer = client.receiver(source), client.sender(target)
        self.transaction = begin(client)
        self.delivery = self.consumer.receive()
        self.transaction.settle(self.delivery, **settling)
        self.transaction.send(self.producer, "out")

    def assert_done(self, client):
        assert client.take_all(self.target) == ["out"]
        assert client.take_all(self.source, distribution="copy") == []

    def assert_undone(self, consumer):
        delivery = consumer.receive()
        assert (delivery.body, delivery.message.delivery_count) == ("in", 1)
        delivery.accept()
        assert consumer.connection.take_all(self.target) == []


@pytest.fixture
def move(client, name):
    return Move(client, f"{name}-in", f"{name}-out")


def test_nothing_shows_before_the_commit_and_all_of_it_after(broker, client, move):
    assert broker.connect().take_all(move.target) == []
    broker.queue(move.source, messages=1, unacknowledged=1)
    move.transaction.commit()
    assert [broker.queues(name)[0]["messages"] for name in (move.source, move.target)] == [0, 1]
    move.assert_done(client)


def test_a_rollback_drops_the_sends_and_counts_a_failure(move):
    move.transaction.roll_back()
    move.assert_undone(move.consumer)


def test_closing_the_coordinator_rolls_back(move):
    move.transaction.coordinator.close()
    move.assert_undone(move.consumer)


@pytest.mark.parametrize("leaving", ["end", "close", "drop"])
def test_losing_the_session_or_connection_rolls_back_and_counts_once(broker, client, move, leaving):
    getattr(client, leaving)()
    move.assert_undone(broker.connect().receiver(move.source))


@pytest.mark.parametrize("commits", [True, False])
def test_a_transaction_outlives_the_links_that_it_used(client, move, commits):
    move.consumer.close()
    move.producer.close()
    successor = client.receiver(move.source)
    assert successor.drain() == []
    if commits:
        move.transaction.commit()
        move.assert_done(client)
    else:
        move.transaction.roll_back()
        move.assert_undone(successor)


@pytest.mark.parametrize(("ending", "state"), [("commit", Delivery.ACCEPTED), ("roll_back", Delivery.MODIFIED)])
def test_the_broker_settles_what_the_client_left_unsettled(client, name, ending, state):
    move = Move(client, f"{name}-in", f"{name}-out", settled=False)
    assert not move.delivery.delivery.settled
    getattr(move.transaction, ending)()
    client.wait(lambda: move.delivery.delivery.settled, "the broker to settle")
    assert move.delivery.delivery.remote_state == state


def test_every_outcome_waits_for_the_commit(client):
    client.send("fussy", "released", "failed", "rejected")
    consumer, transaction = client.receiver("fussy"), begin(client)
    for delivery, outcome in zip(consumer.drain(), [RELEASED, MODIFIED_FAILED, REJECTED], strict=True):
        transaction.settle(delivery, outcome=outcome)
    assert consumer.drain() == []
    transaction.commit()
    assert [(again.body, again.message.delivery_count) for again in consumer.drain()] == [
        ("released", 0),
        ("failed", 1),
    ]
    assert client.receiver("fussy-dead").take(1) == ["rejected"]


def test_transactions_of_one_connection_are_apart_and_commits_may_be_pipelined(client, name):
    producer, coordinator = client.sender(name), Coordinator(client)
    transactions = [coordinator.begin() for _ in range(100)]
    for number, transaction in enumerate(transactions):
        transaction.post(producer, number)
    client.flush()
    asked = [coordinator.ask("discharge", each.id, number % 2 == 1) for number, each in enumerate(transactions)]
    for discharge in asked:
        coordinator.reply(discharge)
    assert client.take_all(name) == list(range(0, 100, 2))


def test_topics_and_temporary_queues_take_part(client, name, move):
    readers = [client.receiver(f"dsub://{name}", name=name), client.receiver(f"topic://{name}")]
    readers.append(client.receiver(dynamic=True))
    leaver, anywhere = client.receiver(f"topic://{name}"), client.sender()
    addresses = [f"topic://{name}", readers[-1].address, "topic://nobody/listens"]
    move.transaction.send(anywhere, *[Message("news", address=address) for address in addresses])
    leaver.close()
    assert [reader.drain() for reader in readers] == [[], [], []]
    move.transaction.commit()
    assert [reader.take_all() for reader in readers] == [["news"]] * 3


def test_a_transaction_may_use_only_what_lives_in_memory(client, name):
    subscriber, producer = client.receiver(f"topic://{name}"), client.sender(f"topic://{name}")
    producer.send("first")
    held = subscriber.drain()
    for ending, left in [("roll_back", ["first"]), ("commit", ["second"])]:
        transaction = begin(client)
        transaction.settle(*held)
        transaction.send(producer, "second")
        getattr(transaction, ending)()
        held = subscriber.drain()
        assert bodies_of(held) == left


def test_a_full_queue_fails_all_of_it(client, name):
    move = Move(client, name, "small")
    move.transaction.send(move.producer, "fits", "does not")
    with failing(ROLLBACK, "limits.maxMessages is 2"):
        move.transaction.commit()
    move.assert_undone(move.consumer)


def test_one_that_spans_raft_groups_is_refused_whole(client, move):
    with failing("amqp:not-allowed", "different Raft groups"):
        move.transaction.send(client.sender("far"), "elsewhere")
    with failing(ROLLBACK, "different Raft groups"):
        move.transaction.commit()
    move.assert_undone(move.consumer)
    assert client.take_all("far") == []


def test_one_that_is_too_large_fails_and_the_next_works(client, move):
    with failing(OVER_LIMIT, "exceeds the limit"):
        move.transaction.send(move.producer, *[bytes(6 << 20)] * 3)
    with failing(ROLLBACK, "exceeds the limit"):
        move.transaction.commit()
    move.assert_undone(move.consumer)
    following = move.transaction.coordinator.begin()
    following.send(move.producer, bytes(6 << 20))
    following.commit()


def test_a_connection_has_a_bounded_number_open(client):
    coordinator = Coordinator(client)
    first, *_ = [coordinator.reply(asked)[0] for asked in [coordinator.ask("declare") for _ in range(1024)]]
    with failing(OVER_LIMIT, "1024 open transactions"):
        coordinator.begin()
    Transaction(coordinator, first).commit()
    coordinator.begin()


def test_a_message_that_was_rejected_unnoticed_fails_the_commit(client, move):
    move.transaction.post(client.sender(), Message("lost", address="/queues/missing"))
    client.flush()
    with failing(ROLLBACK, "missing"):
        move.transaction.commit()
    move.assert_undone(move.consumer)


def test_an_acknowledgement_that_timed_out_fails_the_commit(broker, client, name):
    move = Move(client, "hasty", name)
    assert broker.connect().receiver("hasty").receive().body == "in"
    with failing(ROLLBACK, "consumerTimeout"):
        move.transaction.commit()
    assert client.take_all(name) == []


def test_an_id_is_good_once_and_on_its_own_connection(broker, client, move):
    other = broker.connect()
    stolen = Transaction(Coordinator(other), move.transaction.id)
    with failing("amqp:transaction:unknown-id"):
        stolen.send(other.sender(move.target), "forged")
    with failing("amqp:transaction:unknown-id"):
        stolen.commit()
    move.transaction.commit()
    with failing("amqp:transaction:unknown-id"):
        move.transaction.commit()
    move.assert_done(client)


def test_rights_hold_inside_a_transaction(broker, client):
    clerk = broker.connect("clerk")
    transaction, anywhere = begin(clerk), clerk.sender()
    transaction.send(anywhere, Message("allowed", address="ledger"))
    with failing(DENIED):
        transaction.send(anywhere, Message("denied", address="small"))
    with failing(ROLLBACK, "publish"):
        transaction.commit()
    assert client.take_all("ledger") == []


def test_a_right_that_is_withdrawn_fails_what_was_done_with_it(start_broker):
    queues = [queue("in"), queue("out"), *ANYONE]
    broker = start_broker(*queues, *profile("clerk", publish=["queue://out"], consume=["queue://in"]))
    broker.connect().send("in", "in")
    clerk = broker.connect("clerk")
    sending, taking, consumer = begin(clerk), begin(clerk), clerk.receiver("in")
    sending.send(clerk.sender(), Message("out", address="out"))
    taking.settle(consumer.receive())
    broker.apply(*queues, *profile("clerk"))
    assert consumer.await_detach().condition == DENIED
    for transaction in (sending, taking):
        with failing(ROLLBACK, "ClientProfile"):
            transaction.commit()
    assert [broker.connect().take_all(name) for name in ("in", "out")] == [["in"], []]


def test_a_crash_keeps_what_was_committed_and_nothing_else(start_broker):
    broker = start_broker()
    client = broker.connect()
    unfinished, committed = Move(client, "a", "b"), Move(client, "c", "d")
    committed.transaction.commit()
    broker.restart()
    client = broker.connect()
    committed.assert_done(client)
    unfinished.assert_undone(client.receiver("a"))


def test_a_crash_amid_commits_leaves_none_half_done(start_broker):
    broker = start_broker()
    client = broker.connect()
    client.send("from", *range(400))
    producer, coordinator, discharges = client.sender("to"), Coordinator(client), []
    deliveries = client.receiver("from").drain()
    transactions = [coordinator.begin() for _ in range(200)]
    for transaction in transactions:
        pair = deliveries.pop(0), deliveries.pop(0)
        transaction.settle(*pair)
        for delivery in pair:
            transaction.post(producer, delivery.body)
        client.flush()
        discharges.append(coordinator.ask("discharge", transaction.id, False))
    coordinator.reply(discharges[100])
    broker.restart()
    moved, left = (broker.connect().take_all(name) for name in ("to", "from"))
    assert moved + left == list(range(400))
    assert len(moved) % 2 == 0
    assert len(moved) >= 202


class Mover(MessagingHandler, TransactionHandler):
    """Moves one message with Proton's own transactions. The first attempt is aborted."""

    def __init__(self, url, source, target):
        super().__init__(prefetch=0, auto_accept=False)
        self.url, self.source, self.target, self.counts = url, source, target, []

    def on_start(self, event):
        self.container, self.connection = event.container, event.container.connect(self.url, reconnect=False)
        self.receiver = self.container.create_receiver(self.connection, self.source)
        self.sender = self.container.create_sender(self.connection, self.target)
        self.timeout = self.container.schedule(PATIENCE_SECONDS, self)
        self.on_transaction_aborted(event)

    def on_transaction_aborted(self, event):
        self.container.declare_transaction(self.connection, handler=self)

    def on_transaction_declared(self, event):
        self.transaction = event.transaction
        self.receiver.flow(1)

    def on_message(self, event):
        self.counts.append(event.message.delivery_count)
        self.transaction.accept(event.delivery)
        self.transaction.send(self.sender, Message(event.message.body))
        self.transaction.discharge(failed=len(self.counts) == 1)

    def on_transaction_committed(self, event):
        self.timeout.cancel()
        self.connection.close()

    def on_timer_task(self, event):
        raise TimeoutError(f"saw {self.counts}")


def test_protons_own_transactions_work(broker, client, name):
    client.send(name, "moved")
    mover = Mover(broker.url, name, f"{name}-out")
    Container(mover).run()
    assert mover.counts == [0, 1]
    assert [client.take_all(each) for each in (name, f"{name}-out")] == [[], ["moved"]]
