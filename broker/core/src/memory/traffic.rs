//! Counts the messages on their way in and out by namespace, so that one namespace's stalled clients stop no other's.
//!
//! A namespace is *light* while its traffic is within the reserve. Light namespaces share the reserve by
//! [`fits_share`], on top of the budget, and their messages do not wait while they fit.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use moorline_model::fits_share;

use super::pool::{Pool, Portion};

pub(super) struct Traffic {
    pub pool: Arc<Pool>,
    reserve_bytes: usize,
    /// What the light namespaces hold.
    light_bytes: AtomicUsize,
}

impl Traffic {
    pub fn new(budget_bytes: usize) -> Self {
        Self { pool: Pool::new(budget_bytes), reserve_bytes: budget_bytes / 4, light_bytes: AtomicUsize::new(0) }
    }

    /// Records what a connection holds now.
    #[inline]
    pub fn set(&self, portion: &Portion, bytes: usize) {
        if let Some((before, after)) = portion.set(bytes) {
            let if_light = |bytes| if bytes <= self.reserve_bytes { bytes } else { 0 };
            self.light_bytes.fetch_add(if_light(after).wrapping_sub(if_light(before)), Relaxed);
        }
    }

    pub fn is_light(&self, portion: &Portion) -> bool {
        portion.namespace_used() <= self.reserve_bytes
    }

    /// Whether the portion's namespace could take this much more from the reserve.
    pub fn fits_reserve(&self, portion: &Portion, bytes: usize) -> bool {
        let (own, total) = (portion.namespace_used() + bytes, self.reserve_used() + bytes);
        self.is_light(portion) && fits_share(own as u64, total as u64, self.reserve_bytes as u64)
    }

    #[inline]
    pub fn reserve_used(&self) -> usize {
        self.light_bytes.load(Relaxed).min(self.reserve_bytes)
    }
}
