//! The readers of the streams, each on any pod.

use std::time::Duration;

use tokio::time::Instant;

use super::PAUSE;
use super::history::{NAMES, Read, Start, Stream};
use super::publishers::number_in;
use super::reading::{Reading, ending_of};
use super::resources::{QUEUE, REPLAY_TARGET};
use crate::amqp::{Failure, Login, Terminus};
use crate::brokers::clients::Context;
use crate::brokers::resources::APP;
use crate::{one_in, up_to};

const LONGEST_READING: Duration = Duration::from_secs(2);
const LONGEST_STALL: Duration = Duration::from_secs(3);
/// How far back a reader starts, or is moved.
pub const MOST_OFFSETS_BACK: u64 = 40;
const LONGEST_TIME_BACK: Duration = Duration::from_secs(8);
const MOST_CREDIT: u32 = 20;
const MOST_HELD: usize = 4;

/// Keeps one link for as long as its pod does, and never drains. It ends once it is idle after the last publisher.
pub async fn follow(context: Context, stream: Stream) {
    let mut start = Start::First;
    loop {
        let read = Read { stream, node: context.any_pod(), start, ..Read::default() };
        let Some(mut reading) = context.attempt("a follower", PAUSE, Reading::attach(&context, read)).await else {
            continue;
        };
        loop {
            let is_over = context.history.lock().streams.published_until.is_some();
            let receive = async { reading.receive(MOST_CREDIT).await.map(Some).or_else(|it| unless_ended(it, None)) };
            match context.attempt("a follower", Duration::ZERO, receive).await.flatten() {
                Some(false) if is_over => return,
                Some(_) => reading.settle_down_to(0, false),
                None => break,
            }
        }
        start = reading.next.map_or(start, Start::Offset);
    }
}

/// Starts anywhere, reads for a while, and may stall and drain.
pub async fn read_in_passing(context: Context) {
    while context.is_running() {
        let round = async { pass(&context).await.or_else(|failure| unless_ended(failure, ())) };
        context.attempt("a reader", PAUSE, round).await;
    }
}

async fn pass(context: &Context) -> Result<(), Failure> {
    let stream = Stream::ALL[fastrand::usize(..2)];
    let known_end = context.history.lock().streams.known_end(stream);
    let start = match fastrand::u8(..7) {
        0 => Start::First,
        1 | 2 => Start::Offset(known_end.saturating_sub(fastrand::u64(..MOST_OFFSETS_BACK))),
        3 | 4 => Start::Time(context.now().saturating_sub(up_to(LONGEST_TIME_BACK))),
        _ => Start::Next,
    };
    let read = Read { stream, node: context.any_pod(), start, has_selector: one_in(3), ..Read::default() };
    let mut reading = Reading::attach(context, read).await?;
    if one_in(4) {
        reading.receive(1).await?;
        reading.stall(up_to(LONGEST_STALL)).await?;
    }
    let end = Instant::now() + up_to(LONGEST_READING / 2);
    for _ in 0..MOST_CREDIT {
        if Instant::now() < end {
            reading.receive(fastrand::u32(1..MOST_CREDIT)).await?;
            reading.settle_down_to(0, false);
        }
    }
    if !one_in(3) {
        reading.drain().await?;
    }
    reading.leave().await
}

/// Acknowledges out of order and releases. It leaves by a detach, by dropping its socket, or to its own next link.
pub async fn read_by_name(context: Context, name: usize) {
    let mut abandoned = None;
    while context.is_running() {
        let round = async { resume(&context, name).await.or_else(|failure| unless_ended(failure, None)) };
        abandoned = context.attempt("a named reader", 2 * PAUSE, round).await.flatten();
    }
    drop(abandoned);
}

/// Returns the link if it is left open.
async fn resume(context: &Context, name: usize) -> Result<Option<Reading<'_>>, Failure> {
    let (stream, has_selector) = NAMES[name];
    let read = Read { stream, node: context.any_pod(), has_selector, name: Some(name), ..Read::default() };
    let mut reading = Reading::attach(context, read).await?;
    let end = Instant::now() + up_to(LONGEST_READING);
    while Instant::now() < end {
        reading.receive(fastrand::u32(1..MOST_CREDIT)).await?;
        reading.settle_down_to(fastrand::usize(..=MOST_HELD), true);
    }
    if one_in(4) {
        reading.drain().await?;
    }
    match fastrand::u8(..4) {
        0 => return Ok(Some(reading)),
        1 => {}
        _ => reading.detach().await?,
    }
    reading.leave().await.map(|()| None)
}

/// Reads all of the whole stream on every pod, empties the queue, and looks at what was replayed.
pub async fn read_what_is_left(context: &Context) {
    for node in context.ports.listening() {
        let read_all = async {
            let mut reading = Reading::attach(context, Read { node, ..Read::default() }).await?;
            reading.drain().await?;
            reading.leave().await
        };
        context.attempt("the last reader", Duration::ZERO, read_all).await;
    }
    let empty_queue = async || {
        let mut client = context.connect(Login::new(APP)).await?;
        let link = client.receiver(QUEUE).await?;
        let bodies = client.drain(link).await?;
        context.history.lock().streams.queued.extend(bodies.iter().map(|body| number_in(body)));
        client.close().await
    };
    while context.attempt("the queue's consumer", Duration::ZERO, empty_queue()).await.is_none() {
        tokio::time::sleep(PAUSE).await;
    }
    // A browser leaves the messages there, so a second try sees them all again.
    let browse_target = async || {
        let mut client = context.connect(Login::new(APP)).await?;
        let link = client.receiver(Terminus::at(REPLAY_TARGET).browsing()).await?;
        let bodies = client.drain(link).await?;
        context.history.lock().streams.replayed = bodies.iter().map(|body| number_in(body)).collect();
        client.close().await
    };
    while context.attempt("the replay's browser", Duration::ZERO, browse_target()).await.is_none() {
        tokio::time::sleep(PAUSE).await;
    }
}

fn unless_ended<T>(failure: Failure, ended: T) -> Result<T, Failure> {
    ending_of(&failure).map(|_| ended).ok_or(failure)
}
