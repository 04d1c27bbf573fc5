//! Consecutive messages whose bodies lie side by side in one entry.

use std::ops::Range;

use bytes::Bytes;
use moorline_model::EntryIndex;
use moorline_model::packed::{Table, write_table};

use super::priorities::Priorities;
use crate::command::{DeliveryOptions, Seq};
use crate::ranges::length;

const SIZE: usize = 0;
const PRIORITY: usize = 1;

/// Where a batch's bodies are, and what they have in common.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Arrival {
    pub entry: EntryIndex,
    /// The ordinal of the first body in the entry.
    pub ordinal: u32,
    pub origin: u32,
    pub unix_ms: u64,
}

/// A run's summary of its priorities has 16 bits, so this priority and all above it share the last.
const SHARES_A_BIT: u8 = 15;

fn bit_of(priority: u8) -> u16 {
    1 << priority.min(SHARES_A_BIT)
}

/// The sizes and priorities of some messages. Queues that get the same messages share one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Attributes<Data = Bytes> {
    pub(super) count: u32,
    /// That of each message or, with a table, of all together.
    pub(super) size: u32,
    /// That of each message or, with a table, the [`bit_of`] of each.
    pub(super) priority: u16,
    /// The size and the priority of each message. It is empty if they are all alike.
    pub(super) table: Data,
}

impl Attributes {
    /// `sizes` is not empty. `priorities` is as long, or is empty if all have the default.
    pub fn new(sizes: &[u32], priorities: &[u8]) -> Self {
        let (count, priority) =
            (sizes.len() as u32, priorities.first().copied().unwrap_or(DeliveryOptions::DEFAULT_PRIORITY));
        if sizes.iter().all(|&size| size == sizes[0]) && priorities.iter().all(|&other| other == priority) {
            return Self { count, size: sizes[0], priority: priority.into(), table: Bytes::new() };
        }
        let row = |(at, &size): (usize, &u32)| [size.into(), priorities.get(at).copied().unwrap_or(priority).into()];
        let mut table = Vec::new();
        write_table::<2>(&sizes.iter().enumerate().map(row).collect::<Vec<_>>(), &mut table);
        let priority = priorities.iter().fold(bit_of(priority), |all, &one| all | bit_of(one));
        Self { count, size: sizes.iter().sum(), priority, table: table.into_boxed_slice().into() }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Run<Data = Bytes> {
    pub first: Seq,
    pub arrival: Arrival,
    pub attributes: Attributes<Data>,
}

/// A run as it is read, be it from a page or not.
pub(super) type RunView<'a> = Run<&'a [u8]>;

impl<Data> Run<Data> {
    #[inline]
    pub fn messages(&self) -> Range<Seq> {
        self.first..self.first + u64::from(self.attributes.count)
    }

    pub fn arrival_of(&self, seq: Seq) -> Arrival {
        Arrival { ordinal: self.arrival.ordinal + (seq - self.first) as u32, ..self.arrival }
    }
}

impl Run {
    #[inline]
    pub fn view(&self) -> RunView<'_> {
        let Attributes { count, size, priority, ref table } = self.attributes;
        Run { first: self.first, arrival: self.arrival, attributes: Attributes { count, size, priority, table } }
    }
}

/// Each `part` lies within the run.
impl<'a> RunView<'a> {
    pub fn bytes(self, part: Range<Seq>) -> u64 {
        match self.attributes {
            Attributes { size, table: [], .. } => length(&part) * u64::from(size),
            Attributes { size, .. } if part == self.messages() => size.into(),
            _ => self.column(part, SIZE, 0).sum(),
        }
    }

    pub fn sizes(self, part: Range<Seq>) -> impl Iterator<Item = u32> + use<'a> {
        self.column(part, SIZE, self.attributes.size.into()).map(|size| size as u32)
    }

    pub fn priority_of_each(self, part: Range<Seq>) -> impl Iterator<Item = u8> + use<'a> {
        self.column(part, PRIORITY, self.attributes.priority.into()).map(|priority| priority as u8)
    }

    pub fn priorities(self) -> Priorities {
        match self.attributes {
            Attributes { priority, table: [], .. } => Priorities::of(priority as u8),
            Attributes { priority: bits, .. } if bits < bit_of(SHARES_A_BIT) => Priorities::from_bits(bits),
            _ => {
                self.priority_of_each(self.messages()).fold(Priorities::default(), |all, one| all | Priorities::of(one))
            }
        }
    }

    /// The first messages of `part` that have this priority.
    pub fn first_with(self, priority: u8, part: Range<Seq>) -> Option<Range<Seq>> {
        match self.attributes {
            Attributes { priority: own, table: [], .. } => (own == u16::from(priority)).then_some(part),
            Attributes { priority: bits, .. } if bits & bit_of(priority) == 0 => None,
            Attributes { priority: bits, .. } if bits == bit_of(priority) && priority < SHARES_A_BIT => Some(part),
            _ => {
                let mut each = self.priority_of_each(part.clone());
                let start = part.start + each.position(|other| other == priority)? as u64;
                Some(start..start + 1 + each.take_while(|&other| other == priority).count() as u64)
            }
        }
    }

    pub fn attributes_of(self, part: Range<Seq>) -> Attributes {
        if let Attributes { size, priority, table: [], .. } = self.attributes {
            return Attributes { count: length(&part) as u32, size, priority, table: Bytes::new() };
        }
        Attributes::new(&Vec::from_iter(self.sizes(part.clone())), &Vec::from_iter(self.priority_of_each(part)))
    }

    fn column(self, part: Range<Seq>, column: usize, alike: u64) -> impl Iterator<Item = u64> + use<'a> {
        let table = Table::<2>::read(&mut { self.attributes.table });
        part.map(move |seq| table.as_ref().map_or(alike, |table| table.cell((seq - self.first) as usize, column)))
    }
}
