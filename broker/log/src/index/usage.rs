use std::ops::{AddAssign, SubAssign};

use crate::format::Holder;

/// What is needed of one segment. The index knows how many of a record's bodies are live, but not their sizes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub unpurged_bytes: u64,
    pub snapshot_bytes: u64,
    /// Records whose bodies are all live.
    pub whole_bytes: u64,
    /// Records with both live and dead bodies, at their full length.
    pub mixed_bytes: u64,
    /// An estimate of the live part of the mixed records, assuming that their bodies are of one size.
    pub mixed_estimate_bytes: u64,
    /// Live bodies of purged entries.
    pub bodies: u64,
    /// Purged entries that still have their own records.
    pub purged_entries: u64,
}

impl Usage {
    pub fn of_unpurged(holder: &Holder) -> Self {
        Self { unpurged_bytes: holder.place.length.into(), ..Self::default() }
    }

    /// `None` if nothing of the record is needed.
    pub fn of_purged(holder: &Holder, live_bodies: u64) -> Option<Self> {
        let (length, held) = (u64::from(holder.place.length), u64::from(holder.bodies));
        let bodies = live_bodies.min(held);
        (bodies > 0).then(|| match bodies == held {
            true => Self { whole_bytes: length, bodies, ..Self::default() },
            false => {
                Self { mixed_bytes: length, mixed_estimate_bytes: length * bodies / held, bodies, ..Self::default() }
            }
        })
    }

    fn combine(&mut self, other: Self, combine: impl Fn(u64, u64) -> u64) {
        self.unpurged_bytes = combine(self.unpurged_bytes, other.unpurged_bytes);
        self.snapshot_bytes = combine(self.snapshot_bytes, other.snapshot_bytes);
        self.whole_bytes = combine(self.whole_bytes, other.whole_bytes);
        self.mixed_bytes = combine(self.mixed_bytes, other.mixed_bytes);
        self.mixed_estimate_bytes = combine(self.mixed_estimate_bytes, other.mixed_estimate_bytes);
        self.bodies = combine(self.bodies, other.bodies);
        self.purged_entries = combine(self.purged_entries, other.purged_entries);
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.combine(other, |total, part| total + part);
    }
}

impl SubAssign for Usage {
    fn sub_assign(&mut self, other: Self) {
        self.combine(other, |total, part| total.checked_sub(part).expect("only what was counted is taken away"));
    }
}
