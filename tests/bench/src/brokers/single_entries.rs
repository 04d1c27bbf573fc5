//! Appends messages to a stopped lone broker's log, each in an entry of its own, as a producer that waits for every
//! confirm leaves them. Ten million of those would take hours through a socket.
//!
//! The types here are the stored forms of cluster version 1, which every later version reads.

use std::ops::Range;
use std::path::Path;
use std::sync::mpsc;
use std::time::SystemTime;

use anyhow::{Context, Result};
use bytes::Bytes;
use moorline_log::{Config, Entry, FileDisk, Log};
use moorline_model::{Bodies, EntryIndex};
use serde::Serialize;
use serde_json::Value;

use crate::load::Messages;

const ENTRIES_PER_SYNC: usize = 20_000;
const RAFT_VERSION: u8 = 1;

#[derive(Serialize)]
enum Content {
    Commands(Bytes),
}

#[derive(Serialize)]
struct Head {
    unix_ms: u64,
    commands: [Command; 1],
}

#[derive(Serialize)]
enum Command {
    Enqueue { stream: Stream, sequence: u64, heard: u64, routes: [(u64, u32, u32, bool); 1] },
}

#[derive(Serialize)]
struct Stream {
    boot: u64,
    number: u64,
}

/// `queue` is as the admin API shows it. The broker commits and applies the entries when it next starts.
pub fn append_single_entries(data: &Path, queue: &Value, messages: &Messages, numbers: Range<u64>) -> Result<()> {
    let (id, group) =
        (queue["id"].as_u64().context("a queue has no id")?, serde_json::from_value(queue["group"].clone())?);
    let log = Log::open(FileDisk::open(data)?, Config::default())?;
    let (found, version) = (log.group(group), log.version().0);
    let last = found.last.or(found.purged.map(|(index, _)| index)).context("the queue's group has no entry")?;
    let vote = found.vote.context("the queue's group has no vote")?;
    let (term, leader, _): (u64, u64, bool) = rmp_serde::from_slice(&vote[1..])?;
    let unix_ms = SystemTime::UNIX_EPOCH.elapsed()?.as_millis() as u64;

    let entry = |number: u64| {
        let (sequence, stream) = (number - numbers.start, Stream { boot: 1, number: numbers.start });
        let commands = [Command::Enqueue { stream, sequence, heard: sequence, routes: [(id, 0, 1, false)] }];
        // Such a producer sends about one a millisecond, so the times differ too.
        let content =
            Content::Commands(encode(version, &Head { unix_ms: unix_ms - (numbers.end - number), commands })?);
        let (index, message) = (last.0 + 1 + sequence, messages.get(number));
        let sizes = [message.len() as u32];
        let batches = Vec::from_iter(Bodies::from_sizes(message.into(), sizes));
        Ok(Entry { index: EntryIndex(index), head: encode(RAFT_VERSION, &((term, leader, index), content))?, batches })
    };
    for first in numbers.clone().step_by(ENTRIES_PER_SYNC) {
        let entries = (first..numbers.end).take(ENTRIES_PER_SYNC).map(entry).collect::<Result<_>>()?;
        let (sender, synced) = mpsc::channel();
        log.append(group, entries, Box::new(move |outcome| drop(sender.send(outcome))));
        synced.recv()??;
    }
    log.close();
    Ok(())
}

fn encode(version: u8, value: &impl Serialize) -> Result<Bytes> {
    let mut bytes = vec![version];
    rmp_serde::encode::write_named(&mut bytes, value)?;
    Ok(bytes.into())
}
