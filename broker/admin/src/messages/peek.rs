//! Shows a queue's messages, and changes nothing.

use std::sync::Arc;

use moorline_amqp::message::{LastDeath, View};
use moorline_core::Broker;
use moorline_metadata::QueueRecord;
use moorline_model::Error;
use moorline_model::admin::{MessagePage, Peek, Peeked};
use moorline_queue::{QueueSection, Seq};
use tokio::time::Instant;

use super::death_filter::DeathFilter;
use super::{Selector, Stored, read_some_messages};
use crate::limits::{MAX_PEEK_MESSAGES, PEEK_ANSWER_BYTES, PEEK_BODY_BYTES, PEEK_MESSAGES, PEEK_SEARCH};

pub(crate) async fn peek(broker: &Arc<Broker>, record: &QueueRecord, asked: Peek) -> Result<MessagePage<View>, Error> {
    let (limit, body_bytes) = (asked.limit.unwrap_or(PEEK_MESSAGES), asked.body_bytes.unwrap_or(PEEK_BODY_BYTES));
    if !(1..=MAX_PEEK_MESSAGES).contains(&limit) {
        return Err(Error::invalid(format!("limit has to be from 1 to {MAX_PEEK_MESSAGES}")));
    }
    let selector = Selector::compile(broker, asked.selector.as_deref())?;
    let deaths = DeathFilter::new(asked.from.as_deref(), asked.reason.as_deref())?;
    let section = if asked.dead_letters { QueueSection::DeadLetters } else { QueueSection::Messages };
    let most = if selector.0.is_some() || !deaths.is_empty() { u64::MAX } else { limit as u64 };
    let (mut messages, mut weight_bytes, deadline) = (Vec::new(), 0, Instant::now() + PEEK_SEARCH);
    let mut next = Some(asked.after.map_or(0, |position| position.saturating_add(1)));
    while let Some(from) = next {
        let page = read_some_messages(broker, record, section, from..Seq::MAX, most).await?;
        let last = page.messages.last().map(|message| message.position).filter(|_| page.next.is_none());
        for stored in page.messages {
            let position = stored.position;
            if deaths.matches(LastDeath::of(&stored.bytes)) && selector.matches(&stored.bytes).await {
                let shown = show(stored, body_bytes);
                weight_bytes += shown.message.weight_bytes;
                messages.push(shown);
            }
            if messages.len() == limit || weight_bytes >= PEEK_ANSWER_BYTES || Instant::now() >= deadline {
                return Ok(MessagePage { messages, next: (Some(position) != last).then_some(position) });
            }
        }
        next = page.next;
    }
    Ok(MessagePage { messages, next: None })
}

fn show(stored: Stored, body_bytes: usize) -> Peeked<View> {
    let Stored { position, state, arrived_unix_ms, due_unix_ms, expires_unix_ms, delivery_count, .. } = stored;
    let message = View { delivery_count, ..View::of(&stored.bytes, body_bytes) };
    let (first_acquirer, unfiltered) = (stored.first_acquirer, stored.unfiltered);
    Peeked { position, state, arrived_unix_ms, due_unix_ms, expires_unix_ms, first_acquirer, unfiltered, message }
}
