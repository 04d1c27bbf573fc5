//! The start and the end of a run of whole brokers.

use std::sync::Arc;
use std::time::Duration;

use moorline_core::Broker;
use moorline_model::Resource;
use serde_json::Value;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use crate::brokers::clients::{Context, await_no_leftovers, run_clients};
use crate::brokers::history::{History, Outage, Outcome};
use crate::brokers::keys::resources::plain_queues;
use crate::brokers::mixed;
use crate::brokers::resources::{declare_only, set_quotas};
use crate::verdict::{Verdict, all_of};
use crate::world::{MOST_PODS, World};

const RETRY: Duration = Duration::from_millis(200);
/// How long the clients go on once the cluster has settled.
const CALM: Duration = Duration::from_secs(3);

pub fn summary(history: &History) -> String {
    let confirmed = history.publications.iter().filter(|sent| matches!(sent.outcome, Outcome::Confirmed(_))).count();
    let (subscriptions, holds, failures) = (history.subscriptions.len(), history.holds.len(), history.failures.len());
    let keyed = (0..history.keys.sent.len()).filter(|&number| history.keys.is_promised(number)).count();
    let (sent, delivered) = (history.mixed.sent.len(), history.mixed.receipts.len());
    let streamed = history.streams.sent.len();
    let read: usize = history.streams.reads.iter().map(|read| read.deliveries().count()).sum();
    format!(
        "{confirmed} messages confirmed, {keyed} sent to keyed queues, {sent} to the mixed queue with {delivered} \
         deliveries, {streamed} to streams with {read}, {subscriptions} subscriptions, {holds} claims, {failures} failed \
         attempts"
    )
}

/// The clients begin once the resources and the quotas are in force. The `later` queues begin without their
/// settings, and get them under traffic once the cluster's version allows it.
pub fn start(world: &World, resources: Vec<Resource>, later: Vec<Resource>, quotas: Value) -> JoinHandle<()> {
    let context = world.environment.clients.clone();
    world.outside.spawn(async move {
        while !set_up(
            &context,
            [resources.clone(), plain_queues(), vec![mixed::plain_queue()]].concat(),
            quotas.clone(),
        )
        .await
        {
            sleep(RETRY).await;
        }
        let turn_on_keys = async {
            while !declare_at_second_version(&context, [&resources[..], &later].concat()).await {
                sleep(RETRY).await;
            }
            let history = &mut *context.history.lock();
            history.keys.in_force_from = Some(history.now);
        };
        tokio::join!(biased; turn_on_keys, run_clients(context.clone(), MOST_PODS));
    })
}

async fn set_up(context: &Context, resources: Vec<Resource>, quotas: Value) -> bool {
    let work = |broker| async move {
        set_quotas(Clone::clone(&broker), quotas).await.and(declare_only(broker, resources).await)
    };
    context.ports.run(context.any_pod(), work).await.is_some_and(|done| done.is_ok())
}

async fn declare_at_second_version(context: &Context, resources: Vec<Resource>) -> bool {
    let work = async |broker: Arc<Broker>| {
        !broker.node.cluster.version().is_first() && declare_only(broker, resources).await.is_ok()
    };
    context.ports.run(context.any_pod(), work).await == Some(true)
}

pub fn finish(world: &mut World, clients: &JoinHandle<()>) -> Verdict {
    let context = world.environment.clients.clone();
    world.run_until("the cluster to settle", |world| {
        let history = context.history.lock();
        let has_begun = !history.rounds.is_empty() && history.keys.in_force_from.is_some();
        has_begun && history.disturbances.last().is_none_or(|last| last.end < world.now)
    })?;
    let start = world.now;
    world.run_for(CALM)?;
    context.history.lock().outages.push(Outage { time: start..world.now, others: world.nodes() });
    context.stop();
    let finished = world.run_until("the clients to finish", |_| clients.is_finished());
    // What was left behind may be why they cannot.
    clients.abort();
    let inquiry = world.outside.spawn(await_no_leftovers(context));
    all_of([finished, world.run_until("all that the clients held to end", |_| inquiry.is_finished())])
}
