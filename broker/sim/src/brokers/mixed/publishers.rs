//! The publishers of the mixed queue. Each joins through any pod, stays for a while, and leaves.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::history::{Answer, Sent};
use super::{MAX_PRIORITY, PAUSE, QUEUE, body_of, number_in};
use crate::amqp::{Failure, Login};
use crate::amqp091::{Client, Event, Message};
use crate::brokers::clients::{Context, leave};
use crate::brokers::resources::APP;
use crate::{one_in, up_to};

const BETWEEN_BURSTS: Duration = Duration::from_millis(1000);
const MOST_BURSTS: usize = 6;
const LARGEST_BURST: usize = 4;
const NO_QUEUE: &str = "nowhere";

/// Records a message, and returns its number.
fn note_sent(context: &Context, sent: Sent) -> usize {
    let history = &mut *context.history.lock();
    history.mixed.sent.push(Sent { sent_at: history.now, ..sent });
    history.mixed.sent.len() - 1
}

pub fn note_answer(context: &Context, message: usize, answer: Answer) {
    context.history.lock().mixed.sent[message].answers.push(answer);
}

/// Returns the message's number.
pub fn publish(context: &Context, client: &mut Client, sent: Sent) -> usize {
    let queue = if sent.is_unroutable { NO_QUEUE } else { QUEUE };
    let is_mandatory = sent.is_unroutable || fastrand::bool();
    let (number, priority) = (note_sent(context, sent), fastrand::bool().then(|| fastrand::u8(..2 * MAX_PRIORITY)));
    client.publish(Message { queue, body: &body_of(number), is_mandatory, priority, expiration: None });
    number
}

pub async fn publish_with_confirms(context: Context) {
    while context.is_running() {
        context.attempt("a 0-9-1 publisher", PAUSE, publish_bursts(&context)).await;
    }
}

async fn publish_bursts(context: &Context) -> Result<(), Failure> {
    let mut client = context.ports.connect_0_9_1(context.any_pod(), APP).await?;
    client.select_confirms().await?;
    let mut confirms = Confirms { context, messages: Vec::new(), unanswered: BTreeSet::new() };
    for _ in 0..fastrand::usize(1..=MOST_BURSTS) {
        let next = Instant::now() + up_to(BETWEEN_BURSTS);
        while let Ok(event) = timeout_at(next, client.next_event()).await {
            confirms.note(event?)?;
        }
        for _ in 0..fastrand::usize(1..=LARGEST_BURST) {
            let sent = Sent { is_unroutable: one_in(6), ..Sent::default() };
            confirms.messages.push(publish(context, &mut client, sent));
            confirms.unanswered.insert(confirms.messages.len() as u64);
        }
    }
    if fastrand::bool() {
        return client.close().await?.into_iter().try_for_each(|event| confirms.note(event));
    }
    while !confirms.unanswered.is_empty() {
        confirms.note(client.next_event().await?)?;
    }
    Ok(())
}

/// One channel's publishes. Their tags count from 1.
struct Confirms<'a> {
    context: &'a Context,
    messages: Vec<usize>,
    unanswered: BTreeSet<u64>,
}

impl Confirms<'_> {
    fn note(&mut self, event: Event) -> Result<(), Failure> {
        match event {
            Event::Delivered(delivery) => panic!("a publisher was sent {delivery:?}"),
            Event::Returned { body } => {
                let sent = &mut self.context.history.lock().mixed.sent[number_in(&body)];
                sent.is_returned |= sent.answers.is_empty() || !sent.is_unroutable;
                Ok(())
            }
            Event::Confirmed { tag, is_multiple, is_ack } => {
                // The tag that it names is answered even if it was before, which the checker then finds.
                let earlier = self.unanswered.range(..tag).copied().filter(|_| is_multiple);
                for tag in Vec::from_iter(earlier.chain([tag])) {
                    self.unanswered.remove(&tag);
                    let message = *self.messages.get(tag as usize - 1).expect("only what was published is confirmed");
                    note_answer(self.context, message, if is_ack { Answer::Confirmed } else { Answer::Refused });
                }
                is_ack.then_some(()).ok_or_else(|| Failure::local("a publish was nacked"))
            }
        }
    }
}

pub async fn publish_on_1_0(context: Context) {
    while context.is_running() {
        let round = async {
            let mut client = context.connect(Login::new(APP)).await?;
            let link = client.sender(QUEUE).await?;
            for _ in 0..fastrand::usize(1..=MOST_BURSTS) {
                client.idle(up_to(BETWEEN_BURSTS)).await?;
                let number = note_sent(&context, Sent::default());
                client.send(link, body_of(number).as_str()).await?;
                note_answer(&context, number, Answer::Confirmed);
            }
            leave(client).await
        };
        context.attempt("a 1.0 publisher to the mixed queue", PAUSE, round).await;
    }
}
