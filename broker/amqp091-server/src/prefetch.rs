//! The prefetch that the consumers of one channel share, from `basic.qos` with `global`.
//!
//! They take turns at its room. For that each needs messages at hand, so its queue may set some aside for it even while
//! there is no room. They go back once the client has acknowledged nothing between two sweeps.

use std::mem;

use moorline_model::LinkId;

#[derive(Default)]
pub(crate) struct SharedPrefetch {
    /// 0 is none.
    pub limit: u16,
    used: u64,
    last_served: Option<LinkId>,
    /// The room has changed since the last sweep.
    is_recent: bool,
    is_stalled: bool,
    /// The consumers have yet to hear of a change.
    has_news: bool,
}

impl SharedPrefetch {
    #[inline]
    pub fn room(&self) -> u32 {
        if self.limit == 0 { u32::MAX } else { u64::from(self.limit).saturating_sub(self.used) as u32 }
    }

    /// What may be set aside for each consumer.
    #[inline]
    pub fn allowance(&self) -> u32 {
        if self.limit == 0 || self.is_stalled { self.room() } else { self.limit.into() }
    }

    /// Returns whether the consumers have to be told, as do the next two.
    #[inline]
    pub fn note_sent(&mut self, consumer: LinkId) -> bool {
        (self.used, self.last_served, self.is_recent) = (self.used + 1, Some(consumer), true);
        self.room() == 0 && !mem::replace(&mut self.has_news, true)
    }

    #[inline]
    pub fn note_acknowledged(&mut self, count: u64) -> bool {
        (self.used, self.is_recent, self.is_stalled) = (self.used - count, true, false);
        self.limit > 0 && !mem::replace(&mut self.has_news, true)
    }

    pub fn sweep(&mut self) -> bool {
        let stalls = self.needs_sweep() && !mem::take(&mut self.is_recent);
        self.is_stalled |= stalls;
        stalls
    }

    pub fn needs_sweep(&self) -> bool {
        self.room() == 0 && !self.is_stalled
    }

    /// The order in which to tell the consumers.
    pub fn turns(&mut self, mut consumers: Vec<LinkId>) -> Vec<LinkId> {
        self.has_news = false;
        let last = consumers.iter().position(|&link| Some(link) == self.last_served);
        consumers.rotate_left(last.map_or(0, |at| at + 1));
        consumers
    }
}
