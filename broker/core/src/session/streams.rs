//! A connection's streams to the groups that it uses.

use std::collections::BTreeMap;
use std::sync::Arc;

use moorline_model::GroupId;
use moorline_node::{Group, GroupStream};
use moorline_queue::Request;

use crate::broker::Broker;
use crate::clients::{Client, Notice};

/// Requests gather here, so that each group's lock is taken once for all that one read brought.
pub(super) struct Lines {
    broker: Arc<Broker>,
    client: Arc<Client>,
    lines: BTreeMap<GroupId, Line>,
}

struct Line {
    stream: GroupStream,
    requests: Vec<Request>,
    /// Whether anything has been asked for the log since the last sync was.
    unsynced: bool,
    syncs_asked: u64,
    syncs_done: u64,
}

impl Lines {
    pub fn new(broker: Arc<Broker>, client: Arc<Client>) -> Self {
        Self { broker, client, lines: BTreeMap::new() }
    }

    pub fn group(&mut self, id: GroupId) -> &Group {
        self.line(id).stream.group()
    }

    #[inline]
    pub fn push(&mut self, group: GroupId, request: Request) {
        let line = self.line(group);
        line.unsynced |= matches!(request, Request::Enqueue(_) | Request::Settle { .. } | Request::Cancel { .. });
        // Most clients settle each message by itself.
        if let Request::Settle { consumer, messages, settlement } = &request
            && let Some(Request::Settle { consumer: same, messages: before, settlement: alike }) =
                line.requests.last_mut()
            && (*same, before.end, &*alike) == (*consumer, messages.start, settlement)
        {
            before.end = messages.end;
        } else {
            line.requests.push(request);
        }
    }

    /// The token that the group's next `Synced` will carry.
    pub fn next_sync(&mut self, group: GroupId) -> u64 {
        self.line(group).syncs_asked + 1
    }

    /// Has the next sync cover the group, even if nothing was asked of it for the log.
    pub fn include_in_sync(&mut self, group: GroupId) {
        self.line(group).unsynced = true;
    }

    /// Asks every group to say when all that was asked of it so far is committed.
    pub fn ask_for_syncs(&mut self) {
        for line in self.lines.values_mut().filter(|line| line.unsynced) {
            (line.unsynced, line.syncs_asked) = (false, line.syncs_asked + 1);
            line.requests.push(Request::Sync { token: line.syncs_asked });
        }
    }

    pub fn note_synced(&mut self, group: GroupId, token: u64) {
        self.line(group).syncs_done = token;
    }

    pub fn awaits_syncs(&self) -> bool {
        self.lines.values().any(|line| line.syncs_done < line.syncs_asked)
    }

    pub fn flush(&mut self) {
        for line in self.lines.values_mut().filter(|line| !line.requests.is_empty()) {
            line.stream.send(line.requests.drain(..));
        }
    }

    #[inline]
    fn line(&mut self, id: GroupId) -> &mut Line {
        self.lines.entry(id).or_insert_with(|| {
            let client = self.client.clone();
            let stream =
                self.broker.group(id).connect(client.stream, move |event| client.tell(Notice::Group(id, event)));
            Line { stream, requests: Vec::new(), unsynced: false, syncs_asked: 0, syncs_done: 0 }
        })
    }
}
