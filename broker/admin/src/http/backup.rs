//! The routes for backups.

use std::io;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::rejection::{BytesRejection, QueryRejection};
use axum::extract::{DefaultBodyLimit, Query};
use axum::http::StatusCode;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use moorline_model::backup::{
    BACKUP_PATH, BackupQuery, MAX_PAYLOAD_BYTES, RESTORE_PATH, RestoreQuery, Restored, VERSION,
};

use super::{Current, Problem, Readiness};
use crate::backup::{Piece, RestoreError, RestoreOptions, Scope, Taking, restore_messages, restore_topology};

pub(super) fn routes() -> Router<Arc<Readiness>> {
    Router::new()
        .route(BACKUP_PATH, get(back_up))
        .route(RESTORE_PATH, post(restore).layer(DefaultBodyLimit::max(MAX_PAYLOAD_BYTES)))
}

async fn back_up(
    Current(broker): Current,
    query: Result<Query<BackupQuery>, QueryRejection>,
) -> Result<Response, Problem> {
    let Query(query) = query.map_err(|fault| bad_request(fault.body_text()))?;
    let scope = Scope { namespace: query.namespace, queue: None };
    let taking = Taking::begin(&broker, &scope, !query.without_passwords).await;
    let taking = taking.map_err(|why| Problem(StatusCode::SERVICE_UNAVAILABLE, why))?;
    if let Some(namespace) = scope.namespace.as_ref().filter(|_| taking.is_empty()) {
        return Err(Problem(StatusCode::NOT_FOUND, format!("the broker has nothing in the namespace {namespace:?}")));
    }
    tracing::info!(namespace = ?scope.namespace, passwords = !query.without_passwords, "taking a backup");
    let frames = stream::unfold(taking, |mut taking| async move { taking.next().await.map(|frame| (frame, taking)) });
    // A failed backup says why and then breaks off, so that no HTTP client takes it for a whole answer.
    let chunks = frames.flat_map(|frame| match frame {
        Ok(bytes) => stream::iter([Ok(bytes)]).left_stream(),
        Err(why) => stream::iter([Ok(why)]).chain(stream::once(break_off())).right_stream(),
    });
    Ok(([(CONTENT_TYPE, "application/octet-stream"), (CACHE_CONTROL, "no-store")], Body::from_stream(chunks))
        .into_response())
}

async fn break_off() -> io::Result<Bytes> {
    // What is buffered is sent when the body has nothing more to give.
    tokio::task::yield_now().await;
    Err(io::Error::other("the backup failed"))
}

async fn restore(
    Current(broker): Current,
    query: Result<Query<RestoreQuery>, QueryRejection>,
    body: Result<Bytes, BytesRejection>,
) -> Result<Json<Restored>, Problem> {
    let Query(RestoreQuery { version, source, stay_open, namespace, queue, dry_run, logins }) =
        query.map_err(|fault| bad_request(fault.body_text()))?;
    if version != VERSION {
        return Err(bad_request(format!("the backup has format {version}, and this broker restores format {VERSION}")));
    }
    if queue.is_some() && namespace.is_none() {
        return Err(bad_request("a queue is named within its namespace: name that too".to_owned()));
    }
    if logins && broker.settings.under_operator {
        return Err(bad_request(
            "only Kubernetes says who may log in to this broker: apply the ClientProfiles".to_owned(),
        ));
    }
    let options = RestoreOptions { scope: Scope { namespace, queue }, dry_run, logins, stay_open };
    let source = u64::from_str_radix(&source, 16).map_err(|_| bad_request("source is not a backup's".to_owned()))?;
    let body = body.map_err(|fault| Problem(fault.status(), fault.body_text()))?;
    let decoded = tokio::task::spawn_blocking(move || Piece::decode(&body)).await;
    Ok(Json(match decoded.map_err(|error| RestoreError::Unavailable(error.to_string()))?? {
        Piece::Topology(items) => restore_topology(&broker, items, &options).await?,
        Piece::Messages { restore_batches, bodies } => {
            restore_messages(&broker, source, restore_batches, bodies, &options).await?
        }
    }))
}

fn bad_request(why: String) -> Problem {
    Problem(StatusCode::BAD_REQUEST, why)
}

impl From<RestoreError> for Problem {
    fn from(error: RestoreError) -> Self {
        match error {
            RestoreError::Malformed(why) => bad_request(format!("the body is not a frame of a backup: {why}")),
            RestoreError::Refused(why) => Self(StatusCode::CONFLICT, why),
            RestoreError::NoRoom => Self(
                StatusCode::INSUFFICIENT_STORAGE,
                "the broker's disk, or its memory for backlogs, is nearly full".to_owned(),
            ),
            RestoreError::Unavailable(why) => Self(StatusCode::SERVICE_UNAVAILABLE, why),
        }
    }
}
