//! One kind of key of a queue's messages, by dictionary encoding: each message has only its key's number, bit-packed.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use moorline_model::packed::{Table, write_table};
use serde::{Deserialize, Serialize};

use super::Key;
use super::dictionary::{Dictionary, Entry, KeyNumber};
use crate::command::Seq;
use crate::limits::{RELEASED_AT_ONCE, REMOVAL_STEP_MESSAGES, REMOVED_RANGE_COST};
use crate::ranges::{ALL, at_most, length, overlap};
use crate::seq_set::SeqSet;

/// The messages in a block. It is part of the stored format.
const BLOCK: u64 = 256;
/// What a block takes, at three bytes for each message.
const BLOCK_BYTES: u64 = 3 * BLOCK + 128;

/// A message's key.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Keyed<'a> {
    pub key: &'a Key,
    /// Another key may get the number once no message has this one.
    pub number: KeyNumber,
    pub ends_group: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct MessageKeys {
    dictionary: Dictionary,
    /// By their first messages. Each has a key that is not released.
    blocks: BTreeMap<Seq, Block>,
    /// Messages that were removed in bulk, and whose keys the dictionary still counts.
    #[serde(with = "crate::seq_set::newest_form")]
    unreleased: SeqSet,
}

/// A message's cell is 0 if it has no key. Otherwise it is twice the number after its key's, plus 1 if it ends its group.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "StoredBlock", into = "StoredBlock")]
struct Block {
    cells: Cells,
    /// How many of its keys are not released.
    keys: u32,
}

type StoredBlock = (Bytes, u32);

#[derive(Clone, Debug)]
enum Cells {
    Open(Vec<[u64; 1]>),
    Packed(Bytes),
}

impl MessageKeys {
    pub fn is_empty(&self) -> bool {
        self.blocks.is_empty()
    }

    /// How many different keys there are.
    pub fn count(&self) -> u64 {
        self.dictionary.len()
    }

    pub fn footprint_bytes(&self) -> u64 {
        self.dictionary.footprint_bytes() + self.blocks.len() as u64 * BLOCK_BYTES + self.unreleased.footprint_bytes()
    }

    /// The key of a message that is present.
    #[inline]
    pub fn of(&self, seq: Seq) -> Option<Keyed<'_>> {
        self.keyed(self.blocks.get(&(seq - seq % BLOCK))?.cells.get(seq % BLOCK))
    }

    /// Those of `messages`, which are all present, that have a key.
    pub fn within(&self, messages: Range<Seq>) -> impl Iterator<Item = (Seq, Keyed<'_>)> {
        let blocks = self.blocks.range(messages.start - messages.start % BLOCK..messages.end);
        let cells = blocks.flat_map(move |(&start, block)| block.cells.within(start, &messages));
        cells.filter_map(|(seq, cell)| Some((seq, self.keyed(cell)?)))
    }

    pub fn find(&self, key: &[u8]) -> Option<&Entry> {
        self.dictionary.find(key)
    }

    /// Gives a key to a message that follows all others here. Returns the last one that came with it, which may be gone.
    pub fn push(&mut self, seq: Seq, key: &[u8], ends_group: bool) -> Option<Seq> {
        let start = seq - seq % BLOCK;
        if let Some(mut last) = self.blocks.last_entry().filter(|last| *last.key() < start) {
            last.get_mut().cells = Cells::Packed(last.get().cells.packed());
        }
        let block = self.blocks.entry(start).or_insert(Block { cells: Cells::Open(Vec::new()), keys: 0 });
        let (number, newest) = self.dictionary.add(key, seq);
        block.cells.push(seq % BLOCK, (u64::from(number) + 1) << 1 | u64::from(ends_group));
        block.keys += 1;
        newest
    }

    /// Call it before the messages in `span` leave `present`. The keys of a long span are released in later steps.
    #[inline]
    pub fn remove(&mut self, span: &Range<Seq>, present: &SeqSet) {
        if self.is_empty() {
        } else if length(span) <= RELEASED_AT_ONCE {
            present.within(span.clone()).for_each(|part| self.release(part));
        } else {
            let mut gone = present.clone();
            gone.remove(0..span.start);
            gone.remove(span.end..ALL.end);
            self.unreleased.add(&gone);
        }
    }

    pub fn has_unreleased(&self) -> bool {
        !self.unreleased.is_empty()
    }

    pub fn release_step(&mut self) {
        let mut step = REMOVAL_STEP_MESSAGES;
        while let Some(part) = self.unreleased.first().filter(|_| step > 0).map(|first| at_most(&first, step)) {
            step = step.saturating_sub(length(&part) + REMOVED_RANGE_COST);
            self.unreleased.remove(part.clone());
            self.release(part);
        }
    }

    #[inline]
    fn keyed(&self, cell: u64) -> Option<Keyed<'_>> {
        let number = number_in(cell)?;
        Some(Keyed { key: &self.dictionary.get(number)?.key, number, ends_group: cell & 1 == 1 })
    }

    fn release(&mut self, messages: Range<Seq>) {
        let is_emptied = |&start: &Seq, block: &mut Block| {
            for number in block.cells.within(start, &messages).filter_map(|(_, cell)| number_in(cell)) {
                self.dictionary.release(number);
                block.keys -= 1;
            }
            block.keys == 0
        };
        self.blocks.extract_if(messages.start - messages.start % BLOCK..messages.end, is_emptied).for_each(drop);
        if self.blocks.is_empty() {
            *self = Self::default();
        }
    }
}

fn number_in(cell: u64) -> Option<KeyNumber> {
    (cell >> 1).checked_sub(1).map(|number| number as KeyNumber)
}

impl Cells {
    #[inline]
    fn get(&self, row: u64) -> u64 {
        self.within(0, &(row..row + 1)).next().map_or(0, |(_, cell)| cell)
    }

    /// The cells of those of `messages` that are in this block, which begins at `start`.
    #[inline]
    fn within<'a>(&'a self, start: Seq, messages: &Range<Seq>) -> impl Iterator<Item = (Seq, u64)> + use<'a> {
        let (open, table) = match self {
            Self::Open(cells) => (&cells[..], None),
            Self::Packed(bytes) => (&[][..], Table::<1>::read(&mut &bytes[..])),
        };
        let rows = table.map_or(open.len(), |table| table.rows().len());
        let cell = move |row: usize| table.map_or_else(|| open[row][0], |table| table.cell(row, 0));
        overlap(&(start..start + rows as u64), messages).map(move |seq| (seq, cell((seq - start) as usize)))
    }

    fn push(&mut self, row: u64, cell: u64) {
        match self {
            Self::Open(cells) => {
                cells.resize(row as usize, [0]);
                cells.push([cell]);
            }
            Self::Packed(_) => {
                *self = Self::Open(self.unpacked().into_owned());
                self.push(row, cell);
            }
        }
    }

    fn unpacked(&self) -> Cow<'_, [[u64; 1]]> {
        match self {
            Self::Open(cells) => cells.into(),
            Self::Packed(bytes) => Table::read(&mut &bytes[..]).into_iter().flat_map(Table::rows).collect(),
        }
    }

    fn packed(&self) -> Bytes {
        if let Self::Packed(bytes) = self {
            return bytes.clone();
        }
        let mut bytes = Vec::new();
        write_table(&self.unpacked(), &mut bytes);
        Bytes::copy_from_slice(&bytes)
    }
}

impl PartialEq for Block {
    fn eq(&self, other: &Self) -> bool {
        (self.keys, self.cells.unpacked()) == (other.keys, other.cells.unpacked())
    }
}

impl From<StoredBlock> for Block {
    fn from((cells, keys): StoredBlock) -> Self {
        Self { cells: Cells::Packed(cells), keys }
    }
}

impl From<Block> for StoredBlock {
    fn from(block: Block) -> Self {
        (block.cells.packed(), block.keys)
    }
}
