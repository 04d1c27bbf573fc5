//! The routes that look at messages, move them, and say where one would go.

use axum::Json;
use axum::extract::Path;
use axum::extract::rejection::BytesRejection;
use bytes::Bytes;
use moorline_amqp::message::View;
use moorline_model::admin::{Explanation, MessagePage, Peek, Redriven};

use super::{Asked, find_record, parse};
use crate::http::{Current, Problem, Ready};
use crate::messages;

pub(super) async fn peek(
    Ready(broker): Ready,
    Path(id): Path<String>,
    asked: Asked<Peek>,
) -> Result<Json<MessagePage<View>>, Problem> {
    let (asked, record) = (asked?.0, find_record(&broker, &id).await?);
    Ok(Json(messages::peek(&broker, &record, asked).await?))
}

pub(super) async fn redrive(
    Ready(broker): Ready,
    Path(id): Path<String>,
    body: Result<Bytes, BytesRejection>,
) -> Result<Json<Redriven>, Problem> {
    let (asked, source) = (parse(body, "a redrive")?, find_record(&broker, &id).await?);
    Ok(Json(messages::redrive(broker, source, asked).await?))
}

pub(super) async fn explain(
    Current(broker): Current,
    body: Result<Bytes, BytesRejection>,
) -> Result<Json<Explanation>, Problem> {
    let question = parse(body, "a message to explain")?;
    Ok(Json(crate::explain::explain(broker, question).await?))
}
