//! Local transactions: what a commit or a rollback sets off.
//!
//! A commit is one batch to the transaction's Raft group, which takes all of it or none. What the transaction did in
//! memory groups, and the copies for other namespaces' groups, follow once that has succeeded.

mod open;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::ops::Range;

use moorline_metadata::concerns_publisher;
use moorline_model::{Error, GroupId, LinkId, QueueId, TransactionId, is_memory};
use moorline_queue::{Acknowledgement, Ceiling, ConsumerId, Request, Requeue, Seq, Settlement, Transaction};
use moorline_runtime::now;

use self::open::Open;
pub(super) use self::open::{Enlisted, OpenTransactions, unknown_transaction};
use super::draft::Draft;
use super::outbox::PendingBatches;
use super::room_check::RoomCheck;
use super::shared::Shared;
use crate::broker::Broker;
use crate::front_end::{CommitRequest, FrontEnd, Overruling};
use crate::limits::TRANSACTION_AGE;
use crate::memory::TransactionBudget;
use crate::pressure::no_room;

pub(super) struct Transactions {
    pub open: OpenTransactions,
    commits: Vec<Commit>,
}

/// A transaction that the client wants committed, and has yet to hear of.
struct Commit {
    id: TransactionId,
    ticket: CommitRequest,
    open: Open,
    /// The group that decides, until it has.
    deciding: Option<GroupId>,
    unanswered_batches: usize,
}

impl Commit {
    /// Sends what does not decide the transaction.
    fn send_following(&mut self, shared: &mut Shared<impl FrontEnd>, outbox: &mut PendingBatches) {
        while let Some((group, draft)) = self.open.sends.pop_first() {
            outbox.commit(self.id, group, draft, None, &mut shared.pipelines);
            self.unanswered_batches += 1;
        }
    }
}

impl Transactions {
    pub fn new(broker: &Broker, namespace: &str) -> Self {
        let budget = TransactionBudget(broker.memory.transactions.portion(namespace));
        Self { open: OpenTransactions::new(budget), commits: Vec::new() }
    }

    /// The messages of a consumer whose outcomes its group has not been told yet.
    pub fn held_by(&self, consumer: ConsumerId) -> Vec<Range<Seq>> {
        let following = self.commits.iter().flat_map(|commit| {
            commit.open.outcomes.iter().filter(|outcome| commit.deciding.is_some_and(|group| group != outcome.group))
        });
        let waiting = self.open.outcomes().chain(following).map(|outcome| &outcome.acknowledgement);
        waiting.filter(|held| held.consumer == consumer).map(|held| held.messages.clone()).collect()
    }

    /// The groups that have yet to answer a commit that the link asked for, or that has outcomes of it.
    pub fn groups_of<'a>(&'a self, link: LinkId, outbox: &'a PendingBatches) -> impl Iterator<Item = GroupId> + 'a {
        let concerns =
            move |commit: &&Commit| commit.ticket.0 == link || commit.open.outcomes.iter().any(|it| it.link == link);
        let own =
            outbox.commits().filter(move |&(_, id)| self.commits.iter().filter(concerns).any(|commit| commit.id == id));
        own.map(|(group, _)| group)
    }

    pub fn declare(&mut self, owner: LinkId) -> Result<TransactionId, Error> {
        self.open.declare(owner, self.commits.len())
    }

    pub fn enlist(&mut self, shared: &mut Shared<impl FrontEnd>, id: TransactionId, outcome: Enlisted) {
        let now = now();
        shared.timer.set(now + TRANSACTION_AGE);
        give_back(shared, self.open.enlist(id, outcome, now), &Requeue::FAILED);
    }

    /// It fails only if there is no such transaction. Otherwise the front end is answered by the ticket.
    pub fn commit(
        &mut self,
        shared: &mut Shared<impl FrontEnd>,
        outbox: &mut PendingBatches,
        id: TransactionId,
        ticket: CommitRequest,
    ) -> Result<(), Error> {
        let mut open = self.open.close(id)?;
        let ceiling = match check_commit(shared, &open).and_then(|()| check_room(shared, &open)) {
            Ok(ceiling) => ceiling,
            Err(cause) => {
                self.give_up(shared, open, &Requeue::FAILED);
                shared.front.answer_commit(ticket, Err(cause));
                return Ok(());
            }
        };
        let in_memory = open
            .outcomes
            .iter()
            .map(|outcome| outcome.group)
            .chain(open.sends.keys().copied())
            .find(|&it| is_memory(it));
        let deciding = open.home.or(in_memory);
        if let Some(group) = deciding {
            let draft = open.sends.remove(&group).unwrap_or_default();
            let settlements = settlements_in(shared, group, &open);
            let transaction = Transaction { settlements, optional: optional_queues(shared, &draft, &open), ceiling };
            outbox.commit(id, group, draft, Some(transaction), &mut shared.pipelines);
        }
        let mut commit = Commit { id, ticket, open, deciding, unanswered_batches: deciding.is_some().into() };
        if deciding.is_none() {
            commit.send_following(shared, outbox);
        }
        match commit.unanswered_batches {
            0 => self.finish(shared, commit, Ok(())),
            _ => self.commits.push(commit),
        }
        Ok(())
    }

    /// Takes in that a group has answered one of a commit's batches.
    pub fn on_enqueued(
        &mut self,
        shared: &mut Shared<impl FrontEnd>,
        outbox: &mut PendingBatches,
        id: TransactionId,
        refusal: Option<Error>,
    ) {
        let Some(at) = self.commits.iter().position(|commit| commit.id == id) else { return };
        let mut commit = self.commits.remove(at);
        commit.unanswered_batches -= 1;
        if let Some(decider) = commit.deciding.take() {
            let following = commit.open.outcomes.iter().filter(|outcome| outcome.group != decider && !outcome.is_read);
            for Enlisted { group, acknowledgement, .. } in following {
                let Acknowledgement { consumer, messages, settlement } = acknowledgement.clone();
                let settlement = if refusal.is_some() { Settlement::Requeued(Requeue::FAILED) } else { settlement };
                shared.pipelines.push(*group, Request::Settle { consumer, messages, settlement });
            }
            if let Some(cause) = refusal {
                return self.finish(shared, commit, Err(cause));
            }
            commit.send_following(shared, outbox);
        }
        if commit.unanswered_batches == 0 {
            self.finish(shared, commit, Ok(()));
        } else {
            self.commits.insert(at, commit);
        }
    }

    pub fn roll_back(&mut self, shared: &mut Shared<impl FrontEnd>, id: TransactionId) -> Result<(), Error> {
        self.open.close(id).map(|open| self.give_up(shared, open, &Requeue::FAILED))
    }

    /// Rolls back the transactions of a link that has gone, or with `None` all.
    pub fn roll_back_all(&mut self, shared: &mut Shared<impl FrontEnd>, owner: Option<LinkId>, how: &Requeue) {
        for open in self.open.close_all(owner) {
            self.give_up(shared, open, how);
        }
    }

    /// Fails the transactions with outcomes from a link that the broker has taken away.
    pub fn abandon_outcomes_of(&mut self, shared: &mut Shared<impl FrontEnd>, link: LinkId, error: &Error) {
        let uses_link = |open: &Open| open.outcomes.iter().any(|outcome| outcome.link == link);
        give_back(shared, self.open.abandon(|open| uses_link(open).then(|| error.clone())), &Requeue::FAILED);
    }

    pub fn on_timer(&mut self, shared: &mut Shared<impl FrontEnd>) {
        give_back(shared, self.open.expire(now()), &Requeue::FAILED);
        self.open.next_deadline().into_iter().for_each(|deadline| shared.timer.set(deadline));
    }

    fn finish(
        &mut self,
        shared: &mut Shared<impl FrontEnd>,
        Commit { ticket, open, .. }: Commit,
        outcome: Result<(), Error>,
    ) {
        for enlisted in open.outcomes.iter().filter(|enlisted| enlisted.is_read) {
            let failed = Settlement::Requeued(Requeue::FAILED);
            settle_read(
                shared,
                enlisted,
                if outcome.is_ok() { enlisted.acknowledgement.settlement.clone() } else { failed },
            );
        }
        let Shared { front, broker, .. } = shared;
        self.open.free(&open);
        for (&(queue, omission), &count) in open.omitted.iter().filter(|_| outcome.is_ok()) {
            let subscriber = broker.node.table.read().record(queue);
            subscriber.inspect(|subscriber| omission.note(broker, subscriber, count));
        }
        for enlisted in open.outcomes.into_iter().filter(|enlisted| enlisted.awaits_settlement) {
            front.settle(
                enlisted.link,
                enlisted.acknowledgement.messages,
                outcome.is_err().then_some(Overruling::RolledBack),
            );
        }
        front.answer_commit(ticket, outcome);
    }

    fn give_up(&mut self, shared: &mut Shared<impl FrontEnd>, open: Open, how: &Requeue) {
        self.open.free(&open);
        give_back(shared, open.outcomes, how);
    }
}

/// The outcomes that the deciding group has to take. One whose queue has ended since its consumer left, or was only
/// in memory, has nothing left to decide, and is settled by itself.
fn settlements_in(shared: &mut Shared<impl FrontEnd>, group: GroupId, open: &Open) -> Vec<Acknowledgement> {
    let (table, mut settlements) = (shared.broker.node.table.read(), Vec::new());
    for outcome in open.outcomes.iter().filter(|outcome| outcome.group == group && !outcome.is_read) {
        let is_moot = table.entry(outcome.queue).is_none()
            && (is_memory(group) || shared.links.consumer_known_as(outcome.acknowledgement.consumer).is_none());
        if is_moot {
            let Acknowledgement { consumer, messages, settlement } = outcome.acknowledgement.clone();
            shared.pipelines.push(group, Request::Settle { consumer, messages, settlement });
        } else {
            settlements.push(outcome.acknowledgement.clone());
        }
    }
    settlements
}

/// Finds what has changed since the messages were routed.
fn check_commit(shared: &Shared<impl FrontEnd>, open: &Open) -> Result<(), Error> {
    open.failure.clone().map_or(Ok(()), Err)?;
    open.needs.iter().try_for_each(|need| shared.profile.check(need))?;
    let table = shared.broker.node.table.read();
    if open.addressed.iter().any(|&queue| table.entry(queue).is_none_or(|entry| entry.record.is_retained())) {
        return Err(Error::not_found("a queue that it sent to has been deleted"));
    }
    Ok(())
}

/// Where its namespace has no room, a transaction may still replace messages. Its group sees to it that it does no more.
fn check_room(shared: &Shared<impl FrontEnd>, open: &Open) -> Result<Ceiling, Error> {
    let (broker, namespace) = (&shared.broker, &*shared.client.namespace);
    let Some((group, draft)) = open.home.and_then(|home| Some((home, open.sends.get(&home)?))) else {
        return Ok(Ceiling::default());
    };
    let bytes = draft.bytes() as u64;
    if bytes <= broker.node.cluster.ample_bytes() {
        return Ok(Ceiling::default());
    }
    let room = RoomCheck::new(broker, 0, 0).room(broker, namespace, group, namespace);
    let Some(shortage) = room.refusal(bytes) else { return Ok(Ceiling::default()) };
    let accepts = open
        .outcomes
        .iter()
        .any(|it| it.group == group && !it.is_read && it.acknowledgement.settlement == Settlement::Accepted);
    if !accepts || bytes > room.replacement_bytes || broker.node.cluster.version().is_first() {
        return Err(no_room(shortage));
    }
    if bytes > room.disk_bytes && !broker.replacements.try_add(namespace, bytes, room.recent_replacement_bytes, now()) {
        return Err(Error::over_limit(
            "the broker's disk is nearly full, and has yet to free what earlier transactions replaced; try again in a second",
        ));
    }
    Ok(Ceiling { copies: !room.has_memory, bytes: bytes > room.disk_bytes })
}

/// The subscribers that could not have rejected the messages outside a transaction either.
fn optional_queues(shared: &Shared<impl FrontEnd>, draft: &Draft, open: &Open) -> Vec<QueueId> {
    let table = shared.broker.node.table.read();
    let subscribers: BTreeSet<_> = draft.queues().filter(|queue| !open.addressed.contains(queue)).collect();
    subscribers.into_iter().filter(|&queue| !concerns_publisher(&table, &shared.client.namespace, queue)).collect()
}

fn settle_read(
    shared: &mut Shared<impl FrontEnd>,
    Enlisted { acknowledgement, .. }: &Enlisted,
    settlement: Settlement,
) {
    let Some(consumer) = shared.links.consumer_known_as(acknowledgement.consumer) else { return };
    shared.rolled_back_readers.extend(matches!(settlement, Settlement::Requeued(_)).then_some(consumer.link));
    consumer.settle(acknowledgement.messages.clone(), settlement, &mut shared.pipelines);
}

fn give_back(shared: &mut Shared<impl FrontEnd>, outcomes: impl IntoIterator<Item = Enlisted>, how: &Requeue) {
    for outcome in outcomes {
        let (Enlisted { link, group, .. }, settlement) = (&outcome, Settlement::Requeued(how.clone()));
        let (link, Acknowledgement { consumer, messages, .. }) = (*link, outcome.acknowledgement.clone());
        shared.front.settle(link, messages.clone(), Some(Overruling::RolledBack));
        if outcome.is_read {
            settle_read(shared, &outcome, settlement);
        } else {
            shared.pipelines.push(*group, Request::Settle { consumer, messages, settlement });
        }
        if let Some(consumer) = shared.links.consumer(link) {
            consumer.rolled_back = true;
            consumer.note_failure();
        }
    }
}
