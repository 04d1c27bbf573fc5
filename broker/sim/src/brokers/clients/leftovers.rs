//! Asks every pod what it still has of clients that have gone.

use std::sync::Arc;
use std::time::Duration;

use moorline_core::{Broker, queue_views};
use moorline_model::DEAD_MESSAGE_QUEUE;
use moorline_registry::ListClients;
use tokio::time::sleep;

use super::context::Context;

const POLL: Duration = Duration::from_millis(500);

/// Keeps its latest findings in the history.
pub async fn await_no_leftovers(context: Context) {
    loop {
        let mut found = Vec::new();
        for node in context.ports.listening() {
            let of_pod = context.ports.run(node, leftovers).await.flatten().unwrap_or_else(|| vec!["no answer".into()]);
            let is_in_doubt = |what: &String| context.history.lock().in_doubt.contains(what);
            found.extend(of_pod.into_iter().filter(|it| !is_in_doubt(it)).map(|it| format!("pod {node}: {it}")));
        }
        context.history.lock().leftovers.clone_from(&found);
        if found.is_empty() {
            return;
        }
        sleep(POLL).await;
    }
}

async fn leftovers(broker: Arc<Broker>) -> Option<Vec<String>> {
    let counted = broker.node.call(ListClients).await.ok()?;
    let mut found: Vec<_> =
        counted.iter().map(|client| format!("the registry counts {}", client.container_id)).collect();
    for view in queue_views(&broker, |_| true).await.ok()? {
        let is_held = view.live.consumers + view.live.unacknowledged > 0;
        found.extend(is_held.then(|| format!("{} is still held: {:?}", view.name, view.live)));
    }
    found.extend(broker.node.connections.lock().iter().map(|client| format!("the connection {}", client.container_id)));
    let table = broker.node.table.read();
    let created = table.entries().filter(|entry| entry.record.declaration().is_none());
    found.extend(created.map(|entry| entry.record.key.name.to_string()).filter(|name| name != DEAD_MESSAGE_QUEUE));
    Some(found)
}
