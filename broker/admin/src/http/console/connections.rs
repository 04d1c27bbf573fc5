//! A page of connections.

use axum::Json;
use moorline_model::admin::ConnectionView;
use moorline_registry::ListClients;
use serde::{Deserialize, Serialize};

use super::{Asked, Page, Search, is_within, understand};
use crate::http::{Problem, Ready};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ConnectionsQuery {
    search: String,
    namespace: String,
    offset: usize,
}

#[derive(Serialize)]
pub(super) struct Listing {
    total: usize,
    page: Page,
    rows: Vec<ConnectionView>,
}

pub(super) async fn list(Ready(broker): Ready, asked: Asked<ConnectionsQuery>) -> Result<Json<Listing>, Problem> {
    let query = understand(asked)?;
    let (mut clients, pods) = (broker.node.call(ListClients).await?, broker.node.cluster.pods());
    clients.retain(|client| is_within(&query.namespace, &client.namespace));
    let search = Search::new(&query.search);
    let matches = |view: &ConnectionView| {
        let mut texts =
            [&view.container_id, &view.peer, &view.namespace].into_iter().chain(&view.profile).chain(&view.pod);
        texts.any(|text| search.finds(text))
    };
    let mut rows: Vec<_> = clients.iter().map(|client| client.view(&pods)).filter(matches).collect();
    rows.sort_unstable_by(|a, b| (&a.container_id, a.id).cmp(&(&b.container_id, b.id)));
    let page = Page::cut(&mut rows, query.offset);
    Ok(Json(Listing { total: clients.len(), page, rows }))
}
