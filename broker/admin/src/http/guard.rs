//! Who may use the admin API, and who may read the metrics that name queues.

use std::sync::Arc;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, HOST, ORIGIN};
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::middleware::Next;
use axum::response::Response;
use moorline_net::{Arrival, names_loopback};

use super::token::Tokens;
use super::{Problem, Readiness};

/// Guards the admin API on one port.
#[derive(Clone)]
pub(super) struct Guard {
    pub tokens: Arc<Tokens>,
    pub on_loopback: bool,
    pub readiness: Arc<Readiness>,
}

pub(super) async fn admit(
    State(guard): State<Guard>,
    Extension(arrival): Extension<Arrival>,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    if arrival.lacks_tls() {
        return Err(forbidden("this broker requires TLS: use its HTTPS port"));
    }
    guard.check(request.headers())?;
    arrival.permit.release();
    Ok(next.run(request).await)
}

impl Guard {
    /// Whether a scrape gets the series that name queues. The others are for anyone.
    pub fn shows_names(&self, arrival: &Arrival, headers: &HeaderMap) -> Result<bool, Problem> {
        if self.on_loopback && self.readiness.broker()?.node.table.read().open_profile().is_some() {
            return Ok(true);
        }
        let Tokens { admin, metrics } = &*self.tokens;
        match bearer(headers) {
            None => Ok(false),
            Some(_) if arrival.lacks_tls() => {
                Err(forbidden("this broker takes tokens only over TLS: use its HTTPS port"))
            }
            Some(token) if metrics.is(token) || admin.is(token) => Ok(true),
            Some(_) => Err(Problem(StatusCode::UNAUTHORIZED, "that is not the metrics token".to_owned())),
        }
    }

    fn check(&self, headers: &HeaderMap) -> Result<(), Problem> {
        let ask_for = |token: &str| {
            Err(Problem(StatusCode::UNAUTHORIZED, format!("send {token} as `Authorization: Bearer TOKEN`")))
        };
        if !self.tokens.admin.is_given && !self.on_loopback {
            return Err(forbidden("beyond loopback, the admin API needs --admin-token-file"));
        }
        if headers.get("sec-fetch-site").is_some_and(|site| site != "same-origin" && site != "none") {
            return Err(another_site());
        }
        if bearer(headers).is_some_and(|token| self.tokens.admin.is(token)) {
            return Ok(());
        }
        if self.tokens.admin.is_given {
            return ask_for("the admin token");
        }
        if self.readiness.broker()?.node.table.read().open_profile().is_none() {
            return ask_for(&format!("the contents of the file {} in the data folder", self.tokens.admin.file_name));
        }
        // Another site's name can be made to resolve to loopback, so the Host is checked too.
        if headers.get(HOST).is_some_and(|host| !is_loopback(host.as_bytes())) {
            return Err(forbidden("without a token, the admin API serves only localhost"));
        }
        if is_from_another_origin(headers) { Err(another_site()) } else { Ok(()) }
    }
}

fn bearer(headers: &HeaderMap) -> Option<&[u8]> {
    headers.get(AUTHORIZATION)?.as_bytes().strip_prefix(b"Bearer ")
}

pub(super) fn forbidden(why: &str) -> Problem {
    Problem(StatusCode::FORBIDDEN, why.to_owned())
}

fn another_site() -> Problem {
    forbidden("the admin API takes no requests from the pages of another site")
}

/// Whether a browser sent this for a page that the broker did not serve.
fn is_from_another_origin(headers: &HeaderMap) -> bool {
    let Some(origin) = headers.get(ORIGIN) else { return false };
    let authority = origin.to_str().ok().and_then(|origin| origin.split_once("://")).map(|(_, authority)| authority);
    authority.zip(headers.get(HOST)).is_none_or(|(authority, host)| host != authority)
}

/// Whether a browser sent this for a page that is not on this machine.
pub(super) fn is_from_another_site(headers: &HeaderMap) -> bool {
    headers.get(ORIGIN).is_some_and(|origin| !is_loopback(origin.as_bytes()))
}

fn is_loopback(origin_or_authority: &[u8]) -> bool {
    Uri::try_from(origin_or_authority).is_ok_and(|uri| uri.host().is_some_and(names_loopback))
}

#[cfg(test)]
mod tests {
    use super::is_loopback;

    #[test]
    fn only_this_machine_counts_as_loopback() {
        for local in ["localhost:8672", "127.0.0.1", "http://[::1]:3000", "https://LOCALHOST"] {
            assert!(is_loopback(local.as_bytes()), "{local}");
        }
        for foreign in ["null", "", "http://localhost.example.com", "http://127.0.0.1@example.com", "example.com:8672"]
        {
            assert!(!is_loopback(foreign.as_bytes()), "{foreign}");
        }
    }
}
