//! Runs, packed into a few bytes each. A page names no sequence number, so queues with the same messages can share it.
//!
//! ```text
//! page    chunk...
//! chunk   first entry  first time  table of runs  the tables of those runs' attributes
//! run     gap before it  count  size  priority  length of its table  entry step  ordinal  origin  time step
//! ```
//!
//! This is a stored format, since version 2.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use moorline_model::EntryIndex;
use moorline_model::packed::{Table, read_number, write_number, write_table};
use rustc_hash::{FxBuildHasher, FxHashSet};
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::priorities::Priorities;
use super::run::{Arrival, Attributes, Run, RunView};
use crate::command::Seq;

/// Finding a message reads its chunk from the start, so chunks are short.
pub(super) const CHUNK_RUNS: usize = 64;
/// A page takes no further chunk at this size.
pub(super) const PAGE_BYTES: usize = 16 << 10;
/// A page has about this many runs, or this many messages that differ in size or priority.
const PAGE_RUNS: u64 = 512;
const PAGE_VARIED_MESSAGES: u64 = 1024;
const COLUMNS: usize = 9;

#[derive(Clone, Debug, Default)]
pub(crate) struct Page {
    bytes: Vec<u8>,
    /// For each chunk, where the one before it ends: counted in messages from the page's first, and in `bytes`.
    chunks: Vec<(u64, usize)>,
    /// From its first message to its last, gaps included.
    pub(super) span: u64,
    pub(super) messages: u64,
    pub(super) priorities: Priorities,
    /// The entry and the ordinal of its earliest body.
    pub(super) earliest_body: (EntryIndex, u32),
}

/// The pages that one entry has completed. The subscribers of a topic complete theirs in the same entry.
#[derive(Default)]
pub(crate) struct SharedPages(FxHashSet<Arc<Page>>);

impl SharedPages {
    /// Replaces the page by an equal one, if there is one.
    pub(super) fn share(&mut self, page: &mut Arc<Page>) {
        if let Some(equal) = self.0.get(page) {
            return *page = equal.clone();
        }
        let Page { bytes, chunks, .. } = Arc::make_mut(page);
        bytes.shrink_to_fit();
        chunks.shrink_to_fit();
        self.0.insert(page.clone());
    }
}

/// Whether a new page begins with this run. This is content-defined chunking: the answer follows from the run alone, so
/// queues that began to subscribe at different times still get equal pages.
pub(super) fn starts_page(run: RunView) -> bool {
    let varied = if run.attributes.table.is_empty() { 0 } else { u64::from(run.attributes.count) };
    let hash = FxBuildHasher.hash_one((run.arrival.entry, run.arrival.ordinal));
    hash % PAGE_VARIED_MESSAGES < PAGE_VARIED_MESSAGES / PAGE_RUNS + varied
}

impl Page {
    pub(super) fn len(&self) -> usize {
        self.bytes.len()
    }

    pub(super) fn footprint_bytes(&self) -> u64 {
        (size_of::<Self>() + self.bytes.capacity() + size_of_val(&self.chunks[..])) as u64
    }

    /// Adds up to [`CHUNK_RUNS`] runs, and at least one. `first` is the page's first message.
    pub(super) fn push_chunk(&mut self, first: Seq, runs: &[RunView]) {
        let (mut end, mut before) = (first + self.span, runs[0].arrival);
        self.chunks.push((self.span, self.bytes.len()));
        write_number(before.entry.0, &mut self.bytes);
        write_number(before.unix_ms, &mut self.bytes);
        let row = |run: &RunView| {
            let (Arrival { entry, ordinal, origin, unix_ms }, attributes) = (run.arrival, run.attributes);
            let row: [u64; COLUMNS] = [
                run.first - end,
                attributes.count.into(),
                attributes.size.into(),
                attributes.priority.into(),
                attributes.table.len() as u64,
                entry.0.wrapping_sub(before.entry.0),
                ordinal.into(),
                origin.into(),
                unix_ms.wrapping_sub(before.unix_ms),
            ];
            (end, before) = (run.messages().end, run.arrival);
            row
        };
        write_table(&runs.iter().map(row).collect::<Vec<_>>(), &mut self.bytes);
        for &run in runs {
            self.bytes.extend_from_slice(run.attributes.table);
            self.count(first, run);
        }
    }

    /// The runs that end after `from`. `first` is the page's first message.
    pub(super) fn runs(&self, first: Seq, from: Seq) -> impl Iterator<Item = RunView<'_>> {
        let skipped = self.chunks.partition_point(|&(before, _)| first + before <= from).saturating_sub(1);
        let read = move |&(before, offset): &(u64, usize)| {
            read_chunk(&mut &self.bytes[offset..], first + before, from).expect("a page is checked when it is read")
        };
        self.chunks[skipped..].iter().flat_map(read)
    }

    fn from_bytes(bytes: Vec<u8>) -> Option<Self> {
        let (mut page, mut rest) = (Self::default(), &bytes[..]);
        while !rest.is_empty() {
            page.chunks.push((page.span, bytes.len() - rest.len()));
            for run in read_chunk(&mut rest, page.span, 0)? {
                rest.split_off(..run.attributes.table.len())?;
                page.count(0, run);
            }
        }
        Some(Self { bytes, ..page })
    }

    fn count(&mut self, first: Seq, run: RunView) {
        let body = (run.arrival.entry, run.arrival.ordinal);
        self.earliest_body = if self.messages == 0 { body } else { body.min(self.earliest_body) };
        self.span = run.messages().end - first;
        self.messages += u64::from(run.attributes.count);
        self.priorities = self.priorities | run.priorities();
    }
}

/// The runs that end after `from`, of a chunk whose predecessor ends at `end`. `input` is left at the attributes' tables.
fn read_chunk<'a>(
    input: &mut &'a [u8],
    mut end: Seq,
    from: Seq,
) -> Option<impl Iterator<Item = RunView<'a>> + use<'a>> {
    let (mut entry, mut unix_ms) = (read_number(input)?, read_number(input)?);
    let (table, mut tables) = (Table::<COLUMNS>::read(input)?, *input);
    Some((0..table.rows().len()).filter_map(move |row| {
        let cell = |column| table.cell(row, column);
        let (first, count) = (end + cell(0), cell(1));
        end = first + count;
        let own_table = tables.split_off(..cell(4) as usize)?;
        (entry, unix_ms) = (entry.wrapping_add(cell(5)), unix_ms.wrapping_add(cell(8)));
        (end > from).then(|| Run {
            first,
            arrival: Arrival { entry: EntryIndex(entry), ordinal: cell(6) as u32, origin: cell(7) as u32, unix_ms },
            attributes: Attributes {
                count: count as u32,
                size: cell(2) as u32,
                priority: cell(3) as u16,
                table: own_table,
            },
        })
    }))
}

impl PartialEq for Page {
    fn eq(&self, other: &Self) -> bool {
        self.bytes == other.bytes
    }
}

impl Eq for Page {}

impl Hash for Page {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.bytes.hash(hasher);
    }
}

impl Serialize for Page {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.bytes)
    }
}

impl<'de> Deserialize<'de> for Page {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = bytes::Bytes::deserialize(deserializer)?;
        Self::from_bytes(bytes.into()).ok_or_else(|| D::Error::custom("a page of a queue's index is malformed"))
    }
}
