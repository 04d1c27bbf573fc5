//! How a snapshot stores a backlog.
//!
//! Version 1 lists each queue's runs, and its priorities apart from those. Version 2 leaves both empty. The group's
//! [`PageTable`] then has each distinct page once, and each backlog has a list of places that names its pages there.

use std::sync::Arc;
use std::{fmt, iter};

use bytes::Bytes;
use moorline_model::{ClusterVersion, EntryIndex};
use rustc_hash::FxHashMap;
use serde::de::{SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use super::page::{Page, SharedPages};
use super::priorities::Priorities;
use super::run::{Arrival, Attributes, Run};
use super::{Backlog, PagePlace};
use crate::amount::Amount;
use crate::command::{DeliveryOptions, Seq};
use crate::packed::{Reader, Writer, read_rows, write_rows};
use crate::ranges::{ALL, overlap, split};
use crate::seq_set::StoredSet;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct StoredBacklog {
    #[serde(deserialize_with = "packed_runs")]
    runs: Bytes,
    /// How many of the runs have a count of 0.
    spent_runs: usize,
    present: StoredSet,
    next: Seq,
    messages: u64,
    bytes: u64,
}

/// A run in version 1: its first message, count, size, sizes if they differ, entry, ordinal, origin and time.
type RunTuple = (Seq, u32, u32, Option<Vec<u32>>, u64, u32, u32, u64);

impl StoredBacklog {
    pub fn new(backlog: &Backlog, version: ClusterVersion) -> Self {
        let mut runs = Writer::new();
        for (all, run) in backlog.runs(ALL).take_while(|_| version.is_first()) {
            if backlog.present.overlaps(&all) {
                let (sizes, Arrival { entry, ordinal, origin, unix_ms }) =
                    (Vec::from_iter(run.sizes(all)), run.arrival);
                let (count, size) = (sizes.len() as u32, sizes[0]);
                let sizes = sizes.iter().any(|&other| other != size).then_some(sizes);
                write_run(&mut runs, (run.first, count, size, sizes, entry.0, ordinal, origin, unix_ms));
            }
        }
        let (present, Amount { messages, bytes }) = (StoredSet::new(&backlog.present, version), backlog.amount());
        Self { runs: runs.finish(), spent_runs: 0, present, next: backlog.next, messages, bytes }
    }

    /// Every priority but the default, as packed ranges.
    pub fn priorities(backlog: &Backlog, version: ClusterVersion) -> Bytes {
        let is_listed =
            version.is_first() && backlog.priorities_in(&ALL) != Priorities::of(DeliveryOptions::DEFAULT_PRIORITY);
        let present = backlog.present.iter().take_while(|_| is_listed);
        let mut parts = present.flat_map(|all| split(all, |part| backlog.narrow_by_priority(part))).peekable();
        write_rows(iter::from_fn(|| {
            let (mut part, priority) =
                parts.find(|(_, priority)| *priority != Some(DeliveryOptions::DEFAULT_PRIORITY))?;
            while let Some((next, _)) = parts.next_if(|(next, other)| (next.start, *other) == (part.end, priority)) {
                part.end = next.end;
            }
            Some([part.start, part.end, priority?.into()])
        }))
    }

    /// Whether the backlog has never had a message.
    pub fn is_unused(&self) -> bool {
        self.next == 0
    }

    /// `None` if it is malformed.
    pub fn load(self, priorities: &[u8]) -> Option<Backlog> {
        let mut backlog =
            Backlog { present: self.present.set, next: self.next, bytes: self.bytes, ..Backlog::default() };
        let (mut runs, mut ranges) = (Reader::new(&self.runs), read_rows(priorities).peekable());
        while !runs.is_done() {
            let [first, form, size, entry, ordinal, origin, unix_ms] = runs.row()?;
            let messages = first..first + (form >> 1);
            let size_of_next = |_| if form & 1 == 1 { runs.number() } else { Some(size) }.map(|size| size as u32);
            let sizes: Vec<_> = messages.clone().map(size_of_next).collect::<Option<_>>()?;
            if sizes.is_empty() {
                continue;
            }
            let mut priorities = vec![DeliveryOptions::DEFAULT_PRIORITY; sizes.len()];
            while let Some(&row) = ranges.peek() {
                let [start, end, priority] = row?;
                overlap(&(start..end), &messages).for_each(|seq| priorities[(seq - first) as usize] = priority as u8);
                if end > messages.end {
                    break;
                }
                ranges.next();
            }
            let arrival = Arrival { entry: EntryIndex(entry), ordinal: ordinal as u32, origin: origin as u32, unix_ms };
            let run = Run { first, arrival, attributes: Attributes::new(&sizes, &priorities) };
            backlog.append(run, &mut SharedPages::default());
        }
        Some(backlog)
    }
}

fn write_run(writer: &mut Writer<7>, (first, count, size, sizes, entry, ordinal, origin, unix_ms): RunTuple) {
    let form = u64::from(count) << 1 | u64::from(sizes.is_some());
    writer.row([first, form, size.into(), entry, ordinal.into(), origin.into(), unix_ms]);
    sizes.into_iter().flatten().for_each(|size| writer.number(size.into()));
}

/// The first folders have a list of tuples in place of packed rows.
fn packed_runs<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Bytes, D::Error> {
    struct EitherForm;

    impl<'de> Visitor<'de> for EitherForm {
        type Value = Bytes;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("a queue's runs")
        }

        fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Bytes, E> {
            Ok(Bytes::copy_from_slice(bytes))
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut tuples: A) -> Result<Bytes, A::Error> {
            let mut writer = Writer::new();
            while let Some(run) = tuples.next_element()? {
                write_run(&mut writer, run);
            }
            Ok(writer.finish())
        }
    }

    deserializer.deserialize_any(EitherForm)
}

/// Numbers the distinct pages of a group.
#[derive(Default)]
pub(crate) struct PageTable {
    pub pages: Vec<Arc<Page>>,
    by_content: FxHashMap<Arc<Page>, u64>,
    /// Spares reading a shared page once for each queue. It has only pages that `pages` keeps alive.
    by_address: FxHashMap<*const Page, u64>,
}

impl PageTable {
    /// Adds the backlog's pages, and its tail as one more. Returns their places.
    pub fn add(&mut self, backlog: &Backlog) -> Bytes {
        let mut tail = Backlog { tail: backlog.tail.clone(), present: backlog.present.clone(), ..Backlog::default() };
        tail.pack_tail();
        write_rows(
            backlog.pages.iter().chain(&tail.pages).map(|PagePlace { first, page, present }| {
                [*first, self.number_of(page), present.messages, present.bytes]
            }),
        )
    }

    /// Gives a backlog that was loaded without runs its pages. `None` if `places` is malformed.
    pub fn attach(pages: &[Arc<Page>], places: &[u8], backlog: &mut Backlog) -> Option<()> {
        let place = |[first, number, messages, bytes]: [u64; 4]| {
            Some(PagePlace { first, page: pages.get(number as usize)?.clone(), present: Amount { messages, bytes } })
        };
        backlog.pages = read_rows(places).map(|row| row.and_then(place)).collect::<Option<_>>()?;
        backlog.pages.shrink_to_fit();
        Some(())
    }

    fn number_of(&mut self, page: &Arc<Page>) -> u64 {
        if let Some(&number) = self.by_address.get(&Arc::as_ptr(page)) {
            return number;
        }
        *self.by_content.entry(page.clone()).or_insert_with(|| {
            self.by_address.insert(Arc::as_ptr(page), self.pages.len() as u64);
            self.pages.push(page.clone());
            self.pages.len() as u64 - 1
        })
    }
}
