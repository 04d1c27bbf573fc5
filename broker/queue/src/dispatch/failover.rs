//! Elections, broken links and dead pods.

use std::collections::BTreeSet;
use std::mem;
use std::ops::Range;

use rangemap::RangeSet;

use super::Dispatcher;
use super::consumer::{Consumer, ConsumerKey};
use super::dealer::Dealer;
use super::requests::next_message;
use super::throttle::Throttle;
use crate::limits::GRACE_MS;
use crate::ranges::at_most;
use crate::resume::{Claim, Hold, Reader};
use crate::{Event, GroupState, Resume, Seq, Settlement, StreamId};

/// A new leader's wait for the pods to say what their consumers hold.
#[derive(Debug)]
pub(super) struct Grace {
    pub until_unix_ms: u64,
    awaited: BTreeSet<u64>,
}

impl Dispatcher {
    /// Takes over a group whose every entry is applied. `boots` has the current run of each pod.
    ///
    /// Queues that have messages, and exclusive ones, deal nothing until all those pods have resumed or the grace is
    /// over. What was out and is then unclaimed has failed. Enqueues do not wait.
    pub fn take_over(state: &GroupState, boots: &[u64], unix_ms: u64) -> Self {
        let occupied = state.queues.iter().filter(|(_, queue)| queue.backlog.messages() > 0);
        let mut dispatcher = Self {
            unix_ms,
            dealers: occupied.map(|(&id, queue)| (id, Dealer::inherit(queue, state.moves.reserved_in(id)))).collect(),
            throttle: Throttle::take_over(state),
            grace: Some(Grace { until_unix_ms: unix_ms + GRACE_MS, awaited: boots.iter().copied().collect() }),
            ..Self::default()
        };
        dispatcher.end_graces(state);
        dispatcher
    }

    /// That pod has resumed all the streams that it has. Any others of its own are closed.
    pub fn note_resumed(&mut self, state: &GroupState, boot: u64) {
        self.absent.remove(&boot);
        for stream in self.streams(state, |of| of == boot) {
            if self.lines.get(&stream).is_none_or(|line| line.silent) {
                self.close(state, stream);
            }
        }
        self.stop_awaiting(state, |of| of == boot);
    }

    /// The link to that pod is broken. It is dealt nothing more, and after the grace what it holds has failed.
    pub fn note_absent(&mut self, boot: u64) {
        self.absent.entry(boot).or_insert(self.unix_ms + GRACE_MS);
        for stream in self.lines.range_mut(streams_of(boot)).map(silence).collect::<Vec<_>>() {
            self.post.unwatch(stream);
            self.consumers_of(stream).into_iter().for_each(|key| self.set_credit(key, 0, None));
        }
    }

    /// Every other run of a pod has ended for good. Its streams are closed, and their sequence numbers forgotten.
    pub fn set_boots(&mut self, state: &GroupState, boots: &[u64]) {
        self.absent.retain(|boot, _| boots.contains(boot));
        self.streams(state, |of| !boots.contains(&of)).into_iter().for_each(|stream| self.close(state, stream));
        self.stop_awaiting(state, |of| !boots.contains(&of));
    }

    pub(super) fn end_graces(&mut self, state: &GroupState) {
        let unix_ms = self.unix_ms;
        while let Some((boot, _)) = self.absent.extract_if(.., |_, until| *until <= unix_ms).next() {
            let silent = self.lines.range(streams_of(boot)).filter(|(_, line)| line.silent);
            for key in silent.flat_map(|(&stream, _)| self.consumers_of(stream)).collect::<Vec<_>>() {
                self.dismiss_lost(state, key);
            }
        }
        if self.grace.take_if(|grace| grace.awaited.is_empty() || grace.until_unix_ms <= unix_ms).is_some() {
            for id in self.dealers.keys().copied().collect::<Vec<_>>() {
                // Who held what is no longer known, so one message of the queue takes the blame.
                let mut unclaimed = mem::take(&mut self.dealer(id).unclaimed);
                let oldest = unclaimed.first().map(|first| at_most(first, 1));
                oldest.iter().for_each(|oldest| unclaimed.remove(oldest.clone()));
                self.conclude(state, id, Vec::from_iter(oldest), Settlement::FAILED);
                self.conclude(state, id, unclaimed.into_iter().collect(), Settlement::EXCUSED);
            }
        }
    }

    /// Replaces all that the leader knows of a stream's consumers with what their own pod knows.
    pub(super) fn resume(&mut self, state: &GroupState, stream: StreamId, resume: Resume) {
        let Resume { epoch, counted, consumers, claims, commands } = resume;
        self.events.push((stream, Event::Resumed { epoch }));
        self.lines.entry(stream).or_default().counted = counted;
        self.agenda.promise_receipt(stream, counted);
        commands.into_iter().for_each(|command| _ = self.agenda.push_command(command));
        claims.into_iter().for_each(|claim| self.honour(state, stream, claim));
        let mut gone: BTreeSet<_> = self.consumers_of(stream).into_iter().collect();
        for (consumer, reader) in consumers {
            gone.remove(&(stream, consumer));
            self.restore(state, (stream, consumer), reader);
        }
        gone.into_iter().for_each(|key| _ = self.dismiss(state, key, never_arrived(state)));
    }

    fn honour(&mut self, state: &GroupState, stream: StreamId, claim: Claim) {
        let Claim { consumer, queue, messages, round, settlement } = claim;
        let mut seized = self.seize(state, ((stream, consumer), queue), &messages, round);
        // An acceptance that comes too late still spares another consumer the work.
        if let Some(dealer) = self.dealers.get_mut(&queue).filter(|_| settlement == Settlement::Accepted) {
            dealer.waiting.take(&messages, |part| seized.push(part));
        }
        self.conclude(state, queue, seized, settlement);
    }

    fn restore(&mut self, state: &GroupState, key: ConsumerKey, reader: Reader) {
        let Reader { queue, reading, limit, dealt, drain, .. } = reader;
        let mut consumer = Consumer::new(reading, next_message(state, queue), &reader.browsed);
        (consumer.dealt, consumer.scanning, consumer.retired) = (dealt, reader.scanning, reader.retired);
        for (messages, Hold { round, .. }) in reader.overdue {
            consumer.overdue.insert(messages.clone());
            self.honour(
                state,
                key.0,
                Claim { consumer: key.1, queue, messages, round, settlement: Settlement::RELEASED },
            );
        }
        let timeout_ms = reading.timeout_ms.or_else(|| state.queues.get(&queue)?.settings.consumer_timeout_ms);
        let mut timed_out = RangeSet::<Seq>::new();
        for (messages, Hold { round, since_unix_ms }) in reader.held {
            let seized = self.seize(state, (key, queue), &messages, round);
            consumer.held.extend(seized.into_iter().map(|part| (part, since_unix_ms)));
            // What it has lost and had for too long timed out, and the news did not reach it.
            if timeout_ms.is_some_and(|timeout_ms| since_unix_ms.saturating_add(timeout_ms) <= self.unix_ms) {
                timed_out.extend(consumer.held.gaps(&messages));
            }
        }
        if !timed_out.is_empty() {
            consumer.overdue.extend(timed_out.iter().cloned());
            self.events.push((key.0, Event::TimedOut { consumer: key.1, messages: timed_out.into_iter().collect() }));
        }
        // One that comes after the grace starts at the back, since another may have taken over from it.
        let standing =
            self.dismiss(state, key, never_arrived(state)).or(reader.standing.filter(|_| self.grace.is_some()));
        self.subscribe(key, queue, consumer, standing);
        self.set_credit(key, limit, drain);
    }

    fn stop_awaiting(&mut self, state: &GroupState, is_done: impl Fn(u64) -> bool) {
        self.grace.iter_mut().for_each(|grace| grace.awaited.retain(|&boot| !is_done(boot)));
        self.end_graces(state);
    }

    /// The streams that the leader or the state knows of, whose boot is wanted.
    fn streams(&self, state: &GroupState, wants: impl Fn(u64) -> bool) -> BTreeSet<StreamId> {
        self.lines.keys().chain(state.streams.keys()).copied().filter(|stream| wants(stream.boot)).collect()
    }
}

/// What becomes of messages that were dealt to a stream which knows nothing of them. With a group in memory, the
/// stream may have had them and settled them with a stand-in.
fn never_arrived(state: &GroupState) -> Settlement {
    if state.forgiving { Settlement::RELEASED } else { Settlement::UNSENT }
}

fn streams_of(boot: u64) -> Range<StreamId> {
    StreamId { boot, number: 0 }..StreamId { boot, number: u64::MAX }
}

fn silence((&stream, line): (&StreamId, &mut super::Line)) -> StreamId {
    line.silent = true;
    stream
}
