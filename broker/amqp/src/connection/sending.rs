//! Messages to the client: credit, drain, and splitting into frames.

use super::link::{End, Link, Links};
use super::output::Output;
use super::runs::{Run, Runs};
use super::session::{Handle, Session};
use super::settling::Decision;
use super::{Connection, Usage};
use crate::frame::attach::Request;
use crate::frame::flow::{self, LinkFlow};
use crate::frame::transfer::OutgoingTransfer;
use crate::limits::SMALL_MESSAGE_BYTES;
use crate::{AttachReply, Encoded, Event, LinkId, Outcome, SendError, SenderSettleMode, Stamp};

/// Our end of a link on which the client receives.
pub(super) struct Sender {
    /// Where the client leaves the choice to us we send unsettled, so that nothing is lost on the way.
    sends_settled: bool,
    max_message_bytes: u64,
    /// The client has asked for a drain that we have not answered.
    draining: bool,
    pub default_outcome: Outcome,
    /// How many of the session's unsettled deliveries are this link's.
    pub unsettled_count: u64,
    /// From tokens to the deliveries that the client has decided on and waits for us to settle.
    pub decided: Runs<Decision>,
}

/// A delivery of which only some frames are written so far.
pub(super) struct HeldDelivery {
    link: LinkId,
    transfer: OutgoingTransfer,
    bytes: Vec<u8>,
    written: usize,
    /// A drain is answered after the last frame, or the client would think it over with a message still to come.
    finish_drain: bool,
}

impl Sender {
    pub fn new(request: Request, reply: AttachReply) -> Self {
        Self {
            sends_settled: request.sender_settle_mode == SenderSettleMode::Settled,
            max_message_bytes: request.max_message_bytes.unwrap_or(u64::MAX),
            draining: false,
            default_outcome: reply.terminus.default_outcome.or(request.default_outcome).unwrap_or(Outcome::Accepted),
            unsettled_count: 0,
            decided: Runs::default(),
        }
    }

    pub fn give_back(&self, link: LinkId, session: &mut Session, usage: &mut Usage) {
        usage.unsettled_ranges -= self.decided.len();
        if self.unsettled_count > 0 {
            session.unsettled.remove_tagged(link, &mut usage.unsettled_ranges);
        }
    }
}

impl Session {
    /// Writes frames of the message in `parts`, and leaves in `parts` what the window or the output had no room for.
    /// Returns whether the last frame is written.
    #[inline]
    fn write_frames(&mut self, transfer: &OutgoingTransfer, parts: &mut [&[u8]; 2], output: &mut Output) -> bool {
        while self.peer_incoming_window > 0 && output.has_room_for_transfers() {
            let unsent = parts[0].len() + parts[1].len();
            let mut room = unsent.min(output.max_frame_bytes - OutgoingTransfer::OVERHEAD_BYTES);
            let more = room < unsent;
            transfer.write(&mut output.bytes, room, more);
            for part in parts.iter_mut() {
                let (now, later) = part.split_at(room.min(part.len()));
                output.bytes.extend_from_slice(now);
                room -= now.len();
                *part = later;
            }
            self.peer_incoming_window -= 1;
            self.next_outgoing_id = self.next_outgoing_id.wrapping_add(1);
            if !more {
                return true;
            }
        }
        false
    }

    pub fn resume_held(&mut self, links: &mut Links, output: &mut Output, usage: &mut Usage) {
        let Some(mut held) = self.held.take() else { return };
        let mut parts = [&[], &held.bytes[held.written..]];
        if !self.write_frames(&held.transfer, &mut parts, output) {
            held.written = held.bytes.len() - parts[1].len();
            self.held = Some(held);
            return;
        }
        usage.held_bytes -= held.bytes.len();
        if let Some(link) = links.get_mut(held.link).filter(|_| held.finish_drain) {
            self.answer_drain(link, output);
        }
    }

    fn answer_drain(&mut self, link: &mut Link, output: &mut Output) {
        let Link { flow, end: End::Sender(Sender { draining: draining @ true, .. }), .. } = link else { return };
        if let Some(held) = self.held.as_mut().filter(|held| held.link == link.id) {
            held.finish_drain = true;
            return;
        }
        *draining = false;
        flow.delivery_count = flow.delivery_count.wrapping_add(std::mem::take(&mut flow.credit));
        self.write_flow(flow.report(), output);
    }
}

impl Connection {
    /// How many more messages the client has asked for on a link.
    #[inline]
    pub fn credit(&self, link: LinkId) -> u32 {
        self.sender(link).map_or(0, |(link, _)| link.flow.credit)
    }

    /// Whether the client waits for [`finish_drain`](Self::finish_drain).
    pub fn is_draining(&self, link: LinkId) -> bool {
        self.sender(link).is_some_and(|(_, sender)| sender.draining)
    }

    /// Whether the link's messages go settled, so that no [`Event::Settled`] follows them.
    pub fn sends_settled(&self, link: LinkId) -> bool {
        self.sender(link).is_some_and(|(_, sender)| sender.sends_settled)
    }

    /// Whether a message can be sent now: the link has credit, and its session and the output have room.
    /// When it turns true again, [`Event::Credit`] says so.
    #[inline]
    pub fn can_send(&self, link: LinkId) -> bool {
        self.sender(link).is_some_and(|(link, _)| link.flow.credit > 0 && self.sessions.of(link).can_start_delivery())
            && self.has_room_to_send()
    }

    /// Copies a message into the output. What there is no room for yet is kept, and follows by itself.
    ///
    /// The token comes back in [`Event::Settled`]. Consecutive tokens take no memory each.
    pub fn send(&mut self, link: LinkId, token: u64, message: &[u8], stamp: Stamp<'_>) -> Result<(), SendError> {
        let can_send = self.can_send(link);
        let Some(Link { channel, flow, end: End::Sender(sender), .. }) = self.links.get_mut(link).filter(|_| can_send)
        else {
            return Err(SendError::Blocked);
        };
        self.stamped_head.clear();
        let rest = stamp.apply(message, &mut self.stamped_head);
        let size_bytes = (self.stamped_head.len() + rest.len()) as u64;
        if size_bytes > sender.max_message_bytes {
            return Err(SendError::TooLarge { size_bytes, max_bytes: sender.max_message_bytes });
        }
        if message.len() > SMALL_MESSAGE_BYTES
            && self.shared_budget.as_ref().is_some_and(|shared_budget| !shared_budget.take_for_delivery(message.len()))
        {
            (self.waiting_for_memory, self.congested) = (true, true);
            return Err(SendError::Blocked);
        }
        let session = self.sessions.at(*channel);
        let delivery = session.next_delivery;
        session.next_delivery += 1;
        flow.count_delivery();
        self.last_to_send = Some(link);
        if !sender.sends_settled {
            sender.unsettled_count += 1;
            let run = Run { first: token, len: 1, tag: link };
            session.unsettled.insert(delivery, run, &mut self.usage.unsettled_ranges);
        }
        let transfer = OutgoingTransfer {
            channel: session.local_channel,
            handle: flow.local_handle,
            delivery_id: delivery as u32,
            settled: sender.sends_settled,
        };
        let mut parts = [&self.stamped_head, rest];
        if !session.write_frames(&transfer, &mut parts, &mut self.output) {
            let bytes = parts.concat();
            self.usage.held_bytes += bytes.len();
            session.held = Some(HeldDelivery { link, transfer, bytes, written: 0, finish_drain: false });
        }
        self.congested |= !self.has_room_to_send();
        Ok(())
    }

    /// Says that there is nothing more to send. If the client asked for a drain, its remaining credit is used up and
    /// it is told so.
    pub fn finish_drain(&mut self, link: LinkId) {
        if let Some(link) = self.links.get_mut(link) {
            self.sessions.at(link.channel).answer_drain(link, &mut self.output);
        }
    }

    /// Sends the link's present state in a flow with these properties.
    pub fn send_flow_properties(&mut self, link: LinkId, properties: &[(String, Encoded)]) {
        if let Some(Link { channel, flow, .. }) = self.links.get(link) {
            self.sessions.at(*channel).write_flow_with(flow.report(), properties, &mut self.output);
        }
    }

    pub(super) fn on_link_flow(&mut self, id: LinkId, received: LinkFlow, echo: bool) {
        let Some(Link { channel, flow, end, .. }) = self.links.get_mut(id) else { return };
        let session = self.sessions.at(*channel);
        // A client that sends moves its delivery-count only by transfers, because we never ask it to drain.
        if let End::Sender(sender) = end {
            if let Some(credit) = received.credit {
                // A client that has not yet read our attach counts from our first delivery, which is 0.
                flow.credit = flow::remaining(credit, received.delivery_count.unwrap_or(0), flow.delivery_count);
            }
            flow.drain = received.drain;
            sender.draining = received.drain;
            // The application's answer was to an earlier flow, and must not use up this one's credit.
            if let Some(held) = session.held.as_mut().filter(|held| held.link == id) {
                held.finish_drain = false;
            }
            self.events.push_back(Event::Credit { link: id });
        }
        if echo {
            session.write_flow(flow.report(), &mut self.output);
        }
    }

    pub(super) fn resume_held_deliveries(&mut self) {
        let held_bytes = self.usage.held_bytes;
        if held_bytes > 0 {
            for session in self.sessions.iter_mut() {
                session.resume_held(&mut self.links, &mut self.output, &mut self.usage);
            }
            // A session's links wait behind its held delivery, even while the output has room.
            self.congested |= self.usage.held_bytes < held_bytes;
        }
    }

    /// Tells the application of the links that can send, in one session or in all.
    pub(super) fn wake_senders(&mut self, channel: Option<u16>) {
        let mut links: Vec<LinkId> = match channel {
            Some(channel) => self.sessions.at(channel).handles.values().filter_map(Handle::link).collect(),
            None => self.links.iter().map(|link| link.id).collect(),
        };
        links.retain(|&link| self.can_send(link) && self.events.front() != Some(&Event::Credit { link }));
        // The first link to be woken may use up all the room, so links are woken round-robin, starting after the last
        // that sent.
        links.sort_unstable();
        let first = links.partition_point(|&link| Some(link) <= self.last_to_send);
        links.rotate_left(first);
        self.events.extend(links.into_iter().map(|link| Event::Credit { link }));
    }

    /// Takes away a link's credit, and drops the rest of its partly sent delivery.
    pub(super) fn stop_sending(&mut self, id: LinkId) {
        let Some(Link { channel, flow, end: End::Sender(sender), .. }) = self.links.get_mut(id) else { return };
        flow.credit = 0;
        sender.draining = false;
        if let Some(held) = self.sessions.at(*channel).held.take_if(|held| held.link == id) {
            self.usage.held_bytes -= held.bytes.len();
            // The session's other links were waiting behind that delivery.
            self.congested = true;
        }
    }

    #[inline]
    fn sender(&self, id: LinkId) -> Option<(&Link, &Sender)> {
        let link = self.links.get(id)?;
        match &link.end {
            End::Sender(sender) => Some((link, sender)),
            End::Receiver(_) => None,
        }
    }
}
