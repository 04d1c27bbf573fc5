//! Notices a follower that no longer has entries which it acknowledged, as when its volume was put back from a copy.
//!
//! A Raft leader never takes an acknowledgement back, so it can neither repair such a follower nor stop counting it. The
//! leader therefore ends its term. The next one starts from what each follower really has.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use tokio::sync::watch;

use super::Term;

#[derive(Default)]
pub(super) struct Reversions {
    /// For each follower, the last index that it acknowledged, and in which of this member's terms.
    acknowledged: Mutex<BTreeMap<u64, (Term, u64)>>,
    /// The latest follower that has lost entries, and the term that found it.
    pub found: watch::Sender<Option<(Term, u64)>>,
}

impl Reversions {
    pub fn note_acknowledged(&self, term: Term, follower: u64, index: u64) {
        let mut acknowledged = self.acknowledged.lock();
        let last = acknowledged.entry(follower).or_insert((term, index));
        *last = (term, index).max(*last);
    }

    pub fn has_acknowledged(&self, term: Term, follower: u64, index: u64) -> bool {
        self.acknowledged.lock().get(&follower).is_some_and(|&(of, last)| of == term && index <= last)
    }
}
