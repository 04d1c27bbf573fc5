//! Stretches the election timeout on a slow disk.
//!
//! An election takes two syncs in a row: the candidate's vote, and then its voters'. If those outlast the election
//! timeout, each election is overtaken by the next, and none ever ends. So a member that has just saved a vote neither
//! asks for pre-votes nor grants them, for a time that follows from how long that sync took. Every election but a
//! transfer of leadership begins with a pre-vote. On a fast disk the pause is over before anything notices it.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::limits::ELECTION_PAUSE_SYNCS;

#[derive(Clone, Default)]
pub(super) struct ElectionPause(Arc<Mutex<Option<Instant>>>);

impl ElectionPause {
    pub fn note_vote(&self, asked: Instant, synced: Instant) {
        *self.0.lock() = Some(synced + ELECTION_PAUSE_SYNCS * (synced - asked));
    }

    pub fn lasts_at(&self, now: Instant) -> bool {
        self.0.lock().is_some_and(|until| now < until)
    }
}
