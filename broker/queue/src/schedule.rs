//! A time for some of a queue's messages, to be found by message and by time.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use moorline_model::packed::{Table, write_table};
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::command::Seq;
use crate::packed::{MALFORMED, read_rows, write_rows};
use crate::ranges::{ALL, length, overlap};
use crate::seq_set::SeqSet;

/// A change unpacks one leaf and packs it again, so leaves are short.
const LEAF_ROWS: usize = 48;
/// What a leaf takes in the two trees.
const LEAF_OVERHEAD_BYTES: u64 = 128;

/// Neighbours with the same time share one row.
type Row = (Range<Seq>, u64);

#[derive(Clone, Debug, Default)]
pub(crate) struct Schedule {
    messages: SeqSet,
    leaves: Option<Box<Leaves>>,
}

#[derive(Clone, Debug, Default)]
struct Leaves {
    by_start: BTreeMap<Seq, Leaf>,
    /// The `earliest` of each leaf.
    by_time: BTreeSet<(u64, Seq)>,
    bytes: u64,
}

#[derive(Clone, Debug)]
struct Leaf {
    /// For each row: the gap before it, its length, and how much later than `earliest` its time is.
    table: Arc<[u8]>,
    /// The time and the start of the row that is due first.
    earliest: (u64, Seq),
    end: Seq,
}

impl Schedule {
    /// Those that have a time.
    pub fn messages(&self) -> &SeqSet {
        &self.messages
    }

    pub fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }

    pub fn footprint_bytes(&self) -> u64 {
        self.messages.footprint_bytes() + self.leaves.as_ref().map_or(0, |leaves| leaves.bytes)
    }

    /// The range whose time comes first.
    pub fn first(&self) -> Option<Row> {
        self.within(self.leaves.as_ref()?.by_time.first()?.1..ALL.end).next()
    }

    pub fn first_time(&self) -> Option<u64> {
        self.leaves.as_ref()?.by_time.first().map(|&(unix_ms, _)| unix_ms)
    }

    /// The messages whose time has come, in no order.
    pub fn due(&self, unix_ms: u64) -> impl Iterator<Item = Range<Seq>> {
        let leaves = self.leaves.iter().flat_map(move |leaves| {
            let earliest = leaves.by_time.range(..=(unix_ms, Seq::MAX));
            earliest.filter_map(|&(_, seq)| leaves.by_start.range(..=seq).next_back())
        });
        leaves.flat_map(|(&start, leaf)| leaf.rows(start)).filter(move |&(_, at)| at <= unix_ms).map(|(part, _)| part)
    }

    /// The parts of `messages` that have a time.
    pub fn within(&self, messages: Range<Seq>) -> impl Iterator<Item = Row> {
        let end = messages.end;
        let leaves = self.leaves.as_ref().filter(|_| !messages.is_empty()).map(|leaves| leaves.touching(&messages));
        let rows = leaves.into_iter().flatten().flat_map(|(&start, leaf)| leaf.rows(start));
        let parts = rows.take_while(move |(range, _)| range.start < end);
        parts.map(move |(range, unix_ms)| (overlap(&range, &messages), unix_ms)).filter(|(part, _)| !part.is_empty())
    }

    /// Gives a time to messages that have none.
    pub fn insert(&mut self, messages: Range<Seq>, unix_ms: u64) {
        self.messages.insert(messages.clone());
        let leaves = self.leaves.get_or_insert_default();
        let before = leaves.by_start.range(..messages.start).next_back().or(leaves.by_start.first_key_value());
        let mut rows = before.map(|(&start, _)| start).map(|start| leaves.take_rows(start)).unwrap_or_default();
        let place = rows.partition_point(|(range, _)| range.start < messages.start);
        match rows[..place].last_mut() {
            Some((range, time)) if (range.end, *time) == (messages.start, unix_ms) => range.end = messages.end,
            _ => rows.insert(place, (messages, unix_ms)),
        }
        // Arrivals come in order, and leave full leaves behind.
        let most = if rows.len() > LEAF_ROWS && place < LEAF_ROWS { LEAF_ROWS / 2 + 1 } else { LEAF_ROWS };
        rows.chunks(most).for_each(|rows| leaves.put(rows));
    }

    #[inline]
    pub fn remove(&mut self, messages: &Range<Seq>) {
        let Some(leaves) = self.leaves.as_mut().filter(|_| self.messages.overlaps(messages)) else { return };
        self.messages.remove(messages.clone());
        if self.messages.is_empty() {
            return self.leaves = None;
        }
        let touched: Vec<_> = leaves.touching(messages).map(|(&start, leaf)| start..leaf.end).collect();
        for span in touched {
            if overlap(&span, messages) == span {
                leaves.take(span.start);
                continue;
            }
            let remains = |(range, unix_ms): Row| {
                let parts = [overlap(&range, &(0..messages.start)), overlap(&range, &(messages.end..ALL.end))];
                parts.into_iter().filter(|part| !part.is_empty()).map(move |part| (part, unix_ms))
            };
            let rows: Vec<_> = leaves.take_rows(span.start).into_iter().flat_map(remains).collect();
            let most = if rows.len() > LEAF_ROWS { LEAF_ROWS / 2 + 1 } else { LEAF_ROWS };
            rows.chunks(most).for_each(|rows| leaves.put(rows));
        }
    }
}

impl Leaves {
    fn touching(&self, messages: &Range<Seq>) -> impl Iterator<Item = (&Seq, &Leaf)> + use<'_> {
        let before = self.by_start.range(..messages.start).next_back().filter(|(_, leaf)| leaf.end > messages.start);
        before.into_iter().chain(self.by_start.range(messages.clone()))
    }

    /// `rows` is not empty.
    fn put(&mut self, rows: &[Row]) {
        let earliest = rows.iter().map(|(range, unix_ms)| (*unix_ms, range.start)).min().unwrap_or_default();
        let (start, mut table) = (rows[0].0.start, Vec::new());
        let mut end = start;
        let cells = |(range, unix_ms): &Row| {
            let gap = range.start.wrapping_sub(end);
            end = range.end;
            [gap, length(range), unix_ms - earliest.0]
        };
        write_table(&rows.iter().map(cells).collect::<Vec<_>>(), &mut table);
        self.bytes += table.len() as u64 + LEAF_OVERHEAD_BYTES;
        self.by_time.insert(earliest);
        self.by_start.insert(start, Leaf { table: table.into(), earliest, end });
    }

    fn take(&mut self, start: Seq) -> Leaf {
        let leaf = self.by_start.remove(&start).expect("the caller has just found the leaf");
        self.by_time.remove(&leaf.earliest);
        self.bytes -= leaf.table.len() as u64 + LEAF_OVERHEAD_BYTES;
        leaf
    }

    fn take_rows(&mut self, start: Seq) -> Vec<Row> {
        self.take(start).rows(start).collect()
    }
}

impl Leaf {
    fn rows(&self, start: Seq) -> impl Iterator<Item = Row> {
        let (table, mut end) = (Table::read(&mut &self.table[..]).expect("a leaf holds a table"), start);
        table.rows().map(move |[gap, length, later_ms]| {
            let start = end.wrapping_add(gap);
            end = start + length;
            (start..end, self.earliest.0 + later_ms)
        })
    }
}

impl PartialEq for Schedule {
    fn eq(&self, other: &Self) -> bool {
        self.within(ALL).eq(other.within(ALL))
    }
}

impl Serialize for Schedule {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        write_rows(self.within(ALL).map(|(range, unix_ms)| [range.start, range.end, unix_ms])).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Schedule {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (bytes, mut schedule) = (Bytes::deserialize(deserializer)?, Self::default());
        let mut rows = read_rows(&bytes).map(|row| row.filter(|[start, end, _]| start < end)).peekable();
        while rows.peek().is_some() {
            let leaf = rows.by_ref().take(LEAF_ROWS).map(|row| row.map(|[start, end, unix_ms]| (start..end, unix_ms)));
            let leaf: Vec<_> = leaf.collect::<Option<_>>().ok_or_else(|| D::Error::custom(MALFORMED))?;
            schedule.messages.extend(leaf.iter().map(|(range, _)| range.clone()));
            schedule.leaves.get_or_insert_default().put(&leaf);
        }
        Ok(schedule)
    }
}
