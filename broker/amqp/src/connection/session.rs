//! Sessions: their channels, handles and windows.

use std::collections::BTreeMap;

use super::link::Link;
use super::numbers::Numbers;
use super::output::Output;
use super::runs::Runs;
use super::sending::HeldDelivery;
use super::{Connection, Pending};
use crate::frame::control::{self, Begin};
use crate::frame::flow::{self, Flow, LinkFlow};
use crate::frame::framing_error;
use crate::limits::{INCOMING_WINDOW_FRAMES, MAX_LINKS, MAX_SESSIONS, OUTGOING_WINDOW_FRAMES};
use crate::{DetachCause, Encoded, Error, Event, LinkId, SessionId, condition};

/// Our deliveries are counted in 64 bits, of which the low 32 are the delivery id. Starting at a multiple of 2^32
/// leaves room to subtract when an id is traced back.
const FIRST_DELIVERY: u64 = 2 << 32;

#[derive(Default)]
pub(super) struct Sessions {
    /// Indexed by the client's channel.
    by_channel: Vec<Option<Box<Session>>>,
    local_channels: Numbers,
    begun: u64,
    pub peer_channel_max: u16,
}

pub(super) struct Session {
    pub id: SessionId,
    pub local_channel: u16,
    /// We have ended it, and discard its frames until the client's end.
    ending: bool,
    next_incoming_id: u32,
    /// How many more frames the client believes that it may send.
    incoming_window: u32,
    pub next_outgoing_id: u32,
    pub peer_incoming_window: u32,
    pub next_delivery: u64,
    /// From our deliveries to their tokens and links.
    pub unsettled: Runs<LinkId>,
    /// The rest of a delivery that the window or the output had no room for. The session's links wait behind it.
    pub held: Option<HeldDelivery>,
    /// By the client's handle.
    pub handles: BTreeMap<u32, Handle>,
    pub local_handles: Numbers,
    pub peer_handle_max: u32,
}

#[derive(Clone, Copy)]
pub(super) enum Handle {
    Attached(LinkId),
    /// We have detached it, and discard its frames until the client's detach.
    Detaching {
        local_handle: u32,
    },
}

impl Handle {
    pub fn link(&self) -> Option<LinkId> {
        match self {
            Self::Attached(link) => Some(*link),
            Self::Detaching { .. } => None,
        }
    }
}

impl Sessions {
    /// The session that a frame arrived for, or `None` if its frames are being discarded.
    #[inline]
    pub fn receiving_on(&mut self, channel: u16) -> Result<Option<&mut Session>, Error> {
        let session = self.by_channel.get_mut(usize::from(channel)).and_then(Option::as_deref_mut);
        Ok(Some(session.ok_or_else(|| no_session(channel))?).filter(|session| !session.ending))
    }

    #[inline]
    pub fn of(&self, link: &Link) -> &Session {
        self.by_channel[usize::from(link.channel)].as_deref().expect("a link goes before its session")
    }

    /// The session on a channel that is known to have one.
    #[inline]
    pub fn at(&mut self, channel: u16) -> &mut Session {
        self.by_channel[usize::from(channel)].as_deref_mut().expect("a link goes before its session")
    }

    /// The most sessions that have been in use at once.
    pub fn room(&self) -> usize {
        self.by_channel.len()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Session> {
        self.by_channel.iter_mut().filter_map(Option::as_deref_mut)
    }
}

#[cold]
fn no_session(channel: u16) -> Error {
    Error::new(condition::ILLEGAL_STATE, format!("no session has begun on channel {channel}"))
}

impl Session {
    #[inline]
    pub fn can_start_delivery(&self) -> bool {
        self.peer_incoming_window > 0 && self.held.is_none()
    }

    #[inline]
    pub fn note_incoming_transfer(&mut self, output: &mut Output) {
        self.next_incoming_id = self.next_incoming_id.wrapping_add(1);
        self.incoming_window -= 1;
        if self.incoming_window <= INCOMING_WINDOW_FRAMES / 2 {
            self.write_flow(None, output);
        }
    }

    /// Every flow renews our incoming window.
    pub fn write_flow(&mut self, link: Option<LinkFlow>, output: &mut Output) {
        self.write_flow_with(link, &[], output);
    }

    pub fn write_flow_with(&mut self, link: Option<LinkFlow>, properties: &[(String, Encoded)], output: &mut Output) {
        self.incoming_window = INCOMING_WINDOW_FRAMES;
        let flow = Flow {
            next_incoming_id: Some(self.next_incoming_id),
            incoming_window: self.incoming_window,
            next_outgoing_id: self.next_outgoing_id,
            outgoing_window: OUTGOING_WINDOW_FRAMES,
            link,
            echo: false,
        };
        output.frame(self.local_channel, |out, _| flow.write(out, properties));
    }
}

impl Connection {
    pub(super) fn on_begin(&mut self, channel: u16, begin: &Begin) -> Result<(), Error> {
        let index = usize::from(channel);
        if index >= MAX_SESSIONS {
            return Err(framing_error(format!("channel {channel} is above the channel-max of {}", MAX_SESSIONS - 1)));
        }
        if begin.remote_channel.is_some() {
            return Err(Error::new(condition::ILLEGAL_STATE, "begin answers a session that the server did not begin"));
        }
        let sessions = &mut self.sessions;
        if sessions.by_channel.len() <= index {
            sessions.by_channel.resize_with(index + 1, || None);
        }
        if sessions.by_channel[index].is_some() {
            return Err(Error::new(condition::ILLEGAL_STATE, format!("channel {channel} already has a session")));
        }
        let Some(local_channel) = sessions.local_channels.take(sessions.peer_channel_max.into()) else {
            let description = "the client's own channel-max leaves no channel on which to answer its begin";
            return Err(Error::new(condition::RESOURCE_LIMIT_EXCEEDED, description));
        };
        let local_channel = local_channel as u16;
        sessions.begun += 1;
        sessions.by_channel[index] = Some(Box::new(Session {
            id: SessionId(sessions.begun),
            local_channel,
            ending: false,
            next_incoming_id: begin.next_outgoing_id,
            incoming_window: INCOMING_WINDOW_FRAMES,
            next_outgoing_id: 0,
            peer_incoming_window: begin.incoming_window,
            next_delivery: FIRST_DELIVERY,
            unsettled: Runs::default(),
            held: None,
            handles: BTreeMap::new(),
            local_handles: Numbers::default(),
            peer_handle_max: begin.handle_max,
        }));
        self.output.frame(local_channel, |out, _| control::write_begin(out, channel));
        Ok(())
    }

    pub(super) fn on_flow(&mut self, channel: u16, flow: &Flow, fault: Option<Error>) -> Result<(), Error> {
        let Some(session) = self.sessions.receiving_on(channel)? else { return Ok(()) };
        let was_blocked = !session.can_start_delivery();
        // A client that has not yet read our begin counts from our first id, which is 0.
        let seen = flow.next_incoming_id.unwrap_or(0);
        session.peer_incoming_window = flow::remaining(flow.incoming_window, seen, session.next_outgoing_id);
        match flow.link {
            Some(link_flow) => match (self.resolve_handle(channel, link_flow.handle), fault) {
                (Some(link), None) => self.on_link_flow(link, link_flow, flow.echo),
                (Some(link), Some(error)) => self.fail_link(link, error),
                (None, _) => {}
            },
            None if flow.echo => session.write_flow(None, &mut self.output),
            None => {}
        }
        if was_blocked {
            self.sessions.at(channel).resume_held(&mut self.links, &mut self.output, &mut self.usage);
            self.wake_senders(Some(channel));
        }
        Ok(())
    }

    /// The link that a frame names. A handle that was never attached ends the session.
    #[inline]
    pub(super) fn resolve_handle(&mut self, channel: u16, handle: u32) -> Option<LinkId> {
        // The handles above the limit are those of deferred detaches.
        match self.sessions.at(channel).handles.get(&handle).filter(|_| (handle as usize) < MAX_LINKS) {
            Some(Handle::Attached(link)) => return Some(*link),
            Some(Handle::Detaching { .. }) => {}
            None => {
                let error = Error::new(condition::UNATTACHED_HANDLE, format!("no link is attached on handle {handle}"));
                self.fail_session(channel, &error);
            }
        }
        None
    }

    pub(super) fn on_end(&mut self, channel: u16) -> Result<(), Error> {
        let answer_owed = self.sessions.receiving_on(channel)?.is_some();
        self.remove_links_of_session(channel);
        let session = self.sessions.at(channel);
        let owed = super::OwedEnd { session: session.id, local_channel: session.local_channel };
        self.sessions.by_channel[usize::from(channel)] = None;
        if answer_owed {
            self.pending = Some(Pending::End(owed));
        } else {
            self.sessions.local_channels.give_back(owed.local_channel.into());
        }
        Ok(())
    }

    /// After [`Event::SessionEnded`]: goes on decoding, and leaves the client's end unanswered until
    /// [`answer_end`](Self::answer_end).
    pub fn defer_end(&mut self) {
        if let Some(Pending::End(owed)) = self.pending {
            self.pending = None;
            self.deferred_ends.push(owed);
        }
    }

    pub fn answer_end(&mut self, session: SessionId) {
        if let Some(at) = self.deferred_ends.iter().position(|owed| owed.session == session) {
            let owed = self.deferred_ends.swap_remove(at);
            self.write_owed_end(owed);
        }
    }

    pub(super) fn write_owed_end(&mut self, super::OwedEnd { local_channel, .. }: super::OwedEnd) {
        self.sessions.local_channels.give_back(local_channel.into());
        self.output.frame(local_channel, |out, max| control::write_end(out, None, max));
    }

    pub(super) fn fail_session(&mut self, channel: u16, error: &Error) {
        self.remove_links_of_session(channel);
        let session = self.sessions.at(channel);
        session.ending = true;
        self.output.frame(session.local_channel, |out, max| control::write_end(out, Some(error), max));
    }

    fn remove_links_of_session(&mut self, channel: u16) {
        let session = self.sessions.at(channel);
        self.usage.unsettled_ranges -= std::mem::take(&mut session.unsettled).len();
        self.usage.handles -= session.handles.len();
        let ended = (!session.ending).then_some(Event::SessionEnded { session: session.id });
        for handle in std::mem::take(&mut session.handles).into_values() {
            if let Handle::Attached(link) = handle {
                self.remove_link(link);
                self.events.push_back(Event::Detach { link, cause: DetachCause::SessionEnded });
            }
        }
        self.events.extend(ended);
    }
}
