//! The web console: its files, and the compact answers that it polls.
//!
//! The admin API's listings grow with the broker. These are searched, sorted and cut here, so that an answer has the
//! same size with ten queues as with ten thousand. They serve the console of the same binary, and promise no stability.

mod assets;
mod catalogue;
mod connections;
mod diagnosis;
mod history;
mod overview;
mod queues;
mod row;
mod send;
mod topics;
mod topology;

use std::sync::Arc;

use axum::Router;
use axum::extract::Query;
use axum::extract::rejection::QueryRejection;
use axum::http::StatusCode;
use axum::routing::{get, post};
use moorline_model::admin::MESSAGES_PATH;
use serde::{Deserialize, Serialize};

pub(super) use self::assets::routes as pages;
use super::{Problem, Readiness};
use crate::limits::CONSOLE_PAGE_ROWS;

/// These go behind the admin guard.
pub(super) fn routes() -> Router<Arc<Readiness>> {
    Router::new()
        .route("/api/v1/console/overview", get(overview::show))
        .route("/api/v1/console/topology", get(topology::show))
        .route("/api/v1/console/queues", get(queues::list))
        .route("/api/v1/console/queues/{id}", get(queues::show))
        .route("/api/v1/console/connections", get(connections::list))
        .route("/api/v1/console/history", get(history::show))
        .route(MESSAGES_PATH, post(send::send))
}

type Asked<T> = Result<Query<T>, QueryRejection>;

fn understand<T>(asked: Asked<T>) -> Result<T, Problem> {
    asked.map(|Query(question)| question).map_err(|fault| Problem(StatusCode::BAD_REQUEST, fault.body_text()))
}

/// The query of a route that takes only a namespace.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct NamespaceQuery {
    namespace: String,
}

/// Every route takes a `namespace`. An empty one means all.
fn is_within(wanted: &str, namespace: &str) -> bool {
    wanted.is_empty() || wanted == namespace
}

/// Where one page lies in a list.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    matching: usize,
    offset: usize,
    page_rows: usize,
}

impl Page {
    /// An offset beyond the end gives the last page, since a list can shrink while someone looks at it.
    fn cut<T>(items: &mut Vec<T>, offset: usize) -> Self {
        let matching = items.len();
        let last = matching.saturating_sub(1) / CONSOLE_PAGE_ROWS * CONSOLE_PAGE_ROWS;
        let offset = if offset < matching { offset } else { last };
        items.truncate(offset + CONSOLE_PAGE_ROWS);
        items.drain(..offset);
        Self { matching, offset, page_rows: CONSOLE_PAGE_ROWS }
    }
}

/// Text to look for, in any case.
struct Search(String);

impl Search {
    fn new(text: &str) -> Self {
        Self(text.trim().to_lowercase())
    }

    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn finds(&self, text: &str) -> bool {
        self.is_empty() || text.to_lowercase().contains(&self.0)
    }
}
