//! Attaching and detaching links.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use super::link::{End, FlowState, Link};
use super::receiving::Receiver;
use super::sending::Sender;
use super::session::Handle;
use super::settling::link_gone;
use super::{Connection, Pending};
use crate::frame::attach::Request;
use crate::frame::control::Detach;
use crate::frame::{Fields, framing_error};
use crate::limits::{ATTACH_GROWTH, LINK_BYTES, MAX_HANDLES, MAX_LINKS};
use crate::{AttachReply, DetachCause, Error, Event, LinkId, Role, condition};

pub(super) struct PendingAttach {
    link: LinkId,
    channel: u16,
    local_handle: u32,
    request: Request,
}

fn name_hash(request: &Request) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one((&request.name, request.role == Role::Sender))
}

impl Connection {
    /// Answers [`Event::Attach`]. If the answer cannot fit the client's frames, the link is refused after all and
    /// [`Event::Detach`] follows.
    pub fn accept_attach(&mut self, link: LinkId, reply: AttachReply) {
        let Some(PendingAttach { channel, local_handle, request, .. }) = self.take_pending_attach(link) else { return };
        let session = self.sessions.at(channel);
        if !self.output.try_frame(session.local_channel, |out| request.write_answer(out, local_handle, Some(&reply))) {
            let error = answer_too_large();
            self.links.cancel_reservation(link);
            self.events.push_back(Event::Detach { link, cause: DetachCause::Failed(error.clone()) });
            return self.write_refusal(channel, local_handle, request, &error);
        }
        let (handle, name_hash) = (request.handle, name_hash(&request));
        session.handles.insert(handle, Handle::Attached(link));
        let (delivery_count, end) = match request.role {
            Role::Sender => (request.initial_delivery_count, End::Receiver(Receiver::new(&request, &reply))),
            Role::Receiver => (0, End::Sender(Sender::new(request, reply))),
        };
        let flow = FlowState { local_handle, delivery_count, credit: 0, drain: false };
        self.links.insert(Link { id: link, channel, handle, name_hash, flow, end });
    }

    /// Answers [`Event::Attach`] with a null terminus and a detach. The session goes on.
    pub fn refuse_attach(&mut self, link: LinkId, error: Error) {
        let Some(PendingAttach { channel, local_handle, request, .. }) = self.take_pending_attach(link) else { return };
        self.links.cancel_reservation(link);
        self.write_refusal(channel, local_handle, request, &error);
    }

    /// Answers the client's detach in kind. Until then its deliveries can still be settled.
    pub fn answer_detach(&mut self, link: LinkId, error: Option<Error>) {
        let closed = match self.pending {
            Some(Pending::Detach { link: detached, closed }) if detached == link => {
                self.pending = None;
                closed
            }
            _ => match self.deferred_detaches.extract_if(.., |(deferred, _)| *deferred == link).next() {
                Some((_, closed)) => closed,
                None => return,
            },
        };
        if let Some(link) = self.write_detach(link, closed, error.as_ref()) {
            self.release_handle(link.channel, link.handle, link.flow.local_handle);
        }
    }

    /// Goes on decoding, and leaves the client's detach unanswered until [`answer_detach`](Self::answer_detach). It does
    /// nothing once that has been called.
    pub fn defer_detach(&mut self) {
        let Some(Pending::Detach { link: id, closed }) = self.pending else { return };
        self.pending = None;
        self.deferred_detaches.push((id, closed));
        // The client may use its handle again at once, so the link moves to one that no frame may name.
        let Some(link) = self.links.get_mut(id) else { return };
        let (handles, spare) = (&mut self.sessions.at(link.channel).handles, MAX_LINKS as u32 + id.slot);
        handles.remove(&std::mem::replace(&mut link.handle, spare));
        handles.insert(spare, Handle::Attached(id));
    }

    /// Closes a link, whatever its state. No more events name it.
    pub fn detach(&mut self, link: LinkId, error: Error) {
        self.events.retain(|event| event.link() != Some(link));
        match &self.pending {
            Some(Pending::Attach(pending)) if pending.link == link => self.refuse_attach(link, error),
            _ if self.is_leaving(link) => self.answer_detach(link, Some(error)),
            _ => drop(self.write_detach(link, true, Some(&error))),
        }
    }

    /// Closes a link on the engine's own account.
    #[cold]
    pub(super) fn fail_link(&mut self, link: LinkId, error: Error) {
        self.write_detach(link, true, Some(&error));
        self.events.push_back(Event::Detach { link, cause: DetachCause::Failed(error) });
    }

    /// Whether the client has detached the link and awaits our answer.
    pub(super) fn is_leaving(&self, link: LinkId) -> bool {
        matches!(self.pending, Some(Pending::Detach { link: leaving, .. }) if leaving == link)
            || self.deferred_detaches.iter().any(|&(deferred, _)| deferred == link)
    }

    pub(super) fn on_attach(&mut self, channel: u16, mut fields: Fields<'_>, size: usize) -> Result<(), Error> {
        let Some(session) = self.sessions.receiving_on(channel)? else { return Ok(()) };
        let mut request = Request::identify(&mut fields)?;
        let attach = request.read_rest(fields, session.id);
        let handle = request.handle;
        if handle as usize >= MAX_LINKS {
            return Err(framing_error(format!("handle {handle} is above the handle-max of {}", MAX_LINKS - 1)));
        }
        if session.handles.contains_key(&handle) {
            return Err(Error::new(condition::HANDLE_IN_USE, format!("handle {handle} already has a link")));
        }
        if self.usage.handles >= MAX_HANDLES {
            return Err(exhausted(format!("{MAX_HANDLES} handles are in use: answer the detaches of refused links")));
        }
        let Some(local_handle) = session.local_handles.take(session.peer_handle_max) else {
            let error = exhausted("the client's own handle-max leaves no handle on which to answer its attach");
            self.fail_session(channel, &error);
            return Ok(());
        };
        // The handle counts as refused until the application accepts it.
        session.handles.insert(handle, Handle::Detaching { local_handle });
        self.usage.handles += 1;
        let attach = match attach {
            Ok(attach) => attach,
            Err(error) => {
                self.write_refusal(channel, local_handle, request, &error);
                return Ok(());
            }
        };
        let weight_bytes = LINK_BYTES + ATTACH_GROWTH * size;
        if self.shared_budget.as_ref().is_some_and(|shared_budget| !shared_budget.take_for_link(weight_bytes)) {
            let error =
                exhausted("this namespace has as many connections and links as the broker's memory limit allows");
            self.write_refusal(channel, local_handle, request, &error);
            return Ok(());
        }
        if let Some(link) = self.links.reserve(weight_bytes) {
            self.pending = Some(Pending::Attach(Box::new(PendingAttach { link, channel, local_handle, request })));
            self.events.push_back(Event::Attach { link, attach: Box::new(attach) });
        } else {
            let error = exhausted(format!("a connection can have {MAX_LINKS} links: close some, or open another"));
            self.write_refusal(channel, local_handle, request, &error);
        }
        Ok(())
    }

    pub(super) fn on_detach(&mut self, channel: u16, &Detach { handle, closed }: &Detach) -> Result<(), Error> {
        let Some(session) = self.sessions.receiving_on(channel)? else { return Ok(()) };
        if let Some(&Handle::Detaching { local_handle }) = session.handles.get(&handle) {
            self.release_handle(channel, handle, local_handle);
        } else if let Some(link) = self.resolve_handle(channel, handle) {
            self.stop_sending(link);
            self.pending = Some(Pending::Detach { link, closed });
            let cause = if closed { DetachCause::Closed } else { DetachCause::Suspended };
            self.events.push_back(Event::Detach { link, cause });
        }
        Ok(())
    }

    /// Takes a link out of the table and gives back what it held.
    pub(super) fn remove_link(&mut self, id: LinkId) -> Option<Link> {
        self.stop_sending(id);
        self.deferred_detaches.retain(|&(deferred, _)| deferred != id);
        let link = self.links.remove(id)?;
        match &link.end {
            End::Receiver(receiver) => {
                receiver.give_back(&mut self.usage);
                self.fail_transaction(receiver.unfinished_transaction(), &link_gone());
            }
            End::Sender(sender) => sender.give_back(id, self.sessions.at(link.channel), &mut self.usage),
        }
        Some(link)
    }

    fn take_pending_attach(&mut self, link: LinkId) -> Option<PendingAttach> {
        match self.pending.take_if(|pending| matches!(pending, Pending::Attach(attach) if attach.link == link)) {
            Some(Pending::Attach(attach)) => {
                self.answer_detach_of_namesake(&attach.request);
                Some(*attach)
            }
            _ => None,
        }
    }

    /// A client takes an attach for a name whose detach is still unanswered as a protocol error. A sender sees which of its
    /// messages have no outcome. A receiver cannot tell what became of its outcomes, and so gets an error.
    fn answer_detach_of_namesake(&mut self, request: &Request) {
        let links = &mut self.links;
        let is_namesake = |&link: &LinkId| links.get_mut(link).is_some_and(|it| it.name_hash == name_hash(request));
        if let Some(link) = self.deferred_detaches.iter().map(|&(link, _)| link).find(is_namesake) {
            let unsynced =
                "the link was attached again before its outcomes were stored, so its messages may come again";
            self.answer_detach(link, (request.role == Role::Receiver).then(|| Error::new(condition::STOLEN, unsynced)));
        }
    }

    fn write_refusal(&mut self, channel: u16, local_handle: u32, mut request: Request, error: &Error) {
        let local_channel = self.sessions.at(channel).local_channel;
        let mut write = |request: &Request| {
            self.output.try_frame(local_channel, |out| request.write_answer(out, local_handle, None))
        };
        if !write(&request) {
            request.forget_own_terminus();
            if !write(&request) {
                return self.fail(answer_too_large());
            }
        }
        let detach = Detach { handle: local_handle, closed: true };
        self.output.frame(local_channel, |out, max| detach.write(out, Some(error), max));
    }

    fn write_detach(&mut self, id: LinkId, closed: bool, error: Option<&Error>) -> Option<Link> {
        let link = self.remove_link(id)?;
        let local_handle = link.flow.local_handle;
        let session = self.sessions.at(link.channel);
        session.handles.insert(link.handle, Handle::Detaching { local_handle });
        let detach = Detach { handle: local_handle, closed };
        self.output.frame(session.local_channel, |out, max| detach.write(out, error, max));
        Some(link)
    }

    /// Both ends have detached, so both handles can be used again.
    fn release_handle(&mut self, channel: u16, handle: u32, local_handle: u32) {
        let session = self.sessions.at(channel);
        session.handles.remove(&handle);
        session.local_handles.give_back(local_handle);
        self.usage.handles -= 1;
    }
}

fn exhausted(description: impl Into<String>) -> Error {
    Error::new(condition::RESOURCE_LIMIT_EXCEEDED, description)
}

fn answer_too_large() -> Error {
    Error::new(condition::FRAME_SIZE_TOO_SMALL, "the answer to the attach needs a larger max-frame-size")
}
