//! What one link has been sent of a stream, and what it has acknowledged.

use std::ops::Range;

use moorline_model::Offset;
use rangemap::RangeSet;

/// It lives on the link's connection. Only [`Progress::position`] is ever stored.
#[derive(Debug)]
pub struct Progress {
    /// No offset from here on has been sent or passed over.
    frontier: Offset,
    unacknowledged: RangeSet<Offset>,
    /// Given back, and to be sent again before anything new.
    returned: RangeSet<Offset>,
}

impl Progress {
    pub fn new(position: Offset) -> Self {
        Self { frontier: position, unacknowledged: RangeSet::new(), returned: RangeSet::new() }
    }

    /// The offsets to look at next, and whether they have been sent before.
    pub fn due(&self) -> (Range<Offset>, bool) {
        self.returned.first().map_or((self.frontier..Offset::MAX, false), |returned| (returned.clone(), true))
    }

    /// Nothing before `offset` is due any more: it was sent, or a filter left it out.
    #[inline]
    pub fn pass(&mut self, offset: Offset) {
        self.frontier = self.frontier.max(offset);
        if !self.returned.is_empty() && offset > 0 {
            self.returned.remove(0..offset);
        }
    }

    /// These were sent, and hold the position back until their outcome comes.
    pub fn await_outcome(&mut self, offsets: Range<Offset>) {
        self.unacknowledged.insert(offsets);
    }

    pub fn acknowledge(&mut self, offsets: Range<Offset>) {
        self.unacknowledged.remove(offsets);
    }

    /// Makes those due again that awaited an outcome. Returns whether there were any.
    pub fn give_back(&mut self, offsets: Range<Offset>) -> bool {
        let within = |part: &Range<Offset>| part.start.max(offsets.start)..part.end.min(offsets.end);
        let parts = Vec::from_iter(self.unacknowledged.overlapping(&offsets).map(within));
        self.unacknowledged.remove(offsets);
        self.returned.extend(parts.iter().cloned());
        !parts.is_empty()
    }

    /// Where a later link has to start, so that it misses nothing.
    pub fn position(&self) -> Offset {
        let earlier = [self.unacknowledged.first(), self.returned.first()].into_iter().flatten();
        earlier.map(|offsets| offsets.start).fold(self.frontier, Offset::min)
    }
}
