//! Whole clusters of the production code on one thread, under faults that follow from a seed.
//!
//! ```text
//! scenario ─▶ faults ─▶ world ─▶ pod: a paused runtime ─▶ broker ─▶ stepped log ─▶ simulated disk
//!    │                    │                                 ▲
//!    │                    └────▶ network, and clients ──────┘
//!    └─▶ checkers ◀─ history ◀──────────────────┘
//! ```
//!
//! There are two workloads. In `brokers`, AMQP clients use whole brokers. In `groups`, clients use the Raft groups
//! directly, and so reach more of replication in the same time.
//!
//! Each pod has a runtime of its own, so that a crash drops it and a pause leaves it unpolled. The world advances all
//! of them one tick at a time. `docs/simulation.md` says what is tried and what is checked.

#![cfg(test)]
#![allow(unexpected_cfgs, reason = "tests/simulate sets tokio_unstable")]

mod amqp;
mod amqp091;
mod brokers;
mod faults;
mod groups;
mod hooks;
mod network;
mod pod;
mod reach;
mod replicas;
mod scenario;
mod tests;
mod upgrade;
mod verdict;
mod world;

use std::time::Duration;

use moorline_model::ClusterVersion;

type Node = u32;

/// The most by which a pod's wall clock is ahead.
const CLOCK_SKEW: Duration = Duration::from_secs(3);

/// A pod that is held at this version stands in for one of the last release.
const OLD_VERSION: ClusterVersion = ClusterVersion(ClusterVersion::NEWEST.0 - 1);

/// All randomness comes from this thread's generator, which a run seeds.
fn up_to(most: Duration) -> Duration {
    Duration::from_millis(fastrand::u64(..=most.as_millis() as u64))
}

fn one_in(odds: u32) -> bool {
    fastrand::u32(..odds) == 0
}
