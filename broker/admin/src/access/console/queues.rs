//! A page of queues, and all about one.

use moorline_core::reader_views;
use moorline_model::Error;
use moorline_model::admin::{BlockingKeyView, DeadLetterTarget, KeyFigures, KeySettingsView};
use moorline_model::membership::GroupView;
use moorline_model::{QueueId, Subscription, memory_home};
use moorline_queue::QueueSettings;
use serde::{Deserialize, Serialize};

use super::catalogue::{self, Catalogue, Entry, Routed, no_such_queue};
use super::diagnosis::{Receiver, diagnose, diagnose_one};
use super::row::Row;
use super::{NamespaceQuery, Page, Search, within};
use crate::access::Access;
use crate::limits::{CONSOLE_PAGE_ROWS, CONSOLE_TOP_ROWS};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct QueuesQuery {
    search: String,
    namespace: String,
    show: Show,
    sort: Sort,
    /// Names rise and figures fall, unless this is set.
    reverse: bool,
    offset: usize,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Show {
    #[default]
    All,
    Queues,
    Subscriptions,
    Streams,
    DeadLetters,
    Troubled,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Sort {
    #[default]
    Name,
    Consumers,
    Messages,
    Unacknowledged,
    Bytes,
    Oldest,
}

#[derive(Serialize)]
pub(crate) struct Listing {
    total: usize,
    namespaces: Vec<String>,
    page: Page,
    rows: Vec<Row>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Details {
    #[serde(flatten)]
    row: Row,
    /// The Queue, Stream or TopicEndpoint that declares it, or did.
    resource: Option<String>,
    /// The container id of the client that made it.
    creator: Option<String>,
    settings: QueueSettings,
    key_settings: KeySettingsView,
    /// Unset while no leader is within reach.
    key_figures: Option<KeyFigures>,
    blocking_keys: Vec<BlockingKeyView>,
    /// The first few, of `subscription_count`.
    subscriptions: Vec<Subscription>,
    subscription_count: usize,
    target: Option<DeadLetterTarget>,
    /// The first few queues that its dead-letter exchange leads to.
    reached: Vec<QueueLink>,
    /// The first few whose dead letters it takes, of `source_count`.
    sources: Vec<QueueLink>,
    source_count: usize,
    /// Unset for one in memory, which has a `home` pod.
    group: Option<GroupView>,
    home: Option<String>,
    receivers: Vec<Receiver>,
}

#[derive(Serialize)]
struct QueueLink {
    id: QueueId,
    name: String,
}

pub(crate) async fn list(access: Access, query: QueuesQuery) -> Result<Listing, Error> {
    let QueuesQuery { search, namespace, show, sort, reverse, offset } = query;
    let Catalogue { mut entries, namespaces } = catalogue::take(&access, &namespace).await?;
    let (total, routed, search) =
        (entries.len(), Routed::find(&within(&access, &namespace)?, &search), Search::new(&search));
    entries.retain(|entry| entry.mentions(&search) || routed.queues.contains(&entry.record.id));

    let measures_all = show == Show::Troubled || !matches!(sort, Sort::Name | Sort::Consumers);
    if measures_all {
        catalogue::measure(&access.broker, &mut entries).await;
    }
    if show == Show::Troubled {
        diagnose(&access.broker, &mut entries).await?;
    }
    entries.retain(|entry| match show {
        Show::All => true,
        Show::Queues => entry.record.is_queue() && !entry.record.is_stream(),
        Show::Streams => entry.record.is_stream(),
        Show::Subscriptions => !entry.record.is_queue(),
        Show::DeadLetters => entry.takes_dead_letters,
        Show::Troubled => entry.trouble().is_some(),
    });
    entries.sort_unstable_by(|a, b| sort.figure(b).cmp(&sort.figure(a)).then_with(|| a.order().cmp(&b.order())));
    if reverse {
        entries.reverse();
    }
    let page = Page::cut(&mut entries, offset);
    if !measures_all {
        catalogue::measure(&access.broker, &mut entries).await;
    }
    if show != Show::Troubled {
        diagnose(&access.broker, &mut entries).await?;
    }
    Ok(Listing { total, namespaces, page, rows: entries.iter().map(Entry::row).collect() })
}

impl Sort {
    fn figure(self, entry: &Entry) -> u64 {
        match self {
            Self::Name => 0,
            Self::Consumers => entry.consumers,
            Self::Messages => entry.messages(),
            Self::Unacknowledged => entry.led().map_or(0, |view| view.live.unacknowledged),
            Self::Bytes => entry.led().map_or(0, |view| view.live.bytes),
            Self::Oldest => entry.oldest_unix_ms().map_or(0, |since| u64::MAX - since),
        }
    }
}

pub(crate) async fn show(access: Access, id: &str, query: NamespaceQuery) -> Result<Details, Error> {
    let id = QueueId(id.parse().map_err(|_| no_such_queue())?);
    let mut entries = catalogue::take(&access, &query.namespace).await?.entries;
    let at = entries.iter().position(|entry| entry.record.id == id).ok_or_else(no_such_queue)?;
    catalogue::measure(&access.broker, &mut entries[at..=at]).await;
    let Entry { view, record, .. } = &mut entries[at];
    if let Some(stream) = view.as_mut().and_then(|view| view.stream.as_mut()) {
        stream.readers = reader_views(&access.broker, record).await?;
    }
    let receivers = diagnose_one(&access.broker, &mut entries[at]).await?;
    let (entry, cluster) = (&entries[at], access.cluster());
    let record = &entry.record;
    let has_keys = entry.led().is_some_and(|view| view.key_figures.group_keys > 0);
    let blocking_keys = if has_keys { access.blocking_keys(&id.to_string()).await? } else { Vec::new() };
    let mut sources: Vec<_> = entries.iter().filter(|source| source.target_ids().any(|target| target == id)).collect();
    sources.sort_unstable_by(|a, b| a.order().cmp(&b.order()));
    let link = |entry: &&Entry| QueueLink { id: entry.record.id, name: entry.name.clone() };
    let reaches = entry.target.as_ref().map_or(&[][..], |target| &target.reaches);
    let reached = entries.iter().filter(|other| reaches.contains(&other.record.id)).take(CONSOLE_TOP_ROWS);
    let home = memory_home(record.group).and_then(|home| cluster.pods.iter().find(|pod| pod.node == home));
    Ok(Details {
        row: entry.row(),
        resource: record.declaration().map(|declaration| declaration.resource.clone()),
        creator: record.creation().map(|made| made.container_id.clone()).filter(|id| !id.is_empty()),
        settings: record.settings(),
        key_settings: record.policy().into(),
        key_figures: entry.led().map(|view| view.key_figures),
        blocking_keys,
        subscriptions: record.subscriptions.iter().take(CONSOLE_PAGE_ROWS).cloned().collect(),
        subscription_count: record.subscriptions.len(),
        target: entry.target.clone(),
        reached: reached.map(|entry| link(&entry)).collect(),
        sources: sources.iter().take(CONSOLE_TOP_ROWS).map(link).collect(),
        source_count: sources.len(),
        receivers,
        home: home.map(|pod| pod.name.clone()),
        group: cluster.groups.iter().find(|group| group.id == record.group).cloned(),
    })
}
