"""What the end-to-end tests share.

broker     the real binary as a process: manifests, signals, the admin API
manifests  resources as data
client     connections, over Proton's protocol engine
links      senders, receivers and deliveries
termini    sources, targets and filters
frames     a tap on the performatives, for the fields that Proton's API hides
jms        the frames of Qpid JMS
raw        a client that sends exactly the frames it is told to
waiting    waiting for a condition
"""
