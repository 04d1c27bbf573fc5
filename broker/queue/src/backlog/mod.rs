//! Which messages a queue has, and where their bodies are.
//!
//! What never changes about a message is in its *run*. The newest runs are the *tail*, and older ones are packed into
//! *pages*. Removing a message only takes it out of a set, so pages stay as they are, and can be shared: between the
//! subscribers of a topic, and with a snapshot that is being written.

mod bodies;
mod page;
mod priorities;
mod run;
mod stored;
mod usage;

use std::collections::VecDeque;
use std::mem;
use std::ops::Range;
use std::sync::Arc;

pub(crate) use self::bodies::live_bodies;
use self::page::{CHUNK_RUNS, PAGE_BYTES, starts_page};
pub(crate) use self::page::{Page, SharedPages};
use self::priorities::Priorities;
pub(crate) use self::run::{Arrival, Attributes};
use self::run::{Run, RunView};
pub(crate) use self::stored::{PageTable, StoredBacklog};
pub(crate) use self::usage::Meter;
pub use self::usage::Usage;
use crate::amount::Amount;
use crate::command::Seq;
use crate::ranges::{ALL, length, overlap};
use crate::seq_set::SeqSet;

/// A page is packed again, without the messages that are gone, once it takes this much for each that is left.
const SPARSE_PAGE_BYTES_PER_MESSAGE: u64 = 32;

#[derive(Clone, Debug, Default)]
pub(crate) struct Backlog {
    /// Both are in order of sequence number, and each page and run has a message that is present.
    pages: VecDeque<PagePlace>,
    tail: VecDeque<Run>,
    /// The last page takes further chunks.
    has_open_page: bool,
    present: SeqSet,
    next: Seq,
    bytes: u64,
}

/// A page, as one queue has it.
#[derive(Clone, Debug)]
struct PagePlace {
    first: Seq,
    page: Arc<Page>,
    present: Amount,
}

impl PagePlace {
    fn messages(&self) -> Range<Seq> {
        self.first..self.first + self.page.span
    }
}

impl Backlog {
    pub fn present(&self) -> &SeqSet {
        &self.present
    }

    pub fn next(&self) -> Seq {
        self.next
    }

    /// From its first message to its last.
    pub fn span(&self) -> Range<Seq> {
        self.present.first().map_or(self.next, |first| first.start)..self.next
    }

    pub fn messages(&self) -> u64 {
        self.present.count()
    }

    pub fn amount(&self) -> Amount {
        Amount { messages: self.messages(), bytes: self.bytes }
    }

    pub fn oldest_unix_ms(&self) -> Option<u64> {
        self.locate(self.present.first()?).next().map(|(_, arrival)| arrival.unix_ms)
    }

    pub fn push(&mut self, arrival: Arrival, attributes: Attributes, shared: &mut SharedPages) -> Range<Seq> {
        let run = Run { first: self.next, arrival, attributes };
        let messages = run.messages();
        self.next = messages.end;
        self.bytes += run.view().bytes(messages.clone());
        self.present.insert(messages.clone());
        self.append(run, shared);
        messages
    }

    /// Removes the messages in `span`, and returns how many there were. A whole page costs no more than one message.
    pub fn remove(&mut self, span: Range<Seq>) -> u64 {
        let (pages, runs) = (self.pages_in(&span), self.tail_in(&span));
        for index in pages.clone() {
            let (whole, present) = (self.pages[index].messages(), self.pages[index].present);
            let part = overlap(&whole, &span);
            let gone = if part == whole { present } else { self.amount_in(part) };
            self.pages[index].present = present.minus(gone);
            self.bytes -= gone.bytes;
        }
        for run in self.tail.range(runs.clone()) {
            let gone = self.present.within(overlap(&run.messages(), &span));
            self.bytes -= gone.map(|part| run.view().bytes(part)).sum::<u64>();
        }
        let before = self.messages();
        self.present.remove(span);

        self.tail.drain(inner(runs, |index| self.present.overlaps(&self.tail[index].messages())));
        if self.tail.is_empty() {
            self.tail = VecDeque::new();
        }
        if !pages.is_empty() {
            self.drop_emptied(pages);
        }
        before - self.messages()
    }

    /// Splits messages that are all present by where their bodies are.
    pub fn locate(&self, messages: Range<Seq>) -> impl Iterator<Item = (Range<Seq>, Arrival)> {
        self.runs(messages).map(|(part, run)| (part.clone(), run.arrival_of(part.start)))
    }

    /// The sizes of messages that are all present.
    pub fn sizes(&self, messages: Range<Seq>) -> impl Iterator<Item = u32> {
        self.runs(messages).flat_map(|(part, run)| run.sizes(part))
    }

    /// The messages that are present in `span`, and their size.
    pub fn amount_in(&self, span: Range<Seq>) -> Amount {
        let parts = self.present.within(span).flat_map(|part| self.runs(part));
        parts
            .map(|(part, run)| Amount { messages: length(&part), bytes: run.bytes(part) })
            .fold(Amount::default(), Amount::plus)
    }

    /// Shortens messages that are all present until they have one priority and one run, and returns that priority.
    pub fn narrow_by_priority(&self, messages: &mut Range<Seq>) -> Option<u8> {
        let (part, run) = self.runs(messages.clone()).next()?;
        let priority = run.priority_of_each(part.clone()).next()?;
        *messages = run.first_with(priority, part)?;
        Some(priority)
    }

    /// At least the priorities of the messages in `span`.
    pub fn priorities_in(&self, span: &Range<Seq>) -> Priorities {
        let paged = self.pages.range(self.pages_in(span)).map(|place| place.page.priorities);
        paged
            .chain(self.tail.range(self.tail_in(span)).map(|run| run.view().priorities()))
            .fold(Priorities::default(), |all, some| all | some)
    }

    /// The first consecutive messages in `span` that have this priority. Some may be gone.
    pub fn first_with(&self, priority: u8, span: Range<Seq>) -> Option<Range<Seq>> {
        let mut runs = self.runs(span);
        let mut found = runs.find_map(|(part, run)| run.first_with(priority, part))?;
        while let Some(next) = runs.next().and_then(|(part, run)| run.first_with(priority, part))
            && next.start == found.end
        {
            found.end = next.end;
        }
        Some(found)
    }

    /// As many of `messages`, which are all present, as stay within `room`, and at least one.
    pub fn fitting(&self, messages: Range<Seq>, room: Amount) -> Range<Seq> {
        let mut sum = Amount::default();
        let fitting = self.sizes(messages.clone()).take_while(|&size| {
            sum = sum.plus(Amount::of_one(size));
            !sum.exceeds(room)
        });
        messages.start..messages.start + fitting.count().max(1) as u64
    }

    /// The fewest leading `messages`, which are all present, that must be removed to bring the backlog within `most`.
    pub fn excess(&self, messages: Range<Seq>, most: Amount) -> Range<Seq> {
        self.excess_from(self.amount(), messages, most)
    }

    /// As [`Self::excess`], for a part of the backlog whose amount is `left`.
    pub fn excess_from(&self, mut left: Amount, messages: Range<Seq>, most: Amount) -> Range<Seq> {
        let excess = self.sizes(messages.clone()).take_while(|&size| {
            let over = left.exceeds(most);
            left = left.minus(Amount::of_one(size));
            over
        });
        messages.start..messages.start + excess.count() as u64
    }

    /// The runs that reach into `span`, each with the part of it that does.
    fn runs(&self, span: Range<Seq>) -> impl Iterator<Item = (Range<Seq>, RunView<'_>)> {
        let Range { start, end } = span;
        let paged = self.pages.range(self.pages_in(&span)).flat_map(move |place| place.page.runs(place.first, start));
        let runs = paged.chain(self.tail.range(self.tail_in(&span)).map(Run::view));
        runs.take_while(move |run| run.first < end).map(move |run| (overlap(&run.messages(), &span), run))
    }

    fn pages_in(&self, span: &Range<Seq>) -> Range<usize> {
        let end = self.pages.partition_point(|place| place.first < span.end);
        self.pages.partition_point(|place| place.messages().end <= span.start).min(end)..end
    }

    fn tail_in(&self, span: &Range<Seq>) -> Range<usize> {
        let end = self.tail.partition_point(|run| run.first < span.end);
        self.tail.partition_point(|run| run.messages().end <= span.start).min(end)..end
    }

    fn append(&mut self, run: Run, shared: &mut SharedPages) {
        let starts_page = starts_page(run.view());
        if starts_page || self.tail.len() == CHUNK_RUNS {
            self.pack_tail();
            let is_complete =
                |place: &&mut PagePlace| self.has_open_page && (starts_page || place.page.len() >= PAGE_BYTES);
            if let Some(place) = self.pages.back_mut().filter(is_complete) {
                shared.share(&mut place.page);
                self.has_open_page = false;
            }
        }
        self.tail.push_back(run);
    }

    fn pack_tail(&mut self) {
        let Some((oldest, newest)) = self.tail.front().zip(self.tail.back()) else { return };
        let (first, present) = (oldest.first, self.amount_in(oldest.first..newest.messages().end));
        if !mem::replace(&mut self.has_open_page, true) {
            self.pages.push_back(PagePlace { first, page: Arc::default(), present: Amount::default() });
        }
        let place = self.pages.back_mut().expect("a page is open");
        place.present = place.present.plus(present);
        Arc::make_mut(&mut place.page).push_chunk(place.first, &Vec::from_iter(self.tail.iter().map(Run::view)));
        self.tail.clear();
    }

    fn drop_emptied(&mut self, touched: Range<usize>) {
        let emptied = inner(touched.clone(), |index| self.pages[index].present.messages > 0);
        self.has_open_page &= emptied.is_empty() || emptied.end < self.pages.len();
        self.pages.drain(emptied.clone());
        if self.pages.capacity() > 4 * self.pages.len() {
            self.pages.shrink_to(2 * self.pages.len());
        }
        (touched.start..touched.end - emptied.len()).rev().for_each(|index| self.repack_if_sparse(index));
    }

    /// The first page is spared, since it usually drains soon. So is a shared one, which costs each queue little.
    fn repack_if_sparse(&mut self, index: usize) {
        let PagePlace { page, present, .. } = &self.pages[index];
        let is_sparse = present.messages <= page.messages / 2
            && page.footprint_bytes() > present.messages * SPARSE_PAGE_BYTES_PER_MESSAGE;
        let is_open = self.has_open_page && index + 1 == self.pages.len();
        if !is_sparse || index == 0 || is_open || Arc::strong_count(page) > 1 {
            return;
        }
        let joins = self.pages[index - 1].present.messages + present.messages <= CHUNK_RUNS as u64;
        let from = index - usize::from(joins);
        let span = self.pages[from].first..self.pages[index].messages().end;
        let parts = self.present.within(span.clone()).flat_map(|part| self.runs(part));
        let remainder = |(part, run): (Range<Seq>, RunView)| Run {
            first: part.start,
            arrival: run.arrival_of(part.start),
            attributes: run.attributes_of(part),
        };
        let runs: Vec<_> = parts.map(remainder).collect();
        let (first, mut page) = (runs[0].first, Arc::<Page>::default());
        for chunk in runs.chunks(CHUNK_RUNS) {
            Arc::make_mut(&mut page).push_chunk(first, &Vec::from_iter(chunk.iter().map(Run::view)));
        }
        SharedPages::default().share(&mut page);
        self.pages[index] = PagePlace { first, page, present: self.amount_in(span) };
        self.pages.drain(from..index);
    }
}

/// The indexes that a removal has emptied. It took a span, so only the first and the last can have anything left.
fn inner(mut touched: Range<usize>, has_any_left: impl Fn(usize) -> bool) -> Range<usize> {
    touched.start += usize::from(!touched.is_empty() && has_any_left(touched.start));
    touched.end -= usize::from(!touched.is_empty() && has_any_left(touched.end - 1));
    touched
}

/// How the runs are packed makes no difference.
impl PartialEq for Backlog {
    fn eq(&self, other: &Self) -> bool {
        fn contents(of: &Backlog) -> impl Iterator<Item = (Range<Seq>, Arrival, Vec<(u32, u8)>)> {
            of.present.within(ALL).flat_map(|part| of.runs(part)).map(|(part, run)| {
                let each = run.sizes(part.clone()).zip(run.priority_of_each(part.clone())).collect();
                (part.clone(), run.arrival_of(part.start), each)
            })
        }
        (self.next, self.amount()) == (other.next, other.amount()) && contents(self).eq(contents(other))
    }
}
