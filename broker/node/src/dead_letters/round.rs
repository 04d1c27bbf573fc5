//! One try at the oldest letters of one source queue.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use futures_util::future::join_all;
use moorline_model::{BodiesBuilder, GroupId, QueueId, is_memory};
use moorline_queue::{
    Batch, DeliveryOptions, LetterNumbers, Letters, Purpose, Refusal, Refused, RoomNeed, RoomUse, Route,
};
use moorline_replication::ClusterError;
use tokio::time::{sleep, timeout};

use super::{DeadLetterRoute, DeadLetterRouter, DeadMessage, Forwarder};
use crate::group::{BodyReader, Group};
use crate::limits::{FIRST_LETTER_RETRY, LAST_LETTER_RETRY, LETTER_PIPELINE_TIMEOUT};

/// A refused batch is written to the target's log all the same, so a stuck source tries one letter, and seldom.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Backoff {
    letters: u64,
    pause: Duration,
}

impl Backoff {
    pub const NONE: Self = Self { letters: u64::MAX, pause: Duration::ZERO };

    fn after(self, offered: u64, done: u64) -> Self {
        match done {
            _ if done == offered => Self::NONE,
            _ if done == self.letters => Self { letters: 4 * done, pause: Duration::ZERO },
            0 => Self { letters: 1, pause: (2 * self.pause).clamp(FIRST_LETTER_RETRY, LAST_LETTER_RETRY) },
            _ => Self { letters: done, pause: FIRST_LETTER_RETRY },
        }
    }
}

pub(super) struct Round<'a, C> {
    pub forwarder: &'a Forwarder<'a, C>,
    pub group: &'a Group,
    pub offer: Letters,
}

/// The letters for one group.
#[derive(Default)]
struct LetterBatch {
    bodies: BodiesBuilder,
    routes: BTreeMap<QueueId, Vec<Range<u32>>>,
    delivery_options: Vec<(Range<u32>, DeliveryOptions)>,
    numbers: Vec<u64>,
}

impl<C: DeadLetterRouter> Round<'_, C> {
    /// Returns the source, the number below which its letters are forwarded or dropped, and the backoff for the next round.
    pub async fn run(self, backoff: Backoff) -> (QueueId, u64, Backoff) {
        let numbers = || self.offer.letters.iter().flat_map(|letter| letter.numbers.clone());
        let (first, offered) = (numbers().next().unwrap_or(0), numbers().count() as u64);
        let end = numbers().take(backoff.letters.min(offered) as usize).last().map_or(first, |last| last + 1);
        // Whatever kept the bodies from being read either passes or stops the process.
        let before = self.forward(end).await.unwrap_or(first);
        let backoff = backoff.after(offered, numbers().take_while(|&number| number < before).count() as u64);
        if !backoff.pause.is_zero() {
            sleep(backoff.pause).await;
        }
        (self.offer.source.queue, before, backoff)
    }

    /// Tries the letters below `end`, and returns the first that has to be tried again.
    async fn forward(&self, mut end: u64) -> Result<u64, ClusterError> {
        let Forwarder { cluster, router, pipelines, readers } = self.forwarder;
        let Letters { source, waits_for_target, .. } = self.offer;
        let permit = readers.acquire().await;
        let (numbers, messages) = self.read(end).await?;
        let mut batches = BTreeMap::<GroupId, LetterBatch>::new();
        let decided = router.address(source.queue, messages).await;
        end = numbers.get(decided.len()).copied().unwrap_or(end);
        for (&number, route) in numbers.iter().zip(decided) {
            match route {
                DeadLetterRoute::Send { body, priority, targets } => {
                    for group in targets.iter().map(|(group, _)| *group).collect::<BTreeSet<_>>() {
                        let queues = targets.iter().filter(|target| target.0 == group).map(|target| target.1);
                        batches.entry(group).or_default().push(number, &body, priority, queues);
                    }
                }
                DeadLetterRoute::Drop => {}
                DeadLetterRoute::NoTarget if !waits_for_target => {}
                DeadLetterRoute::NoTarget | DeadLetterRoute::Wait => {
                    end = number;
                    break;
                }
            }
        }
        let first = numbers.first().copied().unwrap_or(end);

        // Letters wait for a group that is only busy, without their bodies.
        let congested: Vec<_> = batches.keys().filter_map(|&group| pipelines.congestion(group)).collect();
        if !congested.is_empty() {
            drop((batches, permit));
            let _ = timeout(LETTER_PIPELINE_TIMEOUT, join_all(congested)).await;
            return Ok(first);
        }
        let (bytes, rooms) =
            (batches.values().map(|letters| letters.bodies.bytes() as u64).sum::<u64>(), cluster.rooms());
        if batches.keys().any(|&group| bytes > rooms.replacement_bytes(group)) {
            return Ok(first);
        }

        let needs_room = router
            .namespace_of(source.queue)
            .map(|namespace| RoomNeed { namespace, used_for: RoomUse::MovedFrom(self.group.id()) });
        let send = |(group, letters): (GroupId, LetterBatch)| {
            let (numbers, mut batch) = (letters.numbers.clone(), letters.into_batch(&self.offer));
            batch.needs_room = needs_room.clone();
            router.read_keys(&mut batch);
            let (routes, answer) = (batch.routes.clone(), pipelines.send(group, batch));
            async move { (group, numbers, routes, answer.await) }
        };
        let answers = join_all(batches.into_iter().map(send).collect::<Vec<_>>());
        drop(permit);
        let mut taken = BTreeSet::new();
        for (group, numbers, routes, answer) in answers.await {
            let Ok(refused) = answer else {
                end = end.min(numbers[0]);
                continue;
            };
            // As for a publisher, a subscriber that is not durable is not waited for.
            let is_retried = |refused: &&Refused| {
                !is_memory(group) && (waits_for_target || matches!(refused.reason, Refusal::Paused | Refusal::NoRoom))
            };
            end = refused.iter().filter(is_retried).map(|it| numbers[it.positions.start as usize]).fold(end, u64::min);
            let mut copies = vec![0_i64; numbers.len()];
            routes.iter().flat_map(|route| route.start..route.end).for_each(|at| copies[at as usize] += 1);
            refused.into_iter().flat_map(|refused| refused.positions).for_each(|at| copies[at as usize] -= 1);
            taken.extend(numbers.into_iter().zip(copies).filter(|(_, copies)| *copies > 0).map(|(number, _)| number));
        }
        let (done, forwarded) = (numbers.partition_point(|&number| number < end), taken.range(..end).count());
        router.note(source.queue, forwarded as u64, (done - forwarded) as u64);
        Ok(end)
    }

    /// The letters below `end`, but for those that have been purged meanwhile.
    async fn read(&self, end: u64) -> Result<(Vec<u64>, Vec<DeadMessage>), ClusterError> {
        let (mut numbers, mut messages) = (Vec::new(), Vec::new());
        let mut reader = BodyReader::default();
        for letter in &self.offer.letters {
            for (number, ordinal) in (letter.numbers.start..letter.numbers.end.min(end)).zip(letter.ordinal..) {
                let Some(body) = reader.read(self.group, letter.entry, ordinal).await? else { continue };
                numbers.push(number);
                messages.push(DeadMessage {
                    // A copy, so that one letter does not keep its whole batch in memory.
                    body: body.to_vec().into(),
                    reason: letter.reason,
                    unix_ms: letter.unix_ms,
                    annotations: letter.annotations.clone(),
                });
            }
        }
        Ok((numbers, messages))
    }
}

impl LetterBatch {
    fn push(&mut self, number: u64, body: &[u8], priority: u8, queues: impl Iterator<Item = QueueId>) {
        let position = self.bodies.push(body);
        self.numbers.push(number);
        for queue in queues {
            let runs = self.routes.entry(queue).or_default();
            match runs.last_mut() {
                Some(run) if run.end == position => run.end += 1,
                _ => runs.push(position..position + 1),
            }
        }
        let delivery_options = DeliveryOptions { priority, ..DeliveryOptions::default() };
        match self.delivery_options.last_mut() {
            Some((run, same)) if (run.end, *same) == (position, delivery_options) => run.end += 1,
            _ if delivery_options == DeliveryOptions::default() => {}
            _ => self.delivery_options.push((position..position + 1, delivery_options)),
        }
    }

    fn into_batch(self, offer: &Letters) -> Batch {
        let routes =
            self.routes.into_iter().flat_map(|(queue, runs)| runs.into_iter().map(move |run| Route::new(queue, run)));
        let mut batch = Batch::new(0, self.bodies.finish(), routes.collect());
        batch.delivery_options = self.delivery_options;
        batch.purpose = Purpose::Letters(LetterNumbers {
            source: offer.source,
            numbers: self.numbers,
            waits_for_target: offer.waits_for_target,
        });
        batch
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stuck_source_tries_one_letter_ever_more_seldom_and_then_picks_up_speed() {
        let stuck = (0..20).fold(Backoff::NONE.after(1000, 10), |backoff, _| backoff.after(1000, 0));
        assert_eq!(stuck, Backoff { letters: 1, pause: LAST_LETTER_RETRY });
        assert_eq!(stuck.after(1000, 1).after(999, 4), Backoff { letters: 16, pause: Duration::ZERO });
        assert_eq!(stuck.after(1, 1), Backoff::NONE);
    }
}
