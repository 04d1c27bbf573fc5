use std::mem;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use moorline_model::{Bodies, BodyRange, EntryIndex, GroupId};

use super::codec::{Decoder, Encode};
use super::live_set::{read_triples, write_triples};
use super::summary::Section;
use super::{LiveSet, LiveSetBuilder, Place, SegmentId};
use crate::Entry;

// The kind is also the record's version: a changed layout takes a new number.
const ENTRY: u8 = 1;
const VOTE: u8 = 2;
const TRUNCATE: u8 = 3;
const PURGE: u8 = 4;
const SNAPSHOT: u8 = 5;
const CARRIED: u8 = 6;
const RELEASE: u8 = 7;
const SUMMARY: u8 = 8;
/// Since version 2.
const PACKED_SNAPSHOT: u8 = 9;
const ADOPT: u8 = 10;

/// An upper bound on the size of a record's header and fixed fields.
const FIELDS_BYTES: usize = 64;
const MAX_SMALL_NUMBER_BYTES: usize = 5;

#[derive(Debug, PartialEq, Eq)]
pub enum Record {
    Entry {
        group: GroupId,
        entry: Entry,
    },
    Vote {
        group: GroupId,
        vote: Bytes,
    },
    Truncate {
        group: GroupId,
        from: u64,
    },
    Purge {
        group: GroupId,
        through: EntryIndex,
        log_id: Bytes,
    },
    Snapshot {
        group: GroupId,
        lineage: u64,
        live: Arc<LiveSet>,
        is_packed: bool,
        data: Bytes,
        import: Option<ImportId>,
    },
    Carried {
        group: GroupId,
        carried: Carried,
    },
    Release {
        segment: SegmentId,
    },
    Summary {
        encoded: Bytes,
    },
    /// Makes a cold segment a part of the log, up to the end of this summary.
    Adopt {
        summary: Place,
        salt: u64,
        /// The records that are new since the segment's last summary. They are not stored here.
        added: Vec<Section>,
    },
}

/// Names an import under way, in the records that it adds. It is not stored.
pub type ImportId = u64;

/// Bodies that were copied forward: all the kept ones of a range of entries, without the entries. The record replaces
/// earlier holders of that range.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Carried {
    /// A random number that a group's successive snapshots share, until one is imported from another member. The record
    /// counts only while the group's snapshot has the same lineage. So bodies that arrive ahead of an imported snapshot
    /// take effect together with it, or never.
    pub lineage: u64,
    pub entries: Range<u64>,
    pub runs: Vec<Run>,
    pub import: Option<ImportId>,
}

/// Consecutive bodies of one entry. Never empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Run {
    pub entry: EntryIndex,
    pub first: u32,
    pub bodies: Bodies,
}

impl Carried {
    /// The run that holds a body, and the run's first ordinal.
    pub fn find(&self, index: EntryIndex, ordinal: u32) -> Option<(u32, &Bodies)> {
        let run = self.runs[..self.runs.partition_point(|run| (run.entry, run.first) <= (index, ordinal))].last()?;
        (run.entry == index && ordinal - run.first < run.bodies.len()).then_some((run.first, &run.bodies))
    }
}

impl Run {
    fn range(&self) -> BodyRange {
        BodyRange { entry: self.entry, ordinals: self.first..self.first + self.bodies.len() }
    }
}

impl Record {
    pub fn batches(&self) -> impl Iterator<Item = &Bodies> {
        let (batches, runs): (&[Bodies], &[Run]) = match self {
            Self::Entry { entry, .. } => (&entry.batches, &[]),
            Self::Carried { carried, .. } => (&[], &carried.runs),
            _ => (&[], &[]),
        };
        batches.iter().chain(runs.iter().map(|run| &run.bodies))
    }

    /// The batch that holds a body, and the batch's first ordinal.
    pub fn find(&self, index: EntryIndex, ordinal: u32) -> Option<(u32, &Bodies)> {
        match self {
            Self::Entry { entry, .. } if entry.index == index => entry.find(ordinal),
            Self::Carried { carried, .. } => carried.find(index, ordinal),
            _ => None,
        }
    }

    /// The batches that hold bodies of an entry, each with its first ordinal.
    pub fn batches_of(&self, index: EntryIndex) -> Vec<(u32, &Bodies)> {
        match self {
            Self::Entry { entry, .. } if entry.index == index => {
                entry.batches.iter().scan(0, |next, it| Some((mem::replace(next, *next + it.len()), it))).collect()
            }
            Self::Carried { carried, .. } => {
                let runs = carried.runs[carried.runs.partition_point(|run| run.entry < index)..].iter();
                runs.take_while(|run| run.entry == index).map(|run| (run.first, &run.bodies)).collect()
            }
            _ => Vec::new(),
        }
    }

    /// Roughly what the record takes, on disk or in memory.
    pub fn weight_bytes(&self) -> usize {
        let opaque = match self {
            Self::Entry { entry, .. } => entry.head.len(),
            Self::Vote { vote: bytes, .. } | Self::Purge { log_id: bytes, .. } => bytes.len(),
            Self::Summary { encoded } => encoded.len(),
            Self::Snapshot { live, data, .. } => live.packed().len() + data.len(),
            Self::Truncate { .. } | Self::Carried { .. } | Self::Release { .. } | Self::Adopt { .. } => 0,
        };
        let batch = |bodies: &Bodies| bodies.data().len() + (bodies.len() as usize + 1) * MAX_SMALL_NUMBER_BYTES;
        FIELDS_BYTES + opaque + self.batches().map(batch).sum::<usize>()
    }

    /// The large data that follows the fields, and can be written without a copy.
    pub(super) fn bulk(&self) -> impl Iterator<Item = &Bytes> {
        let opaque = match self {
            Self::Snapshot { data: bytes, .. } | Self::Summary { encoded: bytes } => Some(bytes),
            _ => None,
        };
        opaque.into_iter().chain(self.batches().map(Bodies::data))
    }

    pub(super) fn encode_fields(&self, out: &mut Vec<u8>) {
        let mut begin = |kind, number: u32| {
            out.push(kind);
            out.number(number);
        };
        match self {
            Self::Entry { group, entry } => {
                begin(ENTRY, group.0);
                out.number(entry.index.0);
                out.blob(&entry.head);
                out.count(entry.batches.len());
                entry.batches.iter().for_each(|bodies| out.number(bodies.len()));
            }
            Self::Vote { group, vote } => {
                begin(VOTE, group.0);
                out.blob(vote);
            }
            Self::Truncate { group, from } => {
                begin(TRUNCATE, group.0);
                out.number(*from);
            }
            Self::Purge { group, through, log_id } => {
                begin(PURGE, group.0);
                out.number(through.0);
                out.blob(log_id);
            }
            Self::Snapshot { group, lineage, live, is_packed, .. } => {
                begin(if *is_packed { PACKED_SNAPSHOT } else { SNAPSHOT }, group.0);
                out.fixed(*lineage);
                if *is_packed { out.blob(live.packed()) } else { out.blob(&write_triples(live.iter())) }
            }
            Self::Carried { group, carried } => {
                begin(CARRIED, group.0);
                out.fixed(carried.lineage);
                out.number(carried.entries.start);
                out.number(carried.entries.end);
                out.blob(&write_triples(carried.runs.iter().map(Run::range)));
            }
            Self::Release { segment } => begin(RELEASE, *segment),
            Self::Summary { .. } => out.push(SUMMARY),
            Self::Adopt { summary, salt, .. } => {
                out.push(ADOPT);
                out.place(*summary);
                out.fixed(*salt);
            }
        }
        self.batches().flat_map(Bodies::sizes).for_each(|size| out.number(size));
    }

    /// Heads, bodies and snapshot data share `payload`.
    pub fn decode(payload: &Bytes) -> Option<Self> {
        let mut input = Decoder(payload);
        let rest = |input: &mut Decoder| payload.slice_ref(std::mem::take(&mut input.0));
        let record = match input.byte()? {
            ENTRY => {
                let (group, index, head) = (input.group()?, input.number()?, input.blob()?);
                let counts: Vec<u32> = input.list(Decoder::small)?;
                let batches = decode_batches(payload, &mut input, &counts)?;
                let entry = Entry { index: EntryIndex(index), head: payload.slice_ref(head), batches };
                (index < u64::MAX).then_some(Self::Entry { group, entry })?
            }
            VOTE => Self::Vote { group: input.group()?, vote: input.owned_blob()? },
            TRUNCATE => Self::Truncate { group: input.group()?, from: input.number()? },
            PURGE => {
                Self::Purge { group: input.group()?, through: EntryIndex(input.number()?), log_id: input.owned_blob()? }
            }
            kind @ (SNAPSHOT | PACKED_SNAPSHOT) => {
                let (group, lineage, is_packed) = (input.group()?, input.fixed()?, kind == PACKED_SNAPSHOT);
                let live = Arc::new(decode_live(input.blob()?, is_packed)?);
                Self::Snapshot { group, lineage, live, is_packed, data: rest(&mut input), import: None }
            }
            CARRIED => Self::Carried { group: input.group()?, carried: decode_carried(payload, &mut input)? },
            RELEASE => Self::Release { segment: input.small()? },
            SUMMARY => Self::Summary { encoded: rest(&mut input) },
            ADOPT => {
                let summary = input.place().filter(|summary| summary.end() <= u32::MAX.into())?;
                Self::Adopt { summary, salt: input.fixed()?, added: Vec::new() }
            }
            _ => return None,
        };
        input.finish(record)
    }
}

fn decode_live(bytes: &[u8], is_packed: bool) -> Option<LiveSet> {
    if is_packed {
        return LiveSet::from_packed(bytes);
    }
    let mut live = LiveSetBuilder::default();
    read_triples(bytes).try_for_each(|range| live.push(&range?))?;
    Some(live.finish())
}

fn decode_carried(payload: &Bytes, input: &mut Decoder) -> Option<Carried> {
    let (lineage, entries) = (input.fixed()?, input.number()?..input.number()?);
    let ranges: Vec<_> = read_triples(input.blob()?).collect::<Option<_>>()?;
    let counts: Vec<u32> = ranges.iter().map(|range| range.ordinals.len() as u32).collect();
    let run = |(range, bodies): (BodyRange, Bodies)| Run { entry: range.entry, first: range.ordinals.start, bodies };
    let runs = ranges.into_iter().zip(decode_batches(payload, input, &counts)?).map(run).collect();
    (!entries.is_empty()).then_some(Carried { lineage, entries, runs, import: None })
}

/// The sizes of all bodies come first, and then their bytes.
fn decode_batches(payload: &Bytes, input: &mut Decoder, counts: &[u32]) -> Option<Vec<Bodies>> {
    let total = counts.iter().try_fold(0u32, |total, &count| total.checked_add(count))?;
    let sizes: Vec<u32> = (0..total).map(|_| input.small()).collect::<Option<_>>()?;
    let mut sizes = sizes.as_slice();
    let mut batches = Vec::with_capacity(counts.len());
    for &count in counts {
        let sizes = sizes.split_off(..count as usize)?;
        let length = sizes.iter().try_fold(0u32, |length, &size| length.checked_add(size))?;
        batches.push(Bodies::from_sizes(payload.slice_ref(input.take(length as usize)?), sizes.iter().copied())?);
    }
    Some(batches)
}
