//! The workload's clients. Each repeats its round, mostly through any pod, until it is told to stop.

mod bystander;
mod contenders;
mod context;
mod leftovers;
mod news;
mod temporary;
mod tenant;

use tokio::task::JoinSet;

pub use self::context::{Context, LOCKED, OVER_LIMIT, leave};
pub use self::leftovers::await_no_leftovers;
use super::checkers::TENANT_CLIENTS;
use super::history::Claim;
use super::{keys, mixed, streams};

/// Returns once they have all gone, and the queues are drained.
pub async fn run_clients(context: Context, pods: u32) {
    let mut clients = JoinSet::new();
    for number in 0..3 {
        clients.spawn(news::publish(context.clone()));
        clients.spawn(news::subscribe(context.clone(), number > 0));
    }
    for _ in 0..2 {
        clients.spawn(contenders::contend_for_client_id(context.clone()));
        clients.spawn(contenders::contend_for_messages(context.clone(), Claim::ExclusiveQueue));
        clients.spawn(contenders::contend_for_messages(context.clone(), Claim::ExclusiveSubscription));
    }
    clients.spawn(temporary::use_temporary_nodes(context.clone()));
    for _ in 0..TENANT_CLIENTS {
        clients.spawn(tenant::exceed_quotas(context.clone()));
    }
    for node in 0..pods {
        clients.spawn(bystander::stand_by(context.clone(), node));
    }
    clients.spawn(keys::run_clients(context.clone()));
    clients.spawn(mixed::run_clients(context.clone()));
    clients.spawn(streams::run_clients(context.clone()));
    clients.join_all().await;
    contenders::drain_exclusive_queue(context).await;
}
