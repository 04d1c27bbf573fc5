//! Keeps a member that is behind from filling its disk.
//!
//! A leader takes messages only while the disks that keep up have room. One that was away may have less. It then
//! refuses entries and says so, and its leader stops keeping the log for it. The snapshot that comes in its place lets
//! it drop the messages that were consumed meanwhile, before it takes new ones.

use std::sync::atomic::{AtomicBool, Ordering};

use moorline_log::{Log, Status};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::limits::{DOUBTFUL_IMPORT_PERIOD, RECLAIM_POLL, RECLAIM_TIMEOUT};

#[derive(Default)]
pub(super) struct RoomState {
    lacks_room: AtomicBool,
    /// When an import last ran out of room.
    ran_out_at: Mutex<Option<Instant>>,
}

/// Catching up leaves some room for the groups that are in sync on this pod.
fn room_to_catch_up(status: &Status) -> u64 {
    status.room_bytes.saturating_sub(status.reserve_bytes / 4)
}

impl RoomState {
    pub fn lacks_room(&self) -> bool {
        self.lacks_room.load(Ordering::Relaxed)
    }

    /// Whether entries with this much of bodies may be stored. Those that are not committed yet may need this member,
    /// and so get all but the last quarter of the reserve.
    pub fn admit_entries(&self, status: &Status, body_bytes: u64, are_committed: bool) -> bool {
        let room_bytes = match are_committed {
            true => room_to_catch_up(status),
            false => status.room_bytes + status.reserve_left_bytes.saturating_sub(status.reserve_bytes / 4),
        };
        self.note(body_bytes <= room_bytes)
    }

    /// The estimate is on the high side, so an import that seems too large is still tried now and then.
    pub async fn admit_import(&self, log: &Log, estimate_bytes: u64) -> bool {
        let is_due = self.ran_out_at.lock().is_none_or(|at| at.elapsed() >= DOUBTFUL_IMPORT_PERIOD);
        is_due || self.note(await_room(log, estimate_bytes).await)
    }

    pub async fn admit_part(&self, log: &Log, body_bytes: u64) -> bool {
        let fits = await_room(log, body_bytes).await;
        if !fits {
            *self.ran_out_at.lock() = Some(Instant::now());
            self.note(false);
        }
        fits
    }

    pub fn note_imported(&self) {
        self.note(true);
    }

    fn note(&self, fits: bool) -> bool {
        self.lacks_room.store(!fits, Ordering::Relaxed);
        fits
    }
}

/// The log takes a moment to give back what is no longer needed.
async fn await_room(log: &Log, bytes: u64) -> bool {
    let deadline = Instant::now() + RECLAIM_TIMEOUT;
    while room_to_catch_up(&log.status()) < bytes {
        if Instant::now() >= deadline {
            return false;
        }
        sleep(RECLAIM_POLL).await;
    }
    true
}
