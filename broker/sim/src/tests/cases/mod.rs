//! One behaviour each, through AMQP and on the simulated clock. Leases and timeouts cost no real time here.

mod classic_queues;
mod cluster;
mod failover;
mod full_disks;
mod keys;
mod leaderless;
mod limits;
mod node_creation;
mod passwords;
mod rights;
mod streams;
mod subscriptions;
mod temporary_nodes;
