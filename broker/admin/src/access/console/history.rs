//! The last hour of a queue, a namespace or the whole broker.

use moorline_model::Error;
use moorline_model::QueueId;
use moorline_node::history::{Point, Subject};
use moorline_node::limits::HISTORY_PERIOD_MS;
use moorline_node::read_history;
use moorline_runtime::unix_ms;
use serde::{Deserialize, Serialize};

use super::catalogue::no_such_queue;
use super::within;
use crate::access::Access;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct HistoryQuery {
    namespace: String,
    queue: Option<QueueId>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct History {
    /// The broker's clock, which the browser's may differ from.
    now_unix_ms: u64,
    period_ms: u64,
    points: Vec<Point>,
}

pub(crate) async fn show(access: Access, query: HistoryQuery) -> Result<History, Error> {
    let HistoryQuery { namespace, queue } = query;
    let Access { broker, scope, .. } = within(&access, &namespace)?;
    let subject = match queue {
        Some(id) => {
            let record = broker.node.table.read().record(id).filter(|it| scope.has(&it.key.namespace));
            Subject::Queue(record.ok_or_else(no_such_queue)?.key.namespace.clone(), id)
        }
        None => scope.0.map_or(Subject::Broker, Subject::Namespace),
    };
    let points = read_history(&broker.node, &subject).await;
    Ok(History { now_unix_ms: unix_ms(), period_ms: HISTORY_PERIOD_MS, points })
}
