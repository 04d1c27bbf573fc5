//! One link's side of a consumer: turns its credit into requests, and what it is dealt into transfers.

use std::collections::VecDeque;
use std::ops::Range;

use moorline_amqp::{Connection, LinkId, SendError, Stamp};
use moorline_cluster::Group;
use moorline_model::{Bodies, EntryIndex, GroupId, QueueId};
use moorline_queue::{ConsumerId, Delivery, Request, Requeue, Seq, Settlement};
use rangemap::RangeSet;

use super::lines::Lines;
use super::scanner::Scanner;
use crate::limits::{TURN_BYTES, UNSENT_MESSAGES};

pub(super) struct Consumer {
    pub id: ConsumerId,
    pub link: LinkId,
    pub group: GroupId,
    pub queue: QueueId,
    pub browse: bool,
    pub scanner: Option<Scanner>,
    /// How unsettled deliveries go back when the client detaches.
    pub on_detach: Requeue,
    /// Whether it is in its connection's line for a turn.
    pub in_line: bool,
    unsent: VecDeque<Delivery>,
    unsent_count: u64,
    /// The batch that holds the next message: its entry, its first ordinal and its bodies.
    batch: Option<(EntryIndex, u32, Bodies)>,
    /// The next message was stored unfiltered, and has passed the filter since.
    passed: Option<Seq>,
    unsettled: RangeSet<Seq>,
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
    /// The next message has to be read from the disk.
    Load(EntryIndex, u32),
    /// The next message, at this position, has to pass the subscription's filter first.
    Filter(Bodies, u32),
    Failed(SendError),
}

impl Consumer {
    pub fn new(id: ConsumerId, link: LinkId, group: GroupId, queue: QueueId) -> Self {
        Self {
            id,
            link,
            group,
            queue,
            browse: false,
            scanner: None,
            on_detach: Requeue::RELEASED,
            in_line: false,
            unsent: VecDeque::new(),
            unsent_count: 0,
            batch: None,
            passed: None,
            unsettled: RangeSet::new(),
            dealt: 0,
            limit: 0,
            drain: Drain::NotAsked,
            drains_asked: 0,
        }
    }

    pub fn receive(&mut self, deliveries: Vec<Delivery>) {
        let count: u64 = deliveries.iter().map(|delivery| delivery.messages.end - delivery.messages.start).sum();
        self.dealt += count;
        self.unsent_count += count;
        self.unsent.extend(deliveries);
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
        self.drain = Drain::NotAsked;
    }

    /// Takes the batch that [`Turn::Load`] asked for. Without one, the message was dropped after it was dealt.
    pub fn load(&mut self, found: Option<(u32, Bodies)>, lines: &mut Lines) {
        let Some(next) = self.unsent.front() else { return };
        match found {
            Some((first, bodies)) => self.batch = Some((next.entry, first, bodies)),
            None => self.skip(Settlement::Requeued(Requeue::Unsent), lines),
        }
    }

    /// Takes the verdict that [`Turn::Filter`] asked for.
    pub fn note_verdict(&mut self, passes: bool, lines: &mut Lines) {
        if passes {
            self.passed = self.unsent.front().map(|next| next.messages.start);
        } else {
            self.skip(Settlement::Accepted, lines);
        }
    }

    pub fn settle(&mut self, messages: Range<Seq>, settlement: Settlement, lines: &mut Lines) {
        if !self.browse {
            self.unsettled.remove(messages.clone());
            lines.push(self.group, Request::Settle { consumer: self.id, messages, settlement });
        }
    }

    pub fn cancel(self, how: Requeue, lines: &mut Lines) {
        let sent = self.unsettled.into_iter().collect();
        lines.push(self.group, Request::Cancel { consumer: self.id, sent, settlement: Settlement::Requeued(how) });
    }

    /// Sends what it can within one turn. Also returns how many messages that was.
    pub fn take_turn(&mut self, engine: &mut Connection, lines: &mut Lines) -> (Turn, u64) {
        let (unsent_before, mut sent_bytes) = (self.unsent_count, 0);
        let turn = loop {
            let Some(next) = self.unsent.front().filter(|_| engine.can_send(self.link)) else { break Turn::Finished };
            if sent_bytes >= TURN_BYTES {
                break Turn::Unfinished;
            }
            let Some((first, bodies)) = batch_of(next, &mut self.batch, lines.group(self.group)) else {
                break Turn::Load(next.entry, next.ordinal);
            };
            let Delivery { delivery_count, first_acquirer, unfiltered, .. } = *next;
            let position = next.ordinal - first;
            if unfiltered && self.passed != Some(next.messages.start) {
                break Turn::Filter(bodies.clone(), position);
            }
            let end = if unfiltered { position + 1 } else { bodies.len() };
            let stamp = Stamp { delivery_count, first_acquirer, annotations: next.annotations.as_deref() };
            let (mut count, mut fault) = (0, None);
            for (token, position) in next.messages.clone().zip(position..end) {
                let message = bodies.get(position);
                fault = engine.send(self.link, token, message, stamp).err();
                if fault.is_some() {
                    break;
                }
                count += 1;
                sent_bytes += message.len();
            }
            if count > 0 {
                let sent = self.advance(count);
                if engine.sends_settled(self.link) {
                    self.settle(sent, Settlement::Accepted, lines);
                } else if !self.browse {
                    self.unsettled.insert(sent);
                }
            }
            match fault {
                None => {}
                Some(SendError::Blocked) => break Turn::Finished,
                Some(error) => break Turn::Failed(error),
            }
        };
        let sent = unsent_before - self.unsent_count;
        self.balance_credit(engine, lines);
        (turn, sent)
    }

    /// Keeps what the group may deal equal to what the client will take.
    fn balance_credit(&mut self, engine: &mut Connection, lines: &mut Lines) {
        let credit = u64::from(engine.credit(self.link).min(UNSENT_MESSAGES));
        // The client took credit back, and other consumers should have what it no longer wants.
        while !self.browse
            && self.unsent_count > credit
            && let Some(last) = self.unsent.back_mut()
        {
            let excess = (self.unsent_count - credit).min(last.messages.end - last.messages.start);
            last.messages.end -= excess;
            let returned = last.messages.end..last.messages.end + excess;
            self.unsent.pop_back_if(|last| last.messages.is_empty());
            self.unsent_count -= excess;
            self.settle(returned, Settlement::Requeued(Requeue::Unsent), lines);
        }
        if self.unsent.is_empty() {
            self.batch = None;
        }
        if engine.is_draining(self.link) && (credit == 0 || self.drain == Drain::Answered) {
            if credit > 0 && !self.unsent.is_empty() {
                return;
            }
            engine.finish_drain(self.link);
            self.drain = Drain::NotAsked;
        }
        let limit = self.dealt - self.unsent_count + credit.min(engine.credit(self.link).into());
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

    /// The credit that the next message was dealt for is free again, so a drain has to be asked anew.
    fn skip(&mut self, settlement: Settlement, lines: &mut Lines) {
        let skipped = self.advance(1);
        self.settle(skipped, settlement, lines);
        self.drain = Drain::NotAsked;
    }

    /// Takes `count` messages off the first unsent delivery.
    fn advance(&mut self, count: u32) -> Range<Seq> {
        let next = self.unsent.front_mut().expect("only what was dealt is sent");
        let messages = next.messages.start..next.messages.start + u64::from(count);
        (next.messages.start, next.ordinal) = (messages.end, next.ordinal + count);
        self.unsent.pop_front_if(|next| next.messages.is_empty());
        self.unsent_count -= u64::from(count);
        messages
    }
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
