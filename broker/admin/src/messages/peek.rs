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
use super::peek_stream::peek_stream;
use super::{Selector, Stored, read_some_messages};
use crate::limits::{MAX_PEEK_MESSAGES, PEEK_ANSWER_BYTES, PEEK_BODY_BYTES, PEEK_MESSAGES, PEEK_SEARCH};

/// What a peek looks for, and what it has found so far.
pub(super) struct Search<'a> {
    pub selector: Selector,
    pub deaths: DeathFilter<'a>,
    pub body_bytes: usize,
    limit: usize,
    deadline: Instant,
    found: Vec<Peeked<View>>,
    weight_bytes: usize,
}

pub(crate) async fn peek(broker: &Arc<Broker>, record: &QueueRecord, asked: Peek) -> Result<MessagePage<View>, Error> {
    let mut search = Search::new(broker, &asked)?;
    if record.is_stream() {
        return peek_stream(broker, record, &asked, search).await;
    }
    if asked.start.is_some() {
        return Err(Error::invalid("only a stream has a starting point; in a queue, go on after a position"));
    }
    let section = if asked.dead_letters { QueueSection::DeadLetters } else { QueueSection::Messages };
    let most = if search.selector.0.is_some() || !search.deaths.is_empty() { u64::MAX } else { search.limit as u64 };
    let mut next = Some(asked.after.map_or(0, |position| position.saturating_add(1)));
    while let Some(from) = next {
        let page = read_some_messages(broker, record, section, from..Seq::MAX, most).await?;
        let last = page.messages.last().map(|message| message.position).filter(|_| page.next.is_none());
        for stored in page.messages {
            let position = stored.position;
            if search.deaths.matches(LastDeath::of(&stored.bytes)) && search.selector.matches(&stored.bytes).await {
                search.add(show(stored, search.body_bytes));
            }
            if search.is_over() {
                return Ok(search.into_page((Some(position) != last).then_some(position)));
            }
        }
        next = page.next;
    }
    Ok(search.into_page(None))
}

impl<'a> Search<'a> {
    fn new(broker: &Arc<Broker>, asked: &'a Peek) -> Result<Self, Error> {
        let (limit, body_bytes) = (asked.limit.unwrap_or(PEEK_MESSAGES), asked.body_bytes.unwrap_or(PEEK_BODY_BYTES));
        if !(1..=MAX_PEEK_MESSAGES).contains(&limit) {
            return Err(Error::invalid(format!("limit has to be from 1 to {MAX_PEEK_MESSAGES}")));
        }
        let selector = Selector::compile(broker, asked.selector.as_deref())?;
        let deaths = DeathFilter::new(asked.from.as_deref(), asked.reason.as_deref())?;
        let deadline = Instant::now() + PEEK_SEARCH;
        Ok(Self { selector, deaths, body_bytes, limit, deadline, found: Vec::new(), weight_bytes: 0 })
    }

    pub fn add(&mut self, shown: Peeked<View>) {
        self.weight_bytes += shown.message.weight_bytes;
        self.found.push(shown);
    }

    pub fn is_over(&self) -> bool {
        self.found.len() == self.limit || self.weight_bytes >= PEEK_ANSWER_BYTES || Instant::now() >= self.deadline
    }

    pub fn into_page(self, next: Option<u64>) -> MessagePage<View> {
        MessagePage { messages: self.found, next }
    }
}

fn show(stored: Stored, body_bytes: usize) -> Peeked<View> {
    let Stored { position, state, arrived_unix_ms, due_unix_ms, expires_unix_ms, delivery_count, .. } = stored;
    let message = View { delivery_count, ..View::of(&stored.bytes, body_bytes) };
    let (first_acquirer, unfiltered) = (stored.first_acquirer, stored.unfiltered);
    Peeked { position, state, arrived_unix_ms, due_unix_ms, expires_unix_ms, first_acquirer, unfiltered, message }
}
