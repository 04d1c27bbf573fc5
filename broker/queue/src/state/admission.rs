//! Decides which messages of a batch a queue takes, where that depends on their keys.

use std::ops::Range;

use hashbrown::HashMap;

use crate::effect::Refusal;
use crate::keys::{Mark, Row};
use crate::queue::{Queue, Room};

/// A queue's room, in which a message that replaces another takes that one's place.
pub(super) struct KeyedRoom<'a> {
    pub room: Room,
    /// The size of the last message that was admitted with each last-value key.
    newest: HashMap<&'a [u8], u32>,
}

impl<'a> KeyedRoom<'a> {
    pub fn new(room: Room) -> Self {
        Self { room, newest: HashMap::new() }
    }

    /// As [`Room::admit`], for those of the batch's `sizes` that are at `positions`, with their last-value keys.
    pub fn admit(
        &mut self,
        queue: &Queue,
        sizes: &[u32],
        positions: Range<u32>,
        keys: &[Row<'a>],
    ) -> (usize, Option<Refusal>) {
        let mut from = positions.start as usize;
        for row in keys {
            let (at, size) = (row.position as usize, sizes[row.position as usize]);
            let (fitting, refusal) = self.room.admit(&sizes[from..at]);
            if let Some(reason) = refusal.or_else(|| self.admit_keyed(queue, row, size)) {
                return (from + fitting - positions.start as usize, Some(reason));
            }
            from = at + 1;
        }
        let (fitting, refusal) = self.room.admit(&sizes[from..positions.end as usize]);
        (from + fitting - positions.start as usize, refusal)
    }

    fn admit_keyed(&mut self, queue: &Queue, row: &Row<'a>, size: u32) -> Option<Refusal> {
        if row.mark == Mark::TooLong {
            return Some(Refusal::KeyTooLong);
        }
        let replaced_size = self.newest.get(row.key).copied().or_else(|| queue.size_of_waiting_value(row.key));
        let refusal = self.room.admit_in_place_of(size, replaced_size);
        self.newest.extend(refusal.is_none().then_some((row.key, size)));
        refusal
    }
}

/// The first messages of some positions, as deduplication sees them.
pub(super) enum Leading {
    /// These have no ids, or new ones, which are now in the window.
    New(Range<u32>),
    Duplicate,
    IdTooLong,
}

/// `ids` are those at `positions`, which are not empty. Take back the ids of new messages that are then refused, before
/// asking about the next: one of those may have the same id.
pub(super) fn check_ids(queue: &mut Queue, positions: Range<u32>, ids: &[Row], unix_ms: u64) -> Leading {
    let usable = ids.iter().take_while(|row| row.mark != Mark::TooLong).map(|row| row.key);
    match ids.get(queue.remember_ids(usable, unix_ms)) {
        None => Leading::New(positions),
        Some(row) if row.position > positions.start => Leading::New(positions.start..row.position),
        Some(row) if row.mark == Mark::TooLong => Leading::IdTooLong,
        Some(_) => Leading::Duplicate,
    }
}
