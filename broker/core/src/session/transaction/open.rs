//! A connection's open transactions. Nothing of one reaches a group before its commit, so a crash leaves no trace.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;
use std::time::Instant;

use moorline_metadata::Need;
use moorline_model::{Error, ErrorKind, GroupId, LinkId, QueueId, TransactionId, is_memory};
use moorline_queue::Acknowledgement;
use moorline_queue::limits::MESSAGE_OVERHEAD_BYTES;

use crate::limits::{OPEN_TRANSACTIONS, TRANSACTION_AGE, TRANSACTION_BYTES};
use crate::memory::TransactionBudget;
use crate::missed::Omission;
use crate::quota::Reservations;
use crate::session::draft::{Draft, RoutedMessage};

/// What a right is counted as.
const NEED_BYTES: usize = 384;
const OMISSION_BYTES: usize = 64;

/// `L` names a link.
pub(crate) struct OpenTransactions<L = LinkId> {
    open: BTreeMap<TransactionId, Open<L>>,
    next_id: TransactionId,
    budget: TransactionBudget,
}

pub(crate) struct Open<L = LinkId> {
    /// The link that declared it.
    owner: L,
    pub sends: BTreeMap<GroupId, Draft>,
    /// The queues that messages were sent to by name, and not through a topic.
    pub addressed: BTreeSet<QueueId>,
    /// The rights that the sends took.
    pub needs: Vec<Arc<Need>>,
    pub outcomes: Vec<Enlisted<L>>,
    /// How many of the sends each subscriber was left out of.
    pub omitted: BTreeMap<(QueueId, Omission), u64>,
    /// Why it can no longer commit.
    pub failure: Option<Error>,
    /// The one Raft group in which it has work for its own namespace.
    pub home: Option<GroupId>,
    reservations: Reservations,
    /// Counted from its first work, because clients declare the next transaction long before they need it.
    deadline: Option<Instant>,
    send_bytes: usize,
    outcome_bytes: usize,
}

/// A consumer's outcome that waits for the commit.
pub(crate) struct Enlisted<L = LinkId> {
    pub link: L,
    pub group: GroupId,
    pub queue: QueueId,
    pub acknowledgement: Acknowledgement,
    pub annotation_bytes: usize,
    /// The client keeps the deliveries until we settle them.
    pub awaits_settlement: bool,
    /// It is a named reader's. That has no part in the commit, and stores its position afterwards.
    pub is_read: bool,
}

impl<L> Open<L> {
    fn bytes(&self) -> usize {
        self.send_bytes + self.outcome_bytes
    }

    fn use_group(&mut self, group: GroupId) -> Result<(), Error> {
        if is_memory(group) || *self.home.get_or_insert(group) == group {
            return Ok(());
        }
        Err(Error::new(
            ErrorKind::NotAllowed,
            "the transaction spans queues in different Raft groups; give the durable queues and subscriptions that it \
             uses the same namespace, `shard` and `initialMemberCount`",
        ))
    }

    fn check_room(&self, bytes: usize, budget: &mut TransactionBudget) -> Result<(), Error> {
        if self.bytes() + bytes > TRANSACTION_BYTES {
            Err(Error::over_limit(format!(
                "the transaction exceeds the limit of {TRANSACTION_BYTES} bytes; commit sooner"
            )))
        } else if budget.take(bytes) {
            Ok(())
        } else if self.bytes() + bytes > budget.most_bytes() {
            Err(Error::over_limit(format!(
                "the transaction exceeds the {} bytes that the broker's memory limit allows; commit sooner",
                budget.most_bytes()
            )))
        } else {
            Err(Error::over_limit(
                "this namespace's open transactions have used up the broker's memory for them; commit sooner, or try again",
            ))
        }
    }

    /// Its outcomes stay until the discharge. Given back now, they would come round again and fail once more each time.
    fn fail(&mut self, error: &Error, budget: &mut TransactionBudget) {
        self.failure.get_or_insert_with(|| error.clone());
        (self.sends, self.addressed, self.needs, self.omitted, self.reservations) = Default::default();
        budget.give_back(mem::take(&mut self.send_bytes));
    }

    fn send(
        &mut self,
        routed: &RoutedMessage,
        need: &Arc<Need>,
        is_foreign: impl Fn(QueueId) -> bool,
        budget: &mut TransactionBudget,
    ) -> Result<(), Error> {
        let RoutedMessage { message, delivery_options, targets, addressed } = *routed;
        self.failure.clone().map_or(Ok(()), Err)?;
        // A session's producers are few, and usually take turns.
        if !self.needs.iter().rev().take(16).any(|known| Arc::ptr_eq(known, need)) {
            self.check_room(NEED_BYTES, budget)?;
            self.send_bytes += NEED_BYTES;
            self.needs.push(need.clone());
        }
        for targets in targets.chunk_by(|a, b| a.group == b.group) {
            let group = targets[0].group;
            // Another namespace must have no way to make the transaction fail, so its copies may follow the commit.
            if self.home != Some(group) && !targets.iter().all(|target| is_foreign(target.queue)) {
                self.use_group(group)?;
            }
            let draft = self.sends.entry(group).or_default();
            let before = draft.bytes();
            draft.push(message, delivery_options, targets);
            let bytes = draft.bytes() - before + MESSAGE_OVERHEAD_BYTES as usize;
            self.check_room(bytes, budget)?;
            self.send_bytes += bytes;
        }
        self.addressed.extend(targets.iter().filter(|_| addressed).map(|target| target.queue));
        Ok(())
    }

    /// Whether the outcome continues the last one, and has been joined to it. Most clients send one for each message.
    fn extend_last(&mut self, next: &Enlisted<L>) -> bool {
        let Some(last) = self.outcomes.last_mut().filter(|last| last.awaits_settlement == next.awaits_settlement)
        else {
            return false;
        };
        let (last, next) = (&mut last.acknowledgement, &next.acknowledgement);
        let continues = (last.consumer, last.messages.end, &last.settlement)
            == (next.consumer, next.messages.start, &next.settlement);
        if continues {
            last.messages.end = next.messages.end;
        }
        continues
    }
}

impl<L: Copy + PartialEq> OpenTransactions<L> {
    pub fn new(budget: TransactionBudget) -> Self {
        Self { open: BTreeMap::new(), next_id: TransactionId::FIRST, budget }
    }

    /// `committing` is how many have been closed and are not yet finished.
    pub fn declare(&mut self, owner: L, committing: usize) -> Result<TransactionId, Error> {
        if self.open.len() + committing >= OPEN_TRANSACTIONS {
            return Err(Error::over_limit(format!("a connection can have {OPEN_TRANSACTIONS} open transactions")));
        }
        let open = Open {
            owner,
            sends: BTreeMap::new(),
            addressed: BTreeSet::new(),
            needs: Vec::new(),
            outcomes: Vec::new(),
            omitted: BTreeMap::new(),
            failure: None,
            home: None,
            reservations: Reservations::default(),
            deadline: None,
            send_bytes: 0,
            outcome_bytes: 0,
        };
        let id = self.next_id;
        self.next_id = id.next();
        self.open.insert(id, open);
        Ok(id)
    }

    pub fn is_open(&self, id: TransactionId) -> bool {
        self.open.contains_key(&id)
    }

    /// Adds a message. If that fails, so has the transaction.
    pub fn send(
        &mut self,
        id: TransactionId,
        routed: &RoutedMessage,
        need: &Arc<Need>,
        is_foreign: impl Fn(QueueId) -> bool,
        now: Instant,
    ) -> Result<(), Error> {
        let open = self.open.get_mut(&id).ok_or_else(unknown_transaction)?;
        open.deadline.get_or_insert(now + TRANSACTION_AGE);
        open.send(routed, need, is_foreign, &mut self.budget).inspect_err(|error| open.fail(error, &mut self.budget))
    }

    /// Records that a subscriber does not get one of the transaction's messages.
    pub fn omit(&mut self, id: TransactionId, subscriber: QueueId, omission: Omission) {
        let Some(open) = self.open.get_mut(&id).filter(|open| open.failure.is_none()) else { return };
        if !open.omitted.contains_key(&(subscriber, omission)) {
            if let Err(error) = open.check_room(OMISSION_BYTES, &mut self.budget) {
                return open.fail(&error, &mut self.budget);
            }
            open.send_bytes += OMISSION_BYTES;
        }
        *open.omitted.entry((subscriber, omission)).or_default() += 1;
    }

    /// What a transaction holds of its namespaces' quotas, unless it can no longer commit.
    pub fn reservations(&mut self, id: TransactionId) -> Option<&mut Reservations> {
        self.open.get_mut(&id).filter(|open| open.failure.is_none()).map(|open| &mut open.reservations)
    }

    /// Adds an outcome. One that there is no room for fails the transaction, and is handed back.
    pub fn enlist(&mut self, id: TransactionId, outcome: Enlisted<L>, now: Instant) -> Option<Enlisted<L>> {
        let Some(open) = self.open.get_mut(&id) else { return Some(outcome) };
        open.deadline.get_or_insert(now + TRANSACTION_AGE);
        if !outcome.is_read
            && let Err(error) = open.use_group(outcome.group)
        {
            open.fail(&error, &mut self.budget);
        }
        if open.extend_last(&outcome) {
            return None;
        }
        let bytes = size_of::<Enlisted>() + outcome.annotation_bytes;
        if let Err(error) = open.check_room(bytes, &mut self.budget) {
            open.fail(&error, &mut self.budget);
            return Some(outcome);
        }
        open.outcome_bytes += bytes;
        open.outcomes.push(outcome);
        None
    }

    pub fn fail(&mut self, id: TransactionId, error: &Error) {
        self.open.get_mut(&id).into_iter().for_each(|open| open.fail(error, &mut self.budget));
    }

    /// Fails each transaction that `fault` finds one with, and returns their outcomes, which can wait no longer.
    pub fn abandon(&mut self, fault: impl Fn(&Open<L>) -> Option<Error>) -> Vec<Enlisted<L>> {
        let mut outcomes = Vec::new();
        for open in self.open.values_mut() {
            let Some(error) = fault(open) else { continue };
            open.fail(&error, &mut self.budget);
            self.budget.give_back(mem::take(&mut open.outcome_bytes));
            outcomes.extend(mem::take(&mut open.outcomes));
            open.deadline = None;
        }
        outcomes
    }

    /// Abandons the transactions that are too old.
    pub fn expire(&mut self, now: Instant) -> Vec<Enlisted<L>> {
        let too_old = || format!("the transaction was not committed within {TRANSACTION_AGE:?} of its first work");
        self.abandon(|open| {
            open.deadline.filter(|&deadline| deadline <= now)?;
            Some(Error::new(ErrorKind::TransactionTimeout, too_old()))
        })
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.open.values().filter_map(|open| open.deadline).min()
    }

    pub fn outcomes(&self) -> impl Iterator<Item = &Enlisted<L>> {
        self.open.values().flat_map(|open| &open.outcomes)
    }

    /// Takes a transaction out. Its memory is counted until [`Self::free`].
    pub fn close(&mut self, id: TransactionId) -> Result<Open<L>, Error> {
        self.open.remove(&id).ok_or_else(unknown_transaction)
    }

    /// The same for those of one link, or with `None` for all.
    pub fn close_all(&mut self, owner: Option<L>) -> Vec<Open<L>> {
        let owned = self.open.extract_if(.., |_, open| owner.is_none_or(|link| link == open.owner));
        owned.map(|(_, open)| open).collect()
    }

    pub fn free(&mut self, closed: &Open<L>) {
        self.budget.give_back(closed.bytes());
    }
}

pub(crate) fn unknown_transaction() -> Error {
    Error::new(ErrorKind::UnknownTransaction, "no open transaction of this connection has that id")
}
