//! Streams, and their readers.

use indicatif::HumanBytes;
use moorline_model::Retention;
use moorline_model::admin::{ConsumerView, QueueKind, QueueView, ReaderView, StartingPoint, StreamView};

use super::queues::{fetch, notes};
use super::{print_list, print_part};
use crate::words::{age, joined, or_dash, span};
use crate::{Admin, Format, Table};

pub(super) async fn list(admin: &Admin, format: Format) -> anyhow::Result<()> {
    let streams = fetch(admin, &[QueueKind::Stream]).await?;
    format.show(&streams, || print_list(admin, "streams", &streams, table))
}

/// What takes the place of a queue's counts in a description.
pub(super) fn facts(view: &QueueView, stream: &StreamView) -> [(&'static str, String); 4] {
    [
        ("Messages:", view.live.messages.to_string()),
        ("Offsets:", format!("{}, and the next is {}", offsets(stream).unwrap_or("none".into()), stream.next_offset)),
        ("Retention:", retention(stream.retention)),
        ("Under this leader:", format!("{} stored", view.totals.stored)),
    ]
}

pub(super) fn print_readers(stream: &StreamView, links: &[ConsumerView]) -> anyhow::Result<()> {
    print_part("Named readers", stream.readers.as_deref().unwrap_or_default(), readers_table)?;
    print_part("Reading now", links, links_table)
}

fn table(streams: &[QueueView]) -> Table {
    let mut table = Table::new(&[
        "NAMESPACE",
        "NAME",
        "ID",
        "MESSAGES",
        "OFFSETS",
        "SIZE",
        "OLDEST",
        "RETENTION",
        "READING",
        "NAMED",
        "MOST LAG",
        "NOTES",
    ]);
    for (view, stream) in streams.iter().filter_map(|view| Some((view, view.stream.as_deref()?))) {
        table.row(&[
            &view.namespace,
            &view.name,
            &view.id,
            &view.live.messages,
            &or_dash(offsets(stream)),
            &HumanBytes(view.live.bytes),
            &or_dash(view.oldest_age_seconds.map(span)),
            &retention(stream.retention),
            &view.live.consumers,
            &stream.named_readers,
            &or_dash((stream.named_readers > 0).then_some(stream.most_lag)),
            &joined(notes(view)),
        ]);
    }
    table
}

fn readers_table(readers: &[ReaderView]) -> Table {
    let mut table = Table::new(&["NAME", "CLIENT ID", "POSITION", "LAG", "MISSED", "LAST MOVED", "CONNECTION"]);
    for ReaderView { name, position, lag, missed, stored_unix_ms, connection } in readers {
        let (client_id, moved) = (or_dash(name.client_id.as_ref()), format!("{} ago", age(*stored_unix_ms)));
        table.row(&[&name.name, &client_id, position, lag, missed, &moved, &or_dash(*connection)]);
    }
    table
}

fn links_table(links: &[ConsumerView]) -> Table {
    let mut table = Table::new(&["CONNECTION", "CLIENT", "PROFILE", "PEER", "POD", "LINK", "READER", "FILTER"]);
    for link in links {
        table.row(&[
            &link.connection,
            &link.container_id,
            &or_dash(link.profile.as_ref()),
            &link.peer,
            &or_dash(link.pod.as_ref()),
            &link.link_name,
            &or_dash(link.reader.as_ref().map(|reader| &reader.name)),
            &joined([&link.filter]),
        ]);
    }
    table
}

fn offsets(stream: &StreamView) -> Option<String> {
    Some(format!("{} to {}", stream.first_offset?, stream.last_offset?))
}

fn retention(Retention { max_age_ms, max_bytes }: Retention) -> String {
    let age = max_age_ms.map(|ms| StartingPoint::Ago { ms }.to_string());
    match (age, max_bytes.map(|most| HumanBytes(most).to_string())) {
        (None, None) => "everything".to_owned(),
        (age, size) => joined(age.into_iter().chain(size)),
    }
}
