//! What a group tells monitoring.

use moorline_model::QueueId;
use moorline_model::metrics::Latencies;
use moorline_queue::{Depth, Figures};

use super::Group;
use crate::limits::FIGURES_PER_LOCK;

impl Group {
    /// The next few queues, in order of id. There are none unless this pod leads, so no two pods report one queue.
    pub fn figures(&self, after: Option<QueueId>) -> Vec<Figures> {
        let mut figures = Vec::new();
        self.0.core.lock().direct(|leading, state| {
            figures.extend(leading.dispatcher.figures(state, after).take(FIGURES_PER_LOCK));
        });
        figures
    }

    /// From proposing an entry to applying it, while this pod led the group.
    pub fn commit_latencies(&self) -> Latencies {
        *self.0.commits.lock()
    }

    pub(super) fn depth_with_totals(&self, queue: QueueId) -> Option<Depth> {
        let mut core = self.0.core.lock();
        let known = core.leading().map(|it| (it.dispatcher.totals_of(queue), it.dispatcher.held_since_unix_ms(queue)));
        let (totals, held_since_unix_ms) = known.unwrap_or_default();
        Some(Depth { totals, held_since_unix_ms, ..core.state.depth(queue)? })
    }
}
