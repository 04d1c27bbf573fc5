//! What `describe` says of a queue's groups, deduplication and last values.

use std::time::Duration;

use moorline_model::admin::{BlockingKeyView, KeyFigures, QueueView};
use moorline_model::{Deduplication, Groups};

use crate::Table;
use crate::words::{age, or_dash};

/// Each is left out where the queue neither has the setting nor uses the default.
pub(super) fn facts(view: &QueueView) -> [(&'static str, Option<String>); 3] {
    let last_values = view.key_settings.last_value.as_ref().map(|last_value| {
        format!("by the property {}; replaced under this leader: {}", last_value.property, view.key_figures.replaced)
    });
    [("Groups:", groups(view)), ("Deduplication:", deduplication(view)), ("Last values:", last_values)]
}

fn groups(view: &QueueView) -> Option<String> {
    let group_keys = view.key_figures.group_keys;
    let setting = match view.key_settings.groups.as_deref() {
        None if group_keys == 0 => return None,
        Some(Groups { enabled: Some(false), .. }) => "off".to_owned(),
        Some(Groups { property: Some(property), .. }) => format!("by the property {property}"),
        _ => "by group-id".to_owned(),
    };
    Some(format!("{setting}; keys: {group_keys}"))
}

fn deduplication(view: &QueueView) -> Option<String> {
    let KeyFigures { remembered_ids, duplicates, .. } = view.key_figures;
    let setting = view.key_settings.deduplication.as_deref();
    let id = match setting {
        None if remembered_ids == 0 && duplicates == 0 => return None,
        None => "_AMQ_DUPL_ID".to_owned(),
        Some(Deduplication { property: Some(property), .. }) => format!("the property {property}"),
        Some(_) => "message-id".to_owned(),
    };
    let window_ms = setting.and_then(|setting| setting.window_ms).unwrap_or(Deduplication::DEFAULT_WINDOW_MS);
    let window = Duration::from_millis(window_ms);
    Some(format!(
        "by {id}, for {window:?}; ids remembered: {remembered_ids}; duplicates under this leader: {duplicates}"
    ))
}

pub(super) fn table(keys: &[BlockingKeyView]) -> Table {
    let mut table = Table::new(&["KEY", "WAITING", "UNACKED", "DELAYED", "HELD FOR", "CONNECTION", "CLIENT", "LINK"]);
    for key in keys {
        let consumer = key.consumer.as_ref();
        table.row(&[
            &key.key.as_deref().unwrap_or("(needs admin: Operate)"),
            &key.waiting,
            &key.unacknowledged,
            &key.delayed,
            &or_dash(key.held_since_unix_ms.map(age)),
            &or_dash(consumer.map(|it| it.connection)),
            &or_dash(consumer.map(|it| &it.container_id)),
            &or_dash(consumer.map(|it| &it.link_name)),
        ]);
    }
    table
}
