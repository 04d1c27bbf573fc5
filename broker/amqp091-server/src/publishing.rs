//! Passes a channel's messages to the session, each with its address.

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;
use moorline_amqp091::{Code, Fault, Publish};
use moorline_core::{Addressing, Incoming, Session};
use moorline_model::TransactionId;
use moorline_registry::Target;
use moorline_routing::{Address, AddressKind, Form, RESERVED_PREFIX, TEMPORARY_QUEUE_PREFIX, own_queue_name};

use crate::attaching::{Selection, add_link, attach};
use crate::channel::Publisher;
use crate::faults::channel_fault;
use crate::peer::Peer;

impl Publisher {
    #[inline]
    pub fn addressing(&mut self, publish: &Arc<Publish>) -> Result<Arc<Addressing>, Fault> {
        if let Some((_, addressing)) = self.last.as_ref().filter(|(last, _)| Arc::ptr_eq(last, publish)) {
            return Ok(addressing.clone());
        }
        let address = match publish.exchange.as_str() {
            "" => queue_address(&publish.routing_key)?,
            name => address(name.to_owned().into(), AddressKind::Topic, Some(publish.routing_key.clone().into())),
        };
        let addressing = Arc::new(Addressing { address, returns: publish.mandatory });
        Ok(self.last.insert((publish.clone(), addressing)).1.clone())
    }

    /// Spends one credit.
    #[inline]
    pub fn number(&mut self, to: Arc<Addressing>, payload: Bytes, transaction: Option<TransactionId>) -> Incoming {
        (self.credit, self.next_number) = (self.credit - 1, self.next_number + 1);
        Incoming { link: self.link, number: self.next_number - 1, payload, transaction, addressing: Some(to) }
    }
}

/// A name here is only ever a queue's: none of AMQP 1.0's prefixes has a meaning.
pub(crate) fn queue_address(name: &str) -> Result<Address<'static>, Fault> {
    let name = own_queue_name(name.into()).into_owned();
    match name.starts_with(TEMPORARY_QUEUE_PREFIX) {
        true => Ok(address(name.into(), AddressKind::TemporaryQueue, None)),
        false if name.starts_with(RESERVED_PREFIX) => Err(Fault::new(
            Code::AccessRefused,
            format!("queue name '{name}' contains reserved prefix '{RESERVED_PREFIX}'"),
        )),
        false => Ok(address(name.into(), AddressKind::Queue, None)),
    }
}

fn address(name: Cow<'static, str>, kind: AddressKind, key: Option<Cow<'static, str>>) -> Address<'static> {
    Address { name, kind, form: Form::RabbitMq, key, v1: false }
}

/// Whether the channel's next message may go to the session now.
pub(crate) async fn can_publish(session: &mut Session<Peer>, number: u16) -> Result<bool, Fault> {
    let Some(channel) = session.front().open_channel(number) else { return Ok(false) };
    if !channel.publisher.is_attached {
        let (link, name) = (channel.publisher.link, format!("channel {number}"));
        let attached =
            attach(session, link, name, None, Target::PerMessage, <_>::default()).await.map_err(channel_fault)?;
        session.front().channels.entry(number).and_modify(|channel| channel.publisher.is_attached = true);
        add_link(session, link, attached, Selection::default()).await;
        session.grant_credit();
    } else if channel.publisher.credit == 0 {
        // Credit is renewed as messages are routed.
        session.publish().await;
    }
    let has_credit = session.front().open_channel(number).is_some_and(|channel| channel.publisher.credit > 0);
    Ok(has_credit && session.held_bytes() == 0)
}
