//! Every route of the admin API, with the right that it takes.

mod backup;
mod console;
mod lists;
mod operations;
mod request;
mod views;

use axum::handler::Handler;
use axum::http::Method;
use axum::routing::{MethodFilter, MethodRouter, on};
use moorline_model::admin::{
    ACCESS_PATH, ALARMS_PATH, CONNECTIONS_PATH, EXPLAIN_PATH, LINKS_PATH, MAX_REQUEST_BYTES, MESSAGES_PATH,
    QUEUES_PATH, QUOTAS_PATH, RESOURCES_PATH, TOPICS_PATH,
};
use moorline_model::audit::Action;
use moorline_model::backup::{BACKUP_PATH, MAX_PAYLOAD_BYTES, RESTORE_PATH};
use moorline_model::export::EXPORT_PATH;
use moorline_model::membership::{CLUSTER_PATH, ZONES_PATH};

pub(super) use self::backup::Streamed;
use crate::limits::SMALL_BODY_BYTES;

pub(super) struct Route {
    pub method: Method,
    pub path: &'static str,
    pub need: Need,
    pub max_body_bytes: usize,
    pub handler: MethodRouter,
}

/// Only a route that has an action is given an [`Operation`](crate::access::Operation), and each use of it is audited.
#[derive(Clone, Copy)]
pub(super) enum Need {
    View,
    Operate(Action),
    AdminToken(Action),
}

pub(super) fn routes() -> Vec<Route> {
    use Need::{AdminToken, Operate, View};
    let [get, post, put, delete] = [&Method::GET, &Method::POST, &Method::PUT, &Method::DELETE];
    vec![
        route(get, ACCESS_PATH, View, views::access),
        route(get, CLUSTER_PATH, View, views::cluster),
        route(get, ALARMS_PATH, View, views::alarms),
        route(get, QUOTAS_PATH, View, views::quotas),
        route(get, RESOURCES_PATH, View, lists::resources),
        route(get, EXPORT_PATH, View, lists::export),
        route(get, QUEUES_PATH, View, lists::queues),
        route(get, "/api/v1/queues/{id}", View, views::queue),
        route(get, "/api/v1/queues/{id}/consumers", View, views::consumers),
        route(get, "/api/v1/queues/{id}/blocking-keys", View, views::blocking_keys),
        route(get, TOPICS_PATH, View, views::topics),
        route(get, CONNECTIONS_PATH, View, views::connections),
        route(get, "/api/v1/connections/{id}", View, views::connection),
        route(get, LINKS_PATH, View, views::links),
        route(post, EXPLAIN_PATH, View, views::explain).taking(MAX_REQUEST_BYTES),
        route(get, "/api/v1/console/overview", View, console::overview),
        route(get, "/api/v1/console/topology", View, console::topology),
        route(get, "/api/v1/console/queues", View, console::queues),
        route(get, "/api/v1/console/queues/{id}", View, console::queue),
        route(get, "/api/v1/console/connections", View, console::connections),
        route(get, "/api/v1/console/history", View, console::history),
        route(post, MESSAGES_PATH, Operate(Action::Send), operations::send).taking(MAX_REQUEST_BYTES),
        route(get, "/api/v1/queues/{id}/messages", Operate(Action::Peek), operations::peek),
        route(delete, "/api/v1/queues/{id}/messages", Operate(Action::Purge), operations::purge),
        route(post, "/api/v1/queues/{id}/redrive", Operate(Action::Redrive), operations::redrive),
        route(post, "/api/v1/queues/{id}/replay", Operate(Action::Replay), operations::replay),
        route(post, "/api/v1/queues/{id}/rewind", Operate(Action::Rewind), operations::rewind),
        route(delete, "/api/v1/queues/{id}/readers", Operate(Action::Delete), operations::delete_reader),
        route(delete, "/api/v1/queues/{id}", Operate(Action::Delete), operations::delete_queue),
        route(delete, "/api/v1/topics/{namespace}/{*address}", Operate(Action::Delete), operations::delete_topic),
        route(get, BACKUP_PATH, Operate(Action::Backup), backup::back_up),
        route(post, RESTORE_PATH, Operate(Action::Restore), backup::restore).taking(MAX_PAYLOAD_BYTES),
        route(post, RESOURCES_PATH, AdminToken(Action::Apply), operations::change_resources).taking(MAX_REQUEST_BYTES),
        route(put, QUOTAS_PATH, AdminToken(Action::SetQuotas), operations::set_quotas).taking(MAX_REQUEST_BYTES),
        route(put, CLUSTER_PATH, AdminToken(Action::Resize), operations::resize),
        route(put, ZONES_PATH, AdminToken(Action::SetZones), operations::set_zones),
    ]
}

fn route<T: 'static>(method: &Method, path: &'static str, need: Need, handler: impl Handler<T, ()>) -> Route {
    let filter = MethodFilter::try_from(method.clone()).expect("it is one of HTTP's own methods");
    Route { method: method.clone(), path, need, max_body_bytes: SMALL_BODY_BYTES, handler: on(filter, handler) }
}

impl Route {
    fn taking(self, max_body_bytes: usize) -> Self {
        Self { max_body_bytes, ..self }
    }
}

impl Need {
    pub fn action(self) -> Option<Action> {
        match self {
            Self::View => None,
            Self::Operate(action) | Self::AdminToken(action) => Some(action),
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::View => "View",
            Self::Operate(_) => "Operate",
            Self::AdminToken(_) => "AdminToken",
        }
    }
}
