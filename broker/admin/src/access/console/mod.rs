//! The compact answers that the web console polls.
//!
//! The admin API's listings grow with the broker. These are searched, sorted and cut here, so that an answer has the
//! same size with ten queues as with ten thousand. They serve the console of the same binary, and promise no stability.

mod catalogue;
pub mod connections;
mod diagnosis;
pub mod history;
pub mod overview;
pub mod queues;
mod row;

mod topics;
pub mod topology;

use moorline_model::Error;
use serde::{Deserialize, Serialize};

use super::Access;
use crate::limits::CONSOLE_PAGE_ROWS;

/// The query of a route that takes only a namespace.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct NamespaceQuery {
    namespace: String,
}

/// Every route takes a `namespace`. An empty one means all that the caller sees.
fn within(access: &Access, namespace: &str) -> Result<Access, Error> {
    access.clone().within(Some(namespace).filter(|namespace| !namespace.is_empty()))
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
