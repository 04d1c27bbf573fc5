//! Sums up what queues destroy by their own settings, so that one which does it all the time cannot flood the trail.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use moorline_metadata::QueueRecord;
use moorline_model::QueueId;
use moorline_model::audit::{Action, Actor, Outcome};
use moorline_node::Node;
use moorline_queue::Drops;
use parking_lot::Mutex;

use super::entry::AuditEntry;
use crate::limits::DROP_RECORD_PERIOD;

#[derive(Default)]
pub(crate) struct DropLog(Mutex<Sums<Arc<QueueRecord>>>);

impl DropLog {
    pub fn note(&self, node: &Node, queue: QueueId, drops: Drops, now: Instant) {
        let Some(record) = node.table.read().record(queue) else { return };
        self.0.lock().add(queue, record, drops, now);
    }

    /// Takes what the groups have counted, and records what is due by `due_by`.
    pub fn write(&self, node: &Node, now: Instant, due_by: Instant) {
        for (queue, drops) in node.cluster.groups().iter().flat_map(|group| group.take_drops()) {
            self.note(node, queue, drops, now);
        }
        let due = self.0.lock().take_due(due_by);
        for (queue, Drops { expired, discarded, dead_letters }) in due {
            let causes = [
                (expired, "expired"),
                (discarded, "were pushed out or failed, with no dead-letter target"),
                (dead_letters, "were dead letters that no queue took"),
            ];
            let detail: Vec<_> =
                causes.iter().filter(|it| it.0 > 0).map(|(count, how)| format!("{count} {how}")).collect();
            let entry = AuditEntry::new(node, Action::Drop, Actor::Policy.into());
            entry.about_queue(&queue);
            entry.affects(&queue);
            entry.count(expired + discarded + dead_letters);
            entry.edit(|record| (record.outcome, record.detail) = (Outcome::Done, detail.join("; ")));
        }
    }
}

/// A queue's first drops are due at once, and later ones a period after the last record.
struct Sums<Q>(HashMap<QueueId, (Q, Drops, Instant)>);

impl<Q> Default for Sums<Q> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<Q: Clone> Sums<Q> {
    fn add(&mut self, id: QueueId, queue: Q, drops: Drops, now: Instant) {
        self.0.entry(id).or_insert((queue, Drops::default(), now)).1 += drops;
    }

    fn take_due(&mut self, now: Instant) -> Vec<(Q, Drops)> {
        self.0.retain(|_, (_, drops, due)| *due > now || *drops != Drops::default());
        let due = self.0.values_mut().filter(|(.., due)| *due <= now);
        due.map(|(queue, drops, due)| {
            *due = now + DROP_RECORD_PERIOD;
            (queue.clone(), std::mem::take(drops))
        })
        .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_drops_are_recorded_at_once_and_the_rest_once_a_period() {
        let (mut sums, start, expired) =
            (Sums::default(), Instant::now(), |expired| Drops { expired, ..Drops::default() });
        sums.add(QueueId(1), "a", expired(1), start);
        assert_eq!(sums.take_due(start), [("a", expired(1))]);
        for _ in 0..3 {
            sums.add(QueueId(1), "a", expired(2), start);
            assert_eq!(sums.take_due(start + DROP_RECORD_PERIOD / 2), []);
        }
        assert_eq!(sums.take_due(start + DROP_RECORD_PERIOD), [("a", expired(6))]);
        assert_eq!(sums.take_due(start + DROP_RECORD_PERIOD * 2), []);
        assert!(sums.0.is_empty());
    }
}
