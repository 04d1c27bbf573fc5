//! The holders of the messages that last went straight to their owners.
//!
//! Most are settled before anyone asks who holds their keys, so this spares looking each key up twice.

use std::collections::VecDeque;
use std::ops::Range;

use crate::command::Seq;
use crate::dispatch::consumer::ConsumerKey;
use crate::keys::Key;
use crate::limits::RECENT_HOLDS;
use crate::ranges::overlap;

type Held = (Key, ConsumerKey);

/// Consecutive messages, of which the first is unsettled.
#[derive(Debug, Default)]
pub(super) struct Recent {
    first: Seq,
    /// `None` for one that is settled.
    held: VecDeque<Option<Held>>,
}

impl Recent {
    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    pub fn footprint_bytes(&self) -> u64 {
        (self.held.capacity() * size_of::<Option<Held>>()) as u64
    }

    #[inline]
    pub fn has_room_for(&self, seq: Seq) -> bool {
        self.is_empty() || (seq == self.messages().end && self.held.len() < RECENT_HOLDS)
    }

    /// It must have room for the message.
    #[inline]
    pub fn push(&mut self, seq: Seq, held: Held) {
        self.first = seq - self.held.len() as u64;
        self.held.push_back(Some(held));
    }

    pub fn pop_first(&mut self) -> Option<(Seq, Held)> {
        let first = (self.first, self.held.front_mut()?.take()?);
        self.drop_settled();
        Some(first)
    }

    #[inline]
    pub fn remove(&mut self, messages: &Range<Seq>) {
        overlap(&self.messages(), messages).for_each(|seq| self.held[(seq - self.first) as usize] = None);
        self.drop_settled();
    }

    fn messages(&self) -> Range<Seq> {
        self.first..self.first + self.held.len() as u64
    }

    fn drop_settled(&mut self) {
        while self.held.pop_front_if(|held| held.is_none()).is_some() {
            self.first += 1;
        }
        if self.is_empty() {
            *self = Self::default();
        }
    }
}
