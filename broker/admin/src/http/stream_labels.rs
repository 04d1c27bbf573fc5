//! A labelled stream, and which of its named readers get series of their own.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use moorline_core::{Broker, stream_view};
use moorline_metadata::QueueRecord;
use moorline_model::ReaderName;
use moorline_model::admin::StreamView;
use moorline_model::metrics::Labels;
use moorline_queue::Depth;

use crate::limits::{LABELLED_READERS, ORDINARY_LAG, READER_LABEL_CHARS};

pub(super) struct LabelledStream {
    pub labels: String,
    pub depth: Depth,
    pub view: StreamView,
    /// By each reader's labels.
    pub lags: BTreeMap<String, u64>,
}

impl LabelledStream {
    pub fn new(broker: &Broker, record: &QueueRecord, depth: Depth) -> Self {
        let view = stream_view(record.retention().unwrap_or_default(), &depth);
        let name = record.key.name.to_string();
        let own = [("namespace", record.key.namespace.as_str()), ("stream", &name)];
        let summary = broker.node.group(record.group).stream_summary_if_leading(record.id).unwrap_or_default();
        let lags = summary.readers.into_iter().map(|(name, reader)| (name, summary.extent.lag(reader.position)));
        Self { labels: Labels(&own).to_string(), depth, view, lags: labelled_lags(own, lags.collect()) }
    }

    pub fn footprint_bytes(&self) -> usize {
        size_of::<Self>() + self.labels.len() + self.lags.keys().map(String::len).sum::<usize>()
    }
}

/// `lags` are in order of name, which decides among those of the same magnitude, so that series do not come and go.
fn labelled_lags([namespace, stream]: [(&str, &str); 2], mut lags: Vec<(ReaderName, u64)>) -> BTreeMap<String, u64> {
    lags.sort_by_key(|(_, lag)| Reverse((lag / ORDINARY_LAG).checked_ilog2()));
    let cut = |text: &str| String::from_iter(text.chars().take(READER_LABEL_CHARS));
    let mut labelled = BTreeMap::new();
    for (reader, lag) in lags.into_iter().take(LABELLED_READERS) {
        let (name, client_id) = (cut(&reader.name), cut(reader.client_id.as_deref().unwrap_or_default()));
        let labels = Labels(&[namespace, stream, ("reader", &name), ("client_id", &client_id)]).to_string();
        // Two long names may be cut alike, and a repeated series would spoil the scrape.
        let greatest: &mut u64 = labelled.entry(labels).or_default();
        *greatest = lag.max(*greatest);
    }
    labelled
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labelled(lags: impl IntoIterator<Item = (String, u64)>) -> Vec<u64> {
        let lags = lags.into_iter().map(|(name, lag)| (ReaderName { name, client_id: None }, lag));
        labelled_lags([("namespace", "shop"), ("stream", "events")], lags.collect()).into_values().collect()
    }

    #[test]
    fn only_a_lag_that_is_out_of_the_ordinary_displaces_a_reader() {
        let lags = (10..60).map(|lag| (lag.to_string(), lag)).chain([("z".to_owned(), ORDINARY_LAG)]);
        assert_eq!(labelled(lags), Vec::from_iter((10..19).chain([ORDINARY_LAG])));
    }

    #[test]
    fn names_that_are_cut_alike_share_a_series() {
        let long = "é".repeat(READER_LABEL_CHARS);
        assert_eq!(labelled([(format!("{long}a"), 3), (format!("{long}b"), 7)]), [7]);
    }
}
