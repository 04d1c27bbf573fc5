//! Copies the whole stream into a queue of another group, by one replay whose steps several pods race to make.

use std::sync::Arc;
use std::time::Duration;

use moorline_core::Broker;
use moorline_model::Offset;
use moorline_model::admin::{Replay, ReplayProgress};
use moorline_queue::{Batch, Purpose, ReplayChange, ReplayStep, Route};
use tokio::time::{sleep, timeout};

use super::administrator::{find, source_of};
use super::history::Stream;
use super::resources::{REPLAY_TARGET, address};
use crate::brokers::clients::Context;
use crate::up_to;

const BETWEEN_STEPS: Duration = Duration::from_millis(1500);
const STEP_TIMEOUT: Duration = Duration::from_secs(3);
const ID: u64 = 1;

/// Once the publishers have left, it goes on until the replay has reached the stream's end.
pub async fn replay(context: Context) {
    loop {
        sleep(up_to(BETWEEN_STEPS)).await;
        let is_over = context.history.lock().streams.published_until.is_some();
        let work = async |broker| timeout(STEP_TIMEOUT, step(broker)).await.ok().flatten();
        if let Ok(Some(Some(Step::AtEnd(end)))) =
            timeout(STEP_TIMEOUT, context.ports.run(context.any_pod(), work)).await
            && is_over
        {
            let replayed_until = &mut context.history.lock().streams.replayed_until;
            *replayed_until = end.max(*replayed_until);
            return;
        }
    }
}

enum Step {
    /// It may have been refused, since another pod made it first.
    Sent,
    AtEnd(Offset),
}

async fn step(broker: Arc<Broker>) -> Option<Step> {
    let ((stream, source), (target, group)) =
        (source_of(&broker, address(Stream::Whole))?, find(&broker, REPLAY_TARGET)?);
    let (change, mut batch) = match group.replay(stream, target).await? {
        None => {
            let progress = ReplayProgress::default();
            let replay = Replay { id: ID, begun_unix_ms: 0, selector: None, start: 0, end: Offset::MAX, progress };
            (ReplayChange::Begin(replay), Batch::default())
        }
        Some(Replay { progress, .. }) => {
            let copies = source.read(progress.next).await.ok()?.messages;
            if copies.is_empty() {
                return Some(Step::AtEnd(progress.next));
            }
            // So that the other pod's step sometimes comes between the reading of the progress and this one.
            sleep(up_to(BETWEEN_STEPS / 2)).await;
            let to = ReplayProgress { next: progress.next + Offset::from(copies.len()), ..progress };
            let routes = vec![Route::new(target, 0..copies.len())];
            (ReplayChange::Advance { id: ID, from: progress.next, to }, Batch::new(0, copies, routes))
        }
    };
    batch.purpose = Purpose::Replay(Box::new(ReplayStep { stream, target, change }));
    group.store(broker.node.cluster.new_pipeline(), batch).await;
    Some(Step::Sent)
}
