//! The keys that travel beside a batch.
//!
//! ```text
//! rows    for each message that has the key:  positions skipped  length × 4 + mark  the key
//! ```

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use moorline_model::QueueId;
use moorline_model::packed::{read_number, write_number};
use serde::{Deserialize, Serialize};

use super::settings::KeySettings;
use crate::command::Route;
use crate::limits::{KEY_BYTES, KEY_OVERHEAD_BYTES};

/// What a key is for, and where in a message it is.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Source {
    Group { property: Option<Arc<str>> },
    Id { property: Option<Arc<str>>, or_message_id: bool },
    LastValue { property: Arc<str> },
}

/// One kind of key of a batch's messages.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeyColumn {
    pub(super) source: Source,
    /// The queues that asked for it, sorted.
    pub(super) queues: Vec<QueueId>,
    pub(super) rows: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mark {
    None = 0,
    /// The message's group sequence is -1.
    EndsGroup = 1,
    /// The key is left out, and the message is to be refused.
    TooLong = 2,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Row<'a> {
    pub position: u32,
    pub key: &'a [u8],
    pub mark: Mark,
}

#[derive(Default)]
pub(super) struct RowWriter {
    pub bytes: Vec<u8>,
    next_position: u32,
}

impl RowWriter {
    /// Rows come in order of position.
    pub fn push(&mut self, Row { position, key, mark }: Row) {
        write_number((position - self.next_position).into(), &mut self.bytes);
        write_number((key.len() as u64) << 2 | mark as u64, &mut self.bytes);
        self.bytes.extend_from_slice(key);
        self.next_position = position + 1;
    }
}

impl KeyColumn {
    /// Whether it is well formed, for a batch of this many messages.
    pub(crate) fn fits(&self, messages: u32) -> bool {
        self.queues.is_sorted() && self.read().all(|row| row.is_some_and(|row| row.position < messages))
    }

    /// What it takes in the log, and about what its keys take in each further queue that gets the same messages.
    pub(crate) fn fan_out_bytes(&self, routes: &[Route], messages: u32) -> usize {
        let own = routes.iter().filter(|route| self.queues.binary_search(&route.queue).is_ok());
        let copies = own.map(|route| route.positions().len()).sum::<usize>() / messages.max(1) as usize;
        let each_bytes = || self.rows.len() + self.read().count() * KEY_OVERHEAD_BYTES as usize;
        self.rows.len() + if copies > 1 { (copies - 1) * each_bytes() } else { 0 }
    }

    /// Yields `None` where it is malformed.
    fn read(&self) -> impl Iterator<Item = Option<Row<'_>>> {
        let (mut rest, mut next_position) = (&self.rows[..], 0u32);
        std::iter::from_fn(move || {
            (!rest.is_empty()).then(|| {
                let position = next_position.checked_add(read_number(&mut rest)?.try_into().ok()?)?;
                let length_and_mark = read_number(&mut rest).filter(|it| it >> 2 <= KEY_BYTES as u64 + 1)?;
                let mark = *[Mark::None, Mark::EndsGroup, Mark::TooLong].get(length_and_mark as usize & 3)?;
                next_position = position.checked_add(1)?;
                Some(Row { position, key: rest.split_off(..(length_and_mark >> 2) as usize)?, mark })
            })
        })
    }
}

/// A batch's columns, read once for all of its queues.
#[derive(Default)]
pub(crate) struct BatchKeys<'a> {
    columns: Vec<(&'a Source, Vec<Row<'a>>)>,
    /// Each queue with each of its columns, sorted.
    uses: Vec<(QueueId, usize)>,
}

impl<'a> BatchKeys<'a> {
    pub fn new(columns: &'a [KeyColumn]) -> Self {
        let mut keys = Self::default();
        for (index, column) in columns.iter().enumerate() {
            keys.columns.push((&column.source, column.read().map_while(|row| row).collect()));
            keys.uses.extend(column.queues.iter().map(|&queue| (queue, index)));
        }
        keys.uses.sort_unstable();
        keys
    }

    pub fn is_empty(&self) -> bool {
        self.columns.is_empty()
    }

    pub fn groups(&self, queue: QueueId, positions: &Range<u32>) -> &[Row<'a>] {
        self.rows(queue, positions, |source| matches!(source, Source::Group { .. }))
    }

    /// The sender may have read another property than the queue has now, and such ids must not be taken for its own.
    pub fn ids(&self, queue: QueueId, positions: &Range<u32>, settings: &KeySettings) -> &[Row<'a>] {
        self.rows(
            queue,
            positions,
            |it| matches!(it, Source::Id { property, .. } if property.is_none() || *property == settings.id_property),
        )
    }

    /// Likewise, the keys of another property must replace nothing.
    pub fn last_values(&self, queue: QueueId, positions: &Range<u32>, settings: &KeySettings) -> &[Row<'a>] {
        let wanted = settings.last_value_property.as_ref();
        self.rows(queue, positions, |it| matches!(it, Source::LastValue { property } if wanted == Some(property)))
    }

    fn rows(&self, queue: QueueId, positions: &Range<u32>, is_wanted: impl Fn(&Source) -> bool) -> &[Row<'a>] {
        let uses = self.uses[self.uses.partition_point(|&(other, _)| other < queue)..].iter();
        let mut own = uses.take_while(|&&(other, _)| other == queue).map(|&(_, index)| &self.columns[index]);
        let Some((_, rows)) = own.find(|(source, _)| is_wanted(source)) else { return &[] };
        let [start, end] = [positions.start, positions.end].map(|at| rows.partition_point(|row| row.position < at));
        &rows[start..end]
    }
}
