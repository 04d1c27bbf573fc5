//! What the leader knows of one consumer.

use std::ops::Range;

use rangemap::RangeSet;

use crate::backlog::within;
use crate::limits::SCAN_MESSAGES;
use crate::{Reading, Seq};

#[derive(Debug)]
pub(super) struct Consumer {
    pub reading: Reading,
    pub limit: u64,
    pub dealt: u64,
    pub drain: Option<u64>,
    pub held: RangeSet<Seq>,
    /// Whether it is in its queue's line of consumers with credit.
    pub in_line: bool,
    /// For a filter or a browser: messages that it would take, if they are still waiting.
    wanted: RangeSet<Seq>,
    /// For a filter: messages that it has yet to look at. Each leaves once, so no arrival rescans the backlog.
    unscanned: RangeSet<Seq>,
    scanning: bool,
}

impl Consumer {
    /// A consumer of a queue whose next message will be `next`.
    pub fn new(reading: Reading, next: Seq) -> Self {
        let mut consumer = Self {
            reading,
            limit: 0,
            dealt: 0,
            drain: None,
            held: RangeSet::new(),
            in_line: false,
            wanted: RangeSet::new(),
            unscanned: RangeSet::new(),
            scanning: false,
        };
        if next > 0 {
            consumer.notice(0..next);
        }
        consumer
    }

    pub fn credit(&self) -> u64 {
        self.limit.saturating_sub(self.dealt)
    }

    /// Whether it keeps its own view of the queue, and has to be told of every message that starts waiting.
    pub fn has_view(&self) -> bool {
        self.reading.filtered || self.reading.browse
    }

    pub fn is_scanning(&self) -> bool {
        self.scanning
    }

    pub fn notice(&mut self, messages: Range<Seq>) {
        if self.reading.filtered {
            self.unscanned.insert(messages);
        } else if self.reading.browse {
            self.wanted.insert(messages);
        }
    }

    /// The next stretch of `waiting` that it should be dealt, at most `most` long.
    pub fn choose(&mut self, waiting: &RangeSet<Seq>, most: u64) -> Option<Range<Seq>> {
        if !self.has_view() {
            return waiting.first().map(|first| at_most(first, most));
        }
        if self.scanning {
            return None;
        }
        // A returned message is looked at again before anything behind it is dealt.
        let before = first_waiting(&mut self.unscanned, waiting).map_or(Seq::MAX, |unscanned| unscanned.start);
        let wanted = first_waiting(&mut self.wanted, waiting).filter(|wanted| wanted.start < before)?;
        let chosen = at_most(&(wanted.start..wanted.end.min(before)), most);
        self.wanted.remove(chosen.clone());
        Some(chosen)
    }

    /// The messages that it should look at next, if any.
    pub fn start_scan(&mut self, waiting: &RangeSet<Seq>) -> Vec<Range<Seq>> {
        let (mut candidates, mut room) = (Vec::new(), if self.scanning { 0 } else { SCAN_MESSAGES });
        while room > 0
            && let Some(unscanned) = first_waiting(&mut self.unscanned, waiting)
        {
            let part = at_most(&unscanned, room);
            room -= part.end - part.start;
            self.unscanned.remove(part.clone());
            self.wanted.remove(part.clone());
            candidates.push(part);
        }
        self.scanning |= !candidates.is_empty();
        candidates
    }

    pub fn finish_scan(&mut self, wanted: Vec<Range<Seq>>) {
        self.wanted.extend(wanted.into_iter().filter(|messages| !messages.is_empty()));
        self.scanning = false;
    }
}

/// The first stretch of `view` that is waiting. What comes before it is gone, and is forgotten.
fn first_waiting(view: &mut RangeSet<Seq>, waiting: &RangeSet<Seq>) -> Option<Range<Seq>> {
    let found = view.iter().find_map(|messages| within(waiting, messages).next());
    match &found {
        Some(messages) if messages.start > 0 => view.remove(0..messages.start),
        Some(_) => {}
        None => view.clear(),
    }
    found
}

fn at_most(messages: &Range<Seq>, most: u64) -> Range<Seq> {
    messages.start..messages.end.min(messages.start.saturating_add(most))
}
