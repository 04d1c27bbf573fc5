//! The class `tx`. A channel keeps its work until the commit, which makes one of the session's transactions of it.

use std::mem;
use std::sync::Arc;

use bytes::Bytes;
use moorline_amqp091::Fault;
use moorline_core::limits::TRANSACTION_BYTES;
use moorline_core::{Addressing, Requester, Session};
use moorline_metadata::for_publishing;
use moorline_routing::{Address, AddressKind};

use crate::channel::{Awaited, Channel, Load, Mode, Transaction};
use crate::faults::channel_fault;
use crate::limits::{ALL_TRANSACTIONS_BYTES, PENDING_MESSAGE_BYTES};
use crate::peer::Peer;
use crate::publishing::can_publish;
use crate::settling::settlement_for;
use crate::topology::publish_fault;

impl Transaction {
    /// The copy keeps a small message from holding on to all that was read with it.
    pub fn add(&mut self, to: Arc<Addressing>, message: &[u8], load: Load) -> Result<(), Fault> {
        let bytes = message.len() + PENDING_MESSAGE_BYTES;
        if self.bytes + bytes > TRANSACTION_BYTES || load.transaction_bytes + bytes > ALL_TRANSACTIONS_BYTES {
            return Err(Fault::precondition(format!(
                "a transaction may hold {TRANSACTION_BYTES} bytes, and those of a connection \
                 {ALL_TRANSACTIONS_BYTES}: commit more often"
            )));
        }
        self.bytes += bytes;
        self.messages.push_back((to, Bytes::copy_from_slice(message)));
        Ok(())
    }
}

/// A message is routed only at the commit, but a client hears at once that it may not use an exchange.
pub(crate) fn check_exchange(requester: &Requester, address: &Address) -> Result<(), Fault> {
    let Requester { broker, client, profile } = requester;
    let is_exchange = address.kind == AddressKind::Topic;
    let refusal = is_exchange.then(|| for_publishing(&broker.node.table.read(), client, profile, address).err());
    refusal.flatten().map_or(Ok(()), |error| Err(publish_fault(requester, &address.name, error)))
}

fn transaction_of(channel: &mut Channel) -> Result<&mut Transaction, Fault> {
    match &mut channel.mode {
        Mode::Transacted(transaction) => Ok(transaction),
        _ => Err(Fault::precondition("channel is not transactional")),
    }
}

/// Returns false if it has to be called again, once the channel has more credit.
pub(crate) async fn commit(session: &mut Session<Peer>, number: u16) -> Result<bool, Fault> {
    let Some(channel) = session.front().open_channel(number) else { return Ok(true) };
    let link = channel.publisher.link;
    let id = match transaction_of(channel)?.committing {
        Some(id) => id,
        None => session.begin_transaction(link).map_err(channel_fault)?,
    };
    let acknowledged = loop {
        let Some(channel) = session.front().open_channel(number) else { return Ok(true) };
        let (credit, transaction) = (channel.publisher.credit as usize, transaction_of(channel)?);
        transaction.committing = Some(id);
        if transaction.messages.is_empty() {
            let acknowledged = mem::take(transaction).acknowledged;
            let settled = acknowledged.iter().map(|(run, _)| (run.consumer, run.count())).collect();
            channel.awaited = Some(Awaited::Commit { settled });
            break acknowledged;
        }
        let messages = Vec::from_iter(transaction.messages.drain(..credit.min(transaction.messages.len())));
        let numbered = messages.into_iter().map(|(to, message)| channel.publisher.number(to, message, Some(id)));
        let numbered = Vec::from_iter(numbered);
        if numbered.is_empty() && !can_publish(session, number).await? {
            return Ok(false);
        }
        numbered.into_iter().for_each(|message| session.receive(message));
        session.publish().await;
    };
    let peer = session.front();
    peer.has_unsynced = true;
    peer.channels.entry(number).and_modify(|channel| channel.recount(&mut peer.load));
    let broker = session.requester().broker;
    for (run, verdict) in acknowledged {
        // A message that has gone with its queue leaves nothing to decide, and must not fail the rest.
        let queue = session.front().links.consumer(run.consumer.link).map(|consumer| consumer.queue.id);
        let has_queue =
            queue.is_some_and(|queue| broker.node.table.read().entry(queue).is_some_and(|it| !it.record.has_ended()));
        session.settle(run.consumer.link, run.messages, settlement_for(verdict), false, has_queue.then_some(id));
    }
    session.commit(id, (link, 0)).map(|()| true).map_err(channel_fault)
}

/// The deliveries that were acknowledged stay with the client, and can be acknowledged again.
pub(crate) fn roll_back(peer: &mut Peer, number: u16) -> Result<(), Fault> {
    if let Some(channel) = peer.channels.get_mut(&number) {
        let undone = mem::take(transaction_of(channel)?).acknowledged;
        undone.into_iter().for_each(|(run, _)| channel.unacknowledged.put_back(run));
        channel.recount(&mut peer.load);
    }
    Ok(())
}
