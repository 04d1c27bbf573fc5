//! The client as a session sees it: says in AMQP 0-9-1 what the session asks for.

use std::collections::VecDeque;
use std::ops::Range;
use std::task::Context;

use moorline_amqp::limits::PAUSE_UNSETTLED_RANGES;
use moorline_amqp091::message::Redelivery;
use moorline_amqp091::{Connection, Fault, PUBLISH, Reason, Reply};
use moorline_core::{CommitRequest, Confirm, FrontEnd, Overruling, Requester, SendError};
use moorline_model::{Error, ErrorKind, LinkId, ScopeId, TransactionId};
use moorline_queue::{Delivery, Seq};
use moorline_routing::AddressKind;
use rustc_hash::FxHashMap;

use crate::Transport;
use crate::channel::{Awaited, Channel, Holder, Load, Mode, State};
use crate::faults::{channel_fault, connection_fault};
use crate::links::{Consumer, ConsumerKind, Link, Links};
use crate::topology::publish_fault;

const COMMIT: (u16, u16) = (90, 20);

pub(crate) struct Peer {
    pub transport: Transport,
    pub habits: Habits,
    pub channels: FxHashMap<u16, Channel>,
    pub links: Links,
    pub load: Load,
    /// What calls from the session have led to, and takes the session itself to do.
    pub follow_ups: VecDeque<FollowUp>,
    /// Something has been published or given back that a count or a `basic.get` would not see yet.
    pub has_unsynced: bool,
    /// For the wording of faults only, since its profile is the one that the connection began with.
    requester: Requester,
}

/// What the client said of itself as it logged in.
pub(crate) struct Habits {
    pub hears_cancels: bool,
    pub hears_blocked: bool,
    /// Celery raises its prefetch for each task that it holds until a later time, and stalls if that reaches only later
    /// consumers. So py-amqp gets the specification's rule, and not RabbitMQ's.
    pub changes_running_prefetch: bool,
}

pub(crate) enum FollowUp {
    EndChannel(u16),
    /// The consumer may be able to take more.
    Demand(LinkId),
    /// What the channel's prefetch allows has changed, for all its consumers.
    DemandOfChannel(u16),
    /// A cancelled consumer has had its last messages.
    Stop(LinkId),
    /// Unless it has a request again by then.
    StopGetter(LinkId),
    /// A stopped consumer holds nothing any more.
    Forget(LinkId),
}

impl Peer {
    pub fn new(transport: Transport, habits: Habits, requester: Requester) -> Self {
        let (channels, links, load, follow_ups) = Default::default();
        Self { transport, habits, channels, links, load, follow_ups, has_unsynced: false, requester }
    }

    #[inline]
    pub fn engine(&mut self) -> &mut Connection {
        &mut self.transport.engine
    }

    #[inline]
    pub fn open_channel(&mut self, number: u16) -> Option<&mut Channel> {
        self.channels.get_mut(&number).filter(|channel| channel.is_open())
    }

    /// Closes the channel or the connection, as the fault's code has it.
    #[cold]
    pub fn fail(&mut self, number: u16, fault: Fault) {
        if !fault.code.closes_only_channel() {
            return self.engine().close(fault);
        }
        self.engine().fail_channel(number, fault);
        if let Some(channel) = self.open_channel(number) {
            channel.state = State::Failed;
            self.follow_ups.push_back(FollowUp::EndChannel(number));
        }
    }

    pub fn remove_consumer(&mut self, link: LinkId) -> Option<(u16, Consumer)> {
        self.stop_consumer(link)?;
        let Link { channel: number, consumer } = self.links.remove(link)?;
        self.channels.get_mut(&number)?.links.remove(&link);
        Some((number, consumer?))
    }

    /// Returns whether it has unacknowledged deliveries.
    pub fn stop_consumer(&mut self, link: LinkId) -> Option<bool> {
        let Link { channel: number, consumer: Some(consumer) } = self.links.get_mut(link)? else { return None };
        let channel = self.channels.get_mut(number)?;
        consumer.is_stopped = true;
        channel.unlist(link, consumer);
        if channel.replies.take_if(|replies| *replies == link).is_some() {
            self.transport.engine.set_reply_address(*number, None);
        }
        Some(consumer.unacknowledged > 0)
    }

    /// The outcome of these deliveries is with the session, so they leave room for others.
    #[inline]
    pub fn release(&mut self, number: u16, Holder { link, is_prefetched }: Holder, count: u64) {
        let Some(channel) = self.channels.get_mut(&number) else { return };
        if is_prefetched && channel.prefetch.note_acknowledged(count) {
            self.follow_ups.push_back(FollowUp::DemandOfChannel(number));
        }
        let Some(consumer) = self.links.consumer(link) else { return };
        consumer.unacknowledged -= count;
        match (consumer.is_stopped, self.follow_ups.back()) {
            (true, _) if consumer.unacknowledged == 0 => self.follow_ups.push_back(FollowUp::Forget(link)),
            (false, Some(FollowUp::Demand(last))) if *last == link => {}
            (false, _) if is_prefetched && channel.prefetch.limit == 0 => {
                self.follow_ups.push_back(FollowUp::Demand(link))
            }
            _ => {}
        }
    }

    /// Ends the channel's `basic.get`, once it is answered.
    pub fn finish_get(&mut self, number: u16, link: LinkId) {
        self.channels.entry(number).and_modify(|channel| channel.awaited = None);
        if self.links.consumer(link).is_some_and(|getter| getter.queue.has_single_consumer) {
            self.follow_ups.push_back(FollowUp::StopGetter(link));
        }
    }

    /// The getters that have no request now.
    pub fn idle_getters(&self) -> Vec<LinkId> {
        let all = self.channels.values().flat_map(|channel| channel.getters.values().map(move |&link| (channel, link)));
        all.filter(|(channel, link)| !channel.is_getting(*link)).map(|(_, link)| link).collect()
    }

    /// The cancelled consumer takes nothing more from now on.
    pub fn end_drain(&mut self, link: LinkId) {
        self.stop_consumer(link);
        self.follow_ups.push_back(FollowUp::Stop(link));
    }

    /// Whether the client waits to hear that the consumer is cancelled.
    pub fn is_cancelling(&self, consumer: LinkId) -> bool {
        let awaited = self.channel_of(consumer).and_then(|(_, channel)| channel.awaited.as_ref());
        matches!(awaited, Some(Awaited::Cancel { link, .. }) if *link == consumer)
    }

    fn has_stream_still(&self, Consumer { queue, .. }: &Consumer) -> bool {
        queue.is_stream && self.requester.broker.node.table.read().record(queue.id).is_some_and(|it| !it.is_retained())
    }

    #[inline]
    fn channel_of(&self, link: LinkId) -> Option<(u16, &Channel)> {
        let number = self.links.get(link)?.channel;
        Some((number, self.channels.get(&number)?))
    }
}

impl FrontEnd for Peer {
    fn poll_socket(&mut self, cx: &mut Context, reads: bool) {
        self.transport.poll_aside(cx, reads);
    }

    fn has_ended(&self) -> bool {
        self.transport.ended || self.transport.engine.is_closed()
    }

    fn close(&mut self, error: Error) {
        self.engine().close(connection_fault(error));
    }

    fn abort(&mut self, error: Error) {
        self.close(error);
    }

    fn producer_credit(&self, link: LinkId) -> u32 {
        self.channel_of(link).map_or(0, |(_, channel)| channel.publisher.credit)
    }

    fn set_producer_credit(&mut self, link: LinkId, credit: u32) {
        if let Some(channel) = self.links.get(link).and_then(|link| self.channels.get_mut(&link.channel)) {
            channel.publisher.credit = credit;
        }
    }

    fn confirm(&mut self, link: LinkId, numbers: Range<u64>, _: Option<TransactionId>, confirm: Confirm) {
        let Some(&Link { channel: number, .. }) = self.links.get(link) else { return };
        let (engine, Some(channel)) = (&mut self.transport.engine, self.channels.get_mut(&number)) else { return };
        let refusal = match confirm {
            Confirm::Accepted => None,
            Confirm::Returned(message) => {
                engine.return_message(number, message);
                None
            }
            Confirm::Refused(error) => Some(error),
            Confirm::Invalid(address, error) => {
                channel.publisher.has_failed = true;
                let exchange = if address.kind == AddressKind::Topic { &address.name } else { "" };
                let fault = publish_fault(&self.requester, exchange, error.clone());
                return self.fail(number, fault.during(PUBLISH));
            }
        };
        match (&mut channel.mode, refusal) {
            (Mode::Confirming(confirms), _) if confirms.covers(numbers.start) => {
                confirms.answer(numbers, refusal.is_none(), |reply| engine.reply(number, &reply));
                channel.recount(&mut self.load);
            }
            // The commit tells of it.
            (Mode::Transacted(_), _) | (_, None) => {}
            // Without confirms, RabbitMQ too is silent about a queue that is full or has just been deleted.
            (_, Some(Error { kind: ErrorKind::QueueFull | ErrorKind::NotFound, .. })) => {}
            (_, Some(error)) => self.fail(number, channel_fault(error.clone()).during(PUBLISH)),
        }
    }

    #[inline]
    fn has_room(&self) -> bool {
        self.transport.engine.has_room() && self.load.ranges < PAUSE_UNSETTLED_RANGES
    }

    #[inline]
    fn consumer_credit(&self, link: LinkId) -> u32 {
        let Some(Link { channel, consumer: Some(consumer) }) = self.links.get(link) else { return 0 };
        self.channels.get(channel).map_or(0, |channel| channel.allowance_of(link, consumer))
    }

    fn is_draining(&self, link: LinkId) -> bool {
        let Some(Link { channel, consumer: Some(consumer) }) = self.links.get(link) else { return false };
        self.channels.get(channel).is_some_and(|channel| channel.is_draining(link, consumer))
    }

    fn finish_drain(&mut self, link: LinkId) {
        if let Some((number, channel)) = self.channel_of(link).filter(|(_, channel)| channel.is_getting(link)) {
            if channel.is_open() {
                self.engine().reply(number, &Reply::GetEmpty);
            }
            self.finish_get(number, link);
        } else if self.is_draining(link) {
            self.end_drain(link);
        }
    }

    fn can_send(&self, link: LinkId) -> bool {
        let Some(Link { channel, consumer: Some(consumer) }) = self.links.get(link) else { return false };
        self.channels.get(channel).is_some_and(|channel| channel.credit_of(link, consumer) > 0)
    }

    fn sends_settled(&self, link: LinkId) -> bool {
        self.links.get(link).and_then(|link| link.consumer.as_ref()).is_some_and(|consumer| consumer.no_ack)
    }

    #[inline]
    fn send(
        &mut self,
        link: LinkId,
        seq: Seq,
        message: &[u8],
        delivery: &Delivery,
        _: Option<u32>,
    ) -> Result<(), SendError> {
        let Some(&mut Link { channel: number, consumer: Some(ref mut consumer) }) = self.links.get_mut(link) else {
            return Err(SendError::Blocked);
        };
        let has_credit = |channel: &&mut Channel| channel.credit_of(link, consumer) > 0;
        let channel = self.channels.get_mut(&number).filter(has_credit).ok_or(SendError::Blocked)?;
        let reason = match (&consumer.kind, &channel.awaited) {
            (ConsumerKind::Subscribed { tag, .. }, _) => Reason::Consume { consumer_tag: tag },
            (_, &Some(Awaited::Get { messages_left, .. })) => Reason::Get { messages_left },
            _ => return Err(SendError::Blocked),
        };
        let delivery_count = Some(delivery.acquisitions()).filter(|&count| consumer.queue.is_quorum && count > 0);
        let offset = delivery.from_stream.then_some(seq);
        let outgoing = moorline_amqp091::Delivery {
            message,
            reason,
            tag: channel.last_tag + 1,
            redelivered: !delivery.first_acquirer,
            redelivery: Redelivery { annotations: delivery.annotations.as_deref(), delivery_count, offset },
            queue: &consumer.queue.name,
        };
        if !self.transport.engine.deliver(number, &outgoing) {
            self.follow_ups.push_back(FollowUp::Demand(link));
            return Err(SendError::Blocked);
        }
        let is_prefetched = matches!(reason, Reason::Consume { .. });
        channel.last_tag += 1;
        consumer.window.note_sent(message.len());
        if !consumer.no_ack {
            channel.unacknowledged.push(channel.last_tag, Holder { link, is_prefetched }, seq);
            if is_prefetched && channel.prefetch.note_sent(link) {
                self.follow_ups.push_back(FollowUp::DemandOfChannel(number));
            }
            consumer.unacknowledged += 1;
            consumer.last_deliveries.iter_mut().for_each(|left| *left -= 1);
            channel.recount(&mut self.load);
        }
        if !is_prefetched {
            self.finish_get(number, link);
        }
        Ok(())
    }

    /// The protocol cannot take a delivery back, so RabbitMQ closes the channel.
    fn recall(&mut self, link: LinkId, _: &[Range<Seq>]) {
        if let Some(&Link { channel, consumer: Some(Consumer { unacknowledged: 1.., .. }) }) = self.links.get(link) {
            let text =
                format!("delivery acknowledgement on channel {channel} timed out: see the queue's consumerTimeout");
            self.fail(channel, Fault::precondition(text));
        }
    }

    // No client waits to hear of an acknowledgement, or of standing by. Only a subscription's consumer is ever moved.
    fn settle(&mut self, _: LinkId, _: Range<Seq>, _: Option<Overruling>) {}

    fn settle_all(&mut self, _: LinkId) {}

    fn note_activity(&mut self, _: LinkId, _: bool) {}

    fn answer_commit(&mut self, (link, _): CommitRequest, outcome: Result<(), Error>) {
        let Some((number, _)) = self.channel_of(link) else { return };
        if let Err(error) = outcome {
            let fault = Fault::precondition(format!("the transaction is rolled back: {error}"));
            return self.fail(number, fault.during(COMMIT));
        }
        if let Some(Awaited::Commit { settled }) = self.open_channel(number).and_then(|channel| channel.awaited.take())
        {
            settled.into_iter().for_each(|(holder, count)| self.release(number, holder, count));
            self.engine().reply(number, &Reply::TxCommitOk);
        }
    }

    fn answer_detach(&mut self, link: LinkId, _: Option<Error>) {
        let Some((number, _)) = self.channel_of(link) else { return };
        let is_own = |awaited: &mut Awaited| matches!(awaited, Awaited::Cancel { link: other, .. } if *other == link);
        let awaited = self.open_channel(number).and_then(|channel| channel.awaited.take_if(is_own));
        if let Some(Awaited::Cancel { tag: Some(tag), .. }) = awaited {
            self.engine().reply(number, &Reply::CancelOk { tag });
        }
        if !self.stop_consumer(link).unwrap_or(true) {
            self.follow_ups.push_back(FollowUp::Forget(link));
        }
    }

    fn answer_end(&mut self, scope: ScopeId) {
        let number = Channel::number_in(scope);
        if let Some(Channel { publisher, counted, .. }) = self.channels.remove(&number) {
            self.links.remove(publisher.link);
            self.load.ranges -= counted.ranges;
            self.load.transaction_bytes -= counted.transaction_bytes;
            self.engine().finish_channel(number);
        }
    }

    fn evict(&mut self, link: LinkId, error: Error) {
        let Some((number, _)) = self.channel_of(link) else { return };
        let was_running = self.links.consumer(link).is_some_and(|consumer| !consumer.is_stopped);
        self.finish_drain(link);
        self.answer_detach(link, None);
        let tag = match self.remove_consumer(link) {
            // `basic.cancel` has no room for a reason, and a reader has to learn that it missed messages.
            Some((_, consumer)) if error.kind == ErrorKind::Deleted && self.has_stream_still(&consumer) => {
                return self.fail(number, Fault::precondition(error));
            }
            Some((_, consumer)) if error.kind == ErrorKind::Deleted => consumer.tag().map(str::to_owned),
            Some((_, consumer)) if consumer.tag().is_none() && consumer.unacknowledged == 0 => None,
            // What it holds has gone back to the queue, or it may no longer publish.
            _ => return self.fail(number, channel_fault(error)),
        };
        let is_told = was_running && self.habits.hears_cancels && self.open_channel(number).is_some();
        if let Some(tag) = tag.filter(|_| is_told) {
            self.engine().reply(number, &Reply::Cancel { tag });
        }
    }
}
