//! The routes that belong to the console.

use axum::extract::Path;
use axum::{Extension, Json};

use super::request::{Answer, Asked, Viewing};
use crate::access::console::{NamespaceQuery, connections, history, overview, queues, topology};

pub(super) async fn overview(Extension(access): Viewing, query: Asked<NamespaceQuery>) -> Answer<overview::Overview> {
    Ok(Json(overview::show(access, query?.0).await?))
}

pub(super) async fn topology(
    Extension(access): Viewing,
    query: Asked<topology::DiagramQuery>,
) -> Answer<topology::Picture> {
    Ok(Json(topology::show(access, query?.0).await?))
}

pub(super) async fn queues(Extension(access): Viewing, query: Asked<queues::QueuesQuery>) -> Answer<queues::Listing> {
    Ok(Json(queues::list(access, query?.0).await?))
}

pub(super) async fn queue(
    Extension(access): Viewing,
    Path(id): Path<String>,
    query: Asked<NamespaceQuery>,
) -> Answer<queues::Details> {
    Ok(Json(queues::show(access, &id, query?.0).await?))
}

pub(super) async fn connections(
    Extension(access): Viewing,
    query: Asked<connections::ConnectionsQuery>,
) -> Answer<connections::Listing> {
    Ok(Json(connections::list(access, query?.0).await?))
}

pub(super) async fn history(
    Extension(access): Viewing,
    query: Asked<history::HistoryQuery>,
) -> Answer<history::History> {
    Ok(Json(history::show(access, query?.0).await?))
}
