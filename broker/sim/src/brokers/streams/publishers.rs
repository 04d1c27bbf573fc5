//! Publishers that send one message at a time or in batches, to a stream or to the topic.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::PAUSE;
use super::history::{Sent, Stream};
use super::resources::{TOPIC, address};
use crate::amqp::{Failure, Login, Message};
use crate::brokers::clients::{Context, leave};
use crate::brokers::resources::APP;
use crate::{one_in, up_to};

/// The `key` of the messages that the readers' selector wants.
pub const SELECTED: &str = "selected";
const BETWEEN_BATCHES: Duration = Duration::from_millis(700);
const LONGEST_PUBLISHING: Duration = Duration::from_secs(3);
const LARGEST_BATCH: u32 = 6;
/// Every message is smaller than a run of the trimmed stream may be.
const MOST_PADDING: usize = 150;

/// It goes on until there has been a compaction, so that every run has one.
pub async fn publish(context: Context) {
    while context.is_running() || !context.history.lock().streams.has_compacted() {
        context.attempt("a publisher to streams", PAUSE, round(&context)).await;
    }
}

async fn round(context: &Context) -> Result<(), Failure> {
    let to = [None, Some(Stream::Whole), Some(Stream::Trimmed)][fastrand::usize(..3)];
    let mut client = context.connect(Login::new(APP)).await?;
    let (link, name) = (client.sender(to.map_or(TOPIC, address)).await?, fastrand::u32(..));
    let (end, largest) = (Instant::now() + up_to(LONGEST_PUBLISHING), if one_in(2) { 1 } else { LARGEST_BATCH });
    loop {
        let mut pending = BTreeMap::new();
        for _ in 0..fastrand::u32(1..=largest).min(client.credit(link)) {
            let history = &mut *context.history.lock();
            let (number, is_selected) = (history.streams.sent.len(), one_in(3));
            let body = body_of(number);
            let message = Message { key: is_selected.then_some(SELECTED), ..body.as_str().into() };
            pending.insert(client.post(link, message).expect("the link has credit"), number);
            history.streams.sent.push(Sent { to, link: name, is_selected, sent_at: history.now, confirmed_at: None });
        }
        while !pending.is_empty() {
            let (id, outcome) = client.next_outcome().await?;
            outcome?;
            let (number, now) = (pending.remove(&id).expect("a message has one outcome"), context.now());
            context.history.lock().streams.sent[number].confirmed_at = Some(now);
        }
        client.idle(up_to(BETWEEN_BATCHES)).await?;
        if Instant::now() >= end || !context.is_running() {
            return leave(client).await;
        }
    }
}

fn body_of(number: usize) -> String {
    format!("{number}{}", ".".repeat(number * 37 % MOST_PADDING))
}

/// Panics unless the body is that of a message, byte for byte.
pub fn number_in(body: &str) -> usize {
    let number = body.trim_end_matches('.').parse().ok().filter(|&number| body_of(number) == body);
    number.unwrap_or_else(|| panic!("a stream delivered a body that no one sent: {body:?}"))
}
