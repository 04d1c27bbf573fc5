//! The routes that lead from queues to connections, and back.

use std::collections::HashMap;

use axum::Json;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use moorline_core::slot_of;
use moorline_model::admin::{ConnectionDetail, ConsumerView, LinkRole, LinkView};
use moorline_registry::ListLinks;

use super::{Asked, Scope, find_record};
use crate::http::{Problem, Ready};

pub(super) async fn list_links(Ready(broker): Ready, scope: Asked<Scope>) -> Result<Json<Vec<LinkView>>, Problem> {
    let Query(Scope { namespace, queue, .. }) = scope?;
    let found = broker.node.call(ListLinks { namespace, queue, connection: None }).await?;
    Ok(Json(found.into_iter().flat_map(|(_, links)| links).map(|(_, view)| view).collect()))
}

pub(super) async fn show_connection(
    Ready(broker): Ready,
    Path(id): Path<String>,
) -> Result<Json<ConnectionDetail>, Problem> {
    let missing = || Problem(StatusCode::NOT_FOUND, "no open connection has that id".to_owned());
    let connection = Some(id.parse().map_err(|_| missing())?);
    let (client, links) =
        broker.node.call(ListLinks { connection, ..Default::default() }).await?.pop().ok_or_else(missing)?;
    let links = links.into_iter().map(|(_, view)| view).collect();
    Ok(Json(ConnectionDetail { connection: client.view(&broker.node.cluster.pods()), links }))
}

pub(super) async fn list_consumers(
    Ready(broker): Ready,
    Path(id): Path<String>,
) -> Result<Json<Vec<ConsumerView>>, Problem> {
    let record = find_record(&broker, &id).await?;
    let attached = broker.node.call(ListLinks { queue: Some(record.id), ..Default::default() }).await?;
    let dispatched = broker.node.group(record.group).consumers(record.id).await.unwrap_or_default();
    let dispatched: HashMap<_, _> =
        dispatched.into_iter().map(|(stream, id, stats)| ((stream, slot_of(id)), stats)).collect();
    let (pods, mut views) = (broker.node.cluster.pods(), Vec::new());
    for (client, links) in attached {
        for (link, view) in links.into_iter().filter(|(_, view)| view.role == LinkRole::Receiver) {
            let connection = client.view(&pods);
            views.push(ConsumerView {
                connection: connection.id,
                pod: connection.pod,
                peer: connection.peer,
                profile: connection.profile,
                container_id: connection.container_id,
                link_name: view.name,
                browsing: !view.consumes,
                filter: view.filter,
                since_unix_ms: view.since_unix_ms,
                stats: dispatched.get(&(client.stream, link.slot())).copied(),
            });
        }
    }
    Ok(Json(views))
}
