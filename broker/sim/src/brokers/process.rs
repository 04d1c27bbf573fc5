//! What the server does from the open log to SIGTERM, without its sockets.

use std::sync::{Arc, OnceLock};

use moorline_amqp_server::version1_attach;
use moorline_core::{Broker, BrokerSettings, Budgets, forward_dead_letters, watch_pressure};
use moorline_log::Log;
use moorline_model::DEFAULT_NAMESPACE;
use moorline_node::{Cluster, ClusterError, Node, RegistrySettings, Settings};
use tokio::sync::Notify;
use tokio::task::JoinSet;

use super::ports::Ports;

/// Sets `started` once the pod has its first lease.
pub async fn run_broker(
    log: Log,
    settings: Settings,
    ports: Ports,
    started: &OnceLock<Arc<Cluster>>,
    sigterm: &Notify,
) -> Result<(), ClusterError> {
    let budgets = Budgets::default();
    let broker_settings = BrokerSettings {
        namespace: DEFAULT_NAMESPACE.to_owned(),
        node_name: settings.name.clone(),
        rabbitmq_compat: false,
        under_operator: false,
        peer_secret: None,
        budgets,
        cores: 2,
        issuers: Default::default(),
    };
    let registry = RegistrySettings {
        definition_bytes: budgets.definition_bytes,
        declared: budgets.declared,
        version1: version1_attach(false),
    };
    let broker = Broker::new(Node::start(log, settings, registry).await?, broker_settings);
    let cluster = started.get_or_init(|| broker.node.cluster.clone());
    let (mut forwarder, mut listeners) = (JoinSet::new(), JoinSet::new());
    forwarder.spawn(forward_dead_letters(broker.clone()));
    listeners.spawn(broker.memory.clone().watch());
    listeners.spawn(watch_pressure(broker.clone()));
    let (mut jobs, served) = (ports.listen(cluster.node().0), broker.clone());
    listeners.spawn(async move {
        while let Some(job) = jobs.recv().await {
            tokio::spawn(job(served.clone()));
        }
    });
    cluster.note_ready();
    tokio::select! {
        biased;
        error = cluster.failed() => return Err(error),
        () = sigterm.notified() => listeners.abort_all(),
    }
    broker.stop(&mut forwarder).await
}
