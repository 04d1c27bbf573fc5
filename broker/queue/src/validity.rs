//! Checks what a pipeline asks for before it is proposed.
//!
//! Apply takes an entry on trust. One that made it panic would stop every replica, and again at each restart.

use std::ops::Range;

use crate::command::{Command, Seq};
use crate::protocol::{Batch, Purpose};

impl Batch {
    /// Whether all that it says of its bodies fits them.
    pub(crate) fn is_valid(&self) -> bool {
        let bodies = self.bodies.len();
        let fits = |positions: &Range<u32>| !positions.is_empty() && positions.end <= bodies;
        let fits_purpose = match &self.purpose {
            Purpose::Publish | Purpose::Transaction(_) => true,
            Purpose::Letters(letters) => {
                let numbers = &letters.numbers;
                numbers.len() == bodies as usize
                    && numbers.is_sorted_by(|a, b| a < b)
                    && numbers.last() != Some(&u64::MAX)
            }
            Purpose::Move(_, messages) | Purpose::MoveStep(_, messages) => messages.iter().all(|part| !part.is_empty()),
            Purpose::Compact(_, compaction) => compaction.fits(&self.bodies),
            Purpose::Replay(step) => self.routes.iter().all(|route| route.queue == step.target),
            Purpose::Restore(parts) => {
                let mut ranges = parts.iter().flat_map(|part| &part.message_ranges).map(|range| &range.numbers);
                let add = |sum: u64, numbers: &Range<Seq>| {
                    let count =
                        numbers.end.checked_sub(numbers.start).filter(|&count| count > 0 && numbers.end <= 1 << 63);
                    sum.checked_add(count?)
                };
                ranges.try_fold(0, add) == Some(bodies.into())
            }
        };
        fits_purpose
            && self.keys.iter().all(|column| column.fits(bodies))
            && self.routes.iter().all(|route| fits(&(route.start..route.end)))
            && self.delivery_options.iter().all(|(positions, _)| fits(positions))
            && self.delivery_options.is_sorted_by(|(a, _), (b, _)| a.end <= b.start)
    }
}

impl Command {
    /// Such a command may come only with its batch.
    pub(crate) fn needs_bodies(&self) -> bool {
        matches!(self, Self::Enqueue { .. } | Self::Restore { .. } | Self::Compact { .. })
    }
}
