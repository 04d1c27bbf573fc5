//! Every bound of this crate.

use std::time::Duration;

pub const ROUND_INTERVAL: Duration = Duration::from_secs(1);
/// The write budget. With more busy resources than this, each is written less often.
pub const MAX_WRITES_PER_ROUND: usize = 20;
/// Beside those, resources that this pod has not reported on yet: new ones, and all after a change of leader. Most of
/// the latter take only a read.
pub const MAX_FIRST_REPORTS_PER_ROUND: usize = 50;
pub const CONCURRENT_WRITES: usize = 10;
pub const WRITE_TIMEOUT: Duration = Duration::from_secs(5);
/// A write starts over when someone else changed the resource meanwhile.
pub const MAX_ATTEMPTS_PER_WRITE: u32 = 3;
/// A write that keeps failing waits twice as long each time, up to this.
pub const MAX_BACKOFF_ROUNDS: u64 = 16;
/// The Events of one namespace that wait, and that are written in a round.
pub const MAX_PENDING_EVENTS_PER_NAMESPACE: usize = 64;
pub const MAX_EVENTS_PER_NAMESPACE_AND_ROUND: usize = 2;
/// Leaves room for what makes an Event's name unique.
pub const MAX_EVENT_NAME_PREFIX_BYTES: usize = 200;
