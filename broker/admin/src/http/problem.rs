//! An answer that is not a success.

use axum::Json;
use axum::extract::rejection::{BytesRejection, QueryRejection};
use axum::http::StatusCode;
use axum::http::header::WWW_AUTHENTICATE;
use axum::response::{IntoResponse, Response};
use moorline_model::admin::Failure;
use moorline_model::{Error, ErrorKind};

#[derive(Clone)]
pub(super) struct Problem(pub StatusCode, pub String);

pub(super) fn forbidden(why: &str) -> Problem {
    Problem(StatusCode::FORBIDDEN, why.to_owned())
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        // Offering Basic would have a browser ask for a password, and then send it with any page's requests.
        let challenge = (self.0 == StatusCode::UNAUTHORIZED).then_some([(WWW_AUTHENTICATE, "Bearer")]);
        let mut response = (self.0, challenge, Json(Failure { error: self.1.clone() })).into_response();
        // For the audit trail.
        response.extensions_mut().insert(self);
        response
    }
}

impl From<QueryRejection> for Problem {
    fn from(fault: QueryRejection) -> Self {
        Self(fault.status(), fault.body_text())
    }
}

impl From<BytesRejection> for Problem {
    fn from(fault: BytesRejection) -> Self {
        Self(fault.status(), fault.body_text())
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let status = match error.kind {
            ErrorKind::Invalid => StatusCode::BAD_REQUEST,
            ErrorKind::Unauthorized => StatusCode::FORBIDDEN,
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::Conflict => StatusCode::CONFLICT,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self(status, error.description)
    }
}
