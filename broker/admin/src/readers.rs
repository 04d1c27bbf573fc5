//! Moves and deletes a stream's named readers on an administrator's behalf, from any pod.

use moorline_core::limits::MAX_NAME_BYTES;
use moorline_core::{AuditEntry, Broker, reader_views};
use moorline_metadata::QueueRecord;
use moorline_model::admin::{DeleteReader, ReaderView, Rewind, Rewound};
use moorline_model::{Error, ErrorKind, ReaderName, Start};
use moorline_node::StreamSource;
use moorline_node::limits::LEADER_POLL;
use moorline_runtime::unix_ms;
use tokio::time::{sleep, timeout};

use crate::limits::{LEADER_TIMEOUT, STORAGE_TIMEOUT};
use crate::messages::no_leader;

pub(crate) async fn rewind(
    broker: &Broker,
    record: &QueueRecord,
    Rewind { name, client_id, to, create }: Rewind,
    entry: &AuditEntry,
) -> Result<Rewound, Error> {
    let name = checked_name(record, ReaderName { name, client_id }, entry)?;
    let before = find(broker, record, &name).await?;
    if before.is_none() && !create {
        return Err(no_such_reader(&name));
    }
    let (node, previous_position) = (&broker.node, before.as_ref().map(|reader| reader.position));
    let source = StreamSource::new(node.group(record.group), record.id);
    let seek = async |start| timeout(STORAGE_TIMEOUT, source.seek(start)).await.map_err(|_| no_leader());
    let start = to.resolve(unix_ms());
    let ((position, first), (end, _)) = (seek(start).await??, seek(Start::Next).await??);
    let from = previous_position.map_or("created at".to_owned(), |position| format!("from offset {position} to"));
    entry.edit(|record| record.detail = format!("reader {name}: {from} offset {position}"));

    let to = (position, moorline_stream::means_oldest(start, position, first));
    let moved = timeout(STORAGE_TIMEOUT, source.move_reader(node.cluster.new_pipeline(), &name, to)).await;
    // The admin API would answer that a limit is temporary.
    let refusal = |error: Error| if error.kind == ErrorKind::OverLimit { Error::conflict(error) } else { error };
    let stored_unix_ms = moved.map_err(|_| not_confirmed())?.map_err(refusal)?.stored_unix_ms;
    // A link that has the reader may have gone on already, and the answer says where the move put it.
    let (lag, connection) = (end.saturating_sub(position), before.and_then(|reader| reader.connection));
    Ok(Rewound { previous_position, reader: ReaderView { name, position, lag, missed: 0, stored_unix_ms, connection } })
}

pub(crate) async fn delete_reader(
    broker: &Broker,
    record: &QueueRecord,
    DeleteReader { name, client_id }: DeleteReader,
    entry: &AuditEntry,
) -> Result<(), Error> {
    let name = checked_name(record, ReaderName { name, client_id }, entry)?;
    // With the stream as its object, the record would read as if that had been deleted.
    entry
        .edit(|record| (record.object, record.detail) = (format!("reader {name} of {}", record.object), String::new()));
    let reader = find(broker, record, &name).await?.ok_or_else(|| no_such_reader(&name))?;
    entry.edit(|record| record.detail = format!("at offset {}", reader.position));
    let (source, pipeline) =
        (StreamSource::new(broker.node.group(record.group), record.id), broker.node.cluster.new_pipeline());
    timeout(STORAGE_TIMEOUT, source.delete_reader(pipeline, &name)).await.map_err(|_| not_confirmed())
}

/// Holds the name to what a link could have, and puts it on record.
fn checked_name(record: &QueueRecord, name: ReaderName, entry: &AuditEntry) -> Result<ReaderName, Error> {
    if !record.is_stream() {
        let queue = record.key.name.to_string();
        return Err(Error::conflict(format!("{queue:?} is not a stream, so it has no named readers")));
    }
    if name.client_id.iter().chain([&name.name]).any(|text| !(1..=MAX_NAME_BYTES).contains(&text.len())) {
        return Err(Error::invalid(format!("a reader's name and its client ID have 1 to {MAX_NAME_BYTES} bytes")));
    }
    entry.edit(|record| record.detail = format!("reader {name}"));
    Ok(name)
}

async fn find(broker: &Broker, record: &QueueRecord, name: &ReaderName) -> Result<Option<ReaderView>, Error> {
    let find = async {
        loop {
            match reader_views(broker, record).await? {
                Some(readers) => return Ok(readers.into_iter().find(|reader| reader.name == *name)),
                None => sleep(LEADER_POLL).await,
            }
        }
    };
    timeout(LEADER_TIMEOUT, find).await.map_err(|_| no_leader())?
}

fn no_such_reader(name: &ReaderName) -> Error {
    Error::not_found(format!("the stream has no reader {name}"))
}

fn not_confirmed() -> Error {
    Error::unavailable("the stream's leader has not confirmed the change, which may still take effect")
}
