//! Publishers that send in bursts, with several messages unconfirmed.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::history::{Feature, Sent};
use super::resources::address;
use crate::amqp::{Client, Failure, Link, Login, Message};
use crate::brokers::clients::{Context, leave};
use crate::brokers::resources::APP;
use crate::{one_in, up_to};

const PAUSE: Duration = Duration::from_millis(300);
const BETWEEN_BURSTS: Duration = Duration::from_millis(1000);
const LONGEST_PUBLISHING: Duration = Duration::from_secs(4);
/// About as long as a confirm takes, so that a publisher that waits no longer misses some.
const BEFORE_VANISHING: Duration = Duration::from_millis(30);
const LARGEST_BURST: usize = 4;
/// So few that publishers and consumers meet on them.
const KEYS: u8 = 4;

/// Only the publishers of the deduplicated queue send again what was not confirmed.
pub async fn publish(context: Context, feature: Feature) {
    let mut publisher = Publisher { context: &context, feature, pending: BTreeMap::new(), unconfirmed: Vec::new() };
    while context.is_running() || !publisher.unconfirmed.is_empty() {
        context.attempt("a publisher of keys", PAUSE, publisher.round()).await;
        std::mem::take(&mut publisher.pending).into_values().for_each(|number| publisher.note_unconfirmed(number));
    }
}

struct Publisher<'a> {
    context: &'a Context,
    feature: Feature,
    /// The numbers of the messages, by their ids on the connection.
    pending: BTreeMap<u32, usize>,
    /// The ids to send again.
    unconfirmed: Vec<usize>,
}

impl Publisher<'_> {
    async fn round(&mut self) -> Result<(), Failure> {
        let mut client = self.context.connect(Login::new(APP)).await?;
        let (link, name) = (client.sender(address(self.feature)).await?, fastrand::u32(..));
        let end = Instant::now() + up_to(LONGEST_PUBLISHING);
        loop {
            self.note_outcomes(&mut client, up_to(BETWEEN_BURSTS)).await?;
            self.send_burst(&mut client, link, name);
            if Instant::now() >= end || !self.context.is_running() {
                break;
            }
        }
        if self.feature == Feature::Deduplication && self.context.is_running() {
            return self.note_outcomes(&mut client, up_to(BEFORE_VANISHING)).await;
        }
        while !self.pending.is_empty() {
            self.note_outcome(&mut client).await?;
        }
        leave(client).await
    }

    fn send_burst(&mut self, client: &mut Client, link: Link, name: u32) {
        let fresh = if self.context.is_running() { fastrand::usize(1..=LARGEST_BURST) } else { 0 };
        for _ in 0..(self.unconfirmed.len() + fresh).min(client.credit(link) as usize) {
            let history = &mut *self.context.history.lock();
            let number = history.keys.sent.len();
            let id = self.unconfirmed.pop().unwrap_or(number);
            let key = (self.feature != Feature::Deduplication && !one_in(5)).then(|| fastrand::u8(..KEYS));
            let (body, id_text, key_text) = (number.to_string(), id.to_string(), key.map(|key| key.to_string()));
            let mut message = Message { id: Some(&id_text), ..body.as_str().into() };
            match self.feature {
                Feature::Groups => message.group = key_text.as_deref(),
                _ => message.key = key_text.as_deref(),
            }
            self.pending.insert(client.post(link, message).expect("the link has credit"), number);
            let sent = Sent { feature: self.feature, id, key, link: name, sent_at: history.now, confirmed_at: None };
            history.keys.sent.push(sent);
        }
    }

    async fn note_outcomes(&mut self, client: &mut Client, time: Duration) -> Result<(), Failure> {
        let end = Instant::now() + time;
        while let Ok(noted) = timeout_at(end, self.note_outcome(client)).await {
            noted?;
        }
        Ok(())
    }

    async fn note_outcome(&mut self, client: &mut Client) -> Result<(), Failure> {
        let (id, outcome) = client.next_outcome().await?;
        let number = self.pending.remove(&id).expect("a message has one outcome");
        outcome.inspect_err(|_| self.note_unconfirmed(number))?;
        let history = &mut *self.context.history.lock();
        history.keys.sent[number].confirmed_at = Some(history.now);
        Ok(())
    }

    fn note_unconfirmed(&mut self, number: usize) {
        if self.feature == Feature::Deduplication {
            self.unconfirmed.push(self.context.history.lock().keys.sent[number].id);
        }
    }
}
