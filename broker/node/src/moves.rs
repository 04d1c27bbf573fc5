//! Drives moves of messages between groups, and finishes those whose driver has gone.
//!
//! `moorline_queue`'s `moves` has the protocol. Each step may be repeated or abandoned without harm.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ops::Range;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use moorline_metadata::QueueRecord;
use moorline_model::GroupId;
use moorline_queue::{Batch, Command, MoveId, MoveStep, Purpose, Refusal, Refused, Seq, UnfinishedMove};
use moorline_runtime::unix_ms;
use tokio::time::{Instant, interval, sleep, timeout};

use crate::cluster::Cluster;
use crate::group::Group;
use crate::limits::{MOVE_CHECK_PERIOD, MOVE_TIMEOUT, MOVE_TURN_RETRY};

impl Cluster {
    /// Replaces messages of `source` by `copies` in `target`, all or none, and says why if it is none. It needs cluster
    /// version 2, waits for as long as either group has no leader, and is safe to drop.
    pub async fn move_messages(
        &self,
        (source, target): (&QueueRecord, &QueueRecord),
        messages: Vec<Range<Seq>>,
        copies: Batch,
    ) -> Option<Refused> {
        let group = |record: &QueueRecord| self.group(record.group).expect("an update has named the group");
        let (from, to) = (group(source), group(target));
        // The clock keeps the numbers rising where a group has forgotten its last: after a repair, or in memory.
        let mut id = MoveId { source: source.id, target: target.id, number: unix_ms() };
        loop {
            let reserve =
                step(MoveStep::Reserve { id, target_group: target.group }, messages.clone(), Batch::default());
            match from.store(self.new_pipeline(), reserve).await.pop() {
                None => break,
                Some(Refused { reason: Refusal::MoveOutOfTurn(last), .. }) if last >= id.number => id.number = last + 1,
                Some(Refused { reason: Refusal::MoveOutOfTurn(_), .. }) => sleep(MOVE_TURN_RETRY).await,
                refused => return refused,
            }
        }
        let refused = to.store(self.new_pipeline(), step(MoveStep::Copy(id), Vec::new(), copies)).await.pop();
        from.execute(self.new_pipeline(), Some(Command::FinishMove { id, copied: refused.is_none() })).await;
        refused
    }

    /// Looks after the groups that this pod leads. Runs until it is dropped.
    pub async fn finish_abandoned_moves(&self) -> Infallible {
        let mut due_at = BTreeMap::<(GroupId, u64), Instant>::new();
        let (mut ticks, mut finishing) = (interval(MOVE_CHECK_PERIOD), FuturesUnordered::new());
        loop {
            tokio::select! {
                biased;
                Some(_) = finishing.next() => continue,
                _ = ticks.tick() => {}
            }
            let (now, before) = (Instant::now(), std::mem::take(&mut due_at));
            for group in self.groups() {
                for unfinished in group.unfinished_moves() {
                    let key = (group.id(), unfinished.id.number);
                    let due = before.get(&key).copied();
                    if due.is_some_and(|due| due <= now) {
                        finishing.push(timeout(MOVE_TIMEOUT, self.finish_move(group.clone(), unfinished)));
                    }
                    due_at.insert(key, due.filter(|&due| due > now).unwrap_or(now + MOVE_TIMEOUT));
                }
            }
        }
    }

    async fn finish_move(&self, source: Group, UnfinishedMove { id, target_group }: UnfinishedMove) {
        let Some(target) = self.group(target_group) else { return };
        let abort = step(MoveStep::Abort(id), Vec::new(), Batch::default());
        let copied = target.store(self.new_pipeline(), abort).await.is_empty();
        source.execute(self.new_pipeline(), Some(Command::FinishMove { id, copied })).await;
        tracing::info!(queue = %id.source, copied, "finished a step of a redrive that was interrupted");
    }
}

fn step(step: MoveStep, messages: Vec<Range<Seq>>, mut batch: Batch) -> Batch {
    batch.purpose = Purpose::MoveStep(step, messages);
    batch
}
