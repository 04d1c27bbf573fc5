//! One row of a stream's index.

use std::iter;
use std::ops::Range;

use moorline_model::packed::{Table, write_table};
use moorline_model::{BodyRange, EntryIndex, Offset};
use serde::{Deserialize, Serialize};

use crate::limits::{SMALL_RUN_BYTES, SMALL_RUN_MESSAGES};

/// Messages with consecutive offsets, whose bodies lie side by side from `ordinal` in `entry`.
///
/// If they arrived at different times, the body after their last is a *time table*, which has each one's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Row", into = "Row")]
pub struct Run {
    pub first: Offset,
    pub count: u32,
    pub bytes: u32,
    pub entry: EntryIndex,
    pub ordinal: u32,
    pub first_unix_ms: u64,
    pub last_unix_ms: u64,
}

/// The stored form of a run.
pub(crate) type Row = [u64; 7];

impl From<Run> for Row {
    fn from(Run { first, count, bytes, entry, ordinal, first_unix_ms, last_unix_ms }: Run) -> Self {
        [first, count.into(), bytes.into(), entry.0, ordinal.into(), first_unix_ms, last_unix_ms - first_unix_ms]
    }
}

impl From<Row> for Run {
    fn from([first, count, bytes, entry, ordinal, first_unix_ms, span_ms]: Row) -> Self {
        let (count, bytes, entry, ordinal) = (count as u32, bytes as u32, EntryIndex(entry), ordinal as u32);
        Self { first, count, bytes, entry, ordinal, first_unix_ms, last_unix_ms: first_unix_ms + span_ms }
    }
}

impl Run {
    pub fn end(&self) -> Offset {
        self.first + Offset::from(self.count)
    }

    pub fn offsets(&self) -> Range<Offset> {
        self.first..self.end()
    }

    /// The ordinal of one of its messages.
    pub fn ordinal_of(&self, offset: Offset) -> u32 {
        self.ordinal + (offset - self.first) as u32
    }

    /// The ordinal of its time table, if it has one.
    pub fn time_table(&self) -> Option<u32> {
        (self.first_unix_ms != self.last_unix_ms).then_some(self.ordinal + self.count)
    }

    /// Its messages, and its time table.
    pub fn bodies(&self) -> BodyRange {
        let end = self.time_table().map_or(self.ordinal + self.count, |table| table + 1);
        BodyRange { entry: self.entry, ordinals: self.ordinal..end }
    }

    /// When each message arrived. `table` is the body that [`Self::time_table`] names. Without it, all get the last time.
    pub fn times(&self, table: Option<&[u8]>) -> impl Iterator<Item = u64> {
        let rows = table.and_then(|mut table| Table::<2>::read(&mut table)).into_iter().flat_map(Table::rows);
        let times = rows.flat_map(|[count, unix_ms]| iter::repeat_n(unix_ms, count as usize));
        times.chain(iter::repeat(self.last_unix_ms)).take(self.count as usize)
    }

    pub(crate) fn is_small(&self) -> bool {
        self.count < SMALL_RUN_MESSAGES && self.bytes < SMALL_RUN_BYTES
    }
}

/// The time table of the run that replaces these, none of which has one. A row is a number of messages and their time.
pub(crate) fn time_table_of(runs: &[Run]) -> Vec<u8> {
    let alike = runs.chunk_by(|one, next| one.first_unix_ms == next.first_unix_ms);
    let row = |runs: &[Run]| [runs.iter().map(|run| u64::from(run.count)).sum(), runs[0].first_unix_ms];
    let mut table = Vec::new();
    write_table(&Vec::from_iter(alike.map(row)), &mut table);
    table
}

/// Tells a time table from a message, for a repair that has lost the index. A table begins with its number of rows, and
/// a message with the zero of a described value.
pub fn is_time_table(body: &[u8]) -> bool {
    body.first().is_some_and(|&first| first != 0)
}
