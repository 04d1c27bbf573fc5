//! The admin API's routes.

mod links;
mod lists;
mod messages;

use std::sync::Arc;

use axum::extract::rejection::{BytesRejection, QueryRejection};
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use axum::routing::{delete, get, post};
use axum::{Json, Router};
use bytes::Bytes;
use moorline_core::{Broker, declare, queue_view};
use moorline_metadata::{QueueRecord, TopologyCommand, check_version};
use moorline_model::admin::{
    ALARMS_PATH, Alarm, Applied, Changes, ConnectionView, EXPLAIN_PATH, LINKS_PATH, QUOTAS_PATH, QueueView, Quotas,
    RESOURCES_PATH, TopicView,
};
use moorline_model::export::EXPORT_PATH;
use moorline_model::membership::{self, CLUSTER_PATH, ClusterView};
use moorline_model::{Error, ErrorKind, QueueId};
use moorline_registry::{Change, CountConsumers, Delete, ListClients, Resize};
use moorline_routing::limits::MAX_MEMBER_COUNT;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{Current, Problem, Readiness, Ready};

pub(super) fn routes() -> Router<Arc<Readiness>> {
    Router::new()
        .route(RESOURCES_PATH, get(lists::list_resources).post(change_resources))
        .route(EXPORT_PATH, get(lists::export))
        .route(CLUSTER_PATH, get(show_cluster).put(resize_cluster))
        .route(ALARMS_PATH, get(list_alarms))
        .route(QUOTAS_PATH, get(show_quotas).put(set_quotas))
        .route("/api/v1/queues", get(lists::list_queues))
        .route("/api/v1/queues/{id}", get(show_queue).delete(delete_queue))
        .route("/api/v1/queues/{id}/messages", get(messages::peek).delete(purge_queue))
        .route("/api/v1/queues/{id}/redrive", post(messages::redrive))
        .route("/api/v1/queues/{id}/consumers", get(links::list_consumers))
        .route(EXPLAIN_PATH, post(messages::explain))
        .route(LINKS_PATH, get(links::list_links))
        .route("/api/v1/connections/{id}", get(links::show_connection))
        .route("/api/v1/topics", get(list_topics))
        .route("/api/v1/topics/{namespace}/{*address}", delete(delete_topic))
        .route("/api/v1/connections", get(list_connections))
}

/// Narrows a list.
#[derive(Deserialize)]
struct Scope {
    namespace: Option<String>,
    name: Option<String>,
    queue: Option<QueueId>,
}

impl Scope {
    fn has(&self, namespace: &str) -> bool {
        self.namespace.as_ref().is_none_or(|wanted| wanted == namespace)
    }
}

type Asked<T> = Result<Query<T>, QueryRejection>;

async fn change_resources(Ready(broker): Ready, body: Result<Bytes, BytesRejection>) -> Result<Json<Applied>, Problem> {
    let changes: Changes = parse(body, "a list of changes")?;
    Ok(Json(declare(&broker, changes, None).await?))
}

/// From what this pod knows, so that it can be asked when the others cannot.
async fn show_cluster(Ready(broker): Ready) -> Json<ClusterView> {
    Json(broker.node.cluster.view())
}

async fn resize_cluster(
    Ready(broker): Ready,
    body: Result<Bytes, BytesRejection>,
) -> Result<Json<ClusterView>, Problem> {
    let membership::Resize { size } = parse(body, "a size")?;
    broker.node.call(Resize(size)).await?.map_err(|objection| Problem(StatusCode::CONFLICT, objection))?;
    Ok(Json(broker.node.cluster.view()))
}

async fn list_alarms(Ready(broker): Ready, scope: Asked<Scope>) -> Result<Json<Vec<Alarm>>, Problem> {
    let (scope, mut alarms) = (scope?, broker.node.cluster.alarms());
    alarms.retain(|alarm| alarm.namespace.as_ref().is_none_or(|namespace| scope.has(namespace)));
    Ok(Json(alarms))
}

async fn show_quotas(Current(broker): Current) -> Json<Quotas> {
    Json(broker.node.table.read().quotas().clone())
}

async fn set_quotas(Ready(broker): Ready, body: Result<Bytes, BytesRejection>) -> Result<Json<Quotas>, Problem> {
    let quotas: Quotas = parse(body, "a set of quotas")?;
    if quotas.min_member_counts().any(|count| !(1..=MAX_MEMBER_COUNT).contains(&count)) {
        return Err(Error::invalid(format!("minMemberCount must be from 1 to {MAX_MEMBER_COUNT}")).into());
    }
    check_version(broker.node.cluster.version(), quotas.setting_of_second_version())?;
    broker.node.call(Change(vec![TopologyCommand::SetQuotas(quotas.clone())])).await?;
    Ok(Json(quotas))
}

async fn show_queue(Ready(broker): Ready, Path(id): Path<String>) -> Result<Json<QueueView>, Problem> {
    find_queue(&broker, &id).await.map(|(_, view)| Json(view))
}

async fn delete_queue(Ready(broker): Ready, Path(id): Path<String>) -> Result<StatusCode, Problem> {
    let (id, view) = find_queue(&broker, &id).await?;
    if view.declared {
        return Err(declared());
    }
    broker.node.call(Delete(id)).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn purge_queue(Ready(broker): Ready, Path(id): Path<String>) -> Result<Json<QueueView>, Problem> {
    let (queue, _) = find_queue(&broker, &id).await?;
    let group = broker.node.table.read().entry(queue).map(|entry| entry.record.group);
    if let Some(group) = group {
        broker.node.cluster.purge(&broker.node.group(group), queue).await.map_err(Error::from)?;
    }
    find_queue(&broker, &id).await.map(|(_, view)| Json(view))
}

async fn list_topics(Current(broker): Current, scope: Asked<Scope>) -> Result<Json<Vec<TopicView>>, Problem> {
    let (scope, mut views) = (scope?, Vec::new());
    for (namespace, contents) in broker.node.table.read().namespaces().filter(|(name, _)| scope.has(name)) {
        views.extend(contents.topics.iter().map(|(address, record)| TopicView {
            namespace: namespace.clone(),
            address: address.clone(),
            topic: record.topic.clone(),
            subscription_policy: record.subscription_policy.clone(),
            declared: record.resource.is_some(),
            exchange: record.exchange.as_ref().map(moorline_metadata::Exchange::spec),
            subscriptions: record.subscriptions.clone(),
        }));
    }
    views.sort_unstable_by(|a, b| (&a.namespace, &a.address).cmp(&(&b.namespace, &b.address)));
    Ok(Json(views))
}

async fn delete_topic(
    Current(broker): Current,
    Path((namespace, address)): Path<(String, String)>,
) -> Result<StatusCode, Problem> {
    let found =
        broker.node.table.read().namespace(&namespace).and_then(|contents| contents.topics.get(&address).cloned());
    let record = found.ok_or_else(|| Problem(StatusCode::NOT_FOUND, "no Topic has that address".to_owned()))?;
    if record.resource.is_some() {
        return Err(declared());
    }
    broker.node.call(Change(vec![TopologyCommand::DeleteTopic { namespace, address }])).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn list_connections(Ready(broker): Ready, scope: Asked<Scope>) -> Result<Json<Vec<ConnectionView>>, Problem> {
    let (scope, mut clients) = (scope?, broker.node.call(ListClients).await?);
    clients.retain(|client| scope.has(&client.namespace));
    clients.sort_unstable_by_key(|client| (client.node, client.stream));
    let pods = broker.node.cluster.pods();
    Ok(Json(clients.iter().map(|client| client.view(&pods)).collect()))
}

async fn find_queue(broker: &Arc<Broker>, id: &str) -> Result<(QueueId, QueueView), Problem> {
    let found = match id.parse().map(QueueId) {
        Ok(id) => queue_view(broker, id).await?.map(|view| (id, view)),
        Err(_) => None,
    };
    found.ok_or_else(no_such_queue)
}

async fn find_record(broker: &Arc<Broker>, id: &str) -> Result<Arc<QueueRecord>, Problem> {
    let id = QueueId(id.parse().map_err(|_| no_such_queue())?);
    // The answer brings this pod's table up to date.
    broker.node.call(CountConsumers(Some(id))).await?;
    broker.node.table.read().record(id).ok_or_else(no_such_queue)
}

fn no_such_queue() -> Problem {
    Problem(StatusCode::NOT_FOUND, "no queue has that id; /api/v1/queues lists them".to_owned())
}

impl From<QueryRejection> for Problem {
    fn from(fault: QueryRejection) -> Self {
        Self(fault.status(), fault.body_text())
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let status = match error.kind {
            ErrorKind::Invalid => StatusCode::BAD_REQUEST,
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self(status, error.description)
    }
}

pub(super) fn parse<T: DeserializeOwned>(body: Result<Bytes, BytesRejection>, expected: &str) -> Result<T, Problem> {
    let body = body.map_err(|fault| Problem(fault.status(), fault.body_text()))?;
    serde_json::from_slice(&body)
        .map_err(|error| Problem(StatusCode::BAD_REQUEST, format!("the body is not {expected}: {error}")))
}

fn declared() -> Problem {
    Problem(StatusCode::CONFLICT, "a resource declares it; remove the resource instead".to_owned())
}
