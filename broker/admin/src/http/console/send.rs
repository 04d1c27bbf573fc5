//! The route that sends a test message.

use axum::extract::rejection::BytesRejection;
use axum::{Extension, Json};
use bytes::Bytes;
use moorline_model::admin::Sent;
use moorline_net::Arrival;

use crate::http::admin::parse;
use crate::http::{Current, Problem};

pub(super) async fn send(
    Current(broker): Current,
    Extension(arrival): Extension<Arrival>,
    body: Result<Bytes, BytesRejection>,
) -> Result<Json<Sent>, Problem> {
    let question = parse(body, "a message to send")?;
    Ok(Json(crate::send::send(broker, arrival.peer, question).await?))
}
