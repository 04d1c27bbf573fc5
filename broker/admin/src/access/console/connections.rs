//! A page of connections.

use moorline_model::admin::ConnectionView;

use moorline_model::Error;
use serde::{Deserialize, Serialize};

use super::{Page, Search, within};
use crate::access::Access;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ConnectionsQuery {
    search: String,
    namespace: String,
    offset: usize,
}

#[derive(Serialize)]
pub(crate) struct Listing {
    total: usize,
    page: Page,
    rows: Vec<ConnectionView>,
}

pub(crate) async fn list(access: Access, query: ConnectionsQuery) -> Result<Listing, Error> {
    let mut rows = within(&access, &query.namespace)?.connections().await?;
    let total = rows.len();
    let search = Search::new(&query.search);
    let matches = |view: &ConnectionView| {
        let mut texts = [&view.container_id, &view.peer, &view.namespace]
            .into_iter()
            .chain(&view.profile)
            .chain(&view.subject)
            .chain(&view.pod);
        texts.any(|text| search.finds(text))
    };
    rows.retain(matches);
    rows.sort_unstable_by(|a, b| (&a.container_id, a.id).cmp(&(&b.container_id, b.id)));
    let page = Page::cut(&mut rows, query.offset);
    Ok(Listing { total, page, rows })
}
