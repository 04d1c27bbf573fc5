//! Reads what the queues hold once the faults and the traffic are over.

use std::time::Duration;

use moorline_model::{Bodies, DEAD_MESSAGE_QUEUE, EntryIndex};
use moorline_queue::{Consumption, Depth, Event, Request};
use tokio::time::sleep;

use super::consumer::{CONSUMER, Received};
use super::history::MessageId;
use super::queues::{Client, DEAD, PodContext, REDRIVEN, SHARDS, archive, work};

const RETRY: Duration = Duration::from_millis(200);

/// Returns once the consumers have emptied their queues, and no dead letter is still on its way.
pub async fn await_drained(context: PodContext) {
    for shard in 0..SHARDS {
        await_depth(&context, &work(shard), |depth| depth.messages + depth.dead_letters == 0).await;
    }
    // Only a move holds anything there.
    await_depth(&context, DEAD_MESSAGE_QUEUE, |depth| depth.unacknowledged == 0).await;
}

async fn await_depth(context: &PodContext, name: &str, is_drained: fn(Depth) -> bool) {
    let queue = &context.queues[name];
    let group = context.cluster.group(queue.group).expect("an update has named the group");
    loop {
        let depth = group.depths(vec![queue.id]).await.and_then(|depths| depths[0]);
        if depth.is_some_and(is_drained) {
            return;
        }
        tracing::debug!(name, ?depth, "not yet drained");
        sleep(RETRY).await;
    }
}

/// Reads the queues of which this pod has a copy.
pub async fn audit(context: PodContext) {
    let has_copy = |name: &str| context.cluster.log().groups().contains(&context.queues[name].group);
    for shard in (0..SHARDS).filter(|&shard| has_copy(&archive(shard))) {
        let found = browse(&context, &archive(shard)).await;
        context.history.lock().archives.insert((shard, context.node), found);
    }
    for name in [DEAD_MESSAGE_QUEUE, DEAD, REDRIVEN].into_iter().filter(|name| has_copy(name)) {
        let found = browse(&context, name).await;
        context.history.lock().dead_letters.insert(name, found);
    }
}

/// A member has to have each body in its own log, or it could not stand in for the others.
async fn browse(context: &PodContext, name: &str) -> Vec<MessageId> {
    let (mut client, queue, cluster) = (Client::connect(context, name), &context.queues[name], &context.cluster);
    client.pipeline.send([
        Request::Subscribe {
            consumer: CONSUMER,
            queue: queue.id,
            consumption: Consumption { browse: true, ..Consumption::default() },
        },
        Request::Credit { consumer: CONSUMER, limit: u64::MAX, drain: Some(0) },
    ]);
    let (mut found, mut batch) = (Vec::new(), None::<(EntryIndex, u32, Bodies)>);
    while let Some(Event::Dispatched { deliveries, .. }) = client.events.recv().await {
        for dispatched in Received::all(deliveries) {
            let Received { entry, ordinal, .. } = dispatched;
            batch.take_if(|(of, first, bodies)| *of != entry || !(*first..*first + bodies.len()).contains(&ordinal));
            if batch.is_none() {
                let read = client.pipeline.group().bodies(entry, ordinal).await.ok().flatten();
                batch = read.map(|(first, bodies)| (entry, first, bodies));
            }
            let body = batch.as_ref().map(|(_, first, bodies)| bodies.get(ordinal - first));
            let is_held = || cluster.log().bodies(queue.group, entry, ordinal).is_ok_and(|own| own.is_some());
            match body.and_then(MessageId::of) {
                Some(message) if is_held() => found.push(message),
                _ => {
                    let violation = format!("pod {} lost the body of {dispatched:?} in {name}: {body:?}", context.node);
                    context.history.lock().violations.push(violation);
                }
            }
        }
    }
    found
}
