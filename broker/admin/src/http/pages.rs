//! The console's files. They hold nothing of the broker's, so they need no token: one of them asks for it.

use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;
use axum::{Extension, Router};
use moorline_net::Arrival;

use super::problem::{Problem, forbidden};

/// Nothing from elsewhere, nothing inline, no framing, and no way for a script to turn text into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; \
    trusted-types 'none'";

/// Each name with its contents, which stay on the disk until they are asked for.
macro_rules! files {
    ($($name:literal),+ $(,)?) => {
        &[$(($name, include_str!(concat!("../../console/", $name)))),+]
    };
}

static FILES: &[(&str, &str)] = files![
    "index.html",
    "icon.svg",
    "main.js",
    "core/api.js",
    "core/dom.js",
    "core/format.js",
    "core/history.js",
    "core/page.js",
    "core/scroll.js",
    "parts/actions.js",
    "parts/alarms.js",
    "parts/basics.js",
    "parts/chart.js",
    "parts/cluster.js",
    "parts/consumers.js",
    "parts/deaths.js",
    "parts/diagram.js",
    "parts/dialog.js",
    "parts/explanation.js",
    "parts/findings.js",
    "parts/keys.js",
    "parts/messages.js",
    "parts/queue.js",
    "parts/readers.js",
    "parts/redrive.js",
    "parts/replay.js",
    "parts/settings.js",
    "parts/stream.js",
    "parts/table.js",
    "styles/base.css",
    "styles/drawings.css",
    "styles/parts.css",
    "views/connections.js",
    "views/login.js",
    "views/overview.js",
    "views/queue.js",
    "views/queues.js",
    "views/send.js",
    "views/topology.js",
];

pub(super) fn routes() -> Router {
    // Relative, so that it also works under a proxy's prefix.
    let lead_there = get(|| async { Redirect::temporary("console/") });
    Router::new()
        .route("/", lead_there.clone())
        .route("/console", lead_there)
        .route("/console/", get(serve))
        .route("/console/{*file}", get(serve))
}

async fn serve(Extension(arrival): Extension<Arrival>, uri: Uri) -> Result<Response, Problem> {
    if arrival.lacks_tls() {
        return Err(forbidden("this broker requires TLS: open the console on its HTTPS port"));
    }
    let wanted = uri.path().strip_prefix("/console/").filter(|name| !name.is_empty()).unwrap_or("index.html");
    let Some(&(name, contents)) = FILES.iter().find(|(name, _)| *name == wanted) else {
        return Err(Problem(StatusCode::NOT_FOUND, "the console has no such file".to_owned()));
    };
    let content_type = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    let headers = [
        (CONTENT_TYPE, content_type),
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "same-origin"),
        // Or an upgrade could leave a browser with the modules of two versions.
        (CACHE_CONTROL, "no-cache"),
    ];
    Ok((headers, contents).into_response())
}
