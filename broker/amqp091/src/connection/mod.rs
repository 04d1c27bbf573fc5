//! One connection: its phases, its buffers, and the calls of the driver and of the application.

mod channels;
mod content;
mod event;
mod handshake;
mod sending;
#[cfg(test)]
mod tests;
mod timers;

use std::sync::Arc;
use std::time::Instant;

use bytes::{Buf, BytesMut};
use moorline_amqp::limits::{PAUSE_DECODING_OUTPUT_BYTES, PAUSE_READING_INPUT_BYTES, SMALL_MESSAGE_BYTES};
use moorline_amqp::{ConnectionMemory, Input, Output, SharedBudget};

use self::channels::Channels;
pub use self::content::{DIRECT_REPLY_TO, PUBLISH};
use self::event::Step;
pub use self::event::{Credentials, Delivery, Event, Hello, Mechanism, Publish, Reason};
pub use self::handshake::Config;
use self::handshake::{read_start_ok, read_tune_ok, write_start, write_tune};
use self::sending::{write_close, write_delivery, write_return};
use self::timers::Timers;
use crate::fault::{Code, Fault, MethodId};
use crate::limits::{CHANNEL_BYTES, MAX_HANDSHAKE_FRAME_BYTES};
use crate::method::unknown;
use crate::reply::{Reply, write_method};
use crate::wire::{Frame, HEARTBEAT_FRAME, METHOD_FRAME, Reader, Write};

const CLOSE: MethodId = (10, 50);
const REPLY_SUCCESS: u16 = 200;

/// It begins after the client's [protocol header](crate::PROTOCOL_HEADERS). The methods for the driver are those of
/// [`moorline_amqp::Connection`].
pub struct Connection {
    control: Control,
    input: Input,
    channels: Channels,
    /// Room in which a delivery's properties are made.
    properties: Vec<u8>,
    budget: Option<Arc<dyn SharedBudget>>,
    is_waiting_for_memory: bool,
    application_memory: ConnectionMemory,
}

/// Channel 0.
struct Control {
    phase: Phase,
    output: Output,
    timers: Timers,
    max_channel: u16,
}

enum Phase {
    AwaitingStartOk(Box<Config>),
    /// The application has yet to answer an event.
    Deciding,
    AwaitingTuneOk,
    AwaitingOpen,
    Open,
    /// The client has sent its close, and may still be told what became of its messages.
    Closing,
    /// With our reason, unless the client closed.
    Closed(Option<Fault>),
}

impl Connection {
    pub fn new(config: Config, now: Instant) -> Self {
        let (mut output, timers) = (Output::default(), Timers::new(now, config.open_timeout));
        output.max_frame_bytes = MAX_HANDSHAKE_FRAME_BYTES;
        write_start(&config, &mut output.bytes);
        Self {
            control: Control { phase: Phase::AwaitingStartOk(Box::new(config)), output, timers, max_channel: 0 },
            input: Input::default(),
            channels: Channels::default(),
            properties: Vec::new(),
            budget: None,
            is_waiting_for_memory: false,
            application_memory: ConnectionMemory::default(),
        }
    }

    /// Decodes as far as the next event, so the application's answer to one holds for the frames after it.
    #[inline]
    pub fn poll_event(&mut self) -> Option<Event> {
        let mut rest = &self.input.bytes[..];
        let step = loop {
            let Control { phase, output, .. } = &self.control;
            if matches!(phase, Phase::Deciding | Phase::Closing | Phase::Closed(_)) {
                break Ok(None);
            }
            // Only between messages, since the arena holds the start of one whose body is next.
            if output.pending().len() >= PAUSE_DECODING_OUTPUT_BYTES && rest.first() == Some(&METHOD_FRAME) {
                break Ok(None);
            }
            let frame = match Frame::first(rest, output.max_frame_bytes) {
                Ok(Some(frame)) => frame,
                other => break other.map(|_| None),
            };
            rest = &rest[frame.wire_bytes()..];
            let step = match frame.channel {
                0 => self.control.on_frame(&frame),
                channel => self.control.admit(channel).and_then(|out| self.channels.on_frame(&frame, rest, out)),
            };
            if !matches!(step, Ok(None)) {
                break step;
            }
        };
        self.input.bytes.advance(self.input.bytes.len() - rest.len());
        step.unwrap_or_else(|fault| {
            self.close(fault);
            None
        })
    }

    pub fn accept_login(&mut self) {
        self.control.proceed(Phase::AwaitingTuneOk, write_tune);
    }

    /// `user_names` are those that a message's `user_id` may have, the one that it logged in with first.
    pub fn accept_open(&mut self, user_names: Vec<String>) {
        (self.channels.assembly.user_names, self.control.timers.open_by) = (user_names, None);
        self.control.proceed(Phase::Open, |out| write_method(out, 0, (10, 41), |out| out.short_string("")));
    }

    pub fn accept_secret(&mut self) {
        self.control.write(|out| write_method(out, 0, (10, 71), |_| {}));
    }

    /// Says why publishers have to wait, or with `None` that they no longer do.
    pub fn report_blocked(&mut self, reason: Option<&str>) {
        let id = if reason.is_some() { (10, 60) } else { (10, 61) };
        self.control
            .write(|out| write_method(out, 0, id, |out| reason.into_iter().for_each(|it| out.short_string(it))));
    }

    pub fn close(&mut self, fault: Fault) {
        if !self.is_closed() {
            write_close(&mut self.control.output.bytes, 0, CLOSE, &fault);
            self.control.phase = Phase::Closed(Some(fault));
        }
    }

    /// Follows [`Event::Closed`].
    pub fn answer_close(&mut self) {
        if matches!(self.control.phase, Phase::Closing) {
            write_method(&mut self.control.output.bytes, 0, (10, 51), |_| {});
            self.control.phase = Phase::Closed(None);
        }
    }

    #[inline]
    pub fn is_closed(&self) -> bool {
        matches!(self.control.phase, Phase::Closed(_))
    }

    /// Why we closed the connection.
    pub fn fault(&self) -> Option<&Fault> {
        if let Phase::Closed(fault) = &self.control.phase { fault.as_ref() } else { None }
    }

    #[inline]
    pub fn is_channel_open(&self, channel: u16) -> bool {
        self.channels.is_open(channel)
    }

    /// Drops the channel's later frames. The client hears of it at [`Self::finish_channel`].
    pub fn fail_channel(&mut self, channel: u16, fault: Fault) {
        self.channels.fail(channel, fault);
    }

    pub fn finish_channel(&mut self, channel: u16) {
        self.control.write(|out| self.channels.finish(channel, out));
    }

    /// The address of the channel's consumer of direct replies.
    pub fn set_reply_address(&mut self, channel: u16, address: Option<String>) {
        self.channels.set_reply_address(channel, address);
    }

    #[inline]
    pub fn reply(&mut self, channel: u16, reply: &Reply) {
        self.control.write(|out| reply.write(channel, out));
    }

    /// Whether a delivery could go now.
    #[inline]
    pub fn has_room(&self) -> bool {
        self.control.output.has_room_for_transfers() && !self.is_waiting_for_memory && !self.is_closed()
    }

    /// Returns false, and writes nothing, if it has to wait for [`Self::has_room`].
    #[inline]
    #[must_use]
    pub fn deliver(&mut self, channel: u16, delivery: &Delivery) -> bool {
        let bytes = delivery.message.len();
        if self.has_room() && bytes > SMALL_MESSAGE_BYTES {
            self.is_waiting_for_memory = self.budget.as_ref().is_some_and(|budget| !budget.take_for_delivery(bytes));
        }
        let goes = self.has_room();
        if goes {
            write_delivery(&mut self.control.output, channel, delivery, &mut self.properties);
        }
        goes
    }

    /// Gives a mandatory message that reached no queue back to its publisher.
    pub fn return_message(&mut self, channel: u16, message: &[u8]) {
        if !self.is_closed() {
            write_return(&mut self.control.output, channel, message, &mut self.properties);
        }
    }

    /// Whether the namespace's budget has room for a channel or a consumer of this size.
    pub fn take_for_link(&self, bytes: usize) -> bool {
        self.budget.as_ref().is_none_or(|budget| budget.take_for_link(bytes))
    }

    /// What the application holds for this connection, apart from the channels themselves.
    #[inline]
    pub fn set_application_memory(&mut self, memory: ConnectionMemory) {
        self.application_memory = memory;
    }

    pub fn wants_input(&self) -> bool {
        !self.is_closed() && self.input.bytes.len() < PAUSE_READING_INPUT_BYTES
    }

    pub fn input(&mut self) -> &mut BytesMut {
        self.input.prepare()
    }

    pub fn handle_input(&mut self, now: Instant) {
        if self.input.note_read() {
            self.control.timers.last_input = now;
            self.control.timers.note_traffic(now);
        }
    }

    #[inline]
    pub fn output(&self) -> &[u8] {
        self.control.output.pending()
    }

    pub fn consume_output(&mut self, count: usize, now: Instant) {
        self.control.output.consume(count);
        self.control.timers.last_output = now;
        self.control.timers.note_traffic(now);
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        let timers = &self.control.timers;
        let deadlines = [timers.open_by, timers.silence_deadline(), timers.heartbeat_deadline()];
        deadlines.into_iter().chain([timers.release_buffers_at]).flatten().min().filter(|_| !self.is_closed())
    }

    pub fn handle_timeout(&mut self, now: Instant) {
        let is_due = |deadline: Option<Instant>| deadline.is_some_and(|deadline| deadline <= now);
        // While a blocked publisher's input is full, its heartbeats cannot be heard. A client that has gone then
        // shows by a write that fails.
        if !self.wants_input() && self.output().is_empty() {
            self.restart_idle_timeout(now);
        }
        let Control { timers, output, .. } = &mut self.control;
        if is_due(timers.open_by) {
            return self.close(Fault::new(Code::ConnectionForced, "the client did not log in and open in time"));
        }
        if is_due(timers.silence_deadline()) {
            return self.close(Fault::new(Code::ConnectionForced, "the client has missed its heartbeats"));
        }
        if is_due(timers.heartbeat_deadline()) {
            if output.pending().is_empty() {
                output.bytes.frame(HEARTBEAT_FRAME, 0, |_| {});
            }
            timers.last_output = now;
        }
        if timers.release_buffers_at.take_if(|at| *at <= now).is_some() {
            self.properties = Vec::new();
            self.channels.assembly.release();
            if !(self.input.release() & output.release()) {
                timers.note_traffic(now);
            }
        }
    }

    pub fn restart_idle_timeout(&mut self, now: Instant) {
        self.control.timers.last_input = now;
    }

    pub fn set_shared_budget(&mut self, budget: Arc<dyn SharedBudget>) {
        self.budget = Some(budget);
    }

    #[inline]
    pub fn set_low_memory(&mut self, low_memory: bool) {
        self.input.low_memory = low_memory;
        self.control.output.set_low_memory(low_memory);
        if low_memory {
            self.input.trim();
            self.channels.assembly.release();
            self.properties = Vec::new();
        }
    }

    pub fn memory_in_use(&self) -> ConnectionMemory {
        let (assembly, application) = (&self.channels.assembly, self.application_memory);
        let buffers = self.input.allocated_bytes + self.control.output.bytes.capacity() + self.properties.capacity();
        ConnectionMemory {
            traffic_bytes: buffers + assembly.arena_bytes + assembly.unfinished_bytes + application.traffic_bytes,
            inbound_bytes: self.input.bytes.len() + assembly.unfinished_bytes + application.inbound_bytes,
            link_bytes: self.channels.count() * CHANNEL_BYTES + application.link_bytes,
        }
    }

    pub fn is_waiting_for_memory(&self) -> bool {
        self.is_waiting_for_memory
    }

    pub fn resume_sending(&mut self) {
        self.is_waiting_for_memory = false;
    }
}

impl Control {
    /// The output, if the client may use the channel.
    #[inline]
    fn admit(&mut self, channel: u16) -> Result<&mut Vec<u8>, Fault> {
        match self.phase {
            Phase::Open if channel <= self.max_channel => Ok(&mut self.output.bytes),
            Phase::Open => Err(Fault::new(
                Code::NotAllowed,
                format!("the channel {channel} is above the negotiated channel_max, {}", self.max_channel),
            )),
            _ => Err(Fault::new(Code::ChannelError, "a channel is used before the connection is open")),
        }
    }

    fn on_frame(&mut self, frame: &Frame) -> Step {
        let mut fields = Reader(frame.payload);
        match frame.kind {
            HEARTBEAT_FRAME => Ok(None),
            METHOD_FRAME => fields.method_id().and_then(|id| self.on_method(id, fields).map_err(|it| it.during(id))),
            kind => Err(Fault::new(Code::UnexpectedFrame, format!("a frame of type {kind} cannot be on channel 0"))),
        }
    }

    fn on_method(&mut self, id: MethodId, mut fields: Reader) -> Step {
        let (event, phase) = match (id, &self.phase) {
            ((10, 11), Phase::AwaitingStartOk(config)) => {
                (Some(Event::Login(read_start_ok(config, &mut fields)?)), Phase::Deciding)
            }
            ((10, 31), Phase::AwaitingTuneOk) => {
                let tuning = read_tune_ok(&mut fields)?;
                (self.max_channel, self.timers.heartbeat) = (tuning.max_channel, tuning.heartbeat);
                self.output.max_frame_bytes = tuning.max_frame_bytes;
                (None, Phase::AwaitingOpen)
            }
            ((10, 40), Phase::AwaitingOpen) => (Some(Event::Open { vhost: fields.text()? }), Phase::Deciding),
            ((10, 70), Phase::Open) => {
                let secret = String::from_utf8_lossy(fields.long_string()?).into_owned();
                (Some(Event::UpdateSecret(secret)), Phase::Open)
            }
            // py-amqp closes with the code 0.
            (CLOSE, _) => (Some(Event::Closed { is_orderly: fields.u16()? <= REPLY_SUCCESS }), Phase::Closing),
            _ => return Err(unknown(id)),
        };
        self.phase = phase;
        Ok(event)
    }

    fn proceed(&mut self, next: Phase, answer: impl FnOnce(&mut Vec<u8>)) {
        if matches!(self.phase, Phase::Deciding) {
            answer(&mut self.output.bytes);
            self.phase = next;
        }
    }

    /// Nothing may follow a close.
    #[inline]
    fn write(&mut self, frames: impl FnOnce(&mut Vec<u8>)) {
        if !matches!(self.phase, Phase::Closed(_)) {
            frames(&mut self.output.bytes);
        }
    }
}
