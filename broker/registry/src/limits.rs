//! This crate's bounds and timings.

use std::time::Duration;

/// The Topics that clients have created, in one namespace.
pub const MAX_CLIENT_TOPICS: usize = 10_000;
/// How often a queue that ends when it is empty, or abandoned, is looked at.
pub(crate) const EMPTINESS_POLL: Duration = Duration::from_millis(200);
/// How long a retained queue goes on collecting, unless its resource said otherwise.
pub(crate) const COLLECT_AFTER_REMOVAL_MS: u64 = 15 * 60 * 1000;
/// How long a pod may route without word from the coordinator. It outlasts an election. It is also the longest that a
/// change waits for a pod that has died, and the silence after which a channel counts as broken.
pub const LEASE: Duration = Duration::from_secs(3);
/// How long a new coordinator gives the pods to register, before it decides anything without them.
pub const REGISTRATION_WINDOW: Duration = Duration::from_millis(250);
/// How long a pod may be missing before its shared subscriptions start again elsewhere, without their messages.
pub(crate) const RESCUE_DELAY: Duration = Duration::from_secs(1);
/// How long a pod may be missing before its nodes in memory, and those that only its clients held, end.
pub(crate) const POD_TIMEOUT: Duration = Duration::from_secs(8);
/// How long an open, an attach or an admin request waits for there to be a coordinator.
pub(crate) const COORDINATOR_TIMEOUT: Duration = Duration::from_secs(5);
/// How soon the coordinator looks again at whether it has its majority.
pub(crate) const MAJORITY_RETRY: Duration = Duration::from_millis(5);
