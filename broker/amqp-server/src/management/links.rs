//! A connection's management links: requests come in on one of a pair, and replies leave on the other.

use std::collections::VecDeque;

use moorline_amqp::{
    Attach, AttachReply, Encoded, Error, Event, LinkId, Outcome, Role, SendError, Stamp, Terminus, condition,
};
use moorline_routing::{Address, AddressKind, Side};

use super::Conversation;
use super::links::{Link, LinkKind};
use crate::limits::{MANAGEMENT_CREDIT, MAX_MANAGEMENT_LINKS, MAX_MANAGEMENT_REQUEST_BYTES};
use crate::management::Caller;
use crate::refusal::{not_implemented, over_limit};
use crate::registry::{Binding, CountLink};

const PAIRED: &str = "paired";

#[derive(Default)]
pub(super) struct Management {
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

impl Management {
    /// Whether the event is for [`Conversation::on_management`].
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
}

impl Conversation {
    pub(super) async fn on_management(&mut self, event: Event) {
        let (management, engine) = (&mut self.management, &mut self.wire.engine);
        management.links.retain(|own| self.links.get_mut(own.id).is_some());
        match event {
            Event::Attach { link, attach } => {
                if let Err(error) = self.attach_management(link, *attach).await {
                    self.wire.engine.refuse_attach(link, error);
                }
            }
            Event::Message { link, transaction: Some(id), .. } => {
                let error = not_implemented("a request to /management cannot be part of a transaction");
                self.transactions.ledger.fail(id, &error);
                self.evict(link, error).await;
            }
            Event::Message { link, number, payload, .. } => {
                let Some(at) = management.links.iter().position(|own| own.id == link) else { return };
                if management.partner(&management.links[at]).is_none() {
                    let advice = "attach a receiver to /management before sending requests";
                    return self.evict(link, Error::new(condition::PRECONDITION_FAILED, advice)).await;
                }
                management.links[at].messages.push_back(payload.to_vec());
                engine.settle_incoming(link, number..number + 1, &Outcome::Accepted);
                self.serve_requests().await;
            }
            Event::Credit { link } => {
                self.send_reply(link);
                self.serve_requests().await;
                self.wire.engine.finish_drain(link);
            }
            Event::Settled { link, tokens, awaits_settlement: true, .. } => engine.settle_outgoing(link, tokens),
            _ => {}
        }
    }

    async fn attach_management(&mut self, id: LinkId, attach: Attach) -> Result<(), Error> {
        if self.management.links.len() >= MAX_MANAGEMENT_LINKS {
            return Err(over_limit(format!(
                "the connection has the limit of {MAX_MANAGEMENT_LINKS} links to /management"
            )));
        }
        let broker = self.broker.clone();
        self.wait_for(broker.call(CountLink::new(self.client.identity.clone(), id))).await??;
        self.links.insert(Link { id, kind: LinkKind::Lookup, binding: Binding::default() });

        let address = management_terminus(&attach).and_then(|terminus| terminus.address.clone());
        let paired = attach.properties.iter().any(|(key, _)| key == PAIRED);
        let reply = AttachReply {
            terminus: Terminus { address, ..Terminus::default() },
            properties: Vec::from_iter(paired.then(|| (PAIRED.to_owned(), Encoded::bool(true)))),
            max_message_bytes: Some(MAX_MANAGEMENT_REQUEST_BYTES),
            ..AttachReply::default()
        };
        self.wire.engine.accept_attach(id, reply);
        self.wire.engine.grant_credit(id, MANAGEMENT_CREDIT);
        let (name, role, messages) = (attach.name, attach.role, VecDeque::new());
        self.management.links.push(ManagementLink { id, name, role, messages });
        Ok(())
    }

    async fn serve_requests(&mut self) {
        while let Some((asked_on, request, reply_on)) = self.next_request() {
            // What the client published and settled before it asked has to show in the counts.
            self.sync().await;
            let (broker, client, profile) = (self.broker.clone(), self.client.identity.clone(), self.profile.clone());
            let caller = Caller { broker: &broker, client: &client, profile: &profile };
            let Ok(reply) = self.wait_for(caller.answer(&request)).await else { return };
            if self.management.link(asked_on).is_some_and(|link| link.messages.is_empty()) {
                self.wire.engine.grant_credit(asked_on, MANAGEMENT_CREDIT);
            }
            if let Some(link) = self.management.link(reply_on) {
                link.messages.push_back(reply);
            }
            self.send_reply(reply_on);
        }
    }

    fn send_reply(&mut self, id: LinkId) {
        self.management.last_token += 1;
        let token = self.management.last_token;
        let Some(link) = self.management.link(id).filter(|link| link.role == Role::Receiver) else { return };
        let Some(reply) = link.messages.front() else { return };
        match self.wire.engine.send(id, token, reply, Stamp::default()) {
            Ok(()) => link.messages.clear(),
            Err(SendError::Blocked) => {}
            Err(error) => self.evictions.push((id, Error::new(condition::MESSAGE_SIZE_EXCEEDED, error.to_string()))),
        }
    }

    /// A request whose reply can be sent, with the link that it came on and the link for the reply.
    fn next_request(&mut self) -> Option<(LinkId, Vec<u8>, LinkId)> {
        let management = &mut self.management;
        let ready = |(at, link): (usize, &ManagementLink)| {
            let partner =
                management.partner(link).filter(|_| link.role == Role::Sender && !link.messages.is_empty())?;
            (partner.messages.is_empty() && self.wire.engine.can_send(partner.id)).then_some((at, partner.id))
        };
        let (at, partner) = management.links.iter().enumerate().find_map(ready)?;
        let link = &mut management.links[at];
        Some((link.id, link.messages.pop_front()?, partner))
    }
}

fn management_terminus(attach: &Attach) -> Option<&Terminus> {
    let terminus = if attach.role == Role::Sender { &attach.target } else { &attach.source }.as_ref()?;
    let address = Address::parse(terminus.address.as_deref()?, Side::Target, None).ok()?;
    (address.kind == AddressKind::Management).then_some(terminus)
}
