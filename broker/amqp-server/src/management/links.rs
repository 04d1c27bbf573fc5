//! A connection's management links: requests come in on one of a pair, and replies leave on the other.

use std::collections::VecDeque;

use moorline_amqp::{Attach, AttachReply, Encoded, Event, Outcome, SendError, Stamp, Terminus};
use moorline_core::Session;
use moorline_model::{Error, ErrorKind, LinkId, Role};
use moorline_routing::{Address, AddressKind, Side};

use super::{answer, refresh_token, token_in};
use crate::limits::{MANAGEMENT_CREDIT, MAX_MANAGEMENT_LINKS, MAX_MANAGEMENT_REQUEST_BYTES};
use crate::peer::Peer;

const PAIRED: &str = "paired";

#[derive(Default)]
pub(crate) struct ManagementLinks {
    links: Vec<ManagementLink>,
    last_token: u64,
}

struct ManagementLink {
    id: LinkId,
    name: String,
    /// The client's.
    role: Role,
    /// Requests, which wait until their replies can be sent, or else the one reply that could not be after all.
    messages: VecDeque<Vec<u8>>,
}

impl ManagementLinks {
    /// Whether the event is for [`Self::handle`].
    #[inline]
    pub fn takes(&self, event: &Event) -> bool {
        match event {
            Event::Attach { attach, .. } => management_terminus(attach).is_some(),
            Event::Message { link, .. } | Event::Credit { link } | Event::Settled { link, .. } => {
                self.links.iter().any(|own| own.id == *link)
            }
            _ => false,
        }
    }

    /// The reply link of the same name or, for a client that names the two apart, the first.
    fn partner(&self, requests: &ManagementLink) -> Option<&ManagementLink> {
        let replying = self.links.iter().filter(|link| link.role == Role::Receiver);
        replying.min_by_key(|link| link.name != requests.name)
    }

    fn link(&mut self, id: LinkId) -> Option<&mut ManagementLink> {
        self.links.iter_mut().find(|link| link.id == id)
    }

    pub(crate) async fn handle(&mut self, session: &mut Session<Peer>, event: Event) {
        self.links.retain(|own| session.has_link(own.id));
        match event {
            Event::Attach { link, attach } => {
                if let Err(error) = self.attach(session, link, *attach).await {
                    session.front().transport.engine.refuse_attach(link, error.into());
                }
            }
            Event::Message { link, transaction: Some(id), .. } => {
                let error =
                    Error::new(ErrorKind::NotImplemented, "a request to /management cannot be part of a transaction");
                session.fail_transaction(id, &error);
                session.evict(link, error).await;
            }
            Event::Message { link, number, payload, .. } => {
                let Some(at) = self.links.iter().position(|own| own.id == link) else { return };
                if self.partner(&self.links[at]).is_none() {
                    let advice = "attach a receiver to /management before sending requests";
                    return session.evict(link, Error::conflict(advice)).await;
                }
                self.links[at].messages.push_back(payload.to_vec());
                session.front().transport.engine.settle_incoming(link, number..number + 1, &Outcome::Accepted);
                self.serve_requests(session).await;
            }
            Event::Credit { link } => {
                self.send_reply(session, link).await;
                self.serve_requests(session).await;
                session.front().transport.engine.finish_drain(link);
            }
            Event::Settled { link, tokens, awaits_settlement: true, .. } => {
                session.front().transport.engine.settle_outgoing(link, tokens)
            }
            _ => {}
        }
    }

    async fn attach(&mut self, session: &mut Session<Peer>, id: LinkId, attach: Attach) -> Result<(), Error> {
        if self.links.len() >= MAX_MANAGEMENT_LINKS {
            return Err(Error::over_limit(format!(
                "the connection has the limit of {MAX_MANAGEMENT_LINKS} links to /management"
            )));
        }
        session.add_own_link(id).await?;

        let address = management_terminus(&attach).and_then(|terminus| terminus.address.clone());
        let paired = attach.properties.iter().any(|(key, _)| key == PAIRED);
        let reply = AttachReply {
            terminus: Terminus { address, ..Terminus::default() },
            properties: Vec::from_iter(paired.then(|| (PAIRED.to_owned(), Encoded::bool(true)))),
            max_message_bytes: Some(MAX_MANAGEMENT_REQUEST_BYTES),
            ..AttachReply::default()
        };
        session.front().transport.engine.accept_attach(id, reply);
        session.front().transport.engine.grant_credit(id, MANAGEMENT_CREDIT);
        let (name, role, messages) = (attach.name, attach.role, VecDeque::new());
        self.links.push(ManagementLink { id, name, role, messages });
        Ok(())
    }

    async fn serve_requests(&mut self, session: &mut Session<Peer>) {
        while let Some((asked_on, request, reply_on)) = self.next_request(session) {
            let reply = match token_in(&request) {
                Some(token) => refresh_token(session, &request, &token).await,
                None => {
                    // What the client published and settled before it asked has to show in the counts.
                    session.sync().await;
                    let requester = session.requester();
                    let Ok(reply) = session.wait_for(answer(&requester, &request)).await else { return };
                    reply
                }
            };
            if self.link(asked_on).is_some_and(|link| link.messages.is_empty()) {
                session.front().transport.engine.grant_credit(asked_on, MANAGEMENT_CREDIT);
            }
            if let Some(link) = self.link(reply_on) {
                link.messages.push_back(reply);
            }
            self.send_reply(session, reply_on).await;
        }
    }

    async fn send_reply(&mut self, session: &mut Session<Peer>, id: LinkId) {
        self.last_token += 1;
        let token = self.last_token;
        let Some(link) = self.link(id).filter(|link| link.role == Role::Receiver) else { return };
        let Some(reply) = link.messages.front() else { return };
        match session.front().transport.engine.send(id, token, reply, Stamp::default()) {
            Ok(()) => link.messages.clear(),
            Err(SendError::Blocked) => {}
            Err(error) => session.evict(id, Error::new(ErrorKind::MessageTooLarge, error)).await,
        }
    }

    /// A request whose reply can be sent, with the link that it came on and the link for the reply.
    fn next_request(&mut self, session: &mut Session<Peer>) -> Option<(LinkId, Vec<u8>, LinkId)> {
        let engine = &session.front().transport.engine;
        let ready = |(at, link): (usize, &ManagementLink)| {
            let partner = self.partner(link).filter(|_| link.role == Role::Sender && !link.messages.is_empty())?;
            (partner.messages.is_empty() && engine.can_send(partner.id)).then_some((at, partner.id))
        };
        let (at, partner) = self.links.iter().enumerate().find_map(ready)?;
        let link = &mut self.links[at];
        Some((link.id, link.messages.pop_front()?, partner))
    }
}

fn management_terminus(attach: &Attach) -> Option<&Terminus> {
    let terminus = if attach.role == Role::Sender { &attach.target } else { &attach.source }.as_ref()?;
    let address = Address::parse(terminus.address.as_deref()?, Side::Target, None).ok()?;
    (address.kind == AddressKind::Management).then_some(terminus)
}
