//! Tells the queues in which dead letters come to rest from those that they only pass through.
//!
//! In the usual retry loop, `work` and `work-retry` dead-letter to each other. Both are targets, but neither is a
//! dead-letter queue: what waits in `work` is a backlog.

use std::collections::{HashMap, HashSet};

use super::{DeadLetterTarget, QueueView};
use crate::QueueId;

/// A queue that sends its dead letters on.
pub struct DeadLetterSource<'a> {
    pub id: QueueId,
    pub target: &'a DeadLetterTarget,
    pub has_ttl: bool,
}

impl QueueView {
    pub fn as_dead_letter_source(&self) -> Option<DeadLetterSource<'_>> {
        let has_ttl = self.message_ttl_ms.is_some();
        self.dead_letter.as_ref().map(|target| DeadLetterSource { id: self.id, target, has_ttl })
    }
}

/// The targets that are in no loop. A queue with a TTL in a loop only delays retries, so its other targets do not count.
pub fn dead_letter_queues(sources: &[DeadLetterSource]) -> HashSet<QueueId> {
    let edges_of = |source: &DeadLetterSource| {
        Vec::from_iter(source.target.queues().filter(|&to| to != source.id).map(|to| (source.id, to)))
    };
    let edges: Vec<_> = sources.iter().flat_map(edges_of).collect();
    let after_loop = after_loop_in(edges.iter().copied());
    let looping = &after_loop & &after_loop_in(edges.iter().map(|&(from, to)| (to, from)));
    let delaying: HashSet<_> =
        sources.iter().filter(|it| it.has_ttl && looping.contains(&it.id)).map(|it| it.id).collect();
    edges.into_iter().filter(|(from, to)| !delaying.contains(from) && !looping.contains(to)).map(|(_, to)| to).collect()
}

/// The queues that some loop leads to, its own included. They are what Kahn's topological sort leaves over.
fn after_loop_in(edges: impl Iterator<Item = (QueueId, QueueId)>) -> HashSet<QueueId> {
    let (mut successors, mut incoming) = (HashMap::<_, Vec<_>>::new(), HashMap::<_, usize>::new());
    for (from, to) in edges {
        successors.entry(from).or_default().push(to);
        *incoming.entry(to).or_default() += 1;
    }
    let mut free: Vec<_> = successors.keys().copied().filter(|id| !incoming.contains_key(id)).collect();
    while let Some(id) = free.pop() {
        for to in successors.remove(&id).unwrap_or_default() {
            let left = incoming.entry(to).or_insert(1);
            *left -= 1;
            free.extend((*left == 0).then_some(to));
        }
    }
    incoming.into_iter().filter(|&(_, left)| left > 0).map(|(id, _)| id).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each source is its id, its targets, and whether it has a TTL.
    fn found(sources: &[(u64, &[u64], bool)]) -> Vec<u64> {
        let target = |ids: &[u64]| DeadLetterTarget {
            queue: None,
            id: None,
            exchange: Some("dlx".into()),
            routing_key: None,
            strategy: Default::default(),
            implicit: false,
            reaches: ids.iter().copied().map(QueueId).collect(),
        };
        let targets: Vec<_> = sources.iter().map(|(_, ids, _)| target(ids)).collect();
        let sources = sources.iter().zip(&targets);
        let sources = sources.map(|(&(id, _, has_ttl), target)| DeadLetterSource { id: QueueId(id), target, has_ttl });
        let mut ids = Vec::from_iter(dead_letter_queues(&Vec::from_iter(sources)).into_iter().map(|id| id.0));
        ids.sort_unstable();
        ids
    }

    #[test]
    fn every_target_along_a_chain_is_a_dead_letter_queue() {
        assert_eq!(found(&[(1, &[2], true), (2, &[2, 3], false), (4, &[2], false)]), [2, 3]);
    }

    #[test]
    fn no_queue_of_a_retry_loop_is_one() {
        assert_eq!(found(&[(1, &[2], false), (2, &[3], true), (3, &[1], false), (4, &[1], false)]), [0; 0]);
    }

    #[test]
    fn a_loop_parks_failures_but_not_retries() {
        assert_eq!(found(&[(1, &[2, 3], false), (2, &[1, 4], true), (3, &[5], false)]), [3, 5]);
    }
}
