//! The admin API's routes.

use std::sync::Arc;

use axum::extract::Path;
use axum::extract::rejection::BytesRejection;
use axum::http::StatusCode;
use axum::routing::{delete, get};
use axum::{Json, Router};
use bytes::Bytes;
use moorline_cluster::{ClusterError, TopologyCommand};
use moorline_model::admin::{Applied, Changes, Listing, RESOURCES_PATH};
use moorline_model::{Policy, QueueId};
use serde::Serialize;

use super::{Problem, Readiness, Ready};
use crate::broker::Broker;
use crate::live::{self, QueueView};

pub(super) fn routes() -> Router<Arc<Readiness>> {
    Router::new()
        .route(RESOURCES_PATH, get(list_resources).post(change_resources))
        .route("/api/v1/queues", get(list_queues))
        .route("/api/v1/queues/{id}", get(show_queue).delete(delete_queue))
        .route("/api/v1/queues/{id}/messages", delete(purge_queue))
        .route("/api/v1/topics", get(list_topics))
        .route("/api/v1/topics/{namespace}/{*address}", delete(delete_topic))
        .route("/api/v1/connections", get(list_connections))
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct TopicView {
    namespace: String,
    address: String,
    topic: String,
    subscription_policy: Policy,
    declared: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ConnectionView {
    id: u64,
    peer: String,
    namespace: String,
    profile: Option<String>,
    container_id: String,
}

async fn list_resources(Ready(broker): Ready) -> Json<Listing> {
    let resources = broker.cluster.with_resources(|resources| resources.values().cloned().map(Into::into).collect());
    Json(Listing { cluster_id: format!("{:016x}", broker.cluster.id()), resources })
}

async fn change_resources(Ready(broker): Ready, body: Result<Bytes, BytesRejection>) -> Result<Json<Applied>, Problem> {
    let body = body.map_err(|fault| Problem(fault.status(), fault.body_text()))?;
    let changes: Changes = serde_json::from_slice(&body)
        .map_err(|error| Problem(StatusCode::BAD_REQUEST, format!("the body is not a list of changes: {error}")))?;
    to_the_end(async move { broker.declare(changes).await }).await.map(Json)
}

async fn list_queues(Ready(broker): Ready) -> Json<Vec<QueueView>> {
    Json(live::queues(&broker))
}

async fn show_queue(Ready(broker): Ready, Path(id): Path<String>) -> Result<Json<QueueView>, Problem> {
    find_queue(&broker, &id).map(|(_, view)| Json(view))
}

async fn delete_queue(Ready(broker): Ready, Path(id): Path<String>) -> Result<StatusCode, Problem> {
    let (id, view) = find_queue(&broker, &id)?;
    if view.declared {
        return Err(declared());
    }
    to_the_end(async move { broker.registry().await.delete(vec![id]).await }).await.map(|()| StatusCode::NO_CONTENT)
}

async fn purge_queue(Ready(broker): Ready, Path(id): Path<String>) -> Result<Json<QueueView>, Problem> {
    let (queue, _) = find_queue(&broker, &id)?;
    let group = broker.directory.read().node(queue).map(|node| node.record.group);
    if let Some(group) = group {
        broker.cluster.purge(&broker.group(group), queue).await.map_err(failed)?;
    }
    find_queue(&broker, &id).map(|(_, view)| Json(view))
}

async fn list_topics(Ready(broker): Ready) -> Json<Vec<TopicView>> {
    let mut views = Vec::new();
    for (namespace, contents) in broker.directory.read().namespaces() {
        views.extend(contents.topics.iter().map(|(address, record)| TopicView {
            namespace: namespace.clone(),
            address: address.clone(),
            topic: record.topic.clone(),
            subscription_policy: record.subscription_policy,
            declared: record.resource.is_some(),
        }));
    }
    views.sort_unstable_by(|a, b| (&a.namespace, &a.address).cmp(&(&b.namespace, &b.address)));
    Json(views)
}

async fn delete_topic(
    Ready(broker): Ready,
    Path((namespace, address)): Path<(String, String)>,
) -> Result<StatusCode, Problem> {
    let found =
        broker.directory.read().namespace(&namespace).and_then(|contents| contents.topics.get(&address).cloned());
    let record = found.ok_or_else(|| Problem(StatusCode::NOT_FOUND, "no Topic has that address".to_owned()))?;
    if record.resource.is_some() {
        return Err(declared());
    }
    let command = TopologyCommand::DeleteTopic { namespace, address };
    to_the_end(async move { broker.registry().await.change(vec![command]).await }).await.map(|_| StatusCode::NO_CONTENT)
}

async fn list_connections(Ready(broker): Ready) -> Json<Vec<ConnectionView>> {
    let clients = broker.clients.lock();
    let views = clients.iter().map(|client| ConnectionView {
        id: client.number(),
        peer: client.peer.to_string(),
        namespace: client.namespace.clone(),
        profile: Some(client.profile.clone()).filter(|name| !name.is_empty()),
        container_id: client.container_id.clone(),
    });
    Json(views.collect())
}

fn find_queue(broker: &Broker, id: &str) -> Result<(QueueId, QueueView), Problem> {
    let found = id.parse().ok().map(QueueId).and_then(|id| Some((id, live::queue(broker, id)?)));
    found.ok_or_else(|| Problem(StatusCode::NOT_FOUND, "no queue has that id; /api/v1/queues lists them".to_owned()))
}

/// Runs a change in a task of its own, so that a client that hangs up does not leave it half done.
async fn to_the_end<T: Send + 'static>(
    change: impl Future<Output = Result<T, ClusterError>> + Send + 'static,
) -> Result<T, Problem> {
    tokio::spawn(change).await.map_err(failed)?.map_err(failed)
}

fn failed(error: impl ToString) -> Problem {
    Problem(StatusCode::INTERNAL_SERVER_ERROR, error.to_string())
}

fn declared() -> Problem {
    Problem(StatusCode::CONFLICT, "a resource declares it; remove the resource instead".to_owned())
}
