//! Measures what backlogs take, counting once what they share.

use std::ops::AddAssign;
use std::sync::Arc;

use moorline_model::EntryIndex;
use rustc_hash::FxHashSet;

use super::page::Page;
use super::run::Run;
use super::{Backlog, PagePlace};

/// Consuming out of order can cost each message a few bits. They are counted from the start, since nothing holds
/// consumers back.
const RESERVED_BITS_PER_MESSAGE: u64 = 4;

/// What some queues take on a pod that has a replica of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// In memory.
    pub index_bytes: u64,
    /// On disk.
    pub body_bytes: u64,
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.index_bytes += other.index_bytes;
        self.body_bytes += other.body_bytes;
    }
}

/// Remembers what it has counted.
#[derive(Default)]
pub(crate) struct Meter {
    pages: FxHashSet<*const Page>,
    /// The first body of each page and run.
    bodies: FxHashSet<(EntryIndex, u32)>,
}

impl Meter {
    pub fn measure(&mut self, backlog: &Backlog) -> Usage {
        let own_bytes = backlog.pages.len() * size_of::<PagePlace>() + backlog.tail.len() * size_of::<Run>();
        let (mut index_bytes, mut body_bytes) = (own_bytes as u64 + backlog.present.footprint_bytes(), backlog.bytes);
        let mut messages = 0;
        for PagePlace { page, present, .. } in &backlog.pages {
            let is_new = self.pages.insert(Arc::as_ptr(page));
            index_bytes += if is_new { page.footprint_bytes() } else { 0 };
            if is_new && self.bodies.insert(page.earliest_body) {
                messages += present.messages;
            } else {
                body_bytes -= present.bytes;
            }
        }
        for run in backlog.tail.iter().map(Run::view) {
            if self.bodies.insert((run.arrival.entry, run.arrival.ordinal)) {
                index_bytes += run.attributes.table.len() as u64;
                messages += u64::from(run.attributes.count);
            } else {
                body_bytes = body_bytes.saturating_sub(run.bytes(run.messages()));
            }
        }
        Usage { index_bytes: index_bytes + messages * RESERVED_BITS_PER_MESSAGE / 8, body_bytes }
    }
}
