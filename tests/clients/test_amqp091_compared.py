"""Seeded sequences of AMQP 0-9-1 operations have the same outcomes on Moorline and on RabbitMQ.

`MOORLINE_COMPARED_SEEDS=100..500 tests/run clients -- -k compared` tries other seeds, and one number tries that one.
"""

import dataclasses
import os

import pytest

from support.compared.run import Difference, compare
from support.compared.side import Side
from support.rabbitmq import running_rabbitmq
from support.raw091 import Message

FIRST, _, END = os.environ.get("MOORLINE_COMPARED_SEEDS", "0..12").partition("..")
SEEDS = range(int(FIRST), int(END) if END else int(FIRST) + 1)
# A difference shows as a wait that ends in vain, which need not be long where one is expected.
SABOTAGE_SECONDS = 1.0


@pytest.fixture(scope="module")
def rabbitmq(tmp_path_factory):
    with running_rabbitmq(tmp_path_factory.mktemp("rabbitmq")) as server:
        yield server


@pytest.mark.parametrize("seed", SEEDS)
def test_a_sequence_has_the_outcomes_that_it_has_on_rabbitmq(rabbitmq, broker, seed):
    compare(seed, Side(rabbitmq.address_of("amqp")), Side(broker.address))


def with_fields(step, **fields):
    return dataclasses.replace(step, fields=step.fields | fields)


def flip_requeue(step):
    return with_fields(step, requeue=not step.fields["requeue"]) if step.method == "Basic.Reject" else step


def forget_mandatory(step):
    return with_fields(step, mandatory=False) if step.message else step


def widen_integers(step):
    if not step.message or "headers" not in step.message.properties:
        return step
    properties = step.message.properties
    headers = {name: ("l" if kind == "I" else kind, value) for name, (kind, value) in properties["headers"].items()}
    return dataclasses.replace(step, message=Message(properties | {"headers": headers}, step.message.body))


@pytest.mark.parametrize("fault", [flip_requeue, forget_mandatory, widen_integers])
def test_the_comparison_finds_a_fault(rabbitmq, broker, fault):
    class Faulty(Side):
        def take(self, step):
            super().take(fault(step))

    with pytest.raises(Difference, match=r"(?s)0 channel 1: Exchange.Declare.*Seed 1 differs at step.*\n[-+] "):
        compare(1, Side(rabbitmq.address_of("amqp")), Faulty(broker.address), SABOTAGE_SECONDS)
