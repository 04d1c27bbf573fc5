//! One connection: its state, and the loop that turns input into events.

mod attaching;
mod handshake;
mod input;
mod link;
mod memory;
mod numbers;
mod output;
mod receiving;
mod runs;
mod sending;
mod session;
mod settling;
#[cfg(test)]
mod tests;
mod timers;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use bytes::{Buf, Bytes, BytesMut};

use self::attaching::PendingAttach;
use self::handshake::Phase;
pub use self::input::Input;
use self::link::Links;
pub use self::memory::{ConnectionMemory, SharedBudget};
pub use self::output::Output;
use self::session::Sessions;
use self::timers::Timers;
use crate::frame::control::{self, Begin, Detach};
use crate::frame::disposition::{ClientDeliveryState, Disposition};
use crate::frame::flow::Flow;
use crate::frame::transfer::Transfer;
use crate::frame::{self, Frame, Layer};
use crate::limits::{
    MAX_FRAME_BYTES, MAX_HELD_BYTES, MAX_UNSETTLED_RANGES, PAUSE_DECODING_OUTPUT_BYTES, PAUSE_READING_INPUT_BYTES,
    PAUSE_UNSETTLED_RANGES,
};
use crate::value::Kind;
use crate::{Config, Error, Event, LinkId, Outcome, condition};

/// The server's end of one AMQP connection.
///
/// A driver repeats these steps until [`is_closed`](Self::is_closed), and then writes the remaining output:
///
/// 1. Handle each event of [`poll_event`](Self::poll_event) until there is none.
/// 2. Wait until it can read into [`input`](Self::input) (if [`wants_input`](Self::wants_input)), can write
///    [`output`](Self::output), or [`poll_timeout`](Self::poll_timeout) is reached.
/// 3. Report which with [`handle_input`](Self::handle_input), [`consume_output`](Self::consume_output) or
///    [`handle_timeout`](Self::handle_timeout). Each of them can lead to events.
pub struct Connection {
    config: Arc<Config>,
    phase: Phase,
    input: Input,
    output: Output,
    timers: Timers,
    /// What the last frame led to. It is emptied before the next is decoded.
    events: VecDeque<Event>,
    pending: Option<Pending>,
    /// Answers that the application has put off. A detach has whether it closes.
    deferred_detaches: Vec<(LinkId, bool)>,
    deferred_ends: Vec<OwedEnd>,
    sessions: Sessions,
    links: Links,
    usage: Usage,
    /// Sending has been held up by the connection as a whole, so links are to be woken when that ends.
    congested: bool,
    last_to_send: Option<LinkId>,
    shared_budget: Option<Arc<dyn SharedBudget>>,
    waiting_for_memory: bool,
    /// The rewritten start of the message that is being sent.
    stamped_head: Vec<u8>,
    sasl_hostname: Option<String>,
}

/// What must be answered before the next frame is decoded.
enum Pending {
    Attach(Box<PendingAttach>),
    Detach {
        link: LinkId,
        closed: bool,
    },
    /// We answer this ourselves, once the application has seen the session's links go.
    End(OwedEnd),
}

/// The answer to a session's end. The session keeps our channel until then.
#[derive(Clone, Copy)]
struct OwedEnd {
    session: crate::SessionId,
    local_channel: u16,
}

/// What sessions and links hold, against the bounds that cover the whole connection.
#[derive(Debug, Default, PartialEq, Eq)]
struct Usage {
    handles: usize,
    unsettled_ranges: usize,
    unfinished_bytes: usize,
    held_bytes: usize,
}

impl Connection {
    pub fn new(config: impl Into<Arc<Config>>, now: Instant) -> Self {
        Self {
            config: config.into(),
            phase: Phase::FirstHeader,
            input: Input::default(),
            output: Output::default(),
            timers: Timers::new(now),
            events: VecDeque::new(),
            pending: None,
            deferred_detaches: Vec::new(),
            deferred_ends: Vec::new(),
            sessions: Sessions::default(),
            links: Links::default(),
            usage: Usage::default(),
            congested: false,
            last_to_send: None,
            shared_budget: None,
            waiting_for_memory: false,
            stamped_head: Vec::new(),
            sasl_hostname: None,
        }
    }

    /// Whether to read more. This is false while much input is undecoded, as when the client does not read our output.
    pub fn wants_input(&self) -> bool {
        !self.is_closed() && self.input.bytes.len() < PAUSE_READING_INPUT_BYTES
    }

    /// The buffer to append the client's bytes to, with room reserved.
    pub fn input(&mut self) -> &mut BytesMut {
        self.input.prepare()
    }

    /// Says that bytes have been appended to [`input`](Self::input).
    pub fn handle_input(&mut self, now: Instant) {
        if self.input.note_read() {
            self.timers.note_input(now);
        }
    }

    /// The bytes to write to the client.
    pub fn output(&self) -> &[u8] {
        self.output.pending()
    }

    /// Says that the first `count` bytes of [`output`](Self::output) have been written. More output may take their place.
    pub fn consume_output(&mut self, count: usize, now: Instant) {
        if count == 0 {
            return;
        }
        self.congested |= !self.has_room_to_send();
        self.output.consume(count);
        self.timers.note_output(now);
        self.resume_held_deliveries();
    }

    /// Decodes frames until one leads to an event. `None` means that more input, room in the output or an answer to
    /// an earlier event is needed.
    pub fn poll_event(&mut self) -> Option<Event> {
        loop {
            if let Some(event) = self.events.pop_front() {
                return Some(event);
            }
            let congested = !self.has_room_to_send();
            if std::mem::replace(&mut self.congested, congested) && !congested {
                self.wake_senders(None);
                continue;
            }
            match self.advance() {
                Ok(true) => {}
                Ok(false) => return None,
                Err(error) => self.fail(error),
            }
        }
    }

    /// Closes the connection. Every link is lost, and no more events follow.
    pub fn close(&mut self, error: Option<Error>) {
        self.events.clear();
        self.shut_down(error.as_ref());
    }

    /// Whether all that is left is to take the last events, write the remaining output and close the socket.
    pub fn is_closed(&self) -> bool {
        self.phase == Phase::Closed
    }

    /// Takes one step, and returns whether there was one to take.
    #[inline]
    fn advance(&mut self) -> Result<bool, Error> {
        match self.pending {
            None => {}
            Some(Pending::End(owed)) => {
                self.pending = None;
                self.write_owed_end(owed);
            }
            Some(_) => return Ok(false),
        }
        if self.output.pending().len() >= PAUSE_DECODING_OUTPUT_BYTES {
            return Ok(false);
        }
        if self.phase != Phase::Open {
            return self.advance_handshake();
        }
        if self.usage.unsettled_ranges > MAX_UNSETTLED_RANGES {
            let description = format!("the unsettled deliveries form more than {MAX_UNSETTLED_RANGES} separate ranges");
            return Err(Error::new(condition::RESOURCE_LIMIT_EXCEEDED, description));
        }
        let Some(frame) = Frame::take(&mut self.input.bytes, Layer::Amqp, MAX_FRAME_BYTES)? else { return Ok(false) };
        if !frame.body.is_empty() {
            self.on_frame(frame)?;
        }
        Ok(true)
    }

    #[inline]
    fn on_frame(&mut self, Frame { channel, mut body }: Frame) -> Result<(), Error> {
        if let Some((transfer, payload_offset)) = Transfer::read_usual(&body) {
            body.advance(payload_offset);
            self.on_transfer(channel, &transfer, body)
        } else if let Some(mut acceptance) = Disposition::read_acceptance(&body) {
            acceptance.absorb_acceptances(channel, &mut self.input.bytes);
            self.on_disposition(
                channel,
                acceptance,
                &ClientDeliveryState { outcome: Some(Outcome::Accepted), transaction: None },
            )
        } else {
            self.on_other_frame(channel, body)
        }
    }

    #[inline(never)]
    fn on_other_frame(&mut self, channel: u16, mut body: Bytes) -> Result<(), Error> {
        let (mut fields, payload_offset) = frame::performative(&body)?;
        match fields.kind {
            Kind::Transfer => match Transfer::read(fields)? {
                (transfer, None) => {
                    body.advance(payload_offset);
                    self.on_transfer(channel, &transfer, body)
                }
                (transfer, Some(error)) => self.on_bad_transfer(channel, &transfer, error),
            },
            Kind::Disposition => match Disposition::read(fields)? {
                (disposition, verdict, None) => self.on_disposition(channel, disposition, &verdict),
                (disposition, verdict, Some(error)) => self.on_bad_disposition(channel, disposition, &verdict, &error),
            },
            Kind::Flow => {
                let (flow, fault) = Flow::read(fields)?;
                self.on_flow(channel, &flow, fault)
            }
            Kind::Attach => self.on_attach(channel, fields, payload_offset),
            Kind::Detach => self.on_detach(channel, &Detach::read(fields)?),
            Kind::Begin => self.on_begin(channel, &Begin::read(fields)?),
            Kind::End => self.on_end(channel),
            Kind::Close => {
                let error = control::read_error(&mut fields)?;
                self.shut_down(None);
                self.events.push_back(Event::Closed { error });
                Ok(())
            }
            other => Err(Error::new(condition::ILLEGAL_STATE, format!("{other} is not valid on an open connection"))),
        }
    }

    #[inline]
    fn has_room_to_send(&self) -> bool {
        self.output.has_room_for_transfers()
            && !self.waiting_for_memory
            && self.usage.held_bytes < MAX_HELD_BYTES
            && self.usage.unsettled_ranges < PAUSE_UNSETTLED_RANGES
    }

    /// Closes the connection on the engine's own account.
    fn fail(&mut self, error: Error) {
        self.shut_down(Some(&error));
        self.events.push_back(Event::Closed { error: Some(error) });
    }

    fn shut_down(&mut self, error: Option<&Error>) {
        self.write_close_for_phase(error);
        self.phase = Phase::Closed;
        self.pending = None;
        (self.deferred_detaches, self.deferred_ends) = Default::default();
        self.input = Input::default();
        self.sessions = Sessions::default();
        self.links = Links::default();
        self.usage = Usage::default();
    }
}
