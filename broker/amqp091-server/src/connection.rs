//! An open connection, as one task: it passes the engine's events to the session, and waits for the socket or for work.
//!
//! Events are taken in order. One that has to wait holds up all behind it, since the protocol has no other way to slow a
//! publisher than not to read. That is a message without credit or room, or a method whose channel still owes a reply.

use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Context;
use std::time::Instant;

use bytes::Bytes;
use moorline_amqp::ConnectionMemory;
use moorline_amqp::limits::RANGE_BYTES;
use moorline_amqp091::limits::CHANNEL_BYTES;
use moorline_amqp091::{Event, Fault, Method, PUBLISH, Publish};
use moorline_core::{FrontEnd, LinkEnd, Session};
use moorline_runtime::now;
use moorline_transport::await_work;
use tokio::task::coop::consume_budget;
use tokio::time::{Sleep, sleep};

use crate::Transport;
use crate::attaching::stop;
use crate::channel::{Channel, Mode, State};
use crate::consuming::{NO_MEMORY, sweep};
use crate::limits::{BLOCKED_NOTICE_DELAY, LINGER_TIME, SWEEP_PERIOD};
use crate::methods::{on_method, update_secret};
use crate::peer::{FollowUp, Peer};
use crate::publishing::can_publish;
use crate::settling::Settler;
use crate::transaction::{check_exchange, commit};

pub(crate) struct OpenConnection {
    session: Session<Peer>,
    waiting: Option<Event>,
    /// Since when the waiting event has lacked credit.
    lacks_credit_since: Option<Instant>,
    is_reported_blocked: bool,
    settler: Settler,
    next_sweep: Option<Pin<Box<Sleep>>>,
    /// The client has closed the connection, and whether it gave no error.
    closed_in_order: Option<bool>,
}

impl OpenConnection {
    /// It is boxed, since a future has room for its argument twice.
    pub fn new(session: Session<Peer>) -> Box<Self> {
        let (waiting, lacks_credit_since, is_reported_blocked, settler, next_sweep, closed_in_order) = <_>::default();
        Box::new(Self {
            session,
            waiting,
            lacks_credit_since,
            is_reported_blocked,
            settler,
            next_sweep,
            closed_in_order,
        })
    }

    /// Returns the transport with our close-ok still unwritten: by the time the client reads it, all that it sent is
    /// synced and its exclusive queues are gone.
    pub async fn run(mut self: Box<Self>) -> Transport {
        let (mut busy_since, mut gone_since) = (now(), None);
        loop {
            self.session.close_if_dismissed().await;
            self.handle_events().await;
            if self.closed_in_order.is_some() || (self.session.front().has_ended() && !self.lingers(&mut gone_since)) {
                break;
            }
            self.follow_up().await;
            self.session.advance().await;
            self.report();
            await_work(&mut busy_since, |cx| self.has_work(cx)).await;
        }
        Box::pin(self.session.leave(self.closed_in_order == Some(true))).await;
        self.session.front().engine().answer_close();
        self.session.into_front().transport
    }

    /// A script may publish and exit with no close. What has come from it is still stored, if that is possible soon.
    /// Consumers end at once, or they would be sent messages that no one gets.
    fn lingers(&mut self, gone_since: &mut Option<Instant>) -> bool {
        let is_held = self.session.held_bytes() > 0 || matches!(self.waiting, Some(Event::Message { .. }));
        let peer = self.session.front();
        is_held
            && !peer.engine().is_closed()
            && peer.links.consumers() == 0
            && now() < *gone_since.get_or_insert_with(now) + LINGER_TIME
    }

    fn has_work(&mut self, cx: &mut Context) -> bool {
        let may_read = self.session.wants_input();
        let has_work = self.session.front().transport.poll_exchange(cx, may_read).is_ready()
            | self.session.poll_work(cx).is_ready();
        let peer = self.session.front();
        while self.next_sweep.as_mut().is_some_and(|timer| timer.as_mut().poll(cx).is_ready()) {
            self.next_sweep = sweep(peer).then(|| Box::pin(sleep(SWEEP_PERIOD)));
        }
        has_work || !peer.follow_ups.is_empty() || self.can_resume()
    }

    /// Whether the waiting event can go on. What it waited for may have come while the session was at other work.
    fn can_resume(&mut self) -> bool {
        let (Some(event), 0) = (&self.waiting, self.session.held_bytes()) else { return false };
        let (Event::Message { channel, .. } | Event::Method { channel, .. }) = event else { return true };
        let lacks_credit = self.lacks_credit_since.is_some();
        self.session.front().open_channel(*channel).is_none_or(|channel| match lacks_credit {
            true => channel.publisher.credit > 0,
            false => channel.awaited.is_none(),
        })
    }

    async fn handle_events(&mut self) {
        self.settler.catch_up(&mut self.session).await;
        while let Some(event) = self.waiting.take().or_else(|| self.session.front().engine().poll_event()) {
            let may_go_on = match event {
                Event::Message { channel, publish, message } => {
                    self.waiting = self.on_message(channel, publish, message);
                    self.lacks_credit_since.take_if(|_| self.waiting.is_none());
                    self.waiting.is_none() || Box::pin(self.renew_credit(channel)).await
                }
                // These pass other channels' messages that wait for room, since they are what makes room.
                Event::Acknowledged { channel, id, acknowledgement } if !self.holds_messages_of(channel) => {
                    if let Err(fault) = self.settler.acknowledge(&mut self.session, channel, acknowledgement) {
                        self.session.front().fail(channel, fault.during(id));
                    }
                    true
                }
                // The rest is rare. Boxing keeps its room out of every connection's task.
                event => {
                    self.waiting = Box::pin(self.on_control(event)).await;
                    self.waiting.is_none()
                }
            };
            if !may_go_on {
                break;
            }
        }
        self.settler.catch_up(&mut self.session).await;
    }

    #[inline]
    fn holds_messages_of(&mut self, number: u16) -> bool {
        self.session.held_bytes() > 0
            && self.session.front().channels.get(&number).is_some_and(|channel| self.settler.has_unrouted(channel))
    }

    /// Gives the event back if the channel cannot publish now.
    #[inline]
    fn on_message(&mut self, number: u16, publish: Arc<Publish>, message: Bytes) -> Option<Event> {
        let (is_held, peer) = (self.session.held_bytes() > 0, self.session.front());
        let channel = peer.channels.get_mut(&number).filter(|channel| channel.is_open())?;
        let taken = match (channel.publisher.addressing(&publish), &mut channel.mode) {
            (Err(fault), _) => Err(fault),
            (Ok(to), Mode::Transacted(transaction)) => {
                let added = transaction.add(to.clone(), &message, peer.load);
                channel.recount(&mut peer.load);
                added.and_then(|()| check_exchange(&self.session.requester(), &to.address))
            }
            (Ok(to), _) if channel.publisher.credit > 0 && !is_held => {
                self.settler.note_message(&mut channel.publisher);
                let incoming = channel.publisher.number(to, message, None);
                peer.has_unsynced = true;
                self.session.receive(incoming);
                Ok(())
            }
            (Ok(_), _) => return Some(Event::Message { channel: number, publish, message }),
        };
        if let Err(fault) = taken {
            self.session.front().fail(number, fault.during(PUBLISH));
        }
        None
    }

    /// Returns whether the waiting message can be taken up again at once.
    async fn renew_credit(&mut self, number: u16) -> bool {
        match can_publish(&mut self.session, number).await {
            Ok(true) => return true,
            Ok(false) => _ = self.lacks_credit_since.get_or_insert_with(now),
            Err(fault) => self.session.front().fail(number, fault.during(PUBLISH)),
        }
        self.session.front().open_channel(number).is_none()
    }

    /// Gives the event back if it has to wait.
    async fn on_control(&mut self, event: Event) -> Option<Event> {
        // One read can bring thousands of methods that each visit every consumer.
        consume_budget().await;
        self.settler.catch_up(&mut self.session).await;
        if self.session.held_bytes() > 0 {
            return Some(event);
        }
        self.follow_up().await;
        let (peer, lacked_credit_since) = (self.session.front(), self.lacks_credit_since.take());
        match event {
            Event::ChannelOpened(number) => {
                peer.channels.insert(number, Channel::new(peer.links.add(number)));
                if !peer.engine().take_for_link(CHANNEL_BYTES) {
                    peer.fail(number, Fault::precondition(NO_MEMORY));
                }
            }
            Event::Method { channel, .. } if peer.open_channel(channel)?.awaited.is_some() => return Some(event),
            Event::Method { channel, id, method: Method::Commit, .. } => match commit(&mut self.session, channel).await
            {
                Ok(true) => {}
                Ok(false) => {
                    self.lacks_credit_since = lacked_credit_since.or(Some(now()));
                    return self.session.front().open_channel(channel).map(|_| event);
                }
                Err(fault) => self.session.front().fail(channel, fault.during(id)),
            },
            Event::Method { channel, id, method, wants_reply } => {
                if matches!(method, Method::Get { .. } | Method::Cancel { .. }) {
                    self.next_sweep.get_or_insert_with(|| Box::pin(sleep(SWEEP_PERIOD)));
                }
                match on_method(&mut self.session, channel, method, wants_reply).await {
                    Ok(Some(reply)) if wants_reply && self.session.front().open_channel(channel).is_some() => {
                        self.session.front().engine().reply(channel, &reply);
                    }
                    Ok(_) => {}
                    Err(fault) => self.session.front().fail(channel, fault.during(id)),
                }
            }
            Event::ChannelEnded(number) => self.end_channel(number).await,
            Event::UpdateSecret(secret) => update_secret(&mut self.session, &secret).await,
            Event::Closed { is_orderly } => self.closed_in_order = Some(is_orderly),
            // Its channel's messages have just found room, so it can be taken up again.
            Event::Acknowledged { .. } => return Some(event),
            Event::Login(_) | Event::Open { .. } | Event::Message { .. } => {}
        }
        None
    }

    async fn follow_up(&mut self) {
        while let Some(follow_up) = self.session.front().follow_ups.pop_front() {
            match follow_up {
                FollowUp::Demand(link) => _ = self.session.note_demand(link),
                FollowUp::DemandOfChannel(number) => {
                    let Some(channel) = self.session.front().open_channel(number) else { continue };
                    if channel.prefetch.needs_sweep() {
                        self.next_sweep.get_or_insert_with(|| Box::pin(sleep(SWEEP_PERIOD)));
                    }
                    for link in channel.prefetch.turns(channel.subscribed.values().copied().collect()) {
                        self.session.note_demand(link);
                    }
                }
                rare => Box::pin(self.follow_up_rarely(rare)).await,
            }
        }
    }

    async fn follow_up_rarely(&mut self, follow_up: FollowUp) {
        let session = &mut self.session;
        match follow_up {
            FollowUp::EndChannel(number) => self.end_channel(number).await,
            FollowUp::Stop(link) => stop(session, link).await,
            FollowUp::StopGetter(link) if !session.front().is_draining(link) => stop(session, link).await,
            FollowUp::Forget(link) if !session.front().is_cancelling(link) => {
                let Some(_) = session.front().remove_consumer(link) else { return };
                session.forget_link(link, LinkEnd::Detached).await;
            }
            _ => {}
        }
    }

    /// The channel's earlier messages are confirmed, and its deliveries are back in their queues, before it closes.
    async fn end_channel(&mut self, number: u16) {
        let peer = self.session.front();
        let is_due = !peer.engine().is_channel_open(number);
        let Some(channel) = peer.channels.get_mut(&number).filter(|it| is_due && it.state != State::Ending) else {
            return;
        };
        let (scope, is_transacted) = (channel.scope(number), matches!(channel.mode, Mode::Transacted(_)));
        let mut links = Vec::from_iter(mem::take(&mut channel.links));
        links.extend((channel.publisher.is_attached || is_transacted).then_some(channel.publisher.link));
        channel.state = State::Ending;
        if links.is_empty() {
            return peer.answer_end(scope);
        }
        for &link in &links {
            self.session.front().remove_consumer(link);
            self.session.forget_link(link, LinkEnd::Closed).await;
        }
        self.session.end_scope(scope, links).await;
    }

    /// Tells the client whether it is blocked, and the engine what the channels hold.
    fn report(&mut self) {
        let held_bytes = self.session.held_bytes();
        let reason = match self.lacks_credit_since.filter(|_| self.waiting.is_some()) {
            _ if held_bytes > 0 => Some("low on disk or memory"),
            Some(since) if self.is_reported_blocked || now() - since >= BLOCKED_NOTICE_DELAY => {
                Some("low on disk or memory, without a leader, or over the profile's publishRate")
            }
            _ => None,
        };
        let waiting_bytes = if let Some(Event::Message { message, .. }) = &self.waiting { message.len() } else { 0 };
        let peer = self.session.front();
        if mem::replace(&mut self.is_reported_blocked, reason.is_some()) != reason.is_some()
            && peer.habits.hears_blocked
        {
            peer.engine().report_blocked(reason);
        }
        let inbound_bytes = held_bytes + waiting_bytes + peer.load.transaction_bytes;
        let (traffic_bytes, link_bytes) = (inbound_bytes + peer.load.ranges * RANGE_BYTES, peer.links.consumer_bytes);
        peer.engine().set_application_memory(ConnectionMemory { traffic_bytes, inbound_bytes, link_bytes });
    }
}
