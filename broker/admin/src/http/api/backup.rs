//! The routes for backups.

use std::io;

use axum::body::Body;
use axum::http::StatusCode;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use moorline_model::backup::{BackupQuery, RestoreQuery, Restored, VERSION};

use super::request::{Answer, Asked, Operating, RequestBody};
use crate::backup::RestoreError;
use crate::http::problem::Problem;

/// Marks an answer whose outcome is known only once its body has been read.
#[derive(Clone)]
pub(in crate::http) struct Streamed;

pub(super) async fn back_up(operation: Operating, query: Asked<BackupQuery>) -> Result<Response, Problem> {
    let taking = operation.back_up(query?.0).await?;
    let frames = stream::unfold(taking, |mut taking| async move { taking.next().await.map(|frame| (frame, taking)) });
    // A failed backup says why and then breaks off, so that no HTTP client takes it for a whole answer.
    let chunks = frames.flat_map(|frame| match frame {
        Ok(bytes) => stream::iter([Ok(bytes)]).left_stream(),
        Err(why) => stream::iter([Ok(why)]).chain(stream::once(break_off())).right_stream(),
    });
    Ok((
        [(CONTENT_TYPE, "application/octet-stream"), (CACHE_CONTROL, "no-store")],
        Extension(Streamed),
        Body::from_stream(chunks),
    )
        .into_response())
}

async fn break_off() -> io::Result<Bytes> {
    // What is buffered is sent when the body has nothing more to give.
    tokio::task::yield_now().await;
    Err(io::Error::other("the backup failed"))
}

pub(super) async fn restore(operation: Operating, query: Asked<RestoreQuery>, body: RequestBody) -> Answer<Restored> {
    let query @ RestoreQuery { version, .. } = query?.0;
    if version != VERSION {
        return Err(bad_request(format!("the backup has format {version}, and this broker restores format {VERSION}")));
    }
    Ok(Json(operation.restore(query, body?).await?))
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
            RestoreError::OverQuota(why) => Self(StatusCode::INSUFFICIENT_STORAGE, why),
            RestoreError::Other(error) => error.into(),
        }
    }
}
