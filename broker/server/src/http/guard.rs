//! Who may use the admin API.

use std::net::IpAddr;

use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, HOST, ORIGIN};
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::middleware::Next;
use axum::response::Response;
use ring::digest::{Digest, SHA256, digest};

use super::Problem;

#[derive(Clone)]
pub(crate) enum AdminAccess {
    /// The digest of the bearer token. Comparing digests gives away nothing by its timing.
    Token(Digest),
    /// Any program on this machine, but no page of another site.
    Local,
    Off,
}

impl AdminAccess {
    pub fn new(token: Option<&str>, on_loopback: bool) -> Self {
        match token {
            Some(token) => Self::Token(digest(&SHA256, token.as_bytes())),
            None if on_loopback => Self::Local,
            None => Self::Off,
        }
    }
}

pub(super) async fn admit(
    State(access): State<AdminAccess>,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let headers = request.headers();
    let (status, why) = match access {
        AdminAccess::Token(expected) => {
            let offered = headers.get(AUTHORIZATION).and_then(|value| value.as_bytes().strip_prefix(b"Bearer "));
            if offered.is_some_and(|token| digest(&SHA256, token).as_ref() == expected.as_ref()) {
                return Ok(next.run(request).await);
            }
            (StatusCode::UNAUTHORIZED, "send the admin token as `Authorization: Bearer TOKEN`")
        }
        // Another site's name can be made to resolve to loopback, so the Host is checked too.
        AdminAccess::Local
            if !is_from_another_site(headers) && headers.get(HOST).is_none_or(|host| is_loopback(host.as_bytes())) =>
        {
            return Ok(next.run(request).await);
        }
        AdminAccess::Local => {
            (StatusCode::FORBIDDEN, "without --admin-token-file, the admin API serves only localhost")
        }
        AdminAccess::Off => (StatusCode::FORBIDDEN, "beyond loopback, the admin API needs --admin-token-file"),
    };
    Err(Problem(status, why.to_owned()))
}

/// Whether a browser sent this for a page that is not on this machine.
pub(super) fn is_from_another_site(headers: &HeaderMap) -> bool {
    headers.get(ORIGIN).is_some_and(|origin| !is_loopback(origin.as_bytes()))
}

fn is_loopback(origin_or_authority: &[u8]) -> bool {
    let names_loopback = |host: &str| {
        host.eq_ignore_ascii_case("localhost")
            || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    };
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
