//! One link's side of a consumer: turns its credit into requests, and what it is dealt into transfers.

use std::ops::Range;
use std::time::Instant;

use moorline_amqp::{Connection, LinkId, SendError, Stamp};
use moorline_model::{Bodies, EntryIndex, GroupId, QueueId};
use moorline_node::Group;
use moorline_queue::{ConsumerId, Delivery, Reading, Request, Requeue, Seq, Settlement};
use moorline_runtime::unix_ms;
use rangemap::RangeSet;

use super::isolation::{Admission, Isolation};
use super::lines::Lines;
use super::rabbitmq::{History, RabbitMqReceiver};
use super::scanner::Scanner;
use super::unsent::Unsent;
use super::unsettled::Unsettled;
use crate::limits::{TURN_BYTES, UNSENT_MESSAGES};

const UNSENT: Settlement = Settlement::Requeued(Requeue::Unsent);

pub(super) struct Consumer {
    pub id: ConsumerId,
    pub link: LinkId,
    pub group: GroupId,
    pub queue: QueueId,
    pub reading: Reading,
    pub scanner: Option<Scanner>,
    /// How its source's default outcome wants unsettled deliveries to go back.
    pub default_requeue: Option<Requeue>,
    /// A rollback has failed some of its messages, and it has been sent none since.
    pub rolled_back: bool,
    /// The delivery count from which a message is sent in [`Isolation`].
    pub suspect_count: u32,
    pub rabbitmq: Option<RabbitMqReceiver>,
    /// It has met a message that is too large for its link, which ends once the earlier ones are settled.
    is_ending: bool,
    /// Whether it is in its connection's line for a turn.
    pub in_line: bool,
    /// Until then it is sent no message that has been out before.
    pub rests_until: Option<Instant>,
    unsent: Unsent,
    /// The batch that holds the next message: its entry, its first ordinal and its bodies.
    batch: Option<(EntryIndex, u32, Bodies)>,
    /// The next message was stored unfiltered, and has passed the filter since.
    passed: Option<Seq>,
    unsettled: Unsettled,
    /// Those of the unsettled that the queue has taken back.
    overdue: RangeSet<Seq>,
    /// All that the group has dealt, and the limit that it was last given.
    dealt: u64,
    limit: u64,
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
    /// The next message, at this position, has to pass the subscription's filter first.
    Filter(Bodies, u32),
    TooLarge(SendError),
}

impl Consumer {
    pub fn new(id: ConsumerId, link: LinkId, group: GroupId, queue: QueueId) -> Self {
        Self {
            id,
            link,
            group,
            queue,
            reading: Reading::default(),
            scanner: None,
            default_requeue: None,
            rolled_back: false,
            suspect_count: u32::MAX,
            rabbitmq: None,
            is_ending: false,
            in_line: false,
            rests_until: None,
            unsent: Unsent::default(),
            batch: None,
            passed: None,
            unsettled: Unsettled::default(),
            overdue: RangeSet::new(),
            dealt: 0,
            limit: 0,
            drain: Drain::NotAsked,
            drains_asked: 0,
        }
    }

    /// Its queue, if what it did can have made dead letters there.
    pub fn used_queue(&self) -> Option<QueueId> {
        (!self.reading.browse && self.dealt > 0).then_some(self.queue)
    }

    pub fn has_unsettled(&self) -> bool {
        !self.unsettled.is_empty()
    }

    pub fn receive(&mut self, deliveries: Vec<Delivery>) {
        let before = self.unsent.count();
        self.unsent.extend(deliveries);
        self.dealt += self.unsent.count() - before;
    }

    /// Gives back what it was dealt and has not sent. A browser holds nothing, and would not be dealt it again.
    pub fn recall(&mut self, lines: &mut Lines) {
        while !self.reading.browse && self.unsent.count() > 0 {
            self.skip(u64::MAX, UNSENT, lines);
        }
        self.drain = Drain::NotAsked;
    }

    /// The queue has taken these back, and waits to hear that the consumer is done with each.
    pub fn time_out(&mut self, mut messages: Vec<Range<Seq>>, engine: &mut Connection, lines: &mut Lines) {
        messages.sort_unstable_by_key(|messages| messages.start);
        engine.recall(self.link, &messages);
        self.overdue.extend(messages.iter().flat_map(|messages| self.unsettled.within(messages)).map(|(part, _)| part));
        for unsent in self.unsent.take_among(&messages) {
            self.settle(unsent, UNSENT, lines);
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
            self.limit = self.dealt;
            if self.drain == Drain::Asked {
                self.drain = Drain::Answered;
            }
        }
    }

    /// The client has sent a flow, which an earlier drain's answer says nothing about.
    pub fn note_flow(&mut self) {
        (self.drain, self.rests_until) = (Drain::NotAsked, None);
        self.rabbitmq.iter_mut().for_each(RabbitMqReceiver::note_flow);
    }

    /// Takes the batch that [`Turn::Load`] asked for. Without one, the message was dropped after it was dealt.
    pub fn load(&mut self, entry: EntryIndex, ordinal: u32, found: Option<(u32, Bodies)>, lines: &mut Lines) {
        match found {
            Some((first, bodies)) => self.batch = Some((entry, first, bodies)),
            // The queue may have taken it back during the wait.
            None if self.unsent.next().is_none_or(|next| (next.entry, next.ordinal) != (entry, ordinal)) => {}
            None => self.skip(1, UNSENT, lines),
        }
    }

    /// Takes the verdict that [`Turn::Filter`] asked for.
    pub fn note_verdict(&mut self, passes: bool, lines: &mut Lines) {
        if passes {
            self.passed = self.unsent.next().map(|next| next.messages.start);
        } else {
            self.skip(1, Settlement::Accepted, lines);
        }
    }

    pub fn settle(&mut self, messages: Range<Seq>, settlement: Settlement, lines: &mut Lines) {
        if !self.reading.browse {
            self.unsettled.remove(messages.clone());
            lines.push(self.group, Request::Settle { consumer: self.id, messages, settlement });
        }
    }

    /// A transaction has taken over the outcome of these.
    pub fn note_enlisted(&mut self, messages: Range<Seq>) {
        self.unsettled.remove(messages);
    }

    /// `keep` is what transactions have yet to decide.
    ///
    /// A failure counts against one message's delivery limit: the oldest, since the rest were most likely only
    /// prefetched. Where a transaction had messages, its rollback has named the suspects.
    pub fn cancel(mut self, mut how: Requeue, keep: Vec<Range<Seq>>, lines: &mut Lines) {
        if how == Requeue::FAILED {
            if let Some(oldest) = self.unsettled.oldest().filter(|_| keep.is_empty() && !self.rolled_back) {
                self.settle(oldest..oldest + 1, Settlement::Requeued(how), lines);
            }
            how = Requeue::EXCUSED;
        }
        let (sent, settlement) = (self.unsettled.ranges().collect(), Settlement::Requeued(how));
        lines.push(self.group, Request::Cancel { consumer: self.id, sent, settlement, keep });
    }

    /// Sends what it can within one turn. Also returns how many messages that was.
    pub fn take_turn(&mut self, engine: &mut Connection, lines: &mut Lines, isolation: &mut Isolation) -> (Turn, u64) {
        let (mut sent_count, mut sent_bytes, mut now_unix_ms) = (0, 0, None);
        self.rabbitmq.iter_mut().for_each(|receiver| receiver.report_activity(self.link, engine));
        let turn = loop {
            if self.is_ending {
                break Turn::Finished;
            }
            let Some(next) = self.unsent.next().filter(|_| engine.can_send(self.link)) else { break Turn::Finished };
            if sent_bytes >= TURN_BYTES {
                break Turn::Unfinished;
            }
            if let Some(until) = self.rests_until.filter(|&until| !next.first_acquirer && Instant::now() < until) {
                break Turn::Resting(until);
            }
            let remaining_ms =
                next.expires_unix_ms.map(|at| at.saturating_sub(*now_unix_ms.get_or_insert_with(unix_ms)));
            if remaining_ms == Some(0) {
                // Their queue expires them.
                self.skip(u64::MAX, UNSENT, lines);
                continue;
            }
            let remaining_ms = remaining_ms.and_then(|left_ms| left_ms.try_into().ok());
            let Some((first, bodies)) = batch_of(next, &mut self.batch, lines.group(self.group)) else {
                // What a load brings is used at once, so others have their turns before it.
                break if sent_count > 0 { Turn::Unfinished } else { Turn::Load(next.entry, next.ordinal) };
            };
            let Delivery { delivery_count, first_acquirer, unfiltered, expires_unix_ms, .. } = *next;
            let position = next.ordinal - first;
            if unfiltered && self.passed != Some(next.messages.start) {
                break Turn::Filter(bodies.clone(), position);
            }
            let end = match isolation.admit(self.link, delivery_count >= self.suspect_count, Instant::now) {
                Admission::NoneUntil(until) => break Turn::Resting(until),
                Admission::All if !unfiltered => bodies.len(),
                Admission::All | Admission::One => position + 1,
            };
            let (annotations, defaults) = (next.annotations.as_deref(), self.rabbitmq.as_ref().map(|it| &*it.labels));
            let stamp = Stamp { delivery_count, first_acquirer, remaining_ms, annotations, defaults };
            let (mut count, mut fault) = (0, None);
            for (token, position) in next.messages.clone().zip(position..end) {
                let message = bodies.get(position);
                let history = self.rabbitmq.as_ref().filter(|_| !first_acquirer).map(|it| it.history(next, message));
                let stamp = history.as_ref().map_or(stamp, |History { delivery_count, annotations }| Stamp {
                    delivery_count: *delivery_count,
                    annotations: annotations.as_deref(),
                    ..stamp
                });
                fault = engine.send(self.link, token, message, stamp).err();
                if fault.is_some() {
                    break;
                }
                count += 1;
                sent_bytes += message.len();
            }
            if let Some(sent) = self.unsent.take_first(count).filter(|sent| !sent.is_empty()) {
                (sent_count, self.rolled_back) = (sent_count + count, false);
                if engine.sends_settled(self.link) {
                    self.settle(sent, Settlement::Accepted, lines);
                } else if !self.reading.browse {
                    self.unsettled.insert(sent, expires_unix_ms);
                }
            }
            match fault {
                None => {}
                Some(SendError::Blocked) => break Turn::Finished,
                Some(error @ SendError::TooLarge { .. }) => {
                    self.is_ending = true;
                    break Turn::TooLarge(error);
                }
            }
        };
        // Kept until the next turn, it would be memory that no cache accounts for.
        self.batch = None;
        self.balance_credit(engine, lines);
        (turn, sent_count)
    }

    /// Keeps what the group may deal equal to what the client will take.
    fn balance_credit(&mut self, engine: &mut Connection, lines: &mut Lines) {
        let credit = if self.is_ending { 0 } else { u64::from(engine.credit(self.link).min(UNSENT_MESSAGES)) };
        // The client took credit back, and other consumers should have what it no longer wants.
        while !self.reading.browse
            && let Some(excess) = self.unsent.take_beyond(credit)
        {
            self.settle(excess, UNSENT, lines);
        }
        if engine.is_draining(self.link) && (credit == 0 || self.drain == Drain::Answered) {
            if credit > 0 && self.unsent.count() > 0 {
                return;
            }
            engine.finish_drain(self.link);
            self.drain = Drain::NotAsked;
        }
        let limit = self.dealt - self.unsent.count() + credit.min(engine.credit(self.link).into());
        let draining = engine.is_draining(self.link) && engine.credit(self.link) > 0;
        if limit != self.limit || (draining && self.drain == Drain::NotAsked) {
            (self.limit, self.drains_asked) = (limit, self.drains_asked + 1);
            self.drain = if draining { Drain::Asked } else { Drain::NotAsked };
            lines.push(
                self.group,
                Request::Credit { consumer: self.id, limit, drain: draining.then_some(self.drains_asked) },
            );
        }
    }

    /// Passes over up to `most` messages of the next delivery. Their credit is free again, so a drain has to be asked anew.
    fn skip(&mut self, most: u64, settlement: Settlement, lines: &mut Lines) {
        if let Some(skipped) = self.unsent.take_first(most) {
            self.settle(skipped, settlement, lines);
            self.drain = Drain::NotAsked;
        }
    }
}

fn within(set: &RangeSet<Seq>, bounds: &Range<Seq>) -> impl Iterator<Item = Range<Seq>> {
    set.overlapping(bounds).map(|part| part.start.max(bounds.start)..part.end.min(bounds.end))
}

/// The batch that holds a delivery's first message, with its first ordinal, if it is in memory.
fn batch_of<'b>(
    next: &Delivery,
    held: &'b mut Option<(EntryIndex, u32, Bodies)>,
    group: &Group,
) -> Option<(u32, &'b Bodies)> {
    let holds = |(entry, first, bodies): &(EntryIndex, u32, Bodies)| {
        *entry == next.entry && (*first..first + bodies.len()).contains(&next.ordinal)
    };
    if !held.as_ref().is_some_and(holds) {
        *held = group.cached_bodies(next.entry, next.ordinal).map(|(first, bodies)| (next.entry, first, bodies));
    }
    held.as_ref().map(|(_, first, bodies)| (*first, bodies))
}
