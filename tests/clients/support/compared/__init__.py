"""Seeded sequences of AMQP 0-9-1 operations, run against two brokers in step.

side       one broker: takes a step, and records what a client sees
values     keys and arguments to choose from
misuse     steps that a broker should refuse
messages   the messages that sequences publish
state      what the outcomes so far have shown to exist
generator  chooses each step from the seed and from what has happened
run        keeps two sides in step, and reports the first difference
"""
