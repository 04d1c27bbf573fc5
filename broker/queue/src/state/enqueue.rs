//! Stores one batch: a publisher's, a transaction's, a move's, a replay's or one of dead letters.

use std::collections::BTreeMap;
use std::ops::Range;
use std::slice;
use std::sync::Arc;

use moorline_model::QueueId;

use super::GroupState;
use super::admission::{KeyedRoom, Leading, check_ids};
use super::incoming::Incoming;
use crate::amount::Amount;
use crate::backlog::Arrival;

use crate::effect::ApplyContext;
use crate::keys::Row;
use crate::queue::{Queue, Room};
use crate::{Commit, MoveId, MoveStep, Refusal, Refused, ReplayStep, Route, Seq, Settlement, UnfinishedMove};

impl GroupState {
    pub(super) fn enqueue(&mut self, batch: &Incoming, context: &mut ApplyContext) -> Vec<Refused> {
        if batch.left_out > 0 {
            return Vec::from_iter(self.refuse_for_room(batch, context).err());
        }
        let mut refused = Vec::new();
        let Some(commit) = batch.commit else {
            batch.routes.iter().for_each(|&route| self.offer(batch, route, &mut refused, context));
            return refused;
        };
        let done = match commit.step {
            None => match &commit.replay {
                Some(step) => self.step_replay(step, |state| state.commit(batch, commit, &mut refused, context)),
                None => self.commit(batch, commit, &mut refused, context),
            },
            Some(MoveStep::Reserve { id, target_group }) => {
                self.reserve(UnfinishedMove { id, target_group }, batch, commit, context)
            }
            Some(MoveStep::Copy(id)) => {
                self.decide_move(id, |state| state.commit(batch, commit, &mut refused, context))
            }
            Some(MoveStep::Abort(id)) => self.decide_move(id, |_| Err(whole(Refusal::MoveAborted))),
        };
        // A pod of version 1 takes any refusal for a failed transaction.
        refused.retain(|_| !context.version.is_first());
        refused.extend(done.err());
        refused
    }

    /// A move that was decided before keeps that outcome.
    fn refuse_for_room(&mut self, batch: &Incoming, context: &mut ApplyContext) -> Result<(), Refused> {
        self.roll_back(batch, context);
        let refused = Err(Refused { positions: 0..batch.left_out, ..whole(Refusal::NoRoom) });
        match batch.commit.and_then(|commit| commit.step) {
            Some(MoveStep::Copy(id)) => self.decide_move(id, |_| refused),
            _ => refused,
        }
    }

    fn reserve(
        &mut self,
        unfinished: UnfinishedMove,
        batch: &Incoming,
        commit: &Commit,
        context: &mut ApplyContext,
    ) -> Result<(), Refused> {
        let source = unfinished.id.source;
        self.queues.get(&source).ok_or(whole(Refusal::NotHeld))?;
        self.check_commit(batch, batch.routes, commit, context)?;
        self.moves.check_turn(unfinished.id).map_err(whole)?;
        let messages: Vec<_> = commit.settlements.iter().map(|(_, messages, _)| messages.clone()).collect();
        self.change(source, context, |queue, context| {
            for part in &messages {
                queue.mark_delivered(part);
                context.dropped(part.clone());
            }
        });
        self.moves.reserve(unfinished, messages);
        Ok(())
    }

    /// Runs `copy` unless the move is decided.
    fn decide_move(&mut self, id: MoveId, copy: impl FnOnce(&mut Self) -> Result<(), Refused>) -> Result<(), Refused> {
        if let Some(copied) = self.moves.decision(id) {
            return copied.then_some(()).ok_or(whole(Refusal::MoveAborted));
        }
        if !self.queues.contains_key(&id.target) && self.streams.get(id.target).is_none() {
            return Err(whole(Refusal::NoSuchQueue));
        }
        let copied = copy(self);
        self.moves.decide(id, copied.is_ok());
        copied
    }

    /// Runs `copy` if the step is the replay's next, and records the step if that succeeds.
    fn step_replay(
        &mut self,
        step: &ReplayStep,
        copy: impl FnOnce(&mut Self) -> Result<(), Refused>,
    ) -> Result<(), Refused> {
        self.queues.get(&step.target).filter(|queue| !queue.settings.ended).ok_or(whole(Refusal::NoSuchQueue))?;
        if !self.replays.allows(step) {
            return Err(whole(Refusal::Repeat));
        }
        copy(self).map(|()| self.replays.apply(step))
    }

    /// Adds to `spared` what the optional queues did not take.
    fn commit(
        &mut self,
        batch: &Incoming,
        commit: &Commit,
        spared: &mut Vec<Refused>,
        context: &mut ApplyContext,
    ) -> Result<(), Refused> {
        let mut routes = Vec::new();
        let checked = self.leave_out_duplicates(batch, commit, &mut routes, context.unix_ms);
        let duplicates =
            checked.and_then(|duplicates| self.check_commit(batch, &routes, commit, context).map(|()| duplicates));
        let duplicates = duplicates.inspect_err(|_| {
            for route in routes.iter().filter(|route| !commit.can_spare(route.queue)) {
                self.forget_ids(batch, route.queue, route.positions());
            }
            self.roll_back(batch, context);
        })?;
        duplicates
            .into_iter()
            .for_each(|queue| self.change(queue, context, |_, context| context.totals.duplicates += 1));
        for (queue, messages, settlement) in &commit.settlements {
            self.settle(*queue, slice::from_ref(messages), settlement, context);
        }

        for route in routes {
            if commit.can_spare(route.queue) || self.streams.get(route.queue).is_some() {
                self.offer(batch, route, spared, context);
            } else {
                let memory_share = self.memory_shares.of(route.queue);
                self.change(route.queue, context, |queue, context| {
                    let Room { limits, .. } = queue.room(memory_share, batch.sizes[route.start as usize], context);
                    batch.store(route, queue, context);
                    queue.trim(&limits, context);
                });
            }
        }
        Ok(())
    }

    /// Adds to `routes` those of a transaction without its duplicates, and puts their ids in the windows. Optional queues are
    /// left for [`Self::offer`]. Returns the queue of each duplicate.
    fn leave_out_duplicates(
        &mut self,
        batch: &Incoming,
        commit: &Commit,
        routes: &mut Vec<Route>,
        unix_ms: u64,
    ) -> Result<Vec<QueueId>, Refused> {
        let mut duplicates = Vec::new();
        for mut route in batch.routes.iter().copied() {
            while route.start < route.end {
                let leading = if commit.can_spare(route.queue) {
                    Leading::New(route.positions())
                } else {
                    self.check_ids(batch, route, unix_ms)
                };
                route.start = match leading {
                    Leading::New(positions) => routes.push_mut(Route { end: positions.end, ..route }).end,
                    Leading::Duplicate => {
                        duplicates.push(route.queue);
                        route.start + 1
                    }
                    Leading::IdTooLong => {
                        return Err(Refused {
                            queue: route.queue,
                            positions: route.positions(),
                            reason: Refusal::KeyTooLong,
                        });
                    }
                };
            }
        }
        Ok(duplicates)
    }

    fn ids<'b>(&self, batch: &'b Incoming, id: QueueId, positions: Range<u32>) -> &'b [Row<'b>] {
        self.queues.get(&id).map_or(&[], |queue| batch.keys.ids(id, &positions, queue.settings.keys()))
    }

    fn check_ids(&mut self, batch: &Incoming, route: Route, unix_ms: u64) -> Leading {
        let ids = self.ids(batch, route.queue, route.positions());
        match (!ids.is_empty()).then(|| self.queue_mut(route.queue)).flatten() {
            Some(queue) => check_ids(queue, route.positions(), ids, unix_ms),
            None => Leading::New(route.positions()),
        }
    }

    fn forget_ids(&mut self, batch: &Incoming, queue: QueueId, positions: Range<u32>) {
        let ids = self.ids(batch, queue, positions);
        self.queue_mut(queue).into_iter().for_each(|queue| queue.forget_ids(ids));
    }

    /// Requeues as failed the messages that a transaction would have settled.
    pub(super) fn roll_back(&mut self, batch: &Incoming, context: &mut ApplyContext) {
        for (queue, messages, _) in
            batch.commit.iter().filter(|commit| !commit.is_move()).flat_map(|it| &it.settlements)
        {
            self.settle(*queue, slice::from_ref(messages), &Settlement::FAILED, context);
        }
    }

    /// Checks, without changing anything, that a transaction can be applied whole. Returns the first refusal.
    fn check_commit(
        &self,
        batch: &Incoming,
        routes: &[Route],
        commit: &Commit,
        context: &ApplyContext,
    ) -> Result<(), Refused> {
        let has = |id: &QueueId, messages: &Range<Seq>| {
            let is_present = |queue: &Queue| queue.backlog.present().gaps(messages.clone()).next().is_none();
            let is_free = |queue: &Queue| !(commit.is_move() && queue.delivered.overlaps(messages));
            self.queues.get(id).map_or(commit.is_move(), |queue| is_present(queue) && is_free(queue))
        };
        if commit.must_fail || !commit.settlements.iter().all(|(queue, messages, _)| has(queue, messages)) {
            return Err(whole(Refusal::NotHeld));
        }
        let mut freed = BTreeMap::<QueueId, Amount>::new();
        for (id, messages, _) in commit.settlements.iter().filter(|(_, _, how)| *how == Settlement::Accepted) {
            let freed = freed.entry(*id).or_default();
            *freed = freed.plus(self.queues[id].backlog.amount_in(messages.clone()));
        }
        // An id takes memory that accepting a message does not give back.
        let adds_ids = || routes.iter().any(|route| !self.ids(batch, route.queue, route.positions()).is_empty());
        let accepted = freed.values().copied().fold(Amount::default(), Amount::plus);
        if batch.exceeds(commit.ceiling, accepted) || (commit.ceiling.copies && adds_ids()) {
            return Err(whole(Refusal::Grows));
        }
        let mut rooms = BTreeMap::new();
        for &route @ Route { queue: id, start, end, .. } in routes {
            if commit.can_spare(id) {
                continue;
            }
            if let Some(hosted) = self.streams.get(id) {
                hosted.first_refusal(batch, route).map_or(Ok(()), Err)?;
                continue;
            }
            let refused = |from, reason| Refused { queue: id, positions: from..end, reason };
            let queue = self.queues.get(&id).ok_or(refused(start, Refusal::NoSuchQueue))?;

            let room = rooms.entry(id).or_insert_with(|| {
                let mut room = queue.room(self.memory_shares.of(id), batch.sizes[start as usize], context);
                // What a consumer holds takes no room where only ready messages count.
                room.release(freed.get(&id).copied().filter(|_| !queue.settings.counts_only_ready).unwrap_or_default());
                if commit.is_move() {
                    room.forbid_pushing_out(&queue.settings);
                }
                KeyedRoom::new(room)
            });
            if let (fitting, Some(reason)) = batch.admit(id, queue, start..end, room) {
                return Err(refused(start + fitting as u32, reason));
            }
        }
        Ok(())
    }

    /// Stores what the route's queue has room for, and has not had before.
    fn offer(&mut self, batch: &Incoming, mut route: Route, refused: &mut Vec<Refused>, context: &mut ApplyContext) {
        if self.streams.get(route.queue).is_some() {
            return self.streams.offer(batch, route, refused, context);
        }
        if batch.keys.is_empty() || self.ids(batch, route.queue, route.positions()).is_empty() {
            return self.offer_new(batch, route, refused, context);
        }
        while route.start < route.end {
            let (id, first) = (route.queue, route.start..route.start + 1);
            route.start = match self.check_ids(batch, route, context.unix_ms) {
                Leading::New(positions) => {
                    let mut turned_away = Vec::new();
                    self.offer_new(batch, Route { end: positions.end, ..route }, &mut turned_away, context);
                    for Refused { positions, reason, .. } in turned_away {
                        self.forget_ids(batch, id, positions.clone());
                        refuse(refused, id, positions, reason);
                    }
                    positions.end
                }
                Leading::Duplicate => {
                    self.change(id, context, |_, context| context.totals.duplicates += 1);
                    first.end
                }
                Leading::IdTooLong => {
                    refuse(refused, id, first.clone(), Refusal::KeyTooLong);
                    first.end
                }
            };
        }
    }

    fn offer_new(
        &mut self,
        batch: &Incoming,
        mut route: Route,
        refused: &mut Vec<Refused>,
        context: &mut ApplyContext,
    ) {
        let id = route.queue;
        let Some(queue) = self.queues.get_mut(&id).map(Arc::make_mut) else {
            return refuse(refused, id, route.start..route.end, Refusal::NoSuchQueue);
        };
        context.select_queue(id);
        let memory_share = self.memory_shares.of(id);
        let mut room = queue.room(memory_share, batch.sizes[route.start as usize], context);
        let in_order = batch.letters.is_some_and(|letters| letters.waits_for_target);
        if let Some(letters) = batch.letters {
            room.release(queue.uncounted_letters(memory_share, context));
            let next = queue.received_letters.next(letters.source);
            route.start = route.start.max(letters.numbers.partition_point(|&number| number < next) as u32);
        }
        let mut room = KeyedRoom::new(room);
        while route.start < route.end {
            // Taking a later letter would make the refused one look like a repeat.
            if in_order && let Some(&Refused { reason, .. }) = refused.iter().rfind(|earlier| earlier.queue == id) {
                refuse(refused, id, route.start..route.end, reason);
                break;
            }
            let (fitting, refusal) = batch.admit(id, queue, route.positions(), &mut room);
            if fitting > 0 {
                batch.store(Route { end: route.start + fitting as u32, ..route }, queue, context);
                route.start += fitting as u32;
            }
            if let Some(reason) = refusal {
                // A refused dead letter stays in its source's outbox, so it is not dead-lettered here too.
                if batch.letters.is_none() && matches!(reason, Refusal::MaxMessages(_) | Refusal::MaxBytes(_)) {
                    let arrival = Arrival { ordinal: batch.arrival.ordinal + route.start, ..batch.arrival };
                    queue.dead_letter_refused(arrival, batch.sizes[route.start as usize], memory_share, context);
                }
                refuse(refused, id, route.start..route.start + 1, reason);
                route.start += 1;
            }
        }
        queue.trim(&room.room.limits, context);
    }
}

/// A refusal of the whole batch, which names no queue.
fn whole(reason: Refusal) -> Refused {
    Refused { queue: QueueId(0), positions: 0..0, reason }
}

fn refuse(refused: &mut Vec<Refused>, queue: QueueId, positions: Range<u32>, reason: Refusal) {
    match refused.last_mut() {
        Some(last) if (last.queue, last.positions.end, last.reason) == (queue, positions.start, reason) => {
            last.positions.end = positions.end;
        }
        _ => refused.push(Refused { queue, positions, reason }),
    }
}
