//! Whole clusters of the production code on one thread, under faults that follow from a seed.
//!
//! ```text
//! nemesis ─▶ world ─▶ pod: a paused runtime ─▶ Cluster ─▶ stepped log ─▶ simulated disk
//!              │       └─ producers, consumers, redrivers ─▶ history ─▶ checkers
//!              └────▶ wires between the pods
//! ```
//!
//! Each pod has a runtime of its own, so that a crash drops it and a pause leaves it unpolled. The world advances all
//! of them one tick at a time. `docs/simulation.md` says what is tried and what is checked.

#![cfg(test)]
#![allow(unexpected_cfgs, reason = "tests/simulate sets tokio_unstable")]

mod groups;
mod hooks;
mod nemesis;
mod network;
mod pod;

mod replicas;
mod scenario;
mod tests;
mod upgrade;
mod world;

use std::time::Duration;

type Node = u32;

/// All randomness comes from this thread's generator, which a run seeds.
fn up_to(most: Duration) -> Duration {
    Duration::from_millis(fastrand::u64(..=most.as_millis() as u64))
}

fn one_in(odds: u32) -> bool {
    fastrand::u32(..odds) == 0
}
