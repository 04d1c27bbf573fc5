//! The frames of every channel but 0, and the closing of channels.

use rustc_hash::FxHashMap;

use super::content::{Assembly, Content, Finished, Lookahead, PUBLISH};
use super::event::{Event, Step};
use super::sending::write_close;
use crate::fault::{Code, Fault, MethodId};
use crate::method::{Acknowledgement, Method};
use crate::reply::write_method;
use crate::wire::{BODY_FRAME, Frame, HEADER_FRAME, METHOD_FRAME, Reader, Write};

const OPEN: MethodId = (20, 10);
const CLOSE: MethodId = (20, 40);
const CLOSE_OK: MethodId = (20, 41);

#[derive(Default)]
pub(super) struct Channels {
    states: FxHashMap<u16, State>,
    pub assembly: Assembly,
}

enum State {
    Open(Content),
    /// The application is finishing the channel's work. Then our close goes, or the answer to the client's, or both.
    Ending {
        fault: Option<Fault>,
        owes_close_ok: bool,
    },
    AwaitingCloseOk,
}

impl Channels {
    pub fn count(&self) -> usize {
        self.states.len()
    }

    #[inline]
    pub fn is_open(&self, channel: u16) -> bool {
        matches!(self.states.get(&channel), Some(State::Open(_)))
    }

    pub fn set_reply_address(&mut self, channel: u16, address: Option<String>) {
        if let Some(State::Open(content)) = self.states.get_mut(&channel) {
            content.reply_address = address;
        }
    }

    /// An error is the connection's. `rest` is the input after the frame.
    #[inline]
    pub fn on_frame(&mut self, frame: &Frame, rest: &[u8], out: &mut Vec<u8>) -> Step {
        let channel = frame.channel;
        let step = match self.states.get_mut(&channel) {
            Some(State::Open(content)) => on_open_channel(content, frame, rest, &mut self.assembly),
            _ => return self.on_other_channel(frame, out),
        };
        match step {
            Ok(Some(Event::ChannelEnded(_))) => self.leave_open(channel, None, true),
            Err(fault) if fault.code.closes_only_channel() => self.leave_open(channel, Some(fault), false),
            step => return step,
        }
        Ok(Some(Event::ChannelEnded(channel)))
    }

    /// The first fault is the one that the client hears of.
    pub fn fail(&mut self, channel: u16, fault: Fault) {
        match self.states.get_mut(&channel) {
            Some(State::Open(_)) => self.leave_open(channel, Some(fault), false),
            Some(State::Ending { fault: first, .. }) => _ = first.get_or_insert(fault),
            Some(State::AwaitingCloseOk) | None => {}
        }
    }

    pub fn finish(&mut self, channel: u16, out: &mut Vec<u8>) {
        let Some(State::Ending { fault, owes_close_ok }) = self.states.get(&channel) else { return };
        fault.iter().for_each(|fault| write_close(out, channel, CLOSE, fault));
        if *owes_close_ok {
            write_method(out, channel, CLOSE_OK, |_| {});
        }
        match fault {
            Some(_) => self.states.insert(channel, State::AwaitingCloseOk),
            None => self.states.remove(&channel),
        };
    }

    fn leave_open(&mut self, channel: u16, fault: Option<Fault>, owes_close_ok: bool) {
        if let Some(State::Open(mut content)) = self.states.insert(channel, State::Ending { fault, owes_close_ok }) {
            content.abandon(&mut self.assembly);
        }
    }

    /// A channel that is closing drops all but the frames of its close.
    #[cold]
    fn on_other_channel(&mut self, frame: &Frame, out: &mut Vec<u8>) -> Step {
        let channel = frame.channel;
        let id = (frame.kind == METHOD_FRAME).then(|| Reader(frame.payload).method_id()).transpose()?;
        match (self.states.get_mut(&channel), id) {
            (None, Some(OPEN)) => {
                self.states.insert(channel, State::Open(Content::default()));
                write_method(out, channel, (20, 11), |out| out.long_string(b""));
                return Ok(Some(Event::ChannelOpened(channel)));
            }
            // Where two closes cross, a client may answer ours first, and then forget its own or not.
            (None, Some(CLOSE_OK)) => {}
            (None, Some(CLOSE)) | (Some(State::AwaitingCloseOk), Some(CLOSE)) => {
                write_method(out, channel, CLOSE_OK, |_| {});
            }
            (None, id) => {
                return Err(Fault::new(Code::ChannelError, "expected 'channel.open'").during(id.unwrap_or_default()));
            }
            // A client that has had the answer to its own close may not answer ours.
            (Some(State::AwaitingCloseOk), Some(OPEN)) => {
                self.states.remove(&channel);
                return self.on_other_channel(frame, out);
            }
            (Some(_), Some(OPEN)) => return Err(second_open()),
            (Some(State::AwaitingCloseOk), Some(CLOSE_OK)) => _ = self.states.remove(&channel),
            (Some(State::Ending { owes_close_ok, .. }), Some(CLOSE)) => *owes_close_ok = true,
            (Some(_), _) => {}
        }
        Ok(None)
    }
}

#[inline]
fn on_open_channel(content: &mut Content, frame: &Frame, rest: &[u8], assembly: &mut Assembly) -> Step {
    let (channel, mut fields) = (frame.channel, Reader(frame.payload));
    let as_event = |finished: Finished| match finished {
        Ok(finished) => Ok(finished.map(|(publish, message)| Event::Message { channel, publish, message })),
        Err(fault) => Err(fault.during(PUBLISH)),
    };
    match frame.kind {
        METHOD_FRAME if content.is_unfinished() => {
            Err(Fault::new(Code::UnexpectedFrame, "a method comes in the middle of a message"))
        }
        METHOD_FRAME => {
            let id = fields.method_id()?;
            on_method(content, channel, id, fields).map_err(|fault| fault.during(id))
        }
        HEADER_FRAME => {
            let next = Frame::first(rest, usize::MAX).ok().flatten();
            let body = next.filter(|next| (next.kind, next.channel) == (BODY_FRAME, channel));
            let next = Lookahead { bytes: rest.len(), body_bytes: body.map(|body| body.payload.len()) };
            as_event(content.on_header(fields, next, assembly))
        }
        BODY_FRAME => as_event(content.on_body(frame.payload, assembly)),
        kind => Err(Fault::new(Code::FrameError, format!("a frame of type {kind} cannot be on channel {channel}"))),
    }
}

#[inline]
fn on_method(content: &mut Content, channel: u16, id: MethodId, mut fields: Reader) -> Step {
    Ok(Some(match id {
        PUBLISH => return content.on_publish(fields).map(|()| None),
        (60, number @ (80 | 90 | 120)) => {
            Event::Acknowledged { channel, id, acknowledgement: Acknowledgement::read(number, &mut fields)? }
        }
        OPEN => return Err(second_open()),
        CLOSE => Event::ChannelEnded(channel),
        // Some clients answer our `basic.cancel`, although it says not to.
        (60, 31) | CLOSE_OK => return Ok(None),
        _ => {
            let (method, wants_reply) = Method::read(id, &mut fields)?;
            Event::Method { channel, id, method, wants_reply }
        }
    }))
}

fn second_open() -> Fault {
    Fault::new(Code::ChannelError, "second 'channel.open' seen").during(OPEN)
}
