//! The last hour of a queue, a namespace or the whole broker.

use axum::Json;
use moorline_model::QueueId;
use moorline_node::history::{Point, Subject};
use moorline_node::limits::HISTORY_PERIOD_MS;
use moorline_node::read_history;
use moorline_runtime::unix_ms;
use serde::{Deserialize, Serialize};

use super::queues::no_such_queue;
use super::{Asked, is_within, understand};
use crate::http::{Problem, Ready};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct HistoryQuery {
    namespace: String,
    queue: Option<QueueId>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct History {
    /// The broker's clock, which the browser's may differ from.
    now_unix_ms: u64,
    period_ms: u64,
    points: Vec<Point>,
}

pub(super) async fn show(Ready(broker): Ready, asked: Asked<HistoryQuery>) -> Result<Json<History>, Problem> {
    let HistoryQuery { namespace, queue } = understand(asked)?;
    let subject = match queue {
        Some(id) => {
            let record = broker.node.table.read().record(id).filter(|it| is_within(&namespace, &it.key.namespace));
            Subject::Queue(record.ok_or_else(no_such_queue)?.key.namespace.clone(), id)
        }
        None if namespace.is_empty() => Subject::Broker,
        None => Subject::Namespace(namespace),
    };
    let points = read_history(&broker.node, &subject).await;
    Ok(Json(History { now_unix_ms: unix_ms(), period_ms: HISTORY_PERIOD_MS, points }))
}
