//! Local transactions: the coordinator's link, and what a discharge sets off.
//!
//! A commit is one batch to the transaction's Raft group, which takes all of it or none. What the transaction did in
//! memory groups, and the copies for other namespaces' groups, follow once that has succeeded.

mod allowance;
mod ledger;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Instant;

use moorline_amqp::{Attach, AttachReply, Control, Error, LinkId, Outcome, Terminus, TransactionId};
use moorline_model::{GroupId, QueueId, is_memory};
use moorline_queue::{Acknowledgement, ConsumerId, Purpose, Request, Requeue, Seq, Settlement, Transaction};

pub(crate) use self::allowance::Pool;
pub(super) use self::ledger::{Enlisted, unknown_transaction};
use self::ledger::{Ledger, Open};
use super::Conversation;
use super::draft::Draft;
use crate::broker::Broker;
use crate::destination::concerns_publisher;
use crate::limits::{COORDINATOR_CREDIT, COORDINATOR_MESSAGE_BYTES, TRANSACTION_AGE};
use crate::refusal::{disk_full, not_found};

const CAPABILITIES: [&str; 3] = ["amqp:local-transactions", "amqp:multi-txns-per-ssn", "amqp:multi-ssns-per-txn"];
const ROLLED_BACK: Outcome = Outcome::Modified { failed: true, undeliverable_here: false, annotations: None };

pub(super) struct Transactions {
    pub ledger: Ledger,
    commits: Vec<Commit>,
}

/// A transaction that the client wants committed, and has yet to hear of.
struct Commit {
    id: TransactionId,
    /// Where to answer.
    discharge: (LinkId, u64),
    open: Open,
    /// The group that decides, until it has.
    deciding: Option<GroupId>,
    unlanded_batches: usize,
}

impl Transactions {
    pub fn new(broker: &Broker) -> Self {
        Self { ledger: Ledger::new(broker.transaction_memory.clone()), commits: Vec::new() }
    }

    pub fn is_committing(&self) -> bool {
        !self.commits.is_empty()
    }

    /// The messages of a consumer whose outcomes its group has not been told yet.
    pub fn held_by(&self, consumer: ConsumerId) -> Vec<Range<Seq>> {
        let following = self.commits.iter().flat_map(|commit| {
            commit.open.outcomes.iter().filter(|outcome| commit.deciding.is_some_and(|group| group != outcome.group))
        });
        let waiting = self.ledger.outcomes().chain(following).map(|outcome| &outcome.acknowledgement);
        waiting.filter(|held| held.consumer == consumer).map(|held| held.messages.clone()).collect()
    }
}

impl Conversation {
    pub(super) fn attach_coordinator(&mut self, link: LinkId, attach: &Attach) {
        let asked = attach.target.iter().flat_map(|target| &target.capabilities);
        let local = CAPABILITIES[0].to_owned();
        let honoured = asked.filter(|capability| CAPABILITIES[1..].contains(&capability.as_str())).cloned();
        let terminus = Terminus { capabilities: [local].into_iter().chain(honoured).collect(), ..Terminus::default() };
        let reply = AttachReply { terminus, max_message_bytes: Some(COORDINATOR_MESSAGE_BYTES), ..Default::default() };
        self.wire.engine.accept_attach(link, reply);
        self.wire.engine.grant_credit(link, COORDINATOR_CREDIT);
    }

    pub(super) fn coordinate(&mut self, link: LinkId, number: u64, control: Control) {
        let Transactions { ledger, commits } = &mut self.transactions;
        let done = match control {
            Control::Declare => {
                ledger.declare(link, commits.len()).map(|id| self.wire.engine.answer_declare(link, number, id))
            }
            Control::Discharge { transaction, fail: true } => ledger.close(transaction).map(|open| {
                self.roll_back(open, &Requeue::FAILED);
                self.wire.engine.settle_incoming(link, number..number + 1, &Outcome::Accepted);
            }),
            Control::Discharge { transaction, fail: false } => {
                ledger.close(transaction).and_then(|open| self.commit(transaction, open, (link, number)))
            }
        };
        let engine = &mut self.wire.engine;
        if let Err(error) = done {
            engine.settle_incoming(link, number..number + 1, &Outcome::Rejected(Some(error)));
        }
        // Nothing holds this credit back: a full disk is drained by consumers that have to commit.
        if engine.incoming_credit(link) <= COORDINATOR_CREDIT / 2 {
            engine.grant_credit(link, COORDINATOR_CREDIT);
        }
    }

    pub(super) fn enlist(&mut self, id: TransactionId, outcome: Enlisted) {
        let now = Instant::now();
        self.alarm.set(now + TRANSACTION_AGE);
        let refused = self.transactions.ledger.enlist(id, outcome, now);
        self.give_back(refused, &Requeue::FAILED);
    }

    /// Rolls back the transactions of a coordinator link that has gone, or with `None` all.
    pub(super) fn roll_back_all(&mut self, coordinator: Option<LinkId>, how: &Requeue) {
        for open in self.transactions.ledger.close_all(coordinator) {
            self.roll_back(open, how);
        }
    }

    /// Fails the transactions with outcomes from a link that the broker has taken away.
    pub(super) fn abandon_outcomes_of(&mut self, link: LinkId, error: &Error) {
        let uses_link = |open: &Open| open.outcomes.iter().any(|outcome| outcome.link == link);
        let outcomes = self.transactions.ledger.abandon(|open| uses_link(open).then(|| error.clone()));
        self.give_back(outcomes, &Requeue::FAILED);
    }

    pub(super) fn expire_transactions(&mut self, now: Instant) {
        let outcomes = self.transactions.ledger.expire(now);
        self.give_back(outcomes, &Requeue::FAILED);
        self.transactions.ledger.next_deadline().into_iter().for_each(|deadline| self.alarm.set(deadline));
    }

    /// Takes in that a group has dealt with one of a commit's batches.
    pub(super) fn on_commit_landed(&mut self, id: TransactionId, refusal: Option<Error>) {
        let commits = &mut self.transactions.commits;
        let Some(at) = commits.iter().position(|commit| commit.id == id) else { return };
        let mut commit = commits.remove(at);
        commit.unlanded_batches -= 1;
        if let Some(decider) = commit.deciding.take() {
            let following = commit.open.outcomes.iter().filter(|outcome| outcome.group != decider);
            for Enlisted { group, acknowledgement, .. } in following {
                let Acknowledgement { consumer, messages, settlement } = acknowledgement.clone();
                let settlement = if refusal.is_some() { Settlement::Requeued(Requeue::FAILED) } else { settlement };
                self.lines.push(*group, Request::Settle { consumer, messages, settlement });
            }
            if let Some(cause) = refusal {
                return self.finish(commit, Some(self.rolled_back(cause)));
            }
            while let Some((group, draft)) = commit.open.sends.pop_first() {
                self.outbox.commit(id, group, draft, Purpose::Publish, &mut self.lines);
                commit.unlanded_batches += 1;
            }
        }
        if commit.unlanded_batches == 0 {
            self.finish(commit, None);
        } else {
            self.transactions.commits.insert(at, commit);
        }
    }

    fn commit(&mut self, id: TransactionId, mut open: Open, discharge: (LinkId, u64)) -> Result<(), Error> {
        if let Err(cause) = self.check_commit(&open) {
            self.roll_back(open, &Requeue::FAILED);
            return Err(self.rolled_back(cause));
        }
        let in_memory = open.outcomes.first().map(|outcome| outcome.group).or(open.sends.keys().next().copied());
        let deciding = open.home.or(in_memory);
        if let Some(group) = deciding {
            let draft = open.sends.remove(&group).unwrap_or_default();
            let settlements = self.settlements_in(group, &open);
            let transaction = Transaction { settlements, optional: self.optional_queues(&draft, &open) };
            self.outbox.commit(id, group, draft, Purpose::Transaction(transaction), &mut self.lines);
        }
        let commit = Commit { id, discharge, open, deciding, unlanded_batches: 1 };
        match deciding {
            Some(_) => self.transactions.commits.push(commit),
            None => self.finish(commit, None),
        }
        Ok(())
    }

    /// The outcomes that the deciding group has to take. One whose queue has ended since its consumer left, or was only
    /// in memory, has nothing left to decide, and is settled by itself.
    fn settlements_in(&mut self, group: GroupId, open: &Open) -> Vec<Acknowledgement> {
        let (directory, mut settlements) = (self.broker.directory.read(), Vec::new());
        for outcome in open.outcomes.iter().filter(|outcome| outcome.group == group) {
            let is_moot = directory.node(outcome.queue).is_none()
                && (is_memory(group) || self.links.consumer_known_as(outcome.acknowledgement.consumer).is_none());
            if is_moot {
                let Acknowledgement { consumer, messages, settlement } = outcome.acknowledgement.clone();
                self.lines.push(group, Request::Settle { consumer, messages, settlement });
            } else {
                settlements.push(outcome.acknowledgement.clone());
            }
        }
        settlements
    }

    /// Finds what has changed since the messages were routed.
    fn check_commit(&self, open: &Open) -> Result<(), Error> {
        open.failure.clone().map_or(Ok(()), Err)?;
        open.needs.iter().try_for_each(|need| self.profile.check(need))?;
        let directory = self.broker.directory.read();
        if open.addressed.iter().any(|&queue| directory.node(queue).is_none_or(|node| node.record.is_retained())) {
            return Err(not_found("a queue that it sent to has been deleted"));
        }
        let durable = open.sends.iter().filter(|(group, _)| !is_memory(**group));
        let disk_bytes: usize = durable.map(|(_, draft)| draft.bytes()).sum();
        if disk_bytes as u64 > self.broker.room().1 { Err(disk_full()) } else { Ok(()) }
    }

    /// The subscribers that could not have rejected the messages outside a transaction either.
    fn optional_queues(&self, draft: &Draft, open: &Open) -> Vec<QueueId> {
        let directory = self.broker.directory.read();
        let subscribers: BTreeSet<_> = draft.queues().filter(|queue| !open.addressed.contains(queue)).collect();
        subscribers
            .into_iter()
            .filter(|&queue| !concerns_publisher(&directory, &self.client.namespace, queue))
            .collect()
    }

    fn finish(&mut self, Commit { discharge: (link, number), open, .. }: Commit, failure: Option<Error>) {
        self.transactions.ledger.free(&open);
        let engine = &mut self.wire.engine;
        for outcome in open.outcomes.into_iter().filter(|outcome| outcome.awaits_settlement) {
            let overruling = failure.as_ref().map(|_| &ROLLED_BACK);
            engine.settle_outgoing_as(outcome.link, outcome.acknowledgement.messages, overruling);
        }
        let answer = failure.map_or(Outcome::Accepted, |error| Outcome::Rejected(Some(error)));
        engine.settle_incoming(link, number..number + 1, &answer);
    }

    fn roll_back(&mut self, open: Open, how: &Requeue) {
        self.transactions.ledger.free(&open);
        self.give_back(open.outcomes, how);
    }

    fn give_back(&mut self, outcomes: impl IntoIterator<Item = Enlisted>, how: &Requeue) {
        for Enlisted { link, group, acknowledgement: Acknowledgement { consumer, messages, .. }, .. } in outcomes {
            self.wire.engine.settle_outgoing_as(link, messages.clone(), Some(&ROLLED_BACK));
            self.lines
                .push(group, Request::Settle { consumer, messages, settlement: Settlement::Requeued(how.clone()) });
            self.links.consumer(link).into_iter().for_each(|consumer| consumer.rolled_back = true);
            self.expect_parting(link);
        }
    }
}
