//! The coordinator's end of the other pods' channels.

use std::sync::Arc;

use moorline_model::NodeId;
use moorline_registry::limits::{LEASE, REGISTRATION_WINDOW};
use moorline_replication::{BatchReceiver, Channel, send_batches};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::Coordination;
use super::driver::DriverHandle;

/// Runs until it is dropped, whether or not this pod coordinates.
pub(super) async fn accept_pods(coordination: Arc<Coordination>) {
    let mut channels = JoinSet::new();
    loop {
        let (node, incarnation, channel) = coordination.cluster.accept().await;
        while channels.try_join_next().is_some() {}
        channels.spawn(serve(coordination.driver.subscribe(), node, incarnation, channel));
    }
}

async fn serve(
    mut drivers: watch::Receiver<Option<DriverHandle>>,
    node: NodeId,
    incarnation: u64,
    channel: Channel,
) -> Option<()> {
    // The others can hear of an election before the winner is ready.
    let driver = timeout(REGISTRATION_WINDOW, drivers.wait_for(Option::is_some)).await.ok()?.ok()?.clone()?;
    let (sender, receiver) = channel.split();
    let (port, unsent) = driver.open(node, incarnation);
    let mut receiver = BatchReceiver::new(receiver);
    let listen = async {
        loop {
            match receiver.next(LEASE).await {
                Ok(message) => port.send(message),
                Err(error) => return error,
            }
        }
    };
    let error = tokio::select! {
        biased;
        // It succeeds when the registry closes the channel.
        sent = send_batches(sender, unsent) => sent.err()?,
        error = listen => error,
    };
    tracing::info!(%node, %error, "lost the channel to a pod");
    None
}
