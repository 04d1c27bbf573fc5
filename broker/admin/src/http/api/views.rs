//! The routes that only look, and show no message.

use std::sync::Arc;

use axum::extract::Path;
use axum::{Extension, Json};
use moorline_model::admin::{
    AccessView, Alarm, BlockingKeyView, ConnectionDetail, ConnectionView, ConsumerView, Explanation, LinkView,
    QueueView, Quotas, RouteView, TopicView,
};
use moorline_model::membership::ClusterView;

use super::request::{Answer, Asked, ListQuery, RequestBody, Viewing, parse_message};

pub(super) async fn access(
    Extension(view): Extension<AccessView>,
    routes: Extension<Arc<[RouteView]>>,
) -> Json<AccessView> {
    Json(AccessView { routes: routes.to_vec(), ..view })
}

pub(super) async fn cluster(access: Viewing) -> Json<ClusterView> {
    Json(access.cluster())
}

pub(super) async fn alarms(Extension(access): Viewing, query: Asked<ListQuery>) -> Answer<Vec<Alarm>> {
    Ok(Json(access.within(query?.namespace.as_deref())?.alarms()))
}

pub(super) async fn quotas(access: Viewing) -> Answer<Quotas> {
    Ok(Json(access.quotas()?))
}

pub(super) async fn queue(access: Viewing, Path(id): Path<String>) -> Answer<QueueView> {
    Ok(Json(access.queue(&id).await?))
}

pub(super) async fn consumers(access: Viewing, Path(id): Path<String>) -> Answer<Vec<ConsumerView>> {
    Ok(Json(access.consumers(&id).await?))
}

pub(super) async fn blocking_keys(access: Viewing, Path(id): Path<String>) -> Answer<Vec<BlockingKeyView>> {
    Ok(Json(access.blocking_keys(&id).await?))
}

pub(super) async fn topics(Extension(access): Viewing, query: Asked<ListQuery>) -> Answer<Vec<TopicView>> {
    Ok(Json(access.within(query?.namespace.as_deref())?.topics()?))
}

pub(super) async fn connections(Extension(access): Viewing, query: Asked<ListQuery>) -> Answer<Vec<ConnectionView>> {
    Ok(Json(access.within(query?.namespace.as_deref())?.connections().await?))
}

pub(super) async fn connection(access: Viewing, Path(id): Path<String>) -> Answer<ConnectionDetail> {
    Ok(Json(access.connection(&id).await?))
}

pub(super) async fn links(Extension(access): Viewing, query: Asked<ListQuery>) -> Answer<Vec<LinkView>> {
    let query = query?;
    Ok(Json(access.within(query.namespace.as_deref())?.links(query.queue).await?))
}

pub(super) async fn explain(access: Viewing, body: RequestBody) -> Answer<Explanation> {
    Ok(Json(access.explain(parse_message(body, "a message to explain")?).await?))
}
