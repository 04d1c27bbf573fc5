"""What the end-to-end tests share.

broker     the real binary as a process: manifests, signals, the admin API
cluster    several such processes as one cluster, and the faults that can befall them
network    network namespaces, for partitions
traffic    producers and consumers on every pod, and the checks on what they saw
manifests  resources as data
metrics    what a scrape says
management RabbitMQ's management link, request by request
dead_letters  making dead letters, and reading them
everything a broker with some of all that is stored, and the check that it is all there
cli        the client commands, as a user runs them
kube_api   a stand-in for the Kubernetes API server, with port-forwards to a real broker
client     connections, over Proton's protocol engine
amqp091    AMQP 0-9-1 connections, with pika
amqplib    scenarios for amqplib, in Node.js
celery_app a Celery application and its worker
raw091     an AMQP 0-9-1 client that sends exactly the methods it is told to
content091 AMQP 0-9-1 properties and headers, with their types
traffic091 numbered messages over AMQP 0-9-1, many at a time
rabbitmq   a real RabbitMQ, on loopback
compared   seeded sequences of operations, run against Moorline and RabbitMQ
links      senders, receivers and deliveries
termini    sources, targets and filters
console    the web console, in Chromium
frames     a tap on the performatives, for the fields that Proton's API hides
jms        the frames of Qpid JMS
raw        a client that sends exactly the frames it is told to
overload   a broker under a memory limit, and clients that move gigabytes
segments   a data folder's records, damage to them, and the commands that find it
scram      logins by Cyrus SASL
tls        certificates, and the flags and contexts that use them
tokens     an issuer of JSON Web Tokens, on loopback
teams      the admin API as a ClientProfile calls it, and the audit trail
tooling    Helm and other programs, for tests/monitoring
waiting    waiting for a condition
"""
