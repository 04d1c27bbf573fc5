//! The routes that show messages, or change anything.

use axum::extract::Path;
use axum::http::StatusCode;
use axum::{Extension, Json};
use moorline_amqp::message::View;
use moorline_model::admin::{
    Applied, DeleteReader, MessagePage, Peek, QueueView, Quotas, Redriven, Replayed, Rewound, Sent,
};
use moorline_model::membership::{ClusterView, Resize};

use moorline_net::Arrival;

use super::request::{Answer, Asked, Operating, RequestBody, parse, parse_message};
use crate::http::problem::Problem;

pub(super) async fn peek(
    operation: Operating,
    Path(id): Path<String>,
    asked: Asked<Peek>,
) -> Answer<MessagePage<View>> {
    Ok(Json(operation.peek(&id, asked?.0).await?))
}

pub(super) async fn redrive(operation: Operating, Path(id): Path<String>, body: RequestBody) -> Answer<Redriven> {
    Ok(Json(operation.redrive(&id, parse(body, "a redrive")?).await?))
}

pub(super) async fn rewind(operation: Operating, Path(id): Path<String>, body: RequestBody) -> Answer<Rewound> {
    Ok(Json(operation.rewind(&id, parse(body, "a rewind")?).await?))
}

pub(super) async fn delete_reader(
    operation: Operating,
    Path(id): Path<String>,
    asked: Asked<DeleteReader>,
) -> Result<StatusCode, Problem> {
    Ok(operation.delete_reader(&id, asked?.0).await.map(|()| StatusCode::NO_CONTENT)?)
}

pub(super) async fn replay(operation: Operating, Path(id): Path<String>, body: RequestBody) -> Answer<Replayed> {
    Ok(Json(operation.replay(&id, parse(body, "a replay")?).await?))
}

pub(super) async fn send(operation: Operating, arrival: Extension<Arrival>, body: RequestBody) -> Answer<Sent> {
    Ok(Json(operation.send(arrival.peer, parse_message(body, "a message to send")?).await?))
}

pub(super) async fn purge(operation: Operating, Path(id): Path<String>) -> Answer<QueueView> {
    Ok(Json(operation.purge(&id).await?))
}

pub(super) async fn delete_queue(operation: Operating, Path(id): Path<String>) -> Result<StatusCode, Problem> {
    Ok(operation.delete_queue(&id).await.map(|()| StatusCode::NO_CONTENT)?)
}

pub(super) async fn delete_topic(
    operation: Operating,
    Path((namespace, address)): Path<(String, String)>,
) -> Result<StatusCode, Problem> {
    Ok(operation.delete_topic(namespace, address).await.map(|()| StatusCode::NO_CONTENT)?)
}

pub(super) async fn change_resources(operation: Operating, body: RequestBody) -> Answer<Applied> {
    Ok(Json(operation.change_resources(parse(body, "a list of changes")?).await?))
}

pub(super) async fn set_quotas(operation: Operating, body: RequestBody) -> Answer<Quotas> {
    let quotas = parse(body, "a set of quotas")?;
    operation.set_quotas(&quotas).await?;
    Ok(Json(quotas))
}

pub(super) async fn resize(operation: Operating, body: RequestBody) -> Answer<ClusterView> {
    let Resize { size } = parse(body, "a size")?;
    Ok(Json(operation.resize(size).await?))
}

pub(super) async fn set_zones(operation: Operating, body: RequestBody) -> Answer<ClusterView> {
    Ok(Json(operation.set_zones(parse(body, "a map from nodes' numbers to their zones")?).await?))
}
