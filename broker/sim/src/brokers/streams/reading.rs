//! One link to a stream, which records all that happens to it.

use std::time::Duration;

use moorline_amqp::Encoded;
use moorline_model::Offset;
use tokio::time::timeout;

use super::history::{Event, Read, Start};
use super::publishers::{SELECTED, number_in};
use super::resources::address;
use crate::amqp::{Client, Delivery, Failure, KEY_PROPERTY, Link, Login, Terminus};
use crate::brokers::clients::{Context, leave};
use crate::brokers::resources::APP;
use crate::hooks::EPOCH_UNIX_MS;
use crate::one_in;

/// Longer than a pod takes to notice that its copy is behind.
const IDLE: Duration = Duration::from_millis(1500);

pub struct Reading<'a> {
    context: &'a Context,
    /// In the history.
    index: usize,
    client: Client,
    link: Link,
    /// Deliveries that it has yet to settle.
    pub held: Vec<Delivery>,
    /// The offset after that of its last delivery.
    pub next: Option<Offset>,
}

pub fn reader_name(name: usize) -> String {
    format!("reader-{name}")
}

impl<'a> Reading<'a> {
    pub async fn attach(context: &'a Context, read: Read) -> Result<Self, Failure> {
        let mut client = context.ports.connect(read.node, &Login::new(APP)).await?;
        let (source, index) = (source_of(&read), context.history.lock().streams.reads.len());
        let asked_at = context.now();
        context.history.lock().streams.reads.push(Read { asked_at, ..read });
        let link = client.receiver(source).await?;
        let history = &mut *context.history.lock();
        history.streams.reads[index].attached_at = Some(history.now);
        Ok(Self { context, index, client, link, held: Vec::new(), next: None })
    }

    /// Gives this much credit if there is none, and waits for a message. Returns whether one came in time.
    pub async fn receive(&mut self, credit: u32) -> Result<bool, Failure> {
        if self.client.credit(self.link) == 0 {
            self.client.grant(self.link, credit);
        }
        let since = self.context.now();
        let Ok(delivery) = timeout(IDLE, self.client.receive(self.link)).await else {
            self.note(Event::Idle(since));
            return Ok(false);
        };
        self.hold(delivery.inspect_err(|failure| self.note_end(failure))?);
        // An outcome has to be recorded after all that the client had been sent by then.
        self.hold_arrived();
        Ok(true)
    }

    pub async fn drain(&mut self) -> Result<(), Failure> {
        let asked_at = self.context.now();
        let drained = self.client.await_drain(self.link).await;
        self.hold_arrived();
        drained.inspect_err(|failure| self.note_end(failure))?;
        self.note(Event::Drained(asked_at));
        Ok(())
    }

    /// Reads nothing new, so that retention and compaction get ahead of it.
    pub async fn stall(&mut self, time: Duration) -> Result<(), Failure> {
        self.client.idle(time).await?;
        self.hold_arrived();
        Ok(())
    }

    /// Settles deliveries in any order, until no more than `most` are held.
    pub fn settle_down_to(&mut self, most: usize, may_release: bool) {
        while self.held.len() > most {
            let delivery = self.held.swap_remove(fastrand::usize(..self.held.len()));
            let offset = delivery.offset.expect("it was checked on arrival");
            let releases = may_release && one_in(8);
            match releases {
                true if one_in(2) => self.client.release(&delivery),
                true => self.client.fail(&delivery),
                false if one_in(8) => self.client.reject(&delivery),
                false => self.client.accept(&delivery),
            }
            self.note(if releases { Event::Released(offset) } else { Event::Acknowledged(offset) });
        }
    }

    pub async fn detach(&mut self) -> Result<(), Failure> {
        let detached = self.client.detach(self.link, one_in(2)).await;
        self.hold_arrived();
        detached.inspect_err(|failure| self.note_end(failure))?;
        self.note(Event::Detached);
        Ok(())
    }

    pub async fn leave(self) -> Result<(), Failure> {
        leave(self.client).await
    }

    fn hold_arrived(&mut self) {
        self.client.take_deliveries(self.link).into_iter().for_each(|delivery| self.hold(delivery));
    }

    fn hold(&mut self, delivery: Delivery) {
        let offset = delivery.offset.expect("a stream's delivery has its offset");
        self.note(Event::Got(offset, number_in(&delivery.body)));
        self.next = Some(offset + 1);
        self.held.push(delivery);
    }

    fn note_end(&self, failure: &Failure) {
        ending_of(failure).into_iter().for_each(|event| self.note(event));
    }

    fn note(&self, event: Event) {
        let history = &mut *self.context.history.lock();
        history.streams.reads[self.index].events.push((history.now, event));
    }
}

/// The two ways in which a broker may end a link with no fault about. The checkers judge whether it had reason to.
pub fn ending_of(failure: &Failure) -> Option<Event> {
    let (_, rest) = failure.description.split_once("now offset ").unwrap_or_default();
    match failure.condition.as_str() {
        "amqp:link:stolen" => Some(Event::Stolen),
        "amqp:resource-deleted" => rest.split(',').next()?.parse().ok().map(Event::Overtaken),
        _ => None,
    }
}

fn source_of(read: &Read) -> Terminus {
    let mut source = Terminus::at(address(read.stream)).starting(match read.start {
        Start::First => Encoded::symbol("first"),
        Start::Next => Encoded::symbol("next"),
        Start::Offset(offset) => Encoded::long(offset as i64),
        Start::Time(time) => Encoded::timestamp((EPOCH_UNIX_MS + time.as_millis() as u64) as i64),
    });
    if read.has_selector {
        source = source.selector(&format!("{KEY_PROPERTY} = '{SELECTED}'"));
    }
    match read.name {
        Some(name) => source.named_reader(&reader_name(name)),
        None => source,
    }
}
