//! One link's side of a consumer: turns its credit into requests, and what is dispatched to it into transfers.

use std::ops::Range;
use std::time::{Duration, Instant};

use moorline_model::{Bodies, EntryIndex, Error, GroupId, LinkId, QueueId};
use moorline_node::{BodyReader, Found, StreamNotice};
use moorline_queue::{Command, ConsumerId, Consumption, Delivery, Request, Requeue, Seq, Settlement};
use moorline_runtime::{now, unix_ms};
use rangemap::RangeSet;

use super::isolation::{Admission, Isolation};
use super::pipelines::Pipelines;
use super::reader::{Reader, Reading};
use super::scanner::Scanner;
use super::unsent::Unsent;
use super::unsettled::Unsettled;
use crate::front_end::{FrontEnd, SendError};
use crate::limits::{READ_AHEAD_BODIES, TURN_BYTES, UNSENT_MESSAGES};

const UNSENT: Settlement = Settlement::Requeued(Requeue::Unsent);

/// How a consumer's link ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkEnd {
    /// The client detaches it.
    Detached,
    /// The client ends its scope, or closes its connection without an error.
    Closed,
    /// The broker takes the link away.
    Evicted,
    /// The broker closes the connection for a reason of its own, such as a shutdown.
    Dismissed,
    /// The connection breaks, times out or is closed with an error.
    Lost,
}

/// What a consumer's client has asked for, or is known to expect.
#[derive(Clone, Debug)]
pub struct ConsumerOptions {
    pub consumption: Consumption,
    /// How the oldest unsettled delivery goes back after [`LinkEnd::Detached`], [`LinkEnd::Closed`] and
    /// [`LinkEnd::Evicted`].
    pub on_detach: Requeue,
    pub on_close: Requeue,
    pub on_eviction: Requeue,
    /// For how long after it has failed a message it is sent no redelivery, unless it asks for more.
    pub pause_after_failure: Option<Duration>,
    /// For a link to a stream.
    pub reading: Reading,
}

impl ConsumerOptions {
    pub fn requeue(&self, end: LinkEnd) -> Requeue {
        match end {
            LinkEnd::Detached => self.on_detach.clone(),
            LinkEnd::Closed => self.on_close.clone(),
            LinkEnd::Evicted => self.on_eviction.clone(),
            LinkEnd::Dismissed => Requeue::EXCUSED,
            LinkEnd::Lost => Requeue::FAILED,
        }
    }
}

pub(super) struct Consumer {
    pub id: ConsumerId,
    pub link: LinkId,
    pub group: GroupId,
    pub queue: QueueId,
    pub options: ConsumerOptions,
    pub scanner: Option<Scanner>,
    /// Set if it reads a stream. It then browses, and its group has no consumer for it.
    pub stream: Option<Box<Reader>>,

    /// A rollback has failed some of its messages, and it has been sent none since.
    pub rolled_back: bool,
    /// The delivery count from which a message is sent in [`Isolation`].
    pub suspect_count: u32,

    /// It has met a message that is too large for its link, which ends once the earlier ones are settled.
    is_ending: bool,
    /// Its queue has ended it, but for the messages that it has yet to settle.
    pub is_stopped: bool,
    /// Whether it is among its connection's consumers that wait for a turn.
    pub is_ready: bool,
    /// Until then it is sent no message that has been out before.
    pub rests_until: Option<Instant>,
    unsent: Unsent,
    bodies: BodyReader,
    /// The next message was stored unfiltered, and has passed the filter since.
    passed: Option<Seq>,
    unsettled: Unsettled,
    /// Those of the unsettled that the queue has taken back.
    overdue: RangeSet<Seq>,
    /// All that the group has dispatched, and the limit that it was last given.
    dispatched: u64,
    limit: u64,
    /// It has given messages back, and later ones may be on their way. Until this sync those go back too, and it asks
    /// for none, or they would overtake the first.
    awaited_sync: Option<u64>,
    drain: Drain,
    drains_asked: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Drain {
    NotAsked,
    Asked,
    /// The queue has nothing beyond what is unsent.
    Answered,
}

/// Why a turn ended.
pub(super) enum Turn {
    /// It can do nothing more until the client or the group acts.
    Finished,
    Unfinished,
    Resting(Instant),
    /// The next message has to be read from the disk.
    Load(EntryIndex, u32),
    /// The next message, which is at this position of the batch, has to pass the subscription's filter first.
    Filter(Seq, Bodies, u32),
    TooLarge(Error),
}

impl Consumer {
    pub fn new(id: ConsumerId, link: LinkId, group: GroupId, queue: QueueId, options: ConsumerOptions) -> Self {
        Self {
            id,
            link,
            group,
            queue,
            options,
            scanner: None,
            stream: None,
            rolled_back: false,
            suspect_count: u32::MAX,
            is_ending: false,
            is_stopped: false,
            is_ready: false,
            rests_until: None,
            unsent: Unsent::default(),
            bodies: BodyReader::default(),
            passed: None,
            unsettled: Unsettled::default(),
            overdue: RangeSet::new(),
            dispatched: 0,
            limit: 0,
            awaited_sync: None,
            drain: Drain::NotAsked,
            drains_asked: 0,
        }
    }

    pub fn subscribe(&self, pipelines: &mut Pipelines) {
        pipelines.push(
            self.group,
            Request::Subscribe { consumer: self.id, queue: self.queue, consumption: self.options.consumption },
        );
    }

    /// Its client has failed a message, or a rollback has.
    pub fn note_failure(&mut self) {
        if let Some(pause) = self.options.pause_after_failure {
            self.rests_until = Some(now() + pause);
        }
    }

    /// Its queue, if it can have settled anything there.
    pub fn used_queue(&self) -> Option<QueueId> {
        (self.outcomes_count() && (self.dispatched > 0 || self.stream.is_some())).then_some(self.queue)
    }

    /// False for a browser, and for a stream's reader without a name.
    #[inline]
    pub fn outcomes_count(&self) -> bool {
        !self.options.consumption.browse || self.stream.as_ref().is_some_and(|reader| reader.is_named())
    }

    /// An error ends the link.
    pub fn hear(
        &mut self,
        notice: StreamNotice,
        front: &mut impl FrontEnd,
        pipelines: &mut Pipelines,
    ) -> Result<(), Error> {
        let Some(reader) = &mut self.stream else { return Ok(()) };
        // A reader that is moved back is sent offsets that it may not have settled.
        if reader.is_named() && matches!(notice, StreamNotice::Positioned { .. }) {
            front.settle_all(self.link);
        }
        let heard = reader.hear(notice, &mut self.unsent);
        self.store_position(pipelines);
        heard
    }

    pub fn has_unsettled(&self) -> bool {
        !self.unsettled.is_empty()
    }

    pub fn receive(&mut self, deliveries: Vec<Delivery>, pipelines: &mut Pipelines) {
        // They were on their way when it stopped, which gave them back.
        if self.is_stopped {
            return;
        }
        if self.awaits_sync(pipelines) {
            for Delivery { messages, .. } in deliveries {
                (self.dispatched, self.drain) = (self.dispatched + (messages.end - messages.start), Drain::NotAsked);
                self.settle(messages, UNSENT, pipelines);
            }
            return;
        }
        let before = self.unsent.count();
        self.unsent.extend(deliveries);
        self.dispatched += self.unsent.count() - before;
    }

    /// It needs a turn once that is over.
    #[inline]
    pub fn awaits_sync(&mut self, pipelines: &Pipelines) -> bool {
        self.awaited_sync.take_if(|token| pipelines.is_synced(self.group, *token));
        self.awaited_sync.is_some()
    }

    /// Gives back what was dispatched to it and it has not sent. A browser holds nothing, and would not get it again.
    pub fn recall(&mut self, pipelines: &mut Pipelines) {
        while !self.options.consumption.browse && self.unsent.count() > 0 {
            self.skip(u64::MAX, UNSENT, pipelines);
        }
        self.drain = Drain::NotAsked;
    }

    /// The queue has taken these back, and waits to hear that the consumer is done with each.
    pub fn time_out(&mut self, mut messages: Vec<Range<Seq>>, front: &mut impl FrontEnd, pipelines: &mut Pipelines) {
        messages.sort_unstable_by_key(|messages| messages.start);
        front.recall(self.link, &messages);
        self.overdue.extend(messages.iter().flat_map(|messages| self.unsettled.within(messages)).map(|(part, _)| part));
        for unsent in self.unsent.take_among(&messages) {
            self.settle(unsent, UNSENT, pipelines);
            self.drain = Drain::NotAsked;
        }
    }

    /// Those of the messages whose outcome comes too late to have an effect.
    #[inline]
    pub fn take_overdue(&mut self, messages: &Range<Seq>) -> Vec<Range<Seq>> {
        if self.overdue.is_empty() {
            return Vec::new();
        }
        let late = within(&self.overdue, messages).collect();
        self.overdue.remove(messages.clone());
        late
    }

    /// Those of the messages that have expired since they were sent.
    pub fn expired(&self, messages: &Range<Seq>, unix_ms: u64) -> RangeSet<Seq> {
        let parts = self.unsettled.within(messages);
        parts.filter(|(_, expires)| expires.is_some_and(|at| at <= unix_ms)).map(|(part, _)| part).collect()
    }

    pub fn note_drained(&mut self, drain: u64) {
        if drain == self.drains_asked {
            self.limit = self.dispatched;
            if self.drain == Drain::Asked {
                self.drain = Drain::Answered;
            }
        }
    }

    /// The client has sent a flow, which an earlier drain's answer says nothing about.
    pub fn note_flow(&mut self) {
        (self.drain, self.rests_until) = (Drain::NotAsked, None);
        self.stream.iter_mut().for_each(|reader| reader.note_flow());
    }

    pub fn settle(&mut self, messages: Range<Seq>, settlement: Settlement, pipelines: &mut Pipelines) {
        if let Some(reader) = &mut self.stream {
            reader.settle(messages, &settlement, &mut self.unsent);
            self.store_position(pipelines);
        } else if !self.options.consumption.browse {
            self.unsettled.remove(messages.clone());
            pipelines.push(self.group, Request::Settle { consumer: self.id, messages, settlement });
        }
    }

    /// The first body of each delivery after the next.
    pub fn later_bodies(&self) -> Vec<(EntryIndex, u32)> {
        self.unsent.iter().skip(1).take(READ_AHEAD_BODIES).map(|delivery| (delivery.entry, delivery.ordinal)).collect()
    }

    /// Takes the batch that [`Turn::Load`] asked for. Without one, the message was dropped after it was dispatched.
    pub fn load(&mut self, entry: EntryIndex, ordinal: u32, found: Found, pipelines: &mut Pipelines) {
        // The queue may have taken it back during the wait.
        if self.unsent.next().is_some_and(|next| (next.entry, next.ordinal) == (entry, ordinal)) {
            match &mut self.stream {
                _ if !found.is_empty() => self.bodies.hold(found),
                Some(reader) => reader.note_missing_body(&mut self.unsent),
                None => self.skip(1, UNSENT, pipelines),
            }
        }
    }

    /// Takes the verdict that [`Turn::Filter`] asked for.
    pub fn note_verdict(&mut self, seq: Seq, passes: bool, pipelines: &mut Pipelines) {
        if passes {
            self.passed = Some(seq);
        } else if self.unsent.next().is_some_and(|next| next.messages.start == seq) {
            self.skip(1, Settlement::Accepted, pipelines);
        }
    }

    /// A transaction has taken over the outcome of these.
    pub fn note_enlisted(&mut self, messages: Range<Seq>) {
        self.unsettled.remove(messages);
    }

    /// Takes no more messages, and keeps those that it has sent. `keep` is what transactions have yet to decide.
    pub fn stop(&mut self, mut keep: Vec<Range<Seq>>, pipelines: &mut Pipelines) {
        (self.is_stopped, self.unsent) = (true, Unsent::default());
        if let Some(reader) = &mut self.stream {
            return reader.stop();
        }
        keep.extend(self.unsettled.ranges());
        pipelines.push(self.group, Request::Cancel { consumer: self.id, sent: Vec::new(), settlement: UNSENT, keep });
    }

    /// `keep` is what transactions have yet to decide.
    ///
    /// A failure counts against one message's delivery limit: the oldest, since the rest were most likely only
    /// prefetched. Where a transaction had messages, its rollback has named the suspects.
    pub fn cancel(mut self, mut how: Requeue, keep: Vec<Range<Seq>>, pipelines: &mut Pipelines) {
        if self.stream.is_some() {
            return;
        }
        if how == Requeue::FAILED {
            if let Some(oldest) = self.unsettled.oldest().filter(|_| keep.is_empty() && !self.rolled_back) {
                self.settle(oldest..oldest + 1, Settlement::Requeued(how), pipelines);
            }
            how = Requeue::EXCUSED;
        }
        let (sent, settlement) = (Vec::from_iter(self.unsettled.ranges()), Settlement::Requeued(how));
        if !self.is_stopped {
            return pipelines.push(self.group, Request::Cancel { consumer: self.id, sent, settlement, keep });
        }
        sent.into_iter().for_each(|messages| self.settle(messages, settlement.clone(), pipelines));
    }

    /// Sends what it can within one turn. Also returns how many messages that was.
    pub fn take_turn(
        &mut self,
        front: &mut impl FrontEnd,
        pipelines: &mut Pipelines,
        isolation: &mut Isolation,
    ) -> (Turn, u64) {
        let (mut sent_count, mut sent_bytes, mut now_unix_ms) = (0, 0, None);
        let turn = loop {
            let Some(next) = self.unsent.next().filter(|_| !self.is_ending && front.can_send(self.link)) else {
                break Turn::Finished;
            };
            if sent_bytes >= TURN_BYTES {
                break Turn::Unfinished;
            }
            if let Some(until) = self.rests_until.filter(|&until| !next.first_acquirer && now() < until) {
                break Turn::Resting(until);
            }
            let remaining_ms =
                next.expires_unix_ms.map(|at| at.saturating_sub(*now_unix_ms.get_or_insert_with(unix_ms)));
            if remaining_ms == Some(0) {
                // Their queue expires them.
                self.skip(u64::MAX, UNSENT, pipelines);
                continue;
            }
            let remaining_ms = remaining_ms.and_then(|left_ms| left_ms.try_into().ok());
            let Some((bodies, position)) = self.bodies.cached(pipelines.group(self.group), next.entry, next.ordinal)
            else {
                // What a load brings is used at once, so others have their turns before it.
                break if sent_count > 0 { Turn::Unfinished } else { Turn::Load(next.entry, next.ordinal) };
            };
            let Delivery { delivery_count, unfiltered, expires_unix_ms, .. } = *next;
            if unfiltered && self.passed != Some(next.messages.start) {
                break Turn::Filter(next.messages.start, bodies.clone(), position);
            }
            let end = match isolation.admit(self.link, delivery_count >= self.suspect_count, now) {
                Admission::NoneUntil(until) => break Turn::Resting(until),
                Admission::All if !unfiltered => bodies.len(),
                Admission::All | Admission::One => position + 1,
            };

            let (mut count, mut fault) = (0, None);
            for (seq, position) in next.messages.clone().zip(position..end) {
                let message = bodies.get(position);
                if let Err(error) = front.send(self.link, seq, message, next, remaining_ms) {
                    fault = Some(error);
                    break;
                }
                count += 1;
                sent_bytes += message.len();
            }
            if let Some(sent) = self.unsent.take_first(count).filter(|sent| !sent.is_empty()) {
                (sent_count, self.rolled_back) = (sent_count + count, false);
                if let Some(reader) = &mut self.stream {
                    reader.note_sent(sent, !front.sends_settled(self.link));
                } else if front.sends_settled(self.link) {
                    self.settle(sent, Settlement::Accepted, pipelines);
                } else if !self.options.consumption.browse {
                    self.unsettled.insert(sent, expires_unix_ms);
                }
            }
            match fault {
                None => {}
                Some(SendError::Blocked) => break Turn::Finished,
                Some(SendError::TooLarge(error)) => {
                    self.is_ending = true;
                    break Turn::TooLarge(error);
                }
            }
        };
        // Kept until the next turn, its batch would be memory that no cache accounts for.
        self.bodies = BodyReader::default();
        if self.stream.is_some() {
            self.read_on(front, pipelines);
        } else if !self.is_stopped {
            self.balance_credit(front, pipelines);
        }
        (turn, sent_count)
    }

    /// Has a stream's reader look for more once it has sent all that it found.
    fn read_on(&mut self, front: &mut impl FrontEnd, pipelines: &mut Pipelines) {
        let Some(reader) = self.stream.as_mut().filter(|_| !self.is_stopped) else { return };
        let credit = if self.is_ending { 0 } else { front.consumer_credit(self.link) };
        let is_draining = front.is_draining(self.link);
        let has_no_more = self.unsent.count() == 0 && reader.look_further(credit, is_draining);
        if is_draining && (has_no_more || credit == 0) {
            front.finish_drain(self.link);
        }
        self.store_position(pipelines);
    }

    #[inline]
    fn store_position(&mut self, pipelines: &mut Pipelines) {
        if let Some(command) = self.stream.as_mut().and_then(|reader| reader.take_position()) {
            pipelines.push(self.group, Request::Execute(Command::Reader { queue: self.queue, command }));
        }
    }

    /// Keeps what the group may dispatch equal to what the client will take.
    fn balance_credit(&mut self, front: &mut impl FrontEnd, pipelines: &mut Pipelines) {
        let credit = if self.is_ending { 0 } else { u64::from(front.consumer_credit(self.link).min(UNSENT_MESSAGES)) };
        // The client took credit back, and other consumers should have what it no longer wants.
        let mut has_given_back = false;
        while !self.options.consumption.browse
            && let Some(excess) = self.unsent.take_beyond(credit)
        {
            self.settle(excess, UNSENT, pipelines);
            has_given_back = true;
        }
        if has_given_back && !self.awaits_sync(pipelines) {
            (self.limit, self.drains_asked, self.drain) = (self.dispatched, self.drains_asked + 1, Drain::NotAsked);
            pipelines.push(self.group, Request::Credit { consumer: self.id, limit: self.limit, drain: None });
            self.awaited_sync = Some(pipelines.next_sync(self.group));
            pipelines.ask_for_syncs();
        }
        if front.is_draining(self.link) && (credit == 0 || self.drain == Drain::Answered) {
            if credit > 0 && self.unsent.count() > 0 {
                return;
            }
            front.finish_drain(self.link);
            self.drain = Drain::NotAsked;
        }
        if self.awaits_sync(pipelines) {
            return;
        }
        let limit = self.dispatched - self.unsent.count() + credit.min(front.consumer_credit(self.link).into());
        let draining = front.is_draining(self.link) && front.consumer_credit(self.link) > 0;
        if limit != self.limit || (draining && self.drain == Drain::NotAsked) {
            (self.limit, self.drains_asked) = (limit, self.drains_asked + 1);
            self.drain = if draining { Drain::Asked } else { Drain::NotAsked };
            pipelines.push(
                self.group,
                Request::Credit { consumer: self.id, limit, drain: draining.then_some(self.drains_asked) },
            );
        }
    }

    /// Passes over up to `most` messages of the next delivery. Their credit is free again, so a drain has to be asked anew.
    fn skip(&mut self, most: u64, settlement: Settlement, pipelines: &mut Pipelines) {
        if let Some(skipped) = self.unsent.take_first(most) {
            self.settle(skipped, settlement, pipelines);
            self.drain = Drain::NotAsked;
        }
    }
}

fn within(set: &RangeSet<Seq>, bounds: &Range<Seq>) -> impl Iterator<Item = Range<Seq>> {
    set.overlapping(bounds).map(|part| part.start.max(bounds.start)..part.end.min(bounds.end))
}
